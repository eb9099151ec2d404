import json

import numpy as np
import pandas as pd
import pytest
from clinics import plans
from scipy.stats import beta

from riskfit.clinic.audit_page import Limits
from riskfit.clinic.reference import Sketch


@pytest.fixture
def audit(riskfit):
    def run(model, frame, *flags):
        frame.to_csv("measured.csv", index=False)
        done = riskfit("audit", model, "measured.csv", "--json", *flags)
        return (
            done.returncode,
            json.loads(done.stdout),
            " ".join(riskfit("audit", model, "measured.csv", *flags).stdout.split()),
        )

    return run


def later(count):
    return plans(count, seed=2).assign(site="lung")


def test_misses_get_an_exact_interval(model, audit, triage):
    frame = later(500)
    failing = frame.gpr < 95
    missed = (triage(model, frame, "--spot-check=0").decision == "skip")[failing].sum()
    status, found, text = audit(model, frame, "--all-measured")
    assert (status, found["status"], found["misses"]["missed"]) == (0, "ok", missed)
    caught = failing.sum() - missed
    assert found["misses"]["interval"] == pytest.approx(
        [beta.ppf(0.025, missed, caught + 1), beta.ppf(0.975, missed + 1, caught)]
    )
    assert f"{missed} of {failing.sum()} failing plans" in text


@pytest.mark.parametrize("marks", [{}, {"spot_check": np.arange(500) < 25}])
def test_a_log_with_few_known_spot_checks_gives_no_miss_rate(model, audit, marks):
    _, found, text = audit(model, later(500).assign(**marks))
    assert found["misses"]["interval"] is None
    assert "too few" in text


def test_many_misses_are_an_alarm_that_exits_3(model, audit):
    frame = later(300)
    frame.loc[:25, "gpr"] = 94
    status, found, text = audit(model, frame)
    assert (status, found["status"], found["misses"]["alarm"]) == (3, "alarm", True)
    assert "Measure every plan" in text


def test_plans_that_the_model_was_fitted_to_are_left_out(riskfit, audit):
    log = plans(260).assign(date=pd.date_range("2025-01-01", periods=260))
    log[:200].replace({log.date[7]: pd.Timestamp("2052-01-08")}).to_csv("log.csv", index=False)
    riskfit("fit", "log.csv", "--target=gpr", "--all-measured", "-o", "model")
    assert audit("model", log[::-1])[1]["plans"] == 60


@pytest.mark.parametrize("flags", [[], ["--all-measured"]])
def test_drift_in_features_is_found_and_named(model, audit, flags):
    status, found, text = audit(model, plans(200, seed=2, shift=1.5).assign(site="lung"), *flags)
    assert (status, found["features"]["drifted"]["MCS"]) == (3, "lower")
    assert "Features (ALARM)" in text


def test_one_cleared_plan_below_the_action_limit_holds_the_model_until_released(
    model, audit, triage, riskfit
):
    frame = later(100)
    cleared = frame.index[triage(model, frame, "--spot-check=0").decision == "skip"]
    frame.loc[cleared[:2], "gpr"] = [89.9, 90]
    status, found, text = audit(model, frame)
    assert (status, found["action_limit"]["plans"]) == (3, [frame.id[cleared[0]]])
    assert [plan["rate"] for plan in found["missed_plans"][:2]] == [89.9, 90] and "89.9 PLAN-" in text
    assert set(triage(model, frame).decision) == {"measure"}
    assert audit(model, frame)[1]["missed_plans"] == found["missed_plans"]  # whatever is on hold
    riskfit("release", model, "--reason=a setup error")
    assert audit(model, frame)[0] == 0
    frame.loc[cleared[2], "gpr"] = 62
    assert audit(model, frame)[1]["action_limit"]["plans"] == [frame.id[cleared[2]]]


def test_a_drop_on_one_machine_holds_that_machine(model, audit, riskfit):
    frame = later(200).query("gpr > 93")
    frame["gpr"] -= 2.5 * (frame.machine == "Linac B")
    status, found, text = audit(model, frame)
    assert (status, [hold["machine"] for hold in found["holds"]]) == (3, ["Linac B"])
    assert "Linac B (ALARM)" in text
    riskfit("release", model, "--machine=Linac B", "--reason=recalibrated")
    assert audit(model, frame)[0] == 0


def test_small_logs_add_up_until_a_release(model, audit, riskfit):
    frame = later(200).query("gpr > 95").assign(gpr=lambda plans: plans.gpr - 1.5)
    logs = (frame[start : start + 4] for start in range(0, 100, 4))
    last = next(log for log in logs if audit(model, log)[1]["errors"]["alarm"])
    assert last.index[0] > frame.index[0]
    riskfit("release", model, "--reason=recalibrated")
    assert audit(model, last)[0] == audit(model, later(204)[200:])[0] == 0


def test_a_machine_that_the_model_never_saw_raises_no_alarm(model, audit):
    new = plans(150, seed=3, shift=1.5).assign(site="lung", machine="Linac C", gpr=85)
    status, found, _ = audit(model, pd.concat([later(100), new]), "--all-measured")
    assert (status, found["new_machines"]) == (0, ["Linac C"])


