"""The pipeline for intervals: split, train, calibrate, predict, decide, score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from riskfit.data.cohort import Cohort
from riskfit.errors import InputError
from riskfit.experiment.result import Result
from riskfit.experiment.settings import Settings
from riskfit.metrics.evaluation import Evaluation
from riskfit.models.calibrators import Goal
from riskfit.models.certificate import Certificate
from riskfit.reports.triage import TriageReport
from riskfit.training.loop import Recipe
from riskfit.training.method import Fitted, IntervalMethod


@dataclass(frozen=True)
class Study:
    folds: list[Fitted]
    evaluation: Evaluation
    extra: list[Fitted]  # trained beside the folds, and not tested


def goal_of(settings: Settings) -> Goal:
    return Goal(settings.alpha, settings.threshold, settings.risk, settings.confidence)


def recipe_of(settings: Settings) -> Recipe:
    method, goal = settings.method, goal_of(settings)
    return Recipe(
        method.network, method.optimiser, goal, settings.members, settings.epochs, settings.batch_size
    )


def study(cohort: Cohort, settings: Settings, extra: Sequence[np.ndarray] = ()) -> Study:
    """Fit and test every fold, and fit one more predictor on each set of `extra` rows."""
    method: IntervalMethod = settings.method
    if not cohort.unbiased.any():
        raise InputError(
            "No plan is an unbiased sample, so nothing can be calibrated or tested. Add plans from before "
            "triage began, or spot checks."
        )
    folds = settings.split.folds(cohort, settings.seed)
    if not any(cohort.unbiased[fold.test].any() for fold in folds):
        raise InputError("No test plan is an unbiased sample. Choose another split.")
    row_sets = [*(fold.fit for fold in folds), *extra]
    fitted = method.fit(cohort, row_sets, recipe_of(settings), settings.trainer, settings.seed)
    tested = fitted[: len(folds)]
    predictors = [fold.predictor for fold in tested]
    evaluation = Evaluation.of(cohort, folds, predictors, method.calibrator.gives_interval)
    return Study(tested, evaluation, fitted[len(folds) :])


def run(settings: Settings) -> Result:
    cohort = _load(settings)
    found = study(cohort, settings)
    certificate, verdict = _certify(found.folds, settings)
    report = TriageReport(cohort, found.evaluation, found.folds[0].predictor, certificate, verdict)
    return Result(
        metrics=report.metrics() | {"validation_mse": _validation_mse(cohort, found.folds)},
        predictions=found.evaluation.predictions(),
        curves=_curves(found.folds),
        summary=report.text(),
        report=report.html(),
        fingerprint=cohort.fingerprint,
        simulated=cohort.simulated,
    )


def _load(settings: Settings) -> Cohort:
    if not hasattr(settings.dataset, "cohort"):
        raise InputError(
            "This method triages plans, and this dataset has no passing rates. Use dataset=simulated or table, "
            "or a method that predicts sets."
        )
    cohort: Cohort = settings.dataset.cohort(settings.threshold)
    if not cohort.failing.any():
        raise InputError(
            f"There is no failing plan: the lowest {cohort.roles.target} is {cohort.measured.min():g} and the "
            f"threshold is {settings.threshold:g}. Give more plans or a stricter criterion, or raise threshold."
        )
    return cohort


def _certify(folds: Sequence[Fitted], settings: Settings) -> tuple[Certificate, str]:
    """The weakest fold's certificate, and what it means."""
    goal = goal_of(settings)
    if any(fold.failing is None for fold in folds):
        why = "this method sets no cut-off on failing plans that its networks never saw"
    elif goal.risk == "all_plans":
        why = "risk=all_plans bounds misses among all plans, which skipping every plan can satisfy"
    elif not settings.split.exchangeable:
        why = "this split tests on plans unlike those that calibrate"
    else:
        each = [Certificate.of(goal, fold.failing or 0, fold.guarantee) for fold in folds]
        weakest = max(each, key=lambda found: (not found.certified, found.miss_bound or 1, -found.failing))
        lead = "Certified in every fold." if weakest.certified else "Not certified."
        return weakest, f"{lead} The weakest fold's model: {weakest.statement()}"
    return Certificate.of(goal, 0, None), f"Nothing is guaranteed about failing plans: {why}."


def _validation_mse(cohort: Cohort, folds: Sequence[Fitted]) -> float:
    """On the calibration rows, unless those are failing plans alone."""
    held = [(fold.predictor, fold.parts.calibration) for fold in folds]
    if any(cohort.failing[rows].all() for _, rows in held):
        return math.nan
    errors = [model.assess(cohort.features[rows]).predicted - cohort.measured[rows] for model, rows in held]
    return float(np.square(np.concatenate(errors)).mean())


def _curves(folds: Sequence[Fitted]) -> dict[str, list[float]]:
    """Means over folds and members."""
    curves = {"loss": torch.stack([fold.trained.losses for fold in folds]).mean((0, 2))}
    if margins := [fold.trained.margins for fold in folds if fold.trained.margins is not None]:
        curves["margin"] = torch.stack(margins).mean((0, 2, 3))
    return {name: curve.tolist() for name, curve in curves.items()}
