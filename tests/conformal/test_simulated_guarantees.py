"""Each guarantee at its exact value, where a rank off by one would show, and where the plain rule fails.

Scores are uniform where they can be, so that a threshold's true risk is known and only calibration is drawn.
"""

import math

import numpy as np
import pytest
from scipy import stats

from riskfit import conformal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_weights_restore_coverage_under_a_shift_and_the_plain_rule_loses_it(rng):
    """Test rows are all of the hard kind, of which 9 of 39 calibration rows are: they alone should count."""
    hard, misses = np.arange(39) < 9, []
    for scores in rng.random((800, 39)) * np.where(hard, 1, 0.1):
        weighted = conformal.conformal_quantile(scores, 0.2, hard * 0.3, 0.3)
        misses.append([1 - weighted, 1 - conformal.conformal_quantile(scores, 0.2)])
    weighted, plain = np.mean(misses, axis=0)
    assert weighted == pytest.approx(0.2, abs=0.015) and plain > 0.6  # a rank off by one: 0.1 or 0.3


def test_known_density_ratios_miss_just_under_alpha(rng):
    """Scores of density 2s against uniform ones. Leaving the test row's weight out would miss over 0.25."""
    misses = []
    for scores in rng.random((1000, 19)):
        new = np.sqrt(rng.random(100))
        weighted = conformal.conformal_quantile(scores, 0.2, scores, new).numpy()
        bare = conformal.conformal_quantile(scores, 0.2, scores, 0).item()
        misses.append(
            [
                np.mean(new > limit)
                for limit in (weighted, bare, conformal.conformal_quantile(scores, 0.2).item())
            ]
        )
    weighted, bare, plain = np.mean(misses, axis=0)
    assert 0.12 < weighted <= 0.2 < 0.22 < bare < plain


@pytest.mark.parametrize(("size", "exact"), [(1, 0.2), (0.5, 0.15)])
def test_a_step_risk_is_its_allowed_steps_plus_one_over_n_plus_one(rng, size, exact):
    """Nine rows allow a loss of 1: one step of size 1, or two of 0.5. One step more would add size / 10."""
    found = [conformal.step_threshold(row, np.full(9, size), 0.2).item() for row in rng.random((1500, 9))]
    assert size * (1 - np.mean(found)) == pytest.approx(exact, abs=0.01)


def test_a_grid_gives_the_step_threshold_rounded_up(rng):
    grid, risks = np.linspace(0, 2, 401), []
    for scores in 2 * rng.random((1000, 9)):
        found = conformal.risk_threshold(3.0 * (scores[:, None] > grid), grid, 0.6, bound=3).item()
        assert (
            found == grid[grid.searchsorted(conformal.step_threshold(scores, [3] * 9, 0.6, bound=3).item())]
        )
        risks.append(3 * (1 - found / 2))
    assert np.mean(risks) == pytest.approx(0.6, abs=0.04)  # a rank off by one: 0.3 or 0.9


def test_confidence_holds_for_one_calibration_where_the_average_rule_does_not(rng):
    """61 rows allow 2 misses, and so 0.049; 1 would give 0.013 and 3 would give 0.129."""
    rows = rng.random((1200, 61))
    sure, plain = (
        [conformal.conformal_quantile(row, 0.1, confidence=c) for row in rows] for c in (0.95, None)
    )
    assert (
        np.mean(np.array(sure) < 0.9) == pytest.approx(0.049, abs=0.018)
        and np.mean(np.array(plain) < 0.9) > 0.35
    )
    row, grid = rows[0], np.sort(rows[0])
    assert sure[0] == grid[-1 - conformal.allowed_misses(61, 0.1, 0.95)]
    assert sure[0] == conformal.step_threshold(row, np.ones(61), 0.1, confidence=0.95)
    assert sure[0] == conformal.risk_threshold(row[:, None] > grid, grid, 0.1, confidence=0.95)
    assert sure[0] == conformal.split_margin(row, 0 * row, 0.1, confidence=0.95)
    assert sure[0] == conformal.cqr_margin(row, row, 0 * row, 0.1, confidence=0.95)
    sets = conformal.calibrate_sets(np.c_[np.exp(-row), 1 - np.exp(-row)], [0] * 61, 0.1, confidence=0.95)
    assert sets.threshold.item() == pytest.approx(sure[0].item())


