"""The one pipeline: rows, split, preprocess, learn, calibrate, predict, decide, score."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from riskfit.data.dataset import Dataset
from riskfit.experiment import parts, tuning
from riskfit.experiment.fitting import fit
from riskfit.experiment.folds import folds_of, refitting, tuning_rows
from riskfit.experiment.result import Result
from riskfit.experiment.settings import Settings
from riskfit.metrics.cutoffs import cutoffs, is_rank_rule
from riskfit.metrics.evaluation import Tested
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.progress import listening
from riskfit.reports.study import Study

log = logging.getLogger(__name__)


def run(settings: Settings) -> Result:
    task = parts.task_of(settings)
    parts.risk_of(settings, task)  # a refusal should not wait for the data
    dataset = task.load(settings.dataset, settings.by)
    found = study(dataset, settings)
    report, predictor = task.report(found), found.predictor
    if found.certificate.is_void:  # the saved model claims no more than its run
        predictor = replace(predictor, certificate=found.certificate)
    return Result(
        metrics=found.metrics,
        predictions=found.evaluation.predictions(),
        curves=found.curves,
        summary=report.text(),
        report=report.html(),
        fingerprint=dataset.fingerprint,
        simulated=dataset.simulated,
        predictor=predictor,
        scores=found.evaluation.scores(is_rank_rule(settings.method.calibrator, found.predictor)),
    )


def study(dataset: Dataset, settings: Settings) -> Study:
    """Fit and test every fold. Only one predictor is kept, since a forest may be large."""
    task, calibrator = parts.task_of(settings), settings.method.calibrator
    risk, held_back = (
        parts.risk_of(settings, task).for_targets(dataset.targets),
        tuning_rows(dataset, settings),
    )
    folds = folds_of(dataset, settings, risk, held_back)
    refit = [refitting(dataset, settings, risk, folds[0], held_back)] if settings.refit else []

    tests: list[Tested] = []
    tuned: dict[str, float] = {}
    with settings.trainer.running(), _recording() as curves, _each_warning_once() as warnings:
        for place, trained in enumerate(fit(dataset, [*folds, *refit], settings)):
            predictor = calibrator.calibrate(trained)
            if len(held_back) and len(trained.parts) > 1:
                why = "the tuning metrics come from a model that trained on other models' calibration rows"
                predictor = replace(predictor, certificate=Certificate.void(risk, why))
            if place < len(folds):
                rows = trained.fold.test[dataset.eligible[trained.fold.test]]
                predictor, prediction = calibrator.test(predictor, trained, rows)
                thresholds = cutoffs(calibrator, trained, predictor, rows, prediction)
                tests.append(Tested(trained.fold, rows, prediction, predictor.certificate, thresholds))
            if place == 0 and len(held_back):
                tuned = tuning.figures(trained, held_back, settings, task)
            if place in (0, len(folds)):
                kept = predictor

    evaluation = task.evaluate(dataset, tests, risk, settings.method)
    certificate = _weakest(tests, settings, kept)
    promised = {"risk_bound": certificate.bound}
    if risk.threshold is not None:
        promised |= {"miss_bound": certificate.miss_bound, "certified": certificate.certified}
    if certificate.effective_size is not None:
        promised["effective_size"] = certificate.effective_size
    if certificate.effective_size is not None or kept.certificate.any_drift:
        promised["infinite_share"] = _infinite_share(tests, warnings)
    if kept.certificate.any_drift:
        kept = replace(kept, certificate=Certificate.void(risk, calibrator.voids))
    metrics = {**task.figures(evaluation), **promised, **tuned}
    return Study(
        f"{settings.name or 'A method'}, seed {settings.seed}",
        evaluation,
        metrics,
        kept,
        certificate,
        curves,
        warnings,
        task.noun,
    )


def _infinite_share(tests: Sequence[Tested], warnings: list[str]) -> float:
    """Where each row has a margin of its own, coverage can be bought with intervals that hold everything."""
    shares = [np.isinf(test.prediction.margin).mean() for test in tests if hasattr(test.prediction, "margin")]
    share = float(np.mean(shares or [np.nan]))
    if share > 0.1:
        warnings.append(
            f"{share:.0%} of the intervals are infinite: those rows are unlike the calibration rows. Leave out "
            "the inputs that tell them apart, such as a year, or calibrate on later rows."
        )
        log.warning("warning: %s", warnings[-1])
    return share


def _weakest(tests: Sequence[Tested], settings: Settings, predictor: Predictor) -> Certificate:
    weakest = Certificate.weakest([*(test.certificate for test in tests), predictor.certificate])
    if (
        settings.split.exchangeable
        or weakest.any_drift
        or weakest.is_void
        or not (weakest.bound or weakest.text)
    ):
        return weakest
    return Certificate.void(predictor.risk, "this split tests on rows unlike those that calibrate")


@contextmanager
def _recording() -> Iterator[dict[str, list[float]]]:
    curves: dict[str, list[float]] = defaultdict(list)

    def record(epoch: int, values: dict[str, float]) -> None:
        for name, value in values.items():  # validation may leave out epochs
            curves[name] += [*[np.nan] * (epoch - 1 - len(curves[name])), value]

    with listening(record):
        yield curves


@contextmanager
def _each_warning_once() -> Iterator[list[str]]:
    """Every fold would repeat them."""
    seen: dict[str, None] = {}

    class Keep(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            seen[record.getMessage().removeprefix("warning: ")] = None

    sources = [logging.getLogger(f"riskfit.{name}") for name in ("conformal", "models", "training")]
    keep = Keep(logging.WARNING)
    warnings: list[str] = []
    for source in sources:
        source.addHandler(keep)
        source.propagate = False
    try:
        yield warnings
    finally:
        for source in sources:
            source.removeHandler(keep)
            source.propagate = True
        warnings += seen
        for warning in warnings:
            log.warning("warning: %s", warning)
