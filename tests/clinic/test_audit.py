import json

import numpy as np
import pandas as pd
import pytest
from clinics import plans
from scipy.stats import beta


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