@pytest.mark.parametrize("n", [15, 25, 60, 400])
def test_other_losses_stop_where_hoeffding_bentkus_does(rng, n):
    def p_value(total):
        mean = min(total / n, 0.1)
        divergence = stats.entropy([mean, 1 - mean], [0.1, 0.9])
        return min(math.exp(-n * divergence), math.e * stats.binom.cdf(math.ceil(total), n, 0.1))

    for _ in range(5):
        positions, sizes = rng.random((n, 3)), rng.random((n, 3)) / 3
        expected, grid = math.inf, np.sort(positions.ravel())
        for place in grid[::-1]:
            if p_value(sizes[positions > place].sum()) > 0.1:
                break
            expected = place
        assert conformal.step_threshold(positions, sizes, 0.1, confidence=0.9) == expected
        losses = (sizes[..., None] * (positions[..., None] > grid)).sum(1)
        assert conformal.risk_threshold(losses, grid, 0.1, confidence=0.9) == expected


def test_the_share_failing_among_skipped_rows_holds_with_its_confidence(rng):
    """61 rows are skipped and fail just too often, so the test passes with P(Bin(61, 0.1) <= 2) = 0.049."""
    scores = np.repeat([1.0, -1], [61, 40])
    found = [
        conformal.skipped_threshold(scores, rng.random(101) < 0.1001, [0], 0.1, 0.95) for _ in range(1500)
    ]
    assert np.isfinite(found).mean() == pytest.approx(0.049, abs=0.018)


def test_bounding_misses_among_failing_rows_does_not_bound_failures_among_skipped_ones(rng):
    """A row with score s fails with chance 1 - s / 2, so above t a share (3 - t) / 4 fails."""
    shares = []
    for scores in rng.random((100, 3000)):
        failing = rng.random(3000) > scores / 2
        own = conformal.skipped_threshold(scores, failing, np.linspace(0, 0.8, 41), 0.65, 0.9).item()
        shares.append([(3 - own) / 4, (3 - conformal.conformal_quantile(scores[failing], 0.65).item()) / 4])
    own, plain = (np.array(shares) > 0.65).mean(0)
    assert own <= 0.1 and plain > 0.9 and np.isfinite(shares).all()


def test_testing_stops_at_the_first_lambda_that_does_not_pass():
    failing = np.arange(1000) >= 990  # the top rows fail, though a low lambda would dilute them
    assert conformal.skipped_threshold(np.arange(1000), failing, [0, 950], 0.1, 0.9) == math.inf


def test_each_group_is_covered_and_the_pooled_rule_fails_the_hard_one(rng):
    groups, scales, misses = np.repeat([0, 1, 2], [39, 9, 3]), np.array([0.1, 1, 1]), []
    for scores in rng.random((1000, 51)) * scales[groups]:
        own = conformal.group_thresholds(scores, groups, 0.2, count=4).numpy()
        lenient = conformal.group_thresholds(scores, groups, 0.2, count=4, lenient=True).numpy()
        pooled = conformal.conformal_quantile(scores, 0.2).item()
        assert np.isinf(own[2:]).all() and lenient.min() == lenient[3] == pooled
        misses.append([*(1 - own[:2] / scales[:2]), 1 - lenient[2], 1 - pooled])
    assert np.mean(misses, axis=0)[:3] == pytest.approx([0.2, 0.2, 0.25], abs=0.014)
    assert np.mean(misses, axis=0)[3] > 0.6


