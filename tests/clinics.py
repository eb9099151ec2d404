"""Simulated clinics and small settings, for the tests of the interval methods and the clinic's commands."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from riskfit.clinic.cohort import Cohort
from riskfit.clinic.simulation import Clinic
from riskfit.data.splits import Fold
from riskfit.experiment import fitting, folds, parts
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


def cohort_of(frame, keep=None, **options):
    table = table_of(frame)
    return Cohort.from_table(table, assign_roles(table, "gpr", keep=keep), 95, **options)


def fit_on(dataset, row_sets, settings):
    """For each set of rows, the `fold` that they were divided into and the `predictor` that was fitted to it."""
    risk = parts.risk_of(settings, parts.task_of(settings))
    rngs = np.random.default_rng(settings.seed).spawn(len(row_sets))
    divided = [
        folds.divide(dataset, settings, risk, Fold(rows), rng)
        for rows, rng in zip(row_sets, rngs, strict=True)
    ]
    return [
        SimpleNamespace(fold=trained.fold, predictor=settings.method.calibrator.calibrate(trained))
        for trained in fitting.fit(dataset, divided, settings)
    ]


def folds_of(dataset, *overrides):
    return settings_for(*overrides).split.folds(dataset, np.arange(len(dataset)), 0)


def dataset_of(settings):
    return parts.task_of(settings).load(settings.dataset, settings.by)
