"""Each calibration's guarantee through the pipeline's own calibrators, on outputs that are given."""

import math

import numpy as np
import pytest
import torch

from riskfit import conformal
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.models.calibrators import Calibrator, Trained
from riskfit.models.certificate import Certificate
from riskfit.models.cross import Cross
from riskfit.models.fitted import Given
from riskfit.models.predictor import Predictor
from riskfit.models.risks import AllPlans, AmongFailing, AmongSkipped, FalseNegatives, Miscoverage, Severity
from riskfit.models.scorer import Scorer
from riskfit.models.scores import Interval, Sets
from riskfit.models.shift import Adaptive, LabelShift

SPLIT, COVER, CATCH = Calibrator(), Miscoverage(alpha=0.1), AmongFailing(alpha=0.1, threshold=0)


def trained(outputs, targets, risk, held, test=(), score=None, train=(), **fields):
    outputs = torch.tensor(outputs).reshape(len(outputs), -1)
    if risk.threshold is not None:
        fields["excess"] = risk.excess(torch.tensor(targets)).reshape(len(targets), -1).amax(1).numpy()
    dataset = Dataset(title="simulated", inputs=outputs, targets=targets, **fields)
    parts = [Fold(np.array(train, int), np.array(test, int), np.array(rows)) for rows in held]
    scorers, by = [Scorer(None, Given())] * len(parts), "group" if "groups" in fields else None
    predictor = Predictor(scorers, score or Interval(), risk, {}, Certificate.void(risk, ""), (1,), by=by)
    return Trained(dataset, parts, predictor)


def calibrated(outputs, targets, risk, calibrator=SPLIT, **fields):
    return calibrator.calibrate(trained(outputs, targets, risk, [np.arange(len(targets))], **fields))


def margin(predictor, group=""):
    return predictor.rules[group].values.item()


def mean_over_trials(trial, trials=600):
    rng = np.random.default_rng(0)
    return np.mean([trial(rng) for _ in range(trials)], axis=0)


def sets(per_class=False, multilabel=False, ambiguity=None):
    return Sets(
        score=conformal.Thr(),
        ambiguity=ambiguity or conformal.Exact(),
        per_class=per_class,
        multilabel=multilabel,
    )


def test_the_pipeline_and_the_public_functions_agree_to_the_bit():
    rng = np.random.default_rng(0)
    predicted, measured = rng.normal(1, 1, (2, 300)).round(1)
    assert margin(calibrated(predicted, measured, COVER)) == conformal.split_margin(predicted, measured, 0.1)
    surely = Miscoverage(alpha=0.1, confidence=0.9)
    expected = conformal.split_margin(predicted, measured, 0.1, confidence=0.9)
    assert (
        margin(calibrated(predicted, measured, surely))
        == expected
        > margin(calibrated(predicted, measured, COVER))
    )
    pair = np.column_stack([predicted - 1, predicted + 1])
    assert margin(calibrated(pair, measured, COVER)) == conformal.cqr_margin(*pair.T, measured, 0.1)
    for kind, name in ((AmongFailing, "among_failing"), (AllPlans, "all_plans")):
        expected = conformal.risk_margin(predicted, measured, 0, 0.1, risk=name)
        assert margin(calibrated(predicted, measured, kind(alpha=0.1, threshold=0))) == expected
        assert (
            margin(calibrated(-predicted, -measured, kind(alpha=0.1, threshold=0, fails="above"))) == expected
        )


def test_each_group_misses_exactly_its_bound_where_the_pooled_rule_does_not():
    groups = np.array(["small"] * 9 + ["large"] * 99, object)

    def trial(rng):
        scores = rng.uniform(size=108) + (groups == "small")  # a new score is uniform too
        own, pooled = (
            calibrated(scores, -np.ones(108), CATCH, groups=groups),
            calibrated(scores, -np.ones(108), CATCH),
        )
        assert own.certificate.certified and own.certificate.miss_bound == 0.1
        return 2 - margin(own, "small"), 1 - margin(own, "large"), min(1, 2 - margin(pooled))

    small, large, pooled = mean_over_trials(trial, 300)
    assert (small, large, pooled) == (pytest.approx(0.1, abs=0.015), pytest.approx(0.1, abs=0.005), 1)


