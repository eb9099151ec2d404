import math

import pytest
import torch

from riskfit.conformal import (
    APS,
    CheapQuantile,
    ConfTrLoss,
    SmoothAPS,
    SmoothThr,
    SortingQuantile,
    calibrate_sets,
    soft_permutation,
)
from riskfit.conformal.rank import conformal_quantile
from riskfit.conformal.sorting import SoftSort, wiring
from riskfit.errors import InputError

QUANTILES = [CheapQuantile(neighbours=3), SortingQuantile(dispersion=0.5, averaged=False)]
SHARP = [CheapQuantile(neighbours=1), SortingQuantile(dispersion=1e-7, averaged=False)]


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def make_loss(alpha=0.1, **changes):
    return ConfTrLoss(
        alpha, **{"quantile": QUANTILES[0], "temperature": 1, "size_weight": 0.5, "free_size": 1, **changes}
    )


@pytest.mark.parametrize(
    ("keys", "expected"), [([1, 0], [0.1192, 0.8808]), ([3, 1, 2], [1.1646, 1.9863, 2.8491])]
)
def test_worked_soft_sorts(keys, expected):
    assert (soft_permutation(keys, 1) @ torch.tensor(keys).double()).tolist() == pytest.approx(
        expected, abs=1e-4
    )


def test_the_network_sorts_any_length_as_the_dispersion_vanishes():
    assert len(wiring(50, torch.device("cpu"))[0]) == 21
    for n in range(1, 70):
        keys = normal(n, 20)
        assert torch.allclose(SoftSort.of(keys, 1e-9).apply(keys), keys.sort(0).values)


def test_the_soft_permutation_is_doubly_stochastic_and_undo_is_its_transpose():
    keys = normal(11)
    matrix, network = soft_permutation(keys, 0.7), SoftSort.of(keys, 0.7)
    assert (matrix >= 0).all() and torch.allclose(
        torch.stack([matrix.sum(0), matrix.sum(1)]), keys.new_ones(1)
    )
    assert torch.allclose(network.apply(keys), matrix @ keys) and torch.allclose(
        network.undo(keys), matrix.T @ keys
    )


def test_worked_cheap_quantile():
    scores = torch.tensor([1.0, 2, 4, 7, 11], requires_grad=True)
    threshold = QUANTILES[0](scores, 0.4)  # rank 4
    threshold.backward()
    assert threshold.item() == pytest.approx(22 / 3)
    assert scores.grad.tolist() == pytest.approx([0, 0, 1 / 3, 1 / 3, 1 / 3])


@pytest.mark.parametrize("quantile", QUANTILES, ids=repr)
def test_the_gradient_of_a_quantile_sums_to_one(quantile):
    scores = normal(50).requires_grad_()
    quantile(scores, 0.1).backward()
    assert scores.grad.sum() == pytest.approx(1)


@pytest.mark.parametrize("quantile", SHARP, ids=repr)
def test_a_sharp_quantile_is_the_hard_one_in_the_upper_tail(quantile):
    scores = normal(50)
    assert quantile(scores, 0.1) == pytest.approx(conformal_quantile(scores, 0.1).item())
    assert quantile(scores, 0.1) > scores.median()
    assert quantile(scores, 0.01) == pytest.approx(scores.max().item())
    assert conformal_quantile(scores, 0.01) == math.inf


def test_the_published_quantile_averages_the_two_largest_of_fifty():
    assert SortingQuantile(dispersion=1e-7, averaged=True)(torch.arange(50.0), 0.01) == 48.5


@pytest.mark.parametrize(
    ("smooth", "hard"),
    [(SmoothThr(), None), (SmoothAPS(dispersion=1e-9, randomised=False), APS(randomised=False))],
)
def test_soft_sets_tend_to_the_hard_ones(smooth, hard):
    (seen, new), labels = normal(2, 40, 5), torch.arange(40) % 5
    soft = smooth.sets(new, SHARP[1](smooth.of_labels(seen, labels), 0.4), temperature=1e-9)
    sets = calibrate_sets(seen.softmax(1), labels, 0.4, score=hard).predict(new.softmax(1))
    assert torch.allclose(soft, sets.double()) and not sets.all()


def test_worked_loss():
    matrix = torch.eye(3)
    matrix[1, 2] = 0.5
    logits, labels = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]).log(), torch.tensor([0, 1])
    sets = SmoothThr().sets(logits, torch.tensor(-math.log(0.2)), 1)
    assert make_loss(loss_matrix=matrix, size_weight=0).of_sets(sets, labels).exp() == pytest.approx(
        0.4986, abs=1e-4
    )
    assert make_loss(size_weight=1).of_sets(sets, labels).exp() == pytest.approx(0.6472, abs=1e-4)
    assert make_loss(loss_matrix=matrix).of_sets(sets, labels) == pytest.approx(-0.1957, abs=1e-4)


def test_class_weights_scale_the_size_by_true_class():
    sets, labels = torch.tensor([[1.0, 1, 0], [1, 1, 1]]), torch.tensor([0, 2])
    assert make_loss(class_weights=[4, 9, 1], size_weight=1).of_sets(sets, labels).exp() == pytest.approx(3)


@pytest.mark.parametrize("quantile", QUANTILES, ids=repr)
@pytest.mark.parametrize("score", [SmoothThr(), SmoothAPS(dispersion=0.5, randomised=False)], ids=repr)
def test_the_gradient_is_exact_and_flows_through_the_threshold(quantile, score):
    loss = make_loss(0.3, quantile=quantile, score=score, loss_matrix=torch.eye(3) + 0.2, free_size=0)
    logits, labels = normal(13, 3).requires_grad_(), torch.arange(13) % 3
    assert torch.autograd.gradcheck(lambda logits: loss(logits, labels), logits)
    loss(logits, labels).backward()
    assert logits.grad[:6].abs().sum() > 0


def test_a_batch_too_small_for_alpha_warns_once(caplog):
    loss = make_loss(0.01)
    assert loss(normal(198, 3), torch.arange(198) % 3).isfinite() and not caplog.records
    for batch in (100, 100, 60):
        assert loss(normal(batch, 3), torch.arange(batch) % 3).isfinite()
    assert len(caplog.records) == 1 and "clamps the rank" in caplog.text


def test_half_precision_logits_train_after_an_inference_pass():
    loss, labels = (
        make_loss(quantile=QUANTILES[1], score=SmoothAPS(dispersion=0.1, randomised=True)),
        torch.arange(146) % 3,
    )
    with torch.inference_mode():
        loss(normal(146, 3), labels)
    logits = normal(146, 3).bfloat16().requires_grad_()
    loss(logits, labels).backward()
    assert logits.grad.isfinite().all() and logits.grad.any()


@pytest.mark.parametrize(
    ("changes", "logits", "labels", "message"),
    [
        ({}, normal(4, 3), [0, 1, 2, 3], "there are 3 classes"),
        ({}, normal(4, 3), [0, 1, 2], "4 examples"),
        ({}, normal(4, 3) * math.nan, [0, 1, 2, 0], "NaN"),
        ({}, normal(1, 3), [0], "short last batch"),
        ({"loss_matrix": torch.eye(2)}, normal(4, 3), [0] * 4, r"shape \(3, 3\)"),
        ({"class_weights": [1, -1, 1]}, normal(4, 3), [0] * 4, "negative"),
        ({"temperature": 0}, normal(4, 3), [0] * 4, "temperature"),
    ],
)
def test_bad_input_is_refused(changes, logits, labels, message):
    with pytest.raises(InputError, match=message):
        make_loss(**changes)(logits, torch.tensor(labels))
