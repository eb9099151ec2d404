"""The pipeline for prediction sets: train, calibrate on held-out rows, predict, score."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskfit.conformal.ambiguity import Ambiguity, Voted
from riskfit.conformal.rank import conformal_rank
from riskfit.conformal.sets import calibrate_sets
from riskfit.data.examples import Examples, Labels
from riskfit.data.splits import Fold, draw_share
from riskfit.errors import InputError
from riskfit.experiment.result import Result
from riskfit.experiment.settings import Settings
from riskfit.metrics.set_tally import Tally
from riskfit.progress import progress_bar
from riskfit.reports.sets import SetReport
from riskfit.training.set_method import SetMethod

_PARTITION, _TRAINING, _DRAWS = range(1, 4)  # independent random streams of one seed


@dataclass(frozen=True)
class Plan:
    """Rows to train on, and the folds that then calibrate (`fit`) and test the model."""

    train: np.ndarray
    folds: list[Fold]  # their rows count from `Examples.training_rows`


def run(settings: Settings) -> Result:
    method: SetMethod = settings.method
    examples = _load(settings)
    labels = examples.labels.take(np.arange(examples.training_rows, len(examples.inputs)))
    groups = {group.name: labels.find(group.classes) for group in method.groups}
    plans = _plans(examples, settings)
    ids = examples.ids[examples.training_rows :]
    tally, if_voted = Tally(labels, groups), Tally(labels, {})
    compare = labels.plausibilities is not None and not isinstance(settings.labels, Voted)

    frames, curves = [], []
    with _held_warnings() as logged:
        for member, plan, probabilities, losses in _models(examples, plans, settings):
            curves.append(losses)
            for fold in plan.folds:
                rng = np.random.default_rng([settings.seed, fold.repeat, _DRAWS, member, fold.test[0]])
                sets, predicted = _predict(probabilities, labels, fold, settings.labels, settings, rng)
                tally.add(member, fold, sets, predicted)
                frames.append(_rows(member, fold, ids, labels, sets, predicted))
                if compare:
                    if_voted.add(member, fold, *_predict(probabilities, labels, fold, Voted(), settings, rng))

    report = SetReport(
        title=examples.title,
        notes=[examples.notes, _protocol(examples, plans, settings)],
        alpha=settings.alpha,
        promise=_promise(examples, settings),
        warnings=_warnings(examples, labels, plans, settings)
        + list(dict.fromkeys(r.getMessage() for r in logged)),
        names=labels.names,
        groups=list(groups),
        ambiguous=labels.plausibilities is not None,
        metrics=tally.metrics(),
        details=tally.details(),
        trials=tally.trials(),
        voted_trials=if_voted.trials() if compare else None,
        losses=np.mean(curves, axis=0).tolist(),
    )
    return Result(
        metrics=dict(report.metrics),
        predictions=pd.concat(frames, ignore_index=True),
        curves={"loss": report.losses} if report.losses else {},
        summary=report.text(),
        report=report.html(),
        fingerprint=examples.fingerprint,
        simulated=examples.simulated,
    )


@contextmanager
def _held_warnings() -> Iterator[list[logging.LogRecord]]:
    """Keep the maths' warnings for the report, as every fold would repeat them."""
    log, held = logging.getLogger("riskfit.conformal"), BufferingHandler(capacity=2**62)
    log.addHandler(held)
    log.propagate = False
    try:
        yield held.buffer
    finally:
        log.removeHandler(held)
        log.propagate = True


def _load(settings: Settings) -> Examples:
    if not hasattr(settings.dataset, "examples"):
        raise InputError(
            "This method predicts sets of classes, and this dataset has no classes. Use dataset=toy, "
            "fashion_mnist, table, arrays or scores, or a method that predicts intervals."
        )
    examples: Examples = settings.dataset.examples()
    if examples.scored and settings.method.objective.must_train:
        raise InputError(
            "This method trains a network, so it needs inputs and not a model's scores. "
            "Use dataset=arrays, or calibrate the scores with method=thr, aps or raps."
        )
    return examples


def _plans(examples: Examples, settings: Settings) -> list[Plan]:
    """One model serves every fold if the data has its own training set. Otherwise each fold trains one."""
    folds = settings.split.folds(examples, settings.seed)
    if examples.scored or examples.training_rows:
        return [Plan(np.arange(examples.training_rows), folds)]
    plans = []
    for fold in folds:
        rng = np.random.default_rng([settings.seed, fold.repeat, _PARTITION, fold.test[0]])
        share = settings.method.calibration_share
        held = draw_share(examples.units[fold.fit], examples.strata[fold.fit], share, rng)
        if held.all() or not held.any():
            raise InputError(f"{examples.title} has too few rows to both train and calibrate. Give more.")
        plans.append(Plan(fold.fit[~held], [Fold(fold.repeat, fold.fit[held], fold.test)]))
    return plans


