"""A comparison's intervals: that thresholds are set again by the run's own rule, and how often noise passes."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from riskfit import conformal
from riskfit.data.dataset import Dataset, as_inputs
from riskfit.errors import InputError
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import compose_settings
from riskfit.metrics.differences import Sample, holm
from riskfit.metrics.resampling import Scores, resample

GIVEN = ["task=regression", "learner=given", "dataset=table", "dataset.path=x", "dataset.target=y"]


def given(targets, predicted, threshold=None, **fields):
    if threshold is not None:
        fields["excess"] = threshold - targets
    return Dataset(title="given", inputs=as_inputs(predicted, "x"), targets=targets, given=True, **fields)


def scored(dataset, settings):
    found = study(dataset, settings)
    return found, found.evaluation.scores(own_rule=True)


def sample(metric, scores, draws):
    return Sample.of(metric, {0: (scores, draws)})


def test_equally_good_methods_are_seldom_called_different_and_a_better_one_is_found():
    """Resampling the test outcomes alone calls most of these pairs different in specificity."""
    calls = runpy.run_path(str(Path(__file__).parents[2] / "scripts/simulate_comparisons.py"))["calls"]
    settings = compose_settings([*GIVEN, "method=crc", "threshold=0", "split.repeats=1"])
    rng = np.random.default_rng(0)
    equal = np.abs([call for _ in range(12) for call in calls(settings, rng, 600, 30, [1] * 5).values()])
    assert equal[:, 1].mean() <= 0.05  # specificity
    assert equal.mean() <= 0.05
    better = np.array([calls(settings, rng, 600, 120, [1, 0.2])[0, 1] for _ in range(5)])
    assert better[:, [1, 3, 4]].tolist() == [[1, -1, -1]] * 5  # specificity, width and mse


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_a_resampled_threshold_is_the_rank_rules_on_the_drawn_rows(confidence):
    rng = np.random.default_rng(1)
    targets = rng.normal(size=300)
    predicted = targets + rng.normal(size=300)
    words = ["method=cp", "split=pooled", "split.repeats=1", f"confidence={confidence or 'null'}"]
    found, scores = scored(given(targets, predicted), compose_settings([*GIVEN, *words]))
    fold, errors = found.evaluation.tests[0].fold, abs(predicted - targets)
    for _ in range(50):
        drawn, counts = rng.choice(fold.calibration, len(fold.calibration)), np.ones(300)
        counts[fold.calibration] = np.bincount(drawn, minlength=300)[fold.calibration]
        margin = conformal.conformal_quantile(errors[drawn], 0.1, confidence=confidence).item()
        metrics = dict(zip(scores.metrics, scores.resampled(counts[:, None])[:, 0], strict=True))
        assert metrics["width"] == pytest.approx(2 * margin)
        assert metrics["coverage"] == pytest.approx((errors[fold.test] <= margin).mean())


def test_resampled_sets_are_those_of_the_drawn_rows():
    rng = np.random.default_rng(2)
    chances = rng.dirichlet(np.ones(6), 300)
    labels = np.array([rng.choice(6, p=row) for row in chances])
    dataset = Dataset(
        title="x", inputs=torch.tensor(chances), targets=labels, classes=list("abcdef"), given=True
    )
    found, scores = scored(
        dataset, compose_settings(["method=thr", "learner=given", "split=pooled", "split.repeats=1"])
    )
    fold = found.evaluation.tests[0].fold
    for _ in range(20):
        drawn, counts = rng.choice(fold.calibration, len(fold.calibration)), np.ones(300)
        counts[fold.calibration] = np.bincount(drawn, minlength=300)[fold.calibration]
        sets = -chances[fold.test] <= conformal.conformal_quantile(-chances[drawn, labels[drawn]], 0.1).item()
        metrics = dict(zip(scores.metrics, scores.resampled(counts[:, None])[:, 0], strict=True))
        assert metrics["size"] == pytest.approx(sets.sum(1).mean())
        assert metrics["coverage"] == pytest.approx(sets[np.arange(len(sets)), labels[fold.test]].mean())


def test_rows_count_and_neither_repeats_nor_copies_do():
    rng = np.random.default_rng(3)

    def half_width(rows, repeats=1, copies=1):
        targets = rng.normal(size=rows)
        predicted, units = targets + rng.normal(size=rows), np.arange(rows).repeat(copies)
        settings = compose_settings([*GIVEN, "method=cp", f"split.repeats={repeats}"])
        found, scores = scored(given(targets[units], predicted[units], units=units), settings)
        own = sample("mse", scores, resample([scores])[0])
        assert own.count == rows
        return np.diff(own.bounds(found.metrics["mse"]))[0] / 2

    by_hand = 2.1 * (2 / 400) ** 0.5
    assert [half_width(400), half_width(400, repeats=6), half_width(400, copies=9)] == pytest.approx(
        [by_hand] * 3, rel=0.3
    )
    assert half_width(6400) == pytest.approx(by_hand / 4, rel=0.2)


def test_holm_steps_down_and_stops_at_the_first_doubt():
    noise = np.tile([1.0, -1.0], 250)
    own, other = (Sample(draws, {}, 10**12, 10**12, False) for draws in (noise, 0 * noise))

    def clear(*differences):
        return [low > 0 for low, _ in holm([(each, own, other) for each in differences])]

    assert clear(2.0) == [True]
    assert clear(2.0, 2.1) == [False, False]  # the first of two needs 2.24
    assert clear(2.0, 2.3) == [True, True]
    assert clear(2.0, 2.3, 0) == [False, False, False]


def test_scores_hold_no_identifier_and_damage_is_noticed(tmp_path):
    targets, path = np.random.default_rng(4).normal(size=200), tmp_path / "scores.npz"
    ids = np.array([f"PLAN-{number}" for number in range(200)], object)
    scored(given(targets, targets / 2, ids=ids), compose_settings([*GIVEN, "method=cp"]))[1].save(path)
    with np.load(path, allow_pickle=False) as arrays:
        assert "PLAN" not in "".join(str(array.tolist()) for array in arrays.values())
    assert Scores.load(path).metrics.tolist() == ["coverage", "coverage_failing", "width", "mse"]
    for content in (b"", path.read_bytes()[:500], b"text"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            Scores.load(path)


@pytest.mark.parametrize(
    "words",
    [
        "method=base",
        "method=crc by=site",
        "method=crc risk=all_plans",
        "method=crc risk=severity",
        "method=crc risk=among_skipped confidence=0.9",
        "method=crc calibration=weighted",
        "method=cp calibration=adaptive",
        "method=thr labels=ecdf alpha=0.3",
        "method=thr method.per_class=true",
        "method=aps calibration=label_shift",
    ],
)
def test_every_rule_gives_its_own_metrics_when_each_row_is_drawn_once(words):
    rng = np.random.default_rng(5)
    if "method=thr" in words or "method=aps" in words:
        chances, common = rng.dirichlet(np.ones(3), 400), ["learner=given"]
        dataset = Dataset(
            title="x", inputs=torch.tensor(chances), targets=chances, classes=list("abc"), given=True
        )
    else:
        targets, common = rng.normal(size=400), [*GIVEN, "threshold=-1"]
        groups = rng.choice(["a", "b"], 400) if "by=" in words else None
        dataset = given(targets, targets + rng.normal(size=400), -1, groups=groups)
    found, scores = scored(dataset, compose_settings([*common, *words.split(), "split=pooled"]))
    expected = [found.metrics[name] for name in scores.metrics]
    assert scores.resampled(np.ones((400, 1)))[:, 0] == pytest.approx(expected)
    assert scores.changes.any() == (words != "method=base")


def test_coverage_by_class_weighs_rows_by_plausibility():
    chances = np.random.default_rng(6).dirichlet(np.ones(3), 300)
    dataset = Dataset(
        title="x", inputs=torch.tensor(chances), targets=chances, classes=list("abc"), given=True
    )
    found, _ = scored(dataset, compose_settings(["method=thr", "learner=given", "alpha=0.4"]))
    table = found.evaluation.by_class
    assert table["rows"].tolist() == pytest.approx(chances.sum(0))
    for column, metric in [("coverage", "aggregated_coverage"), ("size", "size"), ("empty", "empty")]:
        assert np.average(table[column], weights=table["rows"]) == pytest.approx(found.metrics[metric])
