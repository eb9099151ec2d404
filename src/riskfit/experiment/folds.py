"""Which rows tune, train, calibrate and test. The same seed gives every method the same test rows."""

from dataclasses import replace

import numpy as np

from riskfit.data.dataset import Dataset
from riskfit.data.partitions import holding_out
from riskfit.data.splits import Fold, draw_share
from riskfit.errors import InputError
from riskfit.experiment import parts
from riskfit.experiment.settings import Settings
from riskfit.models.risks import Risk

Folds = list[Fold]  # those of one predictor: one, or one for each model of cross-validation

_TUNING_SHARE = 0.2  # with optimized_metric, unless tuning_share is set
_FEWEST_ROWS = 5


def tuning_rows(dataset: Dataset, settings: Settings) -> np.ndarray:
    """Drawn once by the seed, before any split. They neither train, calibrate nor test."""
    share = settings.tuning_share or (settings.optimized_metric and _TUNING_SHARE)
    rows = np.arange(dataset.training_rows, len(dataset))
    if not share:
        return rows[:0]
    return rows[
        draw_share(
            dataset.units[rows],
            dataset.strata[rows],
            float(share),
            np.random.default_rng([settings.seed, 2**33]),
        )
    ]


def folds_of(dataset: Dataset, settings: Settings, risk: Risk, held_back: np.ndarray) -> list[Folds]:
    """With tuning rows there is one fold alone, since the others would train on its calibration rows."""
    if not dataset.eligible.any():
        raise InputError(
            "No row is an unbiased sample, so nothing can be calibrated or tested. Add some that are."
        )
    rows = np.setdiff1d(np.arange(dataset.training_rows, len(dataset)), held_back)
    folds = settings.split.folds(dataset, rows, settings.seed)[: 1 if len(held_back) else None]
    if not all(dataset.eligible[fold.test].any() for fold in folds):
        raise InputError(
            "Some fold tests no row that is an unbiased sample. Give more of those, or choose another split."
        )
    members = (
        settings.members if dataset.classes and parts.learner_of(settings, dataset.given).has_network else 1
    )
    rngs = iter(np.random.default_rng([settings.seed, 2**32]).spawn(len(folds)))
    divided = [divide(dataset, settings, risk, fold, next(rngs)) for fold in folds]
    # Classifiers are scored one by one. With a training set of its own, each serves every fold.
    return [
        [
            replace(
                part,
                member=member,
                seed=(own if not dataset.training_rows else divided[0])[place].seed + member,
            )
            for place, part in enumerate(own)
        ]
        for member in range(members)
        for own in divided
    ]


def refitting(dataset: Dataset, settings: Settings, risk: Risk, first: Folds, held_back: np.ndarray) -> Folds:
    """One more predictor, which leaves no rows for testing.

    After tuning it keeps the first fold's calibration rows, since the settings were chosen by models that saw
    the others.
    """
    if len(held_back):
        return [replace(part, train=np.union1d(part.train, part.test), test=part.test[:0]) for part in first]
    rows = np.arange(dataset.training_rows, len(dataset))
    return divide(dataset, settings, risk, Fold(rows), np.random.default_rng([settings.seed, 2**34]))


def divide(dataset: Dataset, settings: Settings, risk: Risk, fold: Fold, rng: np.random.Generator) -> Folds:
    method, trains = settings.method, parts.learner_of(settings, dataset.given).trains
    if trains and not dataset.training_rows:
        divided = method.partition.divide(dataset, fold, risk.needed if risk.among_failing else None, rng)
    else:
        divided = replace(
            holding_out(dataset, fold, fold.train[dataset.eligible[fold.train]]),
            train=np.arange(dataset.training_rows),
        )
    found = method.calibrator.parts(dataset, fold, replace(divided, seed=int(rng.integers(2**62))), rng)
    found = [replace(part, train=np.union1d(part.train, np.arange(dataset.training_rows))) for part in found]
    for part in found:
        if trains and len(np.unique(dataset.units[part.train])) < _FEWEST_ROWS:
            raise InputError(
                f"Of the {len(dataset):,} rows of {dataset.title}, too few distinct ones are left to train on. "
                "Give more, and check the threshold and that the features and IDs tell rows apart."
            )
    return found
