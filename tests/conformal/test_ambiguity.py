import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riskfit.conformal import (
    ECDF,
    ApproximateECDF,
    Exact,
    MonteCarlo,
    Voted,
    calibrate_sets,
    conformal_quantile,
    conformal_rank,
    draw_labels,
    from_counts,
    from_rankings,
)
from riskfit.errors import InputError

RULES = [Voted(), MonteCarlo(draws=7), Exact(), ApproximateECDF(draws=7), ECDF(draws=7, delta=0.3)]


def aggregated_coverages(rule, calibrating, alpha, trials):
    rng = np.random.default_rng(0)
    for rows in rng.dirichlet(np.ones(4), (trials, calibrating + 100)):
        seen, new = rows[:calibrating], rows[calibrating:]
        sets = calibrate_sets(seen, seen, alpha, ambiguity=rule, seed=rng).predict(new)
        yield (new * sets.numpy()).sum(1).mean()


def test_the_pool_counts_examples_and_not_draws():
    assert conformal_rank(19, 0.1, draws=10) == 180
    assert conformal_quantile(torch.arange(1, 191).reshape(19, 10), 0.1) == 180
    for rule in (MonteCarlo(draws=10), Exact()):
        assert calibrate_sets([[0.5, 0.5]] * 5, [[0.5, 0.5]] * 5, 0.1, ambiguity=rule).threshold == math.inf


@pytest.mark.parametrize("rule", [Voted(), MonteCarlo(draws=1), MonteCarlo(draws=7), Exact()], ids=repr)
@pytest.mark.parametrize(("examples", "alpha"), [(9, 0.1), (19, 0.1), (57, 0.25), (149, 0.18)])
def test_one_hot_plausibilities_give_the_ordinary_threshold(rule, examples, alpha):
    rng = np.random.default_rng(0)
    rows, labels = rng.dirichlet(np.ones(4), examples), rng.integers(4, size=examples)
    ordinary = calibrate_sets(rows, labels, alpha).threshold
    assert calibrate_sets(rows, np.eye(4)[labels], alpha, ambiguity=rule).threshold == ordinary


@given(
    seed=st.integers(0, 999), groups=st.integers(2, 15), draws=st.integers(1, 6), percent=st.integers(5, 60)
)
def test_leaving_each_example_out_misses_at_most_alpha(seed, groups, draws, percent):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(groups, 1)) * 3 + rng.normal(size=(groups, draws))
    thresholds = [
        conformal_quantile(np.delete(scores, out, 0), percent / 100).item() for out in range(groups)
    ]
    assert Fraction(int((thresholds < scores.T).sum()), scores.size) <= Fraction(percent, 100)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(MonteCarlo(draws=1), 8 / 10), (MonteCarlo(draws=10), 80 / 91), (Exact(), 8 / 9)],
    ids=repr,
)
def test_aggregated_coverage_holds_on_nine_examples(rule, expected):
    """One example more or less in the rank would move it by 0.1."""
    assert np.mean(list(aggregated_coverages(rule, 9, 0.2, 300))) == pytest.approx(expected, abs=0.025)


def test_voted_labels_fall_short_of_aggregated_coverage():
    assert np.mean(list(aggregated_coverages(Voted(), 100, 0.2, 20))) < 0.6


def test_the_ecdf_margin_makes_coverage_hold_for_nearly_every_calibration_set():
    safe, bare = (
        np.array(list(aggregated_coverages(rule, 400, 0.2, 100)))
        for rule in (ECDF(draws=5, delta=0.1), ApproximateECDF(draws=5))
    )
    assert np.mean(safe >= 0.8) >= 0.9 > np.mean(bare >= 0.8)
    assert bare.mean() == pytest.approx(0.8, abs=0.01)


def test_the_ecdf_p_value_is_the_share_of_lower_p_values_plus_the_margin():
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 40)
    rule, rng = ECDF(draws=3, delta=0.5), np.random.default_rng(1)
    drawn = np.take_along_axis(rows, draw_labels(torch.tensor(rows), 3, rng).numpy(), 1)[rng.permutation(40)]

    def mean_p(probabilities):
        return (3 + (drawn[:20].ravel() <= probabilities[..., None]).sum(-1)) / (3 * 21)

    expected = (mean_p(drawn[20:, 0]) <= mean_p(rows)[..., None]).mean(-1) + rule.margin(20)
    p_values = calibrate_sets(rows, rows, 0.3, ambiguity=rule, seed=1).p_values(rows)
    assert p_values.numpy() == pytest.approx(expected.clip(max=1))


def test_a_margin_above_alpha_gives_full_sets_and_a_warning(caplog):
    rule, rows = ECDF(draws=10, delta=0.01), np.full((2000, 2), 0.5)
    assert [rule.margin(2500), rule.margin(1000)] == pytest.approx([0.03255, 0.05147], abs=5e-6)
    assert calibrate_sets(rows, rows, 0.05, ambiguity=rule).predict([[1, 0]]).all()
    assert "Every set is full" in caplog.text


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_p_values_agree_with_the_sets(rule):
    rows = np.random.default_rng(0).multinomial(20, [0.25] * 4, 199) / 20
    for alpha in (0.1, 0.25):
        predictor = calibrate_sets(rows, rows, alpha, ambiguity=rule, seed=0)
        assert predictor.predict(rows).equal(predictor.p_values(rows) > alpha)


def test_draws_follow_the_plausibilities_and_the_seed():
    shares = torch.tensor([[0, 0.3, 0, 0.7, 0]])
    first, again = (draw_labels(shares, 5000, np.random.default_rng(0)) for _ in range(2))
    assert first.equal(again) and first.unique().tolist() == [1, 3]
    assert (first == 1).double().mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("labels", [[0] * 19, [[1, 0]] * 19])
def test_augmented_copies_count_as_one_example(labels):
    own = np.arange(1, 191).reshape(19, 10) / 200
    predictor = calibrate_sets(np.stack([own, 1 - own], axis=2), labels, 0.1)
    assert predictor.threshold == pytest.approx(-math.log(11 / 200))  # the 180th score of 190


def test_counts_and_several_labels():
    assert from_counts([[1, 3, 0], [1, 0, 1]]).tolist() == [[0.25, 0.75, 0], [0.5, 0, 0.5]]


def test_rankings_are_summed_and_then_normalised_once():
    cases = [[[[0], [1, 2]], [[1]]]]
    assert from_rankings(cases, 4)[0].tolist() == pytest.approx([1 / 3, 1 / 2, 1 / 6, 0])
    assert from_rankings(cases, 4, share_ties=True)[0].tolist() == pytest.approx([0.4, 0.5, 0.1, 0])


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda: from_counts([[1, 0], [0, 0]]), "Example 1 has no annotation"),
        (lambda: from_counts([[2, -1]]), "negative"),
        (lambda: from_rankings([[[[0]]], []], 2), "Example 1 has no annotation"),
        (lambda: from_rankings([[[[2]]]], 2), "from 0 to 1"),
        (lambda: from_rankings([[[[0], [0]]]], 2), "at most once"),
    ],
)
def test_bad_annotations_are_refused(convert, message):
    with pytest.raises(InputError, match=message):
        convert()
