"""The guarantees, through the methods' own partitions and calibrators."""

import numpy as np
import pandas as pd
import pytest
from clinics import METHODS, QUICK, cohort_of, fit_on, folds_of, plans, settings_for

from riskfit.data.grouping import lowest
from riskfit.experiment.pipeline import run
from riskfit.models.saving import Archive

TINY = ["epochs=2", "members=1", "method.network.units=4"]


def contents(part):
    archive = Archive()
    return archive.pack(part), [tensor.tolist() for tensor in archive.tensors.values()]


def population(beams):
    """Plans whose features say little, so that the cut-off always lies above the threshold."""
    rng, count = np.random.default_rng(0), 4000
    shared = np.repeat(rng.normal(size=(count, 2)), beams, axis=0)
    frame = pd.DataFrame(shared + rng.normal(0, 0.5, shared.shape), columns=["a", "b"])
    frame["id"] = np.repeat(np.arange(count), beams)
    frame["beam"] = np.tile(np.arange(beams), count)
    frame["beam"] = np.tile(np.arange(beams), count)
    frame["gpr"] = rng.uniform(98, 100, len(frame))
    frame.loc[: count // 2 * beams - 1 : beams, "gpr"] = 93.0  # one beam of every plan in the first half
    return cohort_of(frame)


@pytest.mark.parametrize("beams", [1, 3])
def test_certified_misses_exactly_its_bound(beams):
    cohort, rng = population(beams), np.random.default_rng(1)
    chosen = [np.r_[rng.choice(2000, 19, replace=False), rng.choice(2000, 30) + 2000] for _ in range(400)]
    fitted = fit_on(cohort, [np.flatnonzero(np.isin(cohort.plans, c)) for c in chosen], settings_for(*TINY))
    features, codes = cohort.inputs[cohort.failing], cohort.plans[cohort.failing]
    rates = [lowest(fit.predictor.assess(features).clears, codes).mean() for fit in fitted]
    assert {(fit.predictor.certificate.count, fit.predictor.certificate.miss_bound) for fit in fitted} == {
        (19, 0.1)
    }
    assert np.mean(rates) == pytest.approx(0.1, abs=0.012)  # a rank off by one gives 0.05 or 0.15


@pytest.mark.parametrize("method", ["cp", "cqr"])
def test_intervals_cover_exactly_18_in_20(method):
    cohort, rng = population(1), np.random.default_rng(1)
    rows = [rng.choice(np.arange(2000, 4000), 76, replace=False) for _ in range(400)]  # 19 calibrate
    settings = settings_for(f"method={method}", "method.preprocessing.select_below_p=null", *TINY)
    features, measured = cohort.inputs[2000:], cohort.targets[2000:]
    found = [fit.predictor.assess(features) for fit in fit_on(cohort, rows, settings)]
    coverage = [np.mean((each.lower <= measured) & (measured <= each.upper)) for each in found]
    assert np.mean(coverage) == pytest.approx(0.9, abs=0.012)


def scrambled(frame, rows, target):
    changed = frame.copy()
    numeric = frame.columns.drop(["id", "machine", "gpr"])
    changed.loc[rows, numeric] *= np.random.default_rng(0).uniform(0.2, 3, (len(rows), len(numeric)))
    changed.loc[rows, ["machine", "gpr"]] = ["another", target]
    return changed


@pytest.mark.parametrize("method", [*METHODS, "crt"])
def test_test_rows_change_nothing_fitted(method):
    frame, settings = plans(300), settings_for(f"method={method}", "epochs=5", "members=2")
    frames = (frame, scrambled(frame, np.arange(240, 300), 70.0))
    before, after = (
        fit_on(cohort_of(each, ["machine"]), [np.arange(240)], settings)[0].predictor for each in frames
    )
    assert contents(before) == contents(after)


@pytest.mark.parametrize("method", ["certified", "certified_ta"])
def test_reserved_plans_change_only_the_margin(method):
    frame, settings, everything = plans(900), settings_for(f"method={method}", "epochs=20"), [np.arange(900)]
    (before,) = fit_on(cohort_of(frame, ["machine"]), everything, settings)
    (after,) = fit_on(
        cohort_of(scrambled(frame, before.fold.calibration, 70.0), ["machine"]), everything, settings
    )
    assert len(before.fold.calibration) == 60
    assert (frame.gpr[before.fold.train] < 95).sum() == (frame.gpr < 95).sum() - 60 > 0
    assert contents(before.predictor.scorer) == contents(after.predictor.scorer)
    assert contents(before.predictor.rules) != contents(after.predictor.rules)


def test_identical_plans_stay_together_and_count_once():
    frame = plans(200)
    cohort = cohort_of(pd.concat([frame, frame.assign(id=frame.id + "-copy")], ignore_index=True))
    settings = settings_for(*QUICK)
    for fold in folds_of(cohort):
        assert not set(fold.train % 200) & set(fold.test % 200)
    (fitted,) = fit_on(cohort, [np.arange(400)], settings)
    assert fitted.predictor.certificate.count == (frame.gpr < 95).sum()
    assert not cohort.failing[fitted.fold.train].any()


def miss_rate(history, later, trials=60):
    """The mean over models that are each fitted to a third of the history's IDs."""
    cohort, rng = cohort_of(history), np.random.default_rng(0)
    ids = history.filter(regex="id|MRN").iloc[:, 0]
    row_sets = [np.flatnonzero(ids.isin(rng.choice(ids.unique(), ids.nunique() // 3))) for _ in range(trials)]
    features = cohort_of(later[later.gpr < 95]).inputs
    return np.mean(
        [fit.predictor.assess(features).clears for fit in fit_on(cohort, row_sets, settings_for(*QUICK))]
    )


def uninformative(count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, 2)), columns=["MCS", "BI"])
    return frame.assign(gpr=np.where(rng.random(count) < 0.06, 93, 98.5 + frame.MCS.clip(-3, 3) / 2))


def test_a_common_template_that_looks_safe_does_not_break_the_bound():
    history, later = (uninformative(3000, seed) for seed in (0, 1))
    for frame in (history, later):
        frame.loc[::3, ["MCS", "BI"]] = [2.0, 0.0]
    assert (
        miss_rate(history.assign(id=np.arange(3000) * 2), later) < 0.1
    )  # counted only once, it gives over 0.3


@pytest.mark.parametrize(
    "columns",
    [
        {"MRN": np.arange(3000) % 1000},
        {"id": np.arange(3000) % 1000},
        {"id": np.arange(3000) % 1000, "beam": 1},
        {"id": np.arange(3000) % 1000, "beam": np.arange(3000) * 3},
        {
            "id": np.arange(3000) % 1000,
            "beam": np.arange(3000) // 1000,
            "date": pd.date_range("2015", periods=3000),
        },
    ],
    ids=["patient", "name", "one beam", "numbered beams", "other days"],
)
def test_several_plans_under_one_id_do_not_break_the_bound(columns):
    history = uninformative(3000, 0).assign(**columns)
    assert miss_rate(history, uninformative(20_000, 1)) < 0.13  # scored by their lowest, they give about 0.4


def test_a_plan_that_ties_with_the_cut_off_is_measured_in_any_batch():
    cohort = cohort_of(plans(300))
    (fitted,) = fit_on(cohort, [np.arange(300)], settings_for(*QUICK))
    rows = fitted.fold.calibration
    alone = [fitted.predictor.assess(cohort.inputs[[row]]).clears[0] for row in rows]
    assert (
        sum(alone)
        == fitted.predictor.assess(cohort.inputs).clears[rows].sum()
        == fitted.predictor.certificate.allowed_misses
    )


def test_biased_rows_only_train():
    unbiased = np.arange(600) < 300
    cohort = cohort_of(plans(600), unbiased=unbiased)
    (fitted,) = fit_on(cohort, [np.arange(600)], settings_for(*QUICK))
    assert fitted.fold.calibration.tolist() == np.flatnonzero(cohort.failing & unbiased).tolist()
    assert set(range(300, 600)) <= set(fitted.fold.train)


@pytest.mark.parametrize(
    ("overrides", "bound", "certified"),
    [
        ("method=certified", 1 / 16, True),
        ("method=certified_ta", 1 / 16, True),
        ("method=certified alpha=0.05", None, False),
        ("method=certified confidence=0.95", None, False),
        ("method=certified risk=all_plans", None, False),
        ("method=certified split=shift split.train=2 split.test=1", None, False),
        ("method=certified split=time", None, False),
        ("method=crt", 1 / 16, True),
        ("method=certified risk=severity", None, False),
        ("method=certified calibration=cross method.calibrator.k=2", 0.2 + (2 / 15) ** 0.5, False),
        ("method=certified calibration=weighted", None, False),
        ("method=certified calibration=adaptive", None, False),
        ("method=crc", 1 / 4, False),
        ("method=crc alpha=0.3", 1 / 4, True),
        (
            "method=ta_crc alpha=0.3 calibration=split",
            1 / 4,
            True,
        ),
        *[(f"method={name}", None, False) for name in ("base", "cp", "cqr", "ct", "ta_crc")],
    ],
)
def test_each_run_states_the_bound_that_really_holds(overrides, bound, certified):
    result = run(settings_for(*overrides.split(), "split.repeats=1", "epochs=3", "members=1"))
    assert (result.metrics["miss_bound"], result.metrics["certified"]) == (bound, certified)
    assert ("Certified" in result.summary) == certified
