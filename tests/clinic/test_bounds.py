"""The bounds of `riskfit fit`: each rank by simulation, and then the saved rule through the commands."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from clinics import cohort_of, plans, settings_for

from riskfit.clinic.bounds import Policy
from riskfit.clinic.cutoffs import draws_of, with_bounds
from riskfit.clinic.model import Model
from riskfit.data.splits import Fold
from riskfit.models.risks import AmongFailing

DRAWS = 400
default_settings = cache(settings_for)


def table(*kinds, **columns):
    """From (machine, rate, count)."""
    rows = [(machine, rate) for machine, rate, count in kinds for _ in range(count)]
    frame = pd.DataFrame(rows, columns=["machine", "gpr"])
    return cohort_of(frame.assign(MU=np.random.default_rng(0).random(len(rows)), **columns), ["machine"])


def rule(cohort, scores, rng, confidence=None, **policy):
    """The margins by machine, the pooled rank and the other bounds, for scores above the threshold."""
    cohort, settings = with_bounds(cohort, default_settings(), Policy(**policy), cohort.text("machine"))
    risk = AmongFailing(alpha=0.1, confidence=confidence, threshold=95)
    fold = settings.method.partition.divide(cohort, Fold(np.arange(len(cohort))), 9, rng)
    assert not np.isin(cohort.units[fold.train], cohort.units[fold.calibration]).any()
    draws = draws_of(cohort, fold, torch.from_numpy(95 + scores[fold.calibration])[None, None], risk)
    margins, pooled, bounds = settings.method.calibrator.margins_of(draws, risk)
    return {name: float(margin) for name, margin in margins.items()}, pooled, bounds


def rules(cohort, raised, draws=DRAWS, **options):
    """Scores are uniform from `raised` to 1 above it, so a margin tells its own miss rate."""
    rng = np.random.default_rng(0)
    found = [rule(cohort, raised + rng.random(len(cohort)), rng, **options) for _ in range(draws)]
    return pd.DataFrame([margins for margins, *_ in found]), *found[0][1:]


def assert_meets(rates, bound, rank):
    """The bound is met exactly, and a cut-off one `rank` away would be told from it."""
    assert abs(rates.mean() - bound) < 3 * rates.sem() < rank / 2


@pytest.mark.parametrize(("failing", "bound"), [(4, 1 / 5), (19, 2 / 20)])
def test_a_machine_that_fails_for_unseen_reasons_has_its_own_bound(failing, bound):
    cohort = table(("A", 99, 100), ("A", 93, 300), ("B", 99, 60), ("B", 93, failing))
    margins, pooled, bounds = rules(cohort, cohort.text("machine") == "B")
    assert (bounds.machines["B"].count, bounds.machines["B"].law.miss_bound) == (failing, bound)
    assert_meets(2 - margins["B"], bound, 1 / (failing + 1))
    assert pooled.count == (300 + failing) // 2  # the machine's reserve is no part of the pooled draw
    assert margins["A"].ge(margins[""]).all() and (2 - margins[""]).clip(upper=1).mean() > 0.7


def test_the_pooled_bound_is_met_exactly():
    margins, pooled, _ = rules(table(("A", 99, 30), ("B", 93, 29)), 0, pool_machines=True)
    assert list(margins) == [""]
    assert_meets(1 - margins[""], pooled.law.miss_bound, 1 / 30)


@pytest.mark.parametrize("bad", [8, 19])
def test_enough_plans_below_the_action_limit_have_their_own_bound(bad):
    cohort = table(("A", 99, 30), ("A", 93, 400), ("A", 85, bad))
    margins, _, bounds = rules(cohort, cohort.targets < 90, DRAWS if bad == 19 else 1, pool_machines=True)
    assert bounds.below_limit.count == bad and bool(bounds.below_limit.law) == (bad == 19)
    if bad == 19:
        assert_meets(2 - margins[""], 0.1, 1 / 20)


def test_the_reserve_below_the_action_limit_does_not_dilute_a_machines():
    cohort = table(("A", 99, 30), ("A", 93, 240), ("A", 85, 60))
    _, pooled, bounds = rule(cohort, np.ones(len(cohort)), np.random.default_rng(0))
    assert (pooled.count, bounds.machines["A"].count, bounds.below_limit.count) == (150, 150, 60)


def test_with_confidence_a_machine_keeps_to_alpha_that_surely():
    cohort = table(("A", 99, 50), ("A", 93, 400), ("B", 99, 50), ("B", 93, 46))
    margins, _, bounds = rules(cohort, cohort.text("machine") == "B", confidence=0.95)
    assert bounds.machines["B"].misses == 1
    assert 0.02 < (2 - margins["B"] > 0.1).mean() < 0.08  # one rank off gives 0.008 or 0.15


def test_the_rate_per_1000_is_met_exactly_where_failing_plans_look_safest():
    cohort, rng, rates = table(("A", 99, 199)), np.random.default_rng(0), []
    for _ in range(DRAWS):
        results = np.where(rng.random(199) < 0.03, 93.0, 99)
        past = replace(cohort, targets=results, excess=95 - results)
        scores = (results < 95) * rng.random(199)
        margins, _, bounds = rule(past, scores, rng, pool_machines=True, missed_per_1000=5)
        rates.append(0.03 * (1 - margins[""]))
    assert bounds.all_plans.law.miss_bound == 1 / 200
    # The floor of the lowest results lies at the second highest score, so it cannot hide a rank too few.
    assert_meets(pd.Series(rates), 1 / 200, 1 / 200)


@pytest.mark.parametrize(
    ("failing", "per_1000", "margin"), [(0, 5, 18), (8, 5, 19), (8, 10, 18), (8, 50, 18)]
)
def test_per_1000_never_lets_two_of_the_19_lowest_results_through(failing, per_1000, margin):
    cohort = table(("A", 93, failing), ("A", 96, 19 - failing), ("A", 99, 180))
    scores = np.r_[np.arange(19.0, 0, -1), np.full(180, 50)]
    assert rule(cohort, scores, np.random.default_rng(0), pool_machines=True, missed_per_1000=per_1000)[
        0
    ] == {"": margin}


def test_repeated_ids_count_once_and_each_of_their_failing_rows_is_caught():
    cohort = table(("A", 93, 3), ("A", 99, 594), id=[f"P{row // 3}" for row in range(597)])
    scores, rng = np.r_[1.0, 3, 2, np.zeros(594)], np.random.default_rng(0)
    margins, _, bounds = rule(cohort, scores, rng, missed_per_1000=5)
    assert (margins[""], bounds.all_plans.count, bounds.machines["A"].count) == (3, 199, 1)
    assert rule(cohort, scores, rng, missed_per_1000=4.9)[0][""] == np.inf


def test_a_plan_on_two_machines_counts_for_neither():
    kinds = [("A", 99, 100), ("B", 99, 100), ("A", 93, 20), ("B", 93, 1), ("A", 93, 1)]
    cohort = table(*kinds, id=[f"P{row // 2}" for row in range(222)], beam=["arc 1", "arc 2"] * 111)
    _, pooled, bounds = rule(cohort, np.ones(222), np.random.default_rng(0))
    assert (pooled.count, bounds.machines["A"].count, bounds.machines["B"].count) == (11, 10, 0)


@pytest.fixture
def fit(riskfit, tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "log.csv", index=False)
        done = riskfit("fit", "log.csv", "--target", "gpr", "--all-measured", "-o", "model", *flags)
        assert done.returncode == 0, done.stderr
        page = re.sub(r"<[^>]*>", " ", (tmp_path / "model/report.html").read_text(encoding="utf-8"))
        metrics = json.loads((tmp_path / "model/metrics.json").read_bytes())
        return " ".join(done.stderr.split()), " ".join(page.split()), metrics

    return run


def with_failing(count, size=400):
    frame = plans(size)
    return frame.drop(frame.index[frame.gpr < 95][count:])


@pytest.mark.parametrize("pooled", [False, True])
def test_triage_uses_each_machines_own_cutoff(fit, triage, tmp_path, pooled):
    frame = plans(600)
    odd = frame.index[(frame.machine == "Linac B") & (frame.gpr > 99)][:4]
    frame = frame.assign(gpr=frame.gpr.mask(frame.index.isin(odd), 93))
    frame.loc[frame.index[frame.gpr > 95][:49], "machine"] = "Linac C"
    frame.loc[odd.union(frame.index[(frame.gpr > 95) & (frame.machine != "Linac C")][:46]), "machine"] = (
        "Linac D"
    )
    _, page, metrics = fit(frame, *["--pool-machines"] * pooled)
    found = triage("model", frame, "--spot-check", "0")
    skips = (found.decision == "skip").groupby(frame.machine)
    assert (found.score > found.cutoff)[found.decision == "skip"].all()
    if pooled:
        assert found.cutoff.nunique() == 1 and skips.any().all() and "declared matched" in page
        assert (found.decision[odd] == "skip").sum() >= 2 and metrics["worst_machine_bound"] is None
        return
    assert set(found.decision[odd]) == {"measure"} and metrics["worst_machine_bound"] == 0.2
    assert set(found.cutoff[frame.machine == "Linac D"]) == {found.score[odd].max()}
    assert found.reason[frame.machine == "Linac C"].str.contains("only 49 measured plans").all()
    assert skips.any()["Linac A"] and not skips.any()["Linac C"]
    assert Model.load(tmp_path / "model").cutoffs["Linac C"] == np.inf and "20% (up to 52.8%)" in page


@pytest.mark.parametrize(("failing", "flags"), [(10, []), (29, ["--confidence", "0.95"])])
def test_there_is_one_figure_of_savings_though_no_fold_could_be_certified(fit, failing, flags):
    said, page, metrics = fit(with_failing(failing), *flags)
    saved = round(100 * metrics["reduction"])
    assert metrics["certified"] and saved > 40 and f"saves about {saved} of" in said
    for words in (
        f"saves about {saved} of",
        f"(reduction) {saved}%",
        f"This model {saved}%",
        "A limit on MU",
    ):
        assert words in page


def test_an_uncertified_model_shows_what_other_options_would_save(fit, tmp_path):
    said, page, metrics = fit(with_failing(4))
    assert metrics["sensitivity"] is None and "(sensitivity)" not in page and "guarantee assumes" not in page
    offers = re.findall(r"(--[\w-]+) ([\d.]+) would save about (\d+)", said)
    assert [option for option, *_ in offers] == ["--missed-per-1000", "--threshold"]
    for option, value, saved in offers:
        (tmp_path / "model").rename(tmp_path / f"before{option}")
        assert round(100 * fit(with_failing(4), option, value)[2]["reduction"]) == int(saved) > 30


def test_a_model_with_no_failing_plan_skips_and_is_audited_against_its_rate(fit, triage, riskfit, tmp_path):
    _, page, metrics = fit(with_failing(0), "--missed-per-1000", "5", "--action-limit", "80")
    assert not metrics["certified"] and metrics["per_1000_bound"] <= 5 and "failing as seldom" in page
    later = plans(400, seed=1).query("gpr >= 95").reset_index(drop=True)
    cleared = later.index[triage("model", later, "--spot-check", "1").reason.str.contains("verdict is skip")]
    assert len(cleared) > 150
    for missed, alarm in [(2, False), (10, True)]:
        later.assign(gpr=later.gpr.mask(later.index.isin(cleared[:missed]), 85)).to_csv(
            tmp_path / "since.csv", index=False
        )
        found = json.loads(riskfit("audit", "model", "since.csv", "--json").stdout)
        assert (found["misses"]["missed"], found["misses"]["alarm"]) == (missed, alarm)
        assert found["action_limit"] == {"alarm": False, "limit": 80, "plans": []}


def test_too_few_plans_for_the_rate_skip_nothing(fit, triage):
    said, _, metrics = fit(plans(300), "--missed-per-1000", "2")
    assert "needs 499 plans" in said and not metrics["certified"] and metrics["reduction"] == 0
    assert triage("model", plans(20, seed=1)).reason.str.contains("needs 499 plans").all()


def test_the_report_has_what_a_committee_signs(fit, go_to, tmp_path):
    today = go_to(-10)
    frame = plans(400).drop(columns="machine").assign(detector="ArcCHECK", criterion="3%/2mm")
    frame["date"] = pd.date_range("2025-01-01", periods=200).repeat(2).strftime("%Y-%m-%d")
    frame.loc[frame.index[frame.gpr > 99.5][-1], "gpr"] = 80.5
    _, page, _ = fit(frame)
    review = f"Review it by {today + pd.Timedelta(days=365)}"
    for words in (
        "arccheck",
        "3%/2mm",
        "At 730 plans a year",
        "since 2025-06-10",
        "is pooled",
        f"on {today}",
        review,
    ):
        assert words in page
    worst = pd.read_csv(tmp_path / "model/missed.csv").iloc[0]
    assert (worst.id, worst.repeats_missed, worst.missed_among_latest) == (
        frame.id[frame.gpr == 80.5].item(),
        3,
        True,
    )


@pytest.mark.parametrize(("method", "bounded"), [("certified", True), ("cp", False), ("base", False)])
def test_a_training_report_names_its_method_and_describes_only_a_guarantee_that_it_has(method, bounded):
    settings = settings_for(
        f"method={method}", "epochs=5", "split.repeats=1", *["by=machine"] * (method == "cp")
    )
    page = settings.pipeline(settings).report
    assert f"{method}, seed 0" in page and "signature</th>" not in page
    assert ("guarantee assumes" in page, "Savings against" in page) == (bounded, bounded)
    assert ("(coverage)" in page, "By machine" in page) == (method != "base", method == "cp")


def test_a_plan_with_no_machine_is_measured_though_the_log_had_such_plans(fit, triage):
    frame = plans(400)
    frame.loc[::4, "machine"] = ""
    assert "(none, or several) 100" in fit(frame)[1]
    assert triage("model", frame).decision.eq("skip").groupby(frame.machine).any().tolist() == [
        False,
        True,
        True,
    ]
