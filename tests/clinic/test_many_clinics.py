"""What is promised of a saved model, over many simulated clinics."""

from datetime import date

import numpy as np
import pytest
from clinics import cohort_of, plans, settings_for, table_of

from riskfit.clinic.audit import audit
from riskfit.clinic.judge import Verdicts
from riskfit.clinic.model import Model
from riskfit.clinic.sampling import History, spot_checks
from riskfit.data.clinic import Clinic
from riskfit.experiment.fit import fit_model

CLINICS = 40
UNSAID = History(False, None, [], None)


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    """Each clinic's saved model, and 4,000 later plans with its verdicts."""
    settings, found = settings_for("split.repeats=1", "members=2"), []
    for seed in range(CLINICS):
        clinic, folder = Clinic.random(np.random.default_rng(seed)), tmp_path_factory.mktemp("model")
        fit_model(cohort_of(plans(600, seed, clinic)), settings, []).model.save(folder, date.today())
        model, later = Model.load(folder), plans(4000, CLINICS + seed, clinic)
        found.append((model, later.assign(skip=Verdicts.of(model, table_of(later), "id").skips), clinic))
    return found


def test_the_mean_miss_rate_is_within_the_bound(clinics):
    excess = [later.skip[later.gpr < 95].mean() - model.certificate.miss_bound for model, later, _ in clinics]
    assert (
        abs(np.mean(excess)) < 2.5 * np.std(excess) / np.sqrt(CLINICS) < 0.025
    )  # a rank is worth about 0.03
    assert np.mean([later.skip.mean() for _, later, _ in clinics]) > 0.6


def logged(later, triaged):
    """The plans that reach the QA log."""
    spotted = spot_checks(later.id, 0.05 if triaged else 1)
    return later.assign(spot_check=spotted)[spotted | ~later.skip].drop(columns="skip")


def audited(model, log):
    return audit(model, table_of(log), UNSAID, "gpr", None)


@pytest.mark.parametrize("triaged", [False, True])
def test_at_most_one_year_in_twenty_has_a_false_alarm(clinics, triaged):
    alarms = 0
    for model, later, _ in clinics:  # 100 plans a month; half the audits take the month, half the year so far
        logs = [logged(later[100 * month * (month % 2) : 100 * (month + 1)], triaged) for month in range(12)]
        alarms += any(audited(model, log).status == "alarm" for log in logs)
    assert alarms <= 0.05 * CLINICS


@pytest.mark.parametrize("triaged", [False, True])
@pytest.mark.parametrize("good_spell", [0, 300])
def test_a_two_point_drop_is_found_within_100_measured_plans(clinics, triaged, good_spell):
    found = []
    for model, later, _ in clinics:
        log = logged(later, triaged)[: good_spell + 100]
        found.append(
            audited(model, log.assign(gpr=log.gpr - 2 * (np.arange(len(log)) >= good_spell))).errors.alarm
        )
    assert np.mean(found) >= 0.9


def test_drift_in_features_is_found_and_named(clinics):
    for model, _, clinic in clinics[:5]:
        found = audited(model, plans(200, 999, clinic, shift=1.5).assign(spot_check=True))
        assert (found.status, found.features.drifted["MCS"]) == ("alarm", "lower")
