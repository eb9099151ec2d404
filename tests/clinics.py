"""Simulated clinics and small settings, for the tests of the interval methods and the clinic's commands."""

from pathlib import Path

import numpy as np

from riskfit.clinic.simulation import Clinic
from riskfit.clinic.cohort import Cohort
from riskfit.experiment.intervals import recipe_of
from riskfit.experiment.settings import compose_settings
from riskfit.tables import Table, assign_roles

METHODS = ["base", "cp", "cqr", "crc", "ct", "ta_crc", "certified", "certified_ta"]
QUICK = ["epochs=20", "members=2"]


def settings_for(*overrides):
    return compose_settings(overrides)


def plans(count, seed=0, clinic=None, shift=0):
    frame = (clinic or Clinic(failure_rate=0.1)).plans(count, np.random.default_rng(seed), shift)
    frame.insert(0, "id", [f"PLAN-{seed}-{number:05}" for number in range(count)])
    return frame


def table_of(frame):
    return Table.from_frame(frame, Path("plans"))


def cohort_of(frame, **options):
    table = table_of(frame)
    return Cohort.from_table(table, assign_roles(table, "gpr"), 95, **options)


def fit_on(cohort, row_sets, settings):
    return settings.method.fit(cohort, row_sets, recipe_of(settings), settings.trainer, settings.seed)