@pytest.mark.parametrize(("spots", "lost", "alarm"), [(4, 2, False), (15, 3, False), (14, 3, True)])
def test_unmeasured_spot_checks_are_an_alarm(model, audit, triage, riskfit, go_to, spots, lost, alarm):
    frame = later(100).query("gpr > 95")
    frame = frame[(triage(model, frame, "--dry-run").reason.str.contains("verdict is skip")).to_numpy()]
    triage(model, frame[:spots], "--spot-check=1")
    assert audit(model, frame[lost:spots].assign(date=go_to(6)))[0] == 0  # a week is allowed
    others = frame[spots:].assign(date=go_to(7))  # the results that the first audit saw still count
    status, found, _ = audit(model, others)
    assert (status == 3, found["spot_checks"]["missing"]) == (alarm, frame.id[:lost].tolist())
    riskfit("release", model, "--reason=those patients were not treated")
    assert audit(model, others)[0] == 0


def test_the_ledger_says_which_plans_are_unbiased(model, audit, triage, riskfit):
    frame = later(300).assign(id=[f"{number:04}" for number in range(300)])
    worklist = triage(model, frame, "--spot-check=0.2")
    log = frame[worklist.decision == "measure"].astype({"id": int})  # as a spreadsheet saves it
    assert audit(model, log)[1]["misses"]["unbiased_plans"] == worklist.spot_check.sum()
    done = riskfit("audit", model, "measured.csv", "--all-measured")
    assert done.returncode == 1 and "contradicts" in done.stderr


def test_a_trial_period_is_not_asked_for_more_spot_checks(model, audit, triage):
    triage(model, later(30), "--spot-check=1")
    text = audit(model, later(40))[2]
    assert "too few failing plans" in text and "more spot checks" not in text


def test_another_criterion_is_an_alarm_and_mixed_ones_are_refused(riskfit, audit):
    plans(200).rename(columns={"gpr": "gpr_3_3"}).to_csv("log.csv", index=False)
    riskfit("fit", "log.csv", "--target=gpr_3_3", "--all-measured", "-o", "model")
    status, found, text = audit("model", later(40).assign(criterion="2%/2mm"), "--target=gpr")
    assert (status, found["measurement"]["alarm"]) == (3, True)
    assert "criterion 2%/2mm, where the model's is 3%/3mm" in text
    later(40).assign(criterion=["2%/2mm", "3%/3mm"] * 20).to_csv("mixed.csv", index=False)
    assert "differ in 'criterion'" in riskfit("audit", "model", "mixed.csv", "--target=gpr").stderr


def test_the_page_has_a_chart_for_each_machine_and_site(model, riskfit, browser_page, tmp_path):
    frame = later(200).assign(site=["lung", "prostate"] * 100, id=lambda plans: "<b>" + plans.id)
    frame.loc[:25, "gpr"] = 94
    frame.to_csv("log.csv", index=False)
    assert riskfit("audit", model, "log.csv", "-o", "audit.html").returncode == 3
    browser_page.set_viewport_size({"width": 375, "height": 700})
    browser_page.goto((tmp_path / "audit.html").as_uri())
    assert browser_page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert browser_page.evaluate("document.documentElement.scrollWidth") == 375
    assert "<b>PLAN-2-" in browser_page.inner_text("table")


def test_control_limits_follow_tg_218():
    limits = Limits.of(np.array([97.0, 99] * 10 + [80] * 15))
    assert (limits.centre, limits.control) == pytest.approx((98, 98 - 2.66 * 2))
    assert limits.action == pytest.approx(100 - 3 * np.sqrt(20 / 19 + 4))


@pytest.mark.parametrize("count", [1, 4, 5, 9, 60, 100, 700])
def test_the_reference_keeps_no_plans_own_value(count):
    values = np.random.default_rng(0).normal(size=count)
    sketch = Sketch.of(values)
    assert not np.isin([*sketch.quantiles, sketch.mean], values).any()
    assert len(sketch.quantiles) == min(count // 5, 100)


@pytest.mark.parametrize("typed", [{"MU": np.nan}, {"site": "Lungs"}, {"machine": "TrueBeam"}])
def test_a_skipped_plan_that_fails_badly_alarms_though_its_row_differs(model, audit, triage, typed):
    frame = later(40)
    skipped = triage(model, frame, "--spot-check=0").decision == "skip"
    log = pd.concat([frame[~skipped], frame[skipped][:1].assign(gpr=62, **typed)])
    status, found, _ = audit(model, log)
    assert (status, found["action_limit"]["plans"]) == (3, [log.id.iloc[-1]])


def test_a_log_of_flagged_plans_alone_is_no_evidence_without_spot_checks(model, audit, triage):
    frame = later(600).assign(site=["lung", "prostate", "SRS"] * 200)
    skipped = triage(model, frame, "--spot-check=0").decision == "skip"
    status, found, text = audit(model, frame[~skipped])
    assert (status, found["evidence"]) == (0, None) and "with spot checks" in text


def test_an_older_plan_under_the_same_id_is_not_taken_for_the_skipped_one(model, audit, triage):
    frame = later(40)
    skipped = triage(model, frame, "--spot-check=0").decision == "skip"
    older = frame[~skipped][:1].assign(id=frame.id[skipped].iloc[0], gpr=62, date="2020-01-31")
    assert audit(model, older)[1]["action_limit"]["plans"] == []
