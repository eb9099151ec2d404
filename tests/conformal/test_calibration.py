import math

import numpy as np
import pytest
import torch

from riskfit.conformal import APS, RAPS, SAPS, Thr, TopK, calibrate_sets, conformal_quantile, conformal_rank
from riskfit.errors import InputError

SCORES = [
    Thr(),
    APS(randomised=True),
    RAPS(randomised=True, penalty=0.05, free_classes=1),
    SAPS(randomised=True, penalty=0.2),
    TopK(randomised=True),
]
ROWS, LABELS = np.full((20, 4), 0.25), np.arange(20) % 4


def sample(rng, *shape):
    """A model's probabilities over four classes, and labels that follow them."""
    rows = rng.dirichlet(np.ones(4), shape)
    return rows, rng.multinomial(1, rows).argmax(-1)


def test_the_threshold_is_an_order_statistic():
    assert conformal_quantile(np.arange(1, 20), 0.1) == 18
    assert conformal_quantile(np.arange(1, 10), 0.1) == 9
    assert conformal_rank(149, 0.18) == 123


@pytest.mark.parametrize("score", SCORES, ids=repr)
def test_too_few_examples_give_full_sets(score):
    predictor = calibrate_sets(ROWS[:18], LABELS[:18], 0.05, score=score)
    assert predictor.threshold == math.inf
    assert predictor.predict([[1, 0, 0, 0]]).all()


@pytest.mark.parametrize("score", SCORES, ids=repr)
def test_coverage_is_the_rank_over_n_plus_one(score):
    """A rank off by one would give 0.7 or 0.9."""
    rng, covered = np.random.default_rng(0), []
    for rows, labels in zip(*sample(rng, 300, 59), strict=True):
        sets = calibrate_sets(rows[:9], labels[:9], 0.2, score=score, seed=rng).predict(rows[9:])
        covered.append(sets.numpy()[range(50), labels[9:]])
    assert np.mean(covered) == pytest.approx(0.8, abs=0.025)


def test_calibration_by_class_covers_each_class_of_a_biased_model():
    rng, labels, covered = np.random.default_rng(0), np.arange(120) % 3, []
    for _ in range(300):
        rows = torch.tensor(rng.normal(size=(120, 3)) + np.eye(3)[labels] + [2, 0, -2]).softmax(1)
        sets = calibrate_sets(rows[:27], labels[:27], 0.2, per_class=True).predict(rows[27:])
        covered.append(sets.numpy()[range(93), labels[27:]].reshape(-1, 3).mean(0))
    assert np.mean(covered, axis=0) == pytest.approx([0.8] * 3, abs=0.025)


def test_a_class_missing_from_calibration_is_in_every_set():
    predictor = calibrate_sets(ROWS, LABELS % 3, 0.2, per_class=True)
    assert predictor.threshold.isinf().tolist() == [False, False, False, True]
    assert predictor.predict([[1, 0, 0, 0]]).tolist() == [[True, False, False, True]]


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("score", [*SCORES, APS(randomised=False)], ids=repr)
def test_p_values_above_alpha_are_the_set_even_with_ties(score, per_class):
    rng = np.random.default_rng(0)
    rows, labels = rng.multinomial(8, [0.25] * 4, 99) / 8, rng.integers(4, size=99)
    for alpha in (0.01, 0.1, 0.18, 0.5):
        predictor = calibrate_sets(rows, labels, alpha, score=score, per_class=per_class, seed=0)
        assert predictor.predict(rows, seed=1).equal(predictor.p_values(rows, seed=1) > alpha)


def test_p_values_count_the_scores_at_or_above():
    predictor = calibrate_sets([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 0, 0], 0.5)
    assert predictor.p_values([[0.6, 0.4], [0.95, 0.05]]).tolist() == [[0.75, 0.5], [1, 0.25]]
    assert predictor.predict([[0.6, 0.4]]).tolist() == [[True, False]]


def test_large_inputs_need_no_table_of_all_pairs():
    rows, labels = sample(np.random.default_rng(0), 50_000)
    p_values = calibrate_sets(rows, labels, 0.1).p_values(rows)
    assert p_values[range(50_000), labels].mean() == pytest.approx(0.5, abs=0.001)
    assert conformal_quantile(torch.arange(2**24 + 1, dtype=torch.float64), 0.5) == 2**23


def test_seed_zero_is_a_seed_and_each_call_draws_afresh():
    rows, labels = sample(np.random.default_rng(0), 500)
    first, again, other = (
        calibrate_sets(rows, labels, 0.3, score=SCORES[1], seed=seed) for seed in (0, 0, 1)
    )
    assert first.threshold == again.threshold != other.threshold
    assert first.predict(rows).equal(again.predict(rows))
    assert not first.predict(rows).equal(first.predict(rows))


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda rows: torch.tensor(rows.T.copy(), requires_grad=True).T,
        lambda rows: torch.tensor(rows).bfloat16(),
    ],
)
@pytest.mark.parametrize("score", SCORES[:2], ids=repr)
def test_any_kind_of_array_gives_the_same_sets(convert, score):
    rng = np.random.default_rng(0)
    rows, labels = rng.multinomial(16, [0.25] * 4, 50) / 16, rng.integers(4, size=50)
    plain = calibrate_sets(rows, labels, 0.3, score=score, seed=0).predict(rows)
    assert (
        calibrate_sets(convert(rows), labels.astype(np.uint16), 0.3, score=score, seed=0)
        .predict(convert(rows))
        .equal(plain)
    )


@pytest.mark.parametrize(
    ("rows", "labels", "alpha", "message"),
    [
        (np.log(ROWS), LABELS, 0.1, "negative value.*softmax"),
        (ROWS * 9, LABELS, 0.1, "sums to 9.*softmax"),
        (np.where(np.eye(20, 4), np.nan, ROWS), LABELS, 0.1, "NaN"),
        (ROWS[:, 0], LABELS, 0.1, r"shape \(examples, classes\)"),
        (ROWS, LABELS + 1, 0.1, "from 1 to 4, but there are 4 classes"),
        (ROWS, LABELS - 1, 0.1, "from -1 to 2"),
        (ROWS, LABELS / 2, 0.1, "whole class numbers"),
        (ROWS, LABELS[1:], 0.1, "20 examples, but labels"),
        (ROWS, ["cat"] * 20, 0.1, "array of numbers"),
        (ROWS[:0], LABELS[:0], 0.1, "no example"),
        (ROWS, LABELS, 0, "between 0 and 1"),
        (ROWS, LABELS, 1, "between 0 and 1"),
        (ROWS, ROWS * 2, 0.1, "plausibilities must be non-negative and sum to 1"),
        (ROWS, ROWS + np.array([-1, 1, 0, 0]), 0.1, "negative value"),
        (ROWS, ROWS[1:], 0.1, r"shape \(20, 4\)"),
    ],
)
def test_bad_input_is_refused(rows, labels, alpha, message):
    with pytest.raises(InputError, match=message):
        calibrate_sets(rows, labels, alpha)


def test_prediction_checks_its_input_too():
    predictor = calibrate_sets(ROWS, LABELS, 0.1, score=SCORES[1])
    assert predictor.predict(ROWS[:0]).shape == (0, 4)
    with pytest.raises(InputError, match="2 classes, but calibration had 4"):
        predictor.predict([[0.5, 0.5]])
    with pytest.raises(InputError, match="softmax"):
        predictor.predict([[3, -1, 0, 2]])
    with pytest.raises(InputError, match="NaN"):
        conformal_quantile([1, math.nan], 0.5)
