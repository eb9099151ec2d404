"""Each calibration's guarantee through the pipeline's own calibrators, on outputs that are given."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from riskfit import conformal
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.errors import InputError
from riskfit.models.calibrators import Calibrator
from riskfit.models.certificate import Certificate
from riskfit.models.cross import Cross
from riskfit.models.fitted import Given
from riskfit.models.predictor import Predictor
from riskfit.models.risks import AllPlans, AmongFailing, AmongSkipped, FalseNegatives, Miscoverage, Severity
from riskfit.models.scorer import Scorer
from riskfit.models.scores import EachEnd, Interval, Sets
from riskfit.models.shift import Adaptive, CovariateShift, LabelShift
from riskfit.models.trained import Trained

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


def sets(per_class=False, multilabel=False, ambiguity=None, score=None):
    return Sets(
        score=score or conformal.Thr(),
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


def test_the_kind_of_loss_chooses_the_test_and_not_the_losses_seen():
    scores, grave = np.arange(1.0, 101), np.full(100, -9.0)  # every miss costs 1, though a mild one would not
    level = {"alpha": 0.1, "confidence": 0.9}
    missed, weighed = (
        margin(calibrated(scores, grave, risk))
        for risk in (AmongFailing(threshold=0, **level), Severity(threshold=0, scale=2, **level))
    )
    assert (missed, weighed) == (95, 96)
    assert conformal.risk_margin(scores, grave, 0, scale=2, **level) == weighed
    assert conformal.risk_margin(scores, grave, 0, risk="all_plans", **level) == missed
    for binary, expected in ((True, missed), (None, missed), (False, weighed)):
        assert conformal.step_threshold(scores, np.ones(100), binary=binary, **level) == expected
        assert conformal.risk_threshold(scores[:, None] > scores, scores, binary=binary, **level) == expected
    with pytest.raises(InputError, match="binary=True"):
        conformal.step_threshold(scores, np.full(100, 0.5), binary=True, **level)


def test_the_upper_limit_that_is_stated_holds_for_each_group():
    groups = np.array(["large"] * 149 + ["small"] * 12, object)
    found = calibrated(np.arange(161.0), -np.ones(161), CATCH, groups=groups).certificate
    assert found.miss_bound == found.groups["large"].miss_bound > found.groups["small"].miss_bound
    assert found.upper_limit == found.groups["small"].upper_limit > 0.2 and found.count == 12


def test_a_borrowed_margin_claims_no_bound():
    lenient, groups = Calibrator(lenient=True), np.array(["a"] * 19 + ["b"], object)
    weighed = calibrated(np.ones(3), np.full(3, 7.0), Severity(alpha=0.1, threshold=0, scale=1), lenient)
    assert margin(weighed) == 6 and weighed.certificate.bound is None
    found = lenient.calibrate(
        trained(np.zeros(20), np.arange(20.0), COVER, [range(19)], train=[19], groups=groups)
    )
    assert margin(found, "b") == 17 and found.certificate.groups["b"].bound is None
    assert found.certificate.bound == 0.1 and "up to 1" in found.certificate.text


def test_lenient_classes_within_groups_do_not_claim_the_pooled_bound():
    chances, groups = np.random.default_rng(0).dirichlet([1, 1], 40), (np.arange(40) // 4).astype(str)
    fields = {"score": sets(per_class=True), "classes": ["a", "b"], "groups": groups}
    found = calibrated(chances, np.arange(40) % 2, COVER, Calibrator(lenient=True), **fields)
    assert found.certificate.bound == 1 / 3  # two rows of each class in each group


def test_one_rare_class_does_not_speak_for_all():
    chances, labels = np.full((30, 2), 0.5), np.r_[1, np.zeros(29, int)]
    text = calibrated(chances, labels, COVER, score=sets(per_class=True), classes=["a", "b"]).certificate.text
    assert "For 1 of the 2 classes too few" in text and "nothing is skipped" not in text


def test_rows_with_equal_inputs_keep_a_randomised_scores_confidence():
    """A row's draw follows from its inputs. Calibrated on fresh draws, one model in ten covered none of these."""
    chances, labels = np.tile([0.95, 0.05], (100, 1)), np.zeros(100, int)
    fields = {"score": sets(score=conformal.APS(randomised=True)), "classes": ["a", "b"]}
    fold = trained(chances, labels, Miscoverage(alpha=0.4, confidence=0.99), [range(100)], **fields)
    for seed in range(30):
        found = SPLIT.calibrate(Trained(fold.dataset, fold.parts, replace(fold.predictor, seed=seed)))
        assert found.assess(torch.tensor(chances[:1])).sets[0, 0]


def test_a_given_models_margins_are_not_proposed_by_the_rows_that_test_them():
    scores, risk = np.linspace(0, 1, 200), AmongSkipped(alpha=0.2, confidence=0.8, threshold=0)
    found = calibrated(scores, scores - 0.5, risk)
    assert found.certificate.count == 180 and 0.3 < margin(found) < 0.6


def test_cross_validation_counts_a_unit_once_and_pays_for_unequal_folds():
    targets, parts = np.arange(60.0), np.split(np.arange(60), 3)
    found = Cross(k=3).calibrate(trained(np.zeros(60), targets, COVER, parts, units=np.arange(60) // 4))
    assert len(found.rules[""].positions) == found.certificate.count == 15
    parts = [np.arange(41), *np.arange(41, 60)[:, None]]
    found = Cross(k=20).calibrate(trained(np.zeros(60), targets, COVER, parts))
    assert found.certificate.bound == pytest.approx(2 * (6.1 + 19) / 80)


def test_adapting_decides_a_case_at_once_and_claims_nothing_for_two_ends():
    rng, rows, adaptive = np.random.default_rng(0), np.arange(100, 400), Adaptive(gamma=0.2, column=None)
    pairs = dict.fromkeys(("cases", "units"), np.arange(400) // 2)
    fold = trained(rng.uniform(size=400), -np.ones(400), CATCH, [range(100)], rows, **pairs)
    margins = adaptive.test(adaptive.calibrate(fold), fold, rows)[1].margin
    assert (margins[::2] == margins[1::2]).all() and len(set(margins)) > 3
    fold = trained(np.zeros((400, 2)), rng.normal(size=400), COVER, [range(100)], rows, EachEnd())
    assert adaptive.test(adaptive.calibrate(fold), fold, rows)[0].certificate.is_void
    with pytest.raises(InputError, match="refit"):
        adaptive.calibrate(trained(np.zeros(20), np.ones(20), COVER, [range(20)]))


def test_weights_do_not_depend_on_where_the_inputs_lie():
    rng = np.random.default_rng(0)
    given = rng.normal(size=600) + (np.arange(600) >= 400)
    sizes = [
        CovariateShift(penalty=1, ignored=None)
        .calibrate(
            trained(given + offset, given, COVER, [range(200)], range(400, 600), train=range(200, 400))
        )
        .certificate.effective_size
        for offset in (0, 1000)
    ]
    assert sizes[0] == pytest.approx(sizes[1]) and sizes[0] < 150


def test_the_share_among_skipped_has_no_bound_where_an_id_joins_decisions():
    scores, risk = np.linspace(0, 1, 200), AmongSkipped(alpha=0.2, confidence=0.8, threshold=0)
    for ids, bound in ((np.arange(200), 0.2), (np.arange(200) // 2, None)):
        found = calibrated(scores, scores - 0.5, risk, ids=ids.astype(str), id_column="id")
        assert found.certificate.bound == bound