def test_margins_and_sets_by_any_labels_are_those_of_each_group_alone(rng):
    by, (predicted, measured), weights = (
        rng.choice(["b", "a"], 200),
        rng.normal(size=(2, 200)),
        rng.random(200),
    )
    rows, labels, new = rng.dirichlet(np.ones(3), 200), rng.integers(3, size=200), ["b", "unseen", "a"]
    for weighted in (False, True):
        own = {"test_weights": [0.5] * 3, "weights": weights} if weighted else {}
        margins = conformal.risk_margin(predicted, measured, 0, 0.2, by=by, test_by=new, **own)
        predictor = conformal.calibrate_sets(
            rows, labels, 0.3, by=by, per_class=True, weights=own.get("weights")
        )
        sets = predictor.predict(rows[:3], by=new, weights=own.get("test_weights"))
        assert margins[1] == math.inf and sets[1].all() and predictor.threshold.shape == (2, 3)
        assert sets.equal(predictor.p_values(rows[:3], by=new, weights=own.get("test_weights")) > 0.3)
        for place in (0, 2):
            mine = by == new[place]
            theirs, one = (weights[mine], 0.5) if weighted else (None, None)
            assert margins[place] == conformal.risk_margin(
                predicted[mine], measured[mine], 0, 0.2, weights=theirs, test_weights=one
            )
            alone = conformal.calibrate_sets(rows[mine], labels[mine], 0.3, per_class=True, weights=theirs)
            assert sets[place].equal(alone.predict(rows[:3], weights=one)[place])
            assert predictor.threshold[1 - place // 2].equal(alone.threshold)


def test_normalised_intervals_cover_hard_rows_and_plain_ones_do_not(rng):
    difficulty, misses = np.repeat([1.0, 10], [17, 2]), []
    for errors in rng.uniform(-1, 1, (800, 19)) * difficulty:
        margin = conformal.split_margin(np.zeros(19), errors, 0.2, difficulty=difficulty)
        upper = conformal.split_interval([0.0], margin, difficulty=[10])[1].item()
        misses.append([1 - upper / 10, 1 - conformal.split_margin(np.zeros(19), errors, 0.2).item() / 10])
    normalised, plain = np.mean(misses, axis=0)
    assert normalised == pytest.approx(0.2, abs=0.012) and plain > 0.8


def test_repeated_measurements_count_as_one_row_and_their_mean_undercovers(rng):
    """Five copies of one value: the rank is that of 9 rows. Counted as 45 rows they would miss 0.2 at 0.15."""
    copies = rng.random((800, 9, 1)).repeat(5, 2)
    own = [conformal.split_margin(np.zeros(9), row, 0.15) for row in copies]
    pooled = [conformal.split_margin(np.zeros(45), row.ravel(), 0.15) for row in copies]
    assert 1 - np.mean([own, pooled], axis=1) == pytest.approx([0.1, 0.2], abs=0.015)
    noisy = rng.uniform(-1, 1, (2000, 5))
    assert conformal.split_margin(np.zeros(2000), noisy, 0.1) == pytest.approx(0.9, abs=0.01)
    assert conformal.split_margin(np.zeros(2000), noisy.mean(1), 0.1) < 0.5


def test_false_negatives_of_masks_are_bounded_by_image_and_not_by_pixel(rng):
    """An image's true pixels share one probability. Large ones are easy, and would swamp a count of pixels."""
    truth, risks = np.zeros((9, 4, 5), bool), []
    truth[:, 0, 0] = True
    for chances in rng.random((800, 9)):
        truth[:, 1:] = (chances > 0.5)[:, None, None]
        masks = np.broadcast_to(chances[:, None, None], truth.shape)
        cutoff = conformal.false_negative_cutoff(masks, truth, 0.2)
        assert cutoff == -conformal.step_threshold(*conformal.false_negatives(masks, truth), 0.2)
        risks.append([cutoff, min(1, -conformal.conformal_quantile(-masks[truth], 0.2))])
    own, by_pixel = np.mean(risks, axis=0)
    assert own == pytest.approx(0.2, abs=0.015) and by_pixel > 0.4


def test_severity_allows_more_mild_misses_and_no_more_grave_ones(rng):
    rows = 95 + rng.random((1000, 9))
    for measured, exact in ((94, 0.15), (80, 0.2)):  # sizes of 0.5 and 1
        margins = [conformal.risk_margin(row, [measured] * 9, 95, 0.2, scale=2) for row in rows]
        size = conformal.severity(measured, 95, 2).item()
        assert size * (1 - np.mean(margins)) == pytest.approx(exact, abs=0.012)


def test_costs_over_plausibilities_are_controlled_and_voted_labels_do_not_control_them(rng):
    rows, costs = rng.dirichlet(np.ones(3), 6000), np.array([1, 0.5, 0.25])
    scores, sizes = conformal.class_scores(rows, conformal.Thr()).numpy(), rows * costs
    voted = np.eye(3)[rows.argmax(1)] * costs
    found = [conformal.step_threshold(scores[:3000], given[:3000], 0.05).item() for given in (sizes, voted)]
    own, plain = ((sizes * (scores > limit))[3000:].sum(1).mean() for limit in found)
    assert own == pytest.approx(0.05, abs=0.004) and plain > 0.15


def test_cross_calibration_of_equal_models_is_split_calibration(rng):
    zeros, folds, misses = np.zeros((3, 1)), np.arange(9) % 3, []
    for scores in rng.random((600, 9)):
        lower, upper = conformal.cross_interval(zeros, zeros, scores, folds, 0.2)
        edge = np.nextafter(upper.item(), [0, 1])
        assert (conformal.cross_p_values([edge] * 3, scores, folds) > 0.2).tolist() == [True, False]
        misses.append(1 - (upper - lower).item() / 2)
    assert np.mean(misses) == pytest.approx(0.2, abs=0.02)


def test_cross_intervals_hold_for_an_unstable_fit_and_the_plain_jackknife_does_not(rng):
    """Least squares with as many features as rows, as in Barber et al."""
    misses = []
    for _ in range(60):
        (inputs, new), (target, results) = rng.normal(size=(2, 30, 30)), rng.normal(size=(2, 30))
        fits = np.array(
            [np.linalg.lstsq(np.delete(inputs, i, 0), np.delete(target, i))[0] for i in range(30)]
        )
        scores, predicted = abs((fits * inputs).sum(1) - target), fits @ new.T
        cross = conformal.cross_interval(predicted, predicted, scores, np.arange(30), 0.1)
        plain = conformal.split_interval(
            new @ np.linalg.solve(inputs, target), conformal.conformal_quantile(scores, 0.1)
        )
        misses.append(
            [np.mean((results < low.numpy()) | (results > high.numpy())) for low, high in (cross, plain)]
        )
    cross, plain = np.mean(misses, axis=0)
    assert cross < 0.15 and plain > 0.3


def test_label_shift_weights_are_recovered_and_restore_coverage(rng):
    def draw(shares):
        labels = rng.choice(3, 20_000, p=shares)
        logits = rng.normal(size=(20_000, 3)) + 2 * np.eye(3)[labels]
        return conformal.from_logits(2 * logits + np.log([0.7, 0.2, 0.1])), labels

    (seen, labels), (new, results) = draw([0.7, 0.2, 0.1]), draw([0, 0.2, 0.8])
    weights = conformal.label_shift_weights(seen, labels, new.argmax(1), 3)
    assert weights.tolist() == pytest.approx([0, 1, 8], rel=0.1, abs=0.02) and weights.min() >= 0
    weighted = conformal.calibrate_sets(seen, labels, 0.1, weights=weights[labels]).predict(
        new, weights=weights[None]
    )
    plain = conformal.calibrate_sets(seen, labels, 0.1).predict(new)
    assert weighted[range(20_000), results].double().mean() == pytest.approx(0.9, abs=0.012)
    assert plain[range(20_000), results].double().mean() < 0.8
    assert conformal.label_shift_weights([0, 0], [0, 1], [0, 0], 3).tolist() == [1, 1, 1]  # nothing to tell


@pytest.mark.parametrize("drift", [np.linspace(0, 3, 2000), np.full(2000, -5), np.arange(2000) // 300 % 2])
def test_the_adaptive_level_holds_under_any_drift(rng, drift):
    scores, new, updates = rng.random(99), rng.random(2000) + drift, rng.random(2000) < 0.5
    found = conformal.adaptive_thresholds(scores, new, 0.1, 0.05, updates).numpy()
    bound, plain = (
        conformal.adaptive_bound(0.1, 0.05, updates.sum()),
        conformal.conformal_quantile(scores, 0.1).item(),
    )
    assert abs((new > found)[updates].mean() - 0.1) <= bound < abs(np.mean(new > plain) - 0.1)
    assert found[0] == plain
    changed = np.where(
        updates & (np.arange(2000) < 1000), new, -new
    )  # the future, and rows that do not update
    assert (conformal.adaptive_thresholds(scores, changed, 0.1, 0.05, updates).numpy() == found)[:1001].all()
