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
    smooth_step_threshold,
    soft_permutation,
)
from riskfit.conformal.rank import conformal_quantile, kth_smallest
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


@pytest.mark.parametrize(
    "quantile", [*SHARP, QUANTILES[0], SortingQuantile(dispersion=1e-7, averaged=True)], ids=repr
)
def test_a_quantile_among_members_is_that_of_the_members_alone(quantile):
    scores, members = normal(40), torch.arange(40)[:, None] % torch.tensor([1, 2, 7, 50]) == 0
    expected = [quantile(scores[column], 0.2).item() for column in members.T]
    assert quantile.among(scores, members, 0.2).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("quantile", QUANTILES, ids=repr)
@pytest.mark.parametrize("score", [SmoothThr(), SmoothAPS(dispersion=0.5, randomised=False)], ids=repr)
def test_one_group_is_no_groups_and_each_form_has_an_exact_gradient(quantile, score):
    options = {
        "quantile": quantile,
        "score": score,
        "loss_matrix": torch.eye(3) + 0.2,
        "class_weights": [1, 2, 3],
    }
    loss, by_class = make_loss(0.3, **options), make_loss(0.3, per_class=True, **options)
    logits, labels = normal(13, 3).requires_grad_(), torch.arange(13) % 3
    torch.testing.assert_close(loss.terms(logits, labels, torch.full((13,), 7)), loss.terms(logits, labels))
    some = torch.arange(13) % 3 - 1  # class 2 has no row
    assert torch.autograd.gradcheck(
        lambda z: by_class(z, some) + loss(z, some, labels // 2), logits, fast_mode=True
    )


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("smooth", [SmoothThr(), SmoothAPS(dispersion=1e-9, randomised=False)], ids=repr)
def test_sharp_sets_by_class_or_group_have_the_size_of_hard_ones(smooth, per_class):
    logits, labels = normal(120, 4), torch.arange(120) % 4
    seen, new = (None, None) if per_class else (torch.arange(120) % 3).chunk(2)
    loss = make_loss(0.4, quantile=SHARP[0], score=smooth, temperature=1e-9, free_size=0, per_class=per_class)
    size = loss.terms(logits, labels, None if per_class else torch.cat([seen, new]))["size"]
    hard, rows = APS(randomised=False) if isinstance(smooth, SmoothAPS) else None, logits.softmax(1)
    sets = calibrate_sets(rows[:60], labels[:60], 0.4, score=hard, per_class=per_class, by=seen).predict(
        rows[60:], by=new
    )
    assert size.item() == pytest.approx(sets.sum().item() / 60)


def test_unlabelled_rows_enter_the_size_term_only():
    loss, logits, labels = make_loss(loss_matrix=torch.eye(3)), normal(30, 3), torch.arange(30) % 3
    alone, mixed = (
        loss.terms(logits[10:], labels[10:]),
        loss.terms(logits, labels.where(torch.arange(30) >= 10, -1)),
    )
    assert [mixed[key].item() for key in ("class", "threshold")] == pytest.approx(
        [alone["class"].item(), alone["threshold"].item()]
    )
    extra = (SmoothThr().sets(logits[:10], alone["threshold"], 1).sum(1) - 1).relu().mean()
    assert mixed["size"] == pytest.approx((alone["size"] + extra) / 2)
    assert mixed["loss"].exp() == pytest.approx(mixed["class"] + 0.5 * mixed["size"])
    loss(logits.requires_grad_(), torch.full((30,), -1)).backward()
    assert not logits.grad.any()


@pytest.mark.parametrize("quantile", QUANTILES, ids=repr)
def test_a_training_step_reads_no_value_off_the_cpu(quantile):
    """Tensors on the meta device have no values, so any read would raise."""
    logits, labels = torch.empty(40, 3, device="meta"), torch.empty(40, dtype=torch.long, device="meta")
    for per_class, groups in ((False, None), (True, None), (False, labels)):
        loss = make_loss(quantile=quantile, per_class=per_class, loss_matrix=torch.eye(3)).to("meta")
        assert loss(logits, labels, groups).is_meta
    assert smooth_step_threshold(logits, logits, 0.1, 3).is_meta
    assert kth_smallest(logits, labels, deepest=2).shape == kth_smallest(logits, 2).shape == (40,)