def _models(
    examples: Examples, plans: list[Plan], settings: Settings
) -> Iterator[tuple[int, Plan, Tensor, list[float]]]:
    """Each model's member number, plan, probabilities and losses."""
    if examples.scored:
        yield 0, plans[0], examples.inputs, []
        return
    epochs = len(plans) * settings.members * settings.method.total_epochs(settings.epochs)
    with progress_bar("Training", epochs, "epoch") as bar:
        for member in range(settings.members):
            for index, plan in enumerate(plans):
                rng = np.random.default_rng([settings.seed, index, _TRAINING, member])
                torch.manual_seed(int(rng.integers(2**63)))
                probabilities, losses = settings.method.probabilities(
                    examples, plan.train, settings.trainer, settings.batch_size, settings.epochs, bar
                )
                yield member, plan, probabilities, losses


def _predict(
    probabilities: Tensor,
    labels: Labels,
    fold: Fold,
    ambiguity: Ambiguity,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """The sets and the likeliest classes of a fold's test rows."""
    predictor = calibrate_sets(
        probabilities[fold.fit],
        labels.targets[fold.fit],
        settings.alpha,
        score=settings.method.score,
        ambiguity=ambiguity,
        per_class=settings.method.per_class,
        seed=rng,
    )
    tested = probabilities[fold.test]
    if tested.ndim == 3:  # the guarantee is for one augmentation, drawn at random
        tested = tested[np.arange(len(tested)), rng.integers(tested.shape[1], size=len(tested))]
    return predictor.predict(tested), tested.argmax(1)


def _rows(
    member: int, fold: Fold, ids: np.ndarray, labels: Labels, sets: Tensor, predicted: Tensor
) -> pd.DataFrame:
    names, truth = np.array(labels.names, dtype=object), labels.classes[fold.test].numpy()
    inside = sets.numpy()
    return pd.DataFrame(
        {
            "repeat": fold.repeat,
            "member": member,
            "id": ids[fold.test],
            "label": names[truth],
            "predicted": names[predicted.numpy()],
            "set": ["|".join(names[row]) for row in inside],
            "size": inside.sum(1),
            "covered": inside[np.arange(len(truth)), truth].astype(int),
        }
    )


def _protocol(examples: Examples, plans: list[Plan], settings: Settings) -> str:
    fold = plans[0].folds[0]
    sizes = f"{len(fold.fit):,} rows calibrate and {len(fold.test):,} test"
    splits = sum(len(plan.folds) for plan in plans)
    if examples.scored:
        return f"Splits: {splits}. In the first, {sizes}. The spread (sd) is across repeats."
    return (
        f"Models: {len(plans) * settings.members}. Splits: {splits}. In the first, "
        f"{len(plans[0].train):,} rows train, {sizes}. "
        f"The spread (sd) is across {'members' if settings.members > 1 else 'repeats'}."
    )


def _promise(examples: Examples, settings: Settings) -> str:
    if not settings.split.exchangeable:
        return "Nothing is guaranteed: this split tests on rows unlike those that calibrate."
    level = f"at least {100 * (1 - settings.alpha):g}%, on average over calibration sets"
    if examples.labels.plausibilities is None:
        promise = f"Coverage is {level}."
    else:
        promise = settings.labels.promise(settings.alpha)
    if settings.method.per_class:
        return f"{promise} That holds for each class too."
    return f"{promise} Nothing is guaranteed for one class or example."


def _warnings(examples: Examples, labels: Labels, plans: list[Plan], settings: Settings) -> list[str]:
    warnings = []
    calibrating = [labels.classes[fold.fit] for plan in plans for fold in plan.folds]
    if settings.method.per_class:
        fewest = min(int(classes.bincount(minlength=len(labels.names)).min()) for classes in calibrating)
        what, result = "rows of some class", "that class is in every set"
    else:
        fewest, what, result = min(map(len, calibrating)), "rows", "every set is full"
    if conformal_rank(fewest, settings.alpha) > fewest:
        warnings.append(
            f"Only {fewest} {what} calibrate, too few for alpha={settings.alpha}, so {result}. "
            "Give more data, or raise alpha."
        )
    if len(np.unique(examples.units)) < len(examples.units):
        warnings.append("Rows of one group are not independent, so the guarantee is only approximate.")
    return warnings
