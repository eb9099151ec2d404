"""The two margins on held-out rows that are not the rank rule's."""

import math

import numpy as np
import torch

from riskfit import conformal
from riskfit.data.features import folded
from riskfit.data.grouping import codes_of
from riskfit.models.certificate import Certificate
from riskfit.models.rules import Fixed, Rule
from riskfit.models.scores import Sets
from riskfit.models.trained import Trained

_PROPOSING = 0.1  # of the calibration rows, where there are no training rows


def among_skipped(trained: Trained, group: str) -> tuple[Rule, Certificate]:
    """Learn then Test, on margins that other rows propose: the training rows, or a few that are then not tested.

    This risk can rise with the margin, so the test must see the very rule that will be used: all members must
    clear a row, and a row that a guard doubts is not skipped.
    """
    dataset, predictor, risk = trained.dataset, trained.predictor, trained.predictor.risk
    assert risk.confidence is not None
    rows, held = trained.fold.calibration, trained.held_in(group)
    ids = folded(dataset.ids[held.rows].astype(str).astype(object)) if dataset.id_column else held.rows[:0]
    linked = len(ids) > 0 and codes_of(ids).max() + 1 < len(ids)
    held = held.once(trained.rng)
    if len(held) < risk.needed:
        return Fixed.infinite(), Certificate.of_rank(risk, len(held), -1)
    never = (
        predictor.assess(dataset.inputs[rows], margins=torch.zeros(1, 1, 1)).doubted | dataset.withheld[rows]
    )
    scores, failing = held.positions.amin((0, 1, 3)).numpy().copy(), held.sizes[:, 0].numpy() > 0
    scores[np.isin(dataset.cases[held.rows], dataset.cases[rows[never]])] = -math.inf
    if len(train := trained.fold.train[trained.in_group(trained.fold.train, group)]):
        proposed = trained.steps(train, trained.outputs(train)).positions.amin((0, 1, 3)).numpy()
    else:
        aside = trained.rng.permutation(len(held)) < _PROPOSING * len(held)
        proposed, scores, failing = scores[aside], scores[~aside], failing[~aside]
    margin = torch.tensor(math.inf).double()
    if np.isfinite(proposed).any():
        first = min(
            1, max(0.1, 2 * risk.needed / max(len(scores), 1))
        )  # the share that the first margin skips
        margins = np.quantile(proposed[np.isfinite(proposed)], np.linspace(0, 1 - first, 200)).clip(min=0)
        margin = conformal.skipped_threshold(scores, failing, np.unique(margins), risk.alpha, risk.confidence)
    misses = conformal.allowed_misses(len(scores), risk.alpha, risk.confidence)
    certificate = Certificate.of_rank(risk, len(scores), misses)
    if linked:
        why = "rows that share an ID are skipped together, which changes the share. Name a unique dataset.id"
        certificate = Certificate.void(risk, why)
    return Fixed(margin.view(1, 1).double()), certificate


def corrects_by_ecdf(trained: Trained) -> bool:
    score = trained.predictor.score
    if (
        not isinstance(score, Sets)
        or score.multilabel
        or score.per_class
        or trained.dataset.targets.ndim == 1
    ):
        return False
    return isinstance(score.ambiguity, conformal.ApproximateECDF) and len(trained.held_outputs[0]) == 1


def by_ecdf(trained: Trained, group: str) -> tuple[Rule, Certificate]:
    """Stutz et al.'s correction is no loss of steps: it splits the calibration rows once more."""
    score, risk = trained.predictor.score, trained.predictor.risk
    assert isinstance(score, Sets)
    own = trained.in_group(trained.fold.calibration, group)
    draws = trained.predictor.draws(trained.dataset.inputs[trained.fold.calibration[own]])
    scores = score.of_classes(trained.held_outputs[0][0][:, own], draws, calibrating=True)
    targets = torch.from_numpy(trained.dataset.targets[trained.fold.calibration[own]])
    margin = score.ambiguity.calibrate(scores, targets, risk.alpha, trained.rng).threshold
    bound = risk.alpha if isinstance(score.ambiguity, conformal.ECDF) else None
    return Fixed(margin.view(1, 1)), Certificate.stating(
        risk, score.ambiguity.promise(risk.alpha), count=int(own.sum()), bound=bound
    )