def test_a_small_or_unseen_group_skips_nothing_unless_lenient():
    scores, groups = np.r_[np.arange(1.0, 20), 30, 31, 2], np.array(["a"] * 19 + ["b", "b", "c"], object)
    strict, lenient = (
        calibrated(scores, -np.ones(22), CATCH, Calibrator(lenient=each), groups=groups)
        for each in (False, True)
    )
    assert [margin(strict, name) for name in "abc"] == [18, math.inf, math.inf]
    assert [margin(lenient, name) for name in "abc"] == [30, 31, 30]  # never below the pooled margin
    assert [lenient.certificate.groups[name].miss_bound for name in "abc"] == [0.1, 1 / 3, 0.5]
    new = lenient.assess(torch.full((2, 1), 99.0), np.array(["a", "unseen"], object))
    assert new.clears.tolist() == [True, False]


def test_rows_of_one_unit_count_once_for_coverage():
    """Nine units of five near copies each. Counted as 45 rows they would cover 42 in 46 only on paper."""

    def trial(rng):
        errors = np.repeat(rng.uniform(size=9), 5) + rng.uniform(0, 1e-6, 45)
        return margin(calibrated(np.zeros(45), errors, Miscoverage(alpha=0.2), units=np.arange(45) // 5))

    assert mean_over_trials(trial) == pytest.approx(0.8, abs=0.015)


def test_repeated_measurements_are_covered_at_the_level():
    def trial(rng):
        return margin(calibrated(np.zeros(19), rng.uniform(size=(19, 2)), COVER))

    assert mean_over_trials(trial) == pytest.approx(
        36 / 39, abs=0.006
    )  # the 36th of 38; one off is 0.026 away


def test_severity_is_bounded_exactly():
    def trial(rng):  # each miss costs a half
        return 1 - margin(
            calibrated(rng.uniform(size=19), -np.ones(19), Severity(alpha=0.1, threshold=0, scale=2))
        )

    assert mean_over_trials(trial) == pytest.approx(3 / 20, abs=0.01)  # (2 halves + 1) / 20 = alpha


def test_false_negatives_are_bounded_exactly():
    def trial(rng):
        fields = {"classes": ["a", "b", "c"], "score": sets(multilabel=True)}
        found = calibrated(
            rng.uniform(size=(19, 3)), np.tile([1.0, 1, 0], (19, 1)), FalseNegatives(alpha=0.1), **fields
        )
        return math.exp(-margin(found))

    assert mean_over_trials(trial) == pytest.approx(3 / 39, abs=0.006)


def test_the_share_failing_among_skipped_holds_that_surely():
    risk = AmongSkipped(alpha=0.2, confidence=0.8, threshold=0)

    def trial(rng):  # a row of score s fails with chance 1 - s, so those above m fail with (1 - m) / 2
        scores = rng.uniform(size=500)
        targets = np.where(rng.uniform(size=500) > scores, -1.0, 1.0)
        found = margin(
            SPLIT.calibrate(trained(scores, targets, risk, [np.arange(300)], train=range(300, 500)))
        )
        return found < 0.6, found < 0.8

    broken, useful = mean_over_trials(trial, 80)
    assert 0.02 < broken <= 0.2 and useful > 0.7


def test_cross_validation_is_cv_plus_and_claims_only_its_own_bound():
    rng = np.random.default_rng(0)
    targets, parts = rng.normal(size=60), np.split(np.arange(60), 3)
    found = Cross(k=3).calibrate(trained(np.zeros(60), targets, COVER, parts))
    assert found.assess(torch.zeros(1, 1)).upper == pytest.approx(
        conformal.conformal_quantile(abs(targets), 0.1).item()
    )
    assert found.certificate.bound == 0.2 + math.sqrt(2 / 60) and not found.certificate.certified


def test_adapting_holds_under_a_drift_that_breaks_the_split():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=2200) * np.r_[np.ones(200), np.linspace(1, 4, 2000)]
    fold, rows = (
        trained(np.zeros(2200), targets, COVER, [np.arange(200)], np.arange(200, 2200)),
        np.arange(200, 2200),
    )
    missed = {}
    for calibrator in (SPLIT, Adaptive(gamma=0.05, column=None)):
        predictor, found = calibrator.test(calibrator.calibrate(fold), fold, rows)
        missed[type(calibrator)] = np.mean((targets[rows] < found.lower) | (targets[rows] > found.upper))
    assert missed[Calibrator] > 0.4 and missed[Adaptive] == pytest.approx(
        0.1, abs=conformal.adaptive_bound(0.1, 0.05, 2000)
    )
    assert predictor.certificate.bound is None and "Under any drift" in predictor.certificate.text


def test_weighing_classes_mends_a_label_shift():
    rng = np.random.default_rng(0)
    labels = np.r_[rng.random(4000) < 0.1, rng.random(4000) < 0.9].astype(int)
    first = 1 / (1 + np.exp(2 * (rng.normal(size=8000) + 2 * labels - 1) + math.log(1 / 9)))
    rows = np.arange(4000, 8000)
    fold = trained(
        np.column_stack([first, 1 - first]),
        labels,
        COVER,
        [np.arange(4000)],
        rows,
        sets(),
        classes=["a", "b"],
    )
    plain, weighed = (each.test(each.calibrate(fold), fold, rows) for each in (SPLIT, LabelShift()))
    covered = [found.sets[np.arange(4000), labels[rows]].mean() for _, found in (plain, weighed)]
    assert (
        covered[0] < 0.6
        and covered[1] == pytest.approx(0.9, abs=0.03)
        and weighed[0].certificate.bound is None
    )


def test_weighing_rows_mends_a_covariate_shift(run, frame):
    rng = np.random.default_rng(0)
    rows = frame.sample(6000, replace=True, random_state=0).assign(age=rng.normal(size=6000))
    rows["y"] = rng.normal(size=6000) * np.exp(rows.age)
    rows["period"] = 1 + (rng.random(6000) < 1 / (1 + np.exp(-1.2 * rows.age)))
    line = "method=cp learner=sklearn method.learner.estimator._target_=sklearn.dummy.DummyRegressor"
    line += " split=shift split.repeats=1"
    plain, weighted = (run(rows, f"{line} calibration={name}").metrics for name in ("split", "weighted"))
    assert plain["coverage"] < 0.75 and weighted["coverage"] == pytest.approx(0.9, abs=0.04)
    assert weighted["risk_bound"] is None and 50 < weighted["effective_size"] < 600


@pytest.mark.parametrize(("factor", "certified"), [(0.5, False), (2, True)])
def test_a_calibrator_of_ones_own_keeps_the_guarantee_only_if_its_rule_has_it(factor, certified):
    class Scaled(Calibrator):
        def margins(self, held, risk):
            return factor * held.positions.amax((2, 3))

    found = calibrated(np.arange(1.0, 20), -np.ones(19), CATCH, Scaled()).certificate
    assert (found.certified, found.miss_bound) == (certified, 0.1 if certified else None)


def test_a_partition_that_trains_on_calibration_rows_has_no_guarantee():
    fold = trained(np.arange(1.0, 20), -np.ones(19), CATCH, [np.arange(19)], train=[3])
    assert "trained on its calibration rows" in SPLIT.calibrate(fold).certificate.statement()


def test_lenient_risk_control_falls_back_as_the_papers_comparison_needs(caplog):
    few = calibrated(np.array([1.0, 3, 2]), -np.ones(3), CATCH, Calibrator(lenient=True))
    none = calibrated(np.array([1.0, 3, 2]), np.full(3, 7.0), CATCH, Calibrator(lenient=True))
    assert (margin(few), few.certificate.miss_bound, margin(none), none.certificate.miss_bound) == (
        3,
        0.25,
        6,
        None,
    )
    assert "no smaller alpha changes" in caplog.text
