"""A fold's thresholds, in the form in which `resampling` can set them again on resampled rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from riskfit.conformal import ApproximateECDF, Exact
from riskfit.conformal.levels import allowed_loss, exact_level
from riskfit.data.grouping import first_rows, lowest
from riskfit.metrics.resampling import Cutoff
from riskfit.models.calibration_set import CalibrationSet
from riskfit.models.calibrators import Calibrator, Trained, Uncalibrated
from riskfit.models.predictor import Intervals, Predictor
from riskfit.models.risks import AmongSkipped, Risk
from riskfit.models.rules import Fixed
from riskfit.models.scores import Normalised, Sets

_MOST_LEVELS = 128  # that one threshold may take. Evenly spaced ranks stand for more
_TAIL = 8  # highest scores, from which the scale of those beyond is estimated
_REACH = 5  # standard deviations of a threshold's rank, within which levels are kept


def is_rank_rule(calibrator: Calibrator, predictor: Predictor) -> bool:
    """Whether `cutoffs` gives this calibrator's own rule. If not, the rank rule's movements stand in."""
    other = isinstance(predictor.risk, AmongSkipped) or _by_ecdf(predictor)
    return isinstance(calibrator, Uncalibrated) or (type(calibrator) is Calibrator and not other)


def _by_ecdf(predictor: Predictor) -> bool:
    return isinstance(predictor.score, Sets) and isinstance(predictor.score.ambiguity, ApproximateECDF)


def cutoffs(
    calibrator: Calibrator, trained: Trained, predictor: Predictor, rows: np.ndarray, prediction: Intervals
) -> list[Cutoff]:
    """One for each group, and for each class, member or side that has a margin of its own."""
    if isinstance(calibrator, Uncalibrated):
        return []
    found: list[Cutoff] = []
    held, risk = _held(trained), predictor.risk
    for group, rule in predictor.rules.items():
        own, tested = held[trained.in_group(held.rows, group)], trained.in_group(rows, group)
        if not tested.any() or (isinstance(rule, Fixed) and rule.values.isinf().all()):
            continue
        if calibrator.lenient and len(own) < len(held):  # no group takes less than the pooled margin
            pooled = held[~np.isin(held.rows, trained.fold.spare)]
            if not len(own) or pooled.margins(risk, True).mean() > own.margins(risk, True).mean():
                own = pooled
        if not len(own):
            continue
        if isinstance(predictor.score, Sets):
            found += _of_sets(trained, predictor, own, rows[tested], rule)
        else:
            margins = own.margins(risk, True)
            if isinstance(risk, AmongSkipped) and isinstance(rule, Fixed):  # the rank rule's is far from it
                margins = rule.values.expand_as(margins)
            found += _of_intervals(trained, own, margins, rows[tested], prediction, tested)
    return found


def _held(trained: Trained) -> CalibrationSet:
    if _by_ecdf(trained.predictor):  # it draws no labels that could be used again
        score = trained.predictor.score.model_copy(update={"ambiguity": Exact()})
        trained = replace(trained, predictor=replace(trained.predictor, score=score))
    if len(trained.parts) == 1:
        return trained.held
    pairs = zip(trained.parts, trained.held_outputs, strict=True)
    each = [trained.steps(part.calibration, outputs) for part, outputs in pairs]
    return CalibrationSet(
        np.concatenate([held.rows for held in each]),
        np.concatenate([held.units for held in each]),
        torch.cat([held.positions for held in each], 2),
        torch.cat([held.sizes for held in each]),
        torch.cat([held.targets for held in each]),
    )


def _levels(
    held: CalibrationSet, member: int, side: int, margin: float, risk: Risk
) -> tuple[Cutoff, np.ndarray] | None:
    """The values that a margin may take, highest first and measured from the one that it has."""
    entries, steps = held.sizes.numpy().nonzero()
    positions, sizes = (
        held.positions[member, side].numpy()[entries, steps],
        held.sizes.numpy()[entries, steps],
    )
    if not len(positions):
        return None
    order = np.argsort(-positions)
    entries, positions, sizes = entries[order], positions[order], sizes[order]
    total, at = sizes.cumsum(), positions[positions <= margin].max(initial=-math.inf)
    if not (math.isfinite(at) or risk.of_skips):
        return None

    # The loss that the rule let through, and half a step, so that the slightest change of weight moves nothing.
    budget = float(allowed_loss(len(held), exact_level(risk.alpha), None, binary=held.binary))
    budget = math.floor(budget) + 0.5 if held.binary else budget
    above, tied = sizes[positions > at].sum(), sizes[positions == at]
    if len(tied):
        budget = min(max(budget, above + tied.min() / 2), above + tied.sum() - tied.min() / 2)

    together = len(held) / held.count
    near = positions[abs(total - budget) <= _REACH * (math.sqrt(together * abs(budget)) + together)]
    may_vanish = risk.of_skips and not risk.among_failing and total[-1] < 2 * budget + _REACH
    near = np.r_[near[:: len(near) // _MOST_LEVELS + 1], at, [-math.inf] * int(may_vanish)]
    levels = np.unique(near)[::-1]
    level = np.searchsorted(-levels, -positions)
    kept = level < len(levels)
    entries, level, sizes = entries[kept], level[kept], sizes[kept]
    if levels[0] == positions[0] and len(positions) > 1 and 0 < budget < _REACH * sizes[0]:
        beyond, parts = _beyond(positions, sizes[0], budget)
        levels, entries = np.r_[beyond, levels], np.r_[entries[[0, 0]], entries]
        level, sizes = np.r_[0, 1, level + 2], np.r_[parts, sizes[1:]]
    if risk.of_skips:
        levels, at = levels.clip(min=0), max(at, 0)
    with np.errstate(invalid="ignore"):
        shifts = np.nan_to_num(levels - at, posinf=0, neginf=0)
    return Cutoff(held.rows, held.rows[entries], level, sizes, budget, {}), shifts


def _beyond(falling: np.ndarray, size: float, budget: float) -> tuple[np.ndarray, np.ndarray]:
    """Two levels above the highest score, and that score's loss in three parts: one for each, and its own.

    A resample holds no score above the highest, though another sample well might. Where few rows calibrate, the
    threshold is that score, and a plain bootstrap sees half of its variance. So a draw that holds the highest row
    once or twice more than the rule needs stands for a sample with a higher one. How much higher is a share of the
    mean excess of the few highest scores. On simulated tables with 12 to 30 failing rows, no rise at all calls equal
    methods different up to 1 time in 5, and these shares under 1 in 20. Larger ones only hide real differences.
    """
    top = falling[: _TAIL + 1]
    with np.errstate(invalid="ignore"):
        levels = top[0] + np.nan_to_num(np.mean(top[:-1] - top[-1]), posinf=0) * np.array([1.25, 0.55])
    return levels, np.diff(np.r_[0, budget / (budget // size + np.array([2.5, 1.5])), size])


def _gained(needs: np.ndarray, shifts: np.ndarray, worth: np.ndarray | float = 1.0) -> np.ndarray:
    """For each shift of a margin, the change in the total `worth` of the things whose need it meets."""
    near = (needs > shifts.min()) & (needs <= shifts.max())
    order = np.argsort(needs[near])
    total = np.r_[0, np.broadcast_to(worth, needs.shape)[near][order].cumsum()]
    met = total[np.searchsorted(needs[near][order], np.r_[shifts, 0], side="right")]
    return met[:-1] - met[-1]


def _of_sets(
    trained: Trained, predictor: Predictor, held: CalibrationSet, rows: np.ndarray, rule: object
) -> Iterator[Cutoff]:
    score, risk, targets = predictor.score, predictor.risk, trained.dataset.targets[rows]
    assert isinstance(score, Sets)
    draws = predictor.draws(trained.dataset.inputs[rows])
    scores = score.of_classes(predictor.one_copy(trained.outputs(rows), draws), draws).numpy()
    voted = targets if targets.ndim == 1 else targets.argmax(1)
    classes = np.arange(scores.shape[1])
    for label in classes if score.per_class else [None]:
        if label is not None and isinstance(rule, Fixed) and rule.values[0, label].isinf():
            continue
        own = held if label is None else held[held.targets[:, 0].numpy() == label]
        margin = float(own.margins(risk, True)) if len(own) else math.inf
        if not (found := _levels(own, 0, 0, margin, risk)):
            continue
        (cutoff, shifts), columns = found, slice(None) if label is None else slice(label, label + 1)
        needs, is_voted = scores[:, columns] - margin, classes[columns] == voted[:, None]
        covered = aggregated = _gained(needs[is_voted], shifts)
        if targets.ndim == 2:
            shares = targets[:, columns] / targets.sum(1, keepdims=True).clip(min=1)
            aggregated = _gained(needs, shifts, shares)
        if score.multilabel:
            covered = _gained(needs.max(1, where=targets > 0, initial=-math.inf), shifts)
        changes = {"coverage": covered, "aggregated_coverage": aggregated, "false_negatives": -aggregated}
        yield replace(cutoff, changes=changes | {"size": _gained(needs, shifts)})


def _of_intervals(
    trained: Trained,
    held: CalibrationSet,
    margins: torch.Tensor,
    rows: np.ndarray,
    prediction: Intervals,
    tested: np.ndarray,
) -> Iterator[Cutoff]:
    """Of an envelope, each end follows the member that sets it."""
    dataset, score, risk = trained.dataset, trained.predictor.score, trained.predictor.risk
    assert not isinstance(score, Sets)
    cases, sign, (members, sides) = dataset.cases[rows], risk.sign, margins.shape
    first = first_rows(cases)

    def worst(values: np.ndarray) -> np.ndarray:
        return sign * lowest(sign * values, cases)[first]

    setters, scales = np.zeros((2, len(first)), int), np.ones((members, len(first)))
    if members > 1 or isinstance(score, Normalised):
        low, high, unit = score.ends(trained.outputs(rows[first]))
        moved = margins.clamp(min=0) if risk.of_skips else margins
        ends = torch.stack([moved[:, :1, None] * unit - low, moved[:, -1:, None] * unit + high])
        setters, scales = ends.argmax(1)[:, 0].numpy(), (unit * torch.ones_like(low))[:, 0].numpy()
    lower, upper = worst(prediction.lower[tested])[:, None], worst(prediction.upper[tested])[:, None]
    targets = dataset.targets[rows]
    targets = worst(targets)[:, None] if targets.ndim == 1 else targets[first]
    shares, failing = 1 / np.isfinite(targets).sum(1, keepdims=True), dataset.failing[rows[first], None]
    free = lowest(1.0 * (~prediction.doubted[tested] & ~dataset.withheld[rows]), cases)[first, None]

    for member, side in np.ndindex(members, sides):
        if not (found := _levels(held, member, side, float(margins[member, side]), risk)):
            continue
        (cutoff, shifts), scale = found, scales[member, :, None]
        moves = (setters[..., None] == member) & (np.array([0, sides - 1]) == side)[:, None, None]
        outside = np.stack([lower - targets, targets - upper]) / scale
        changes = {
            "coverage": _gained(outside, shifts, moves * shares),
            "coverage_failing": _gained(outside, shifts, moves * shares * failing),
            "width": shifts * (moves * scale).sum(),
        }
        if risk.threshold is not None:
            clear = sign * ((lower if sign > 0 else upper) - risk.threshold) / scale
            caught, lost = (
                _gained(clear, shifts, moves[int(sign < 0)] * free * kind) for kind in (failing, ~failing)
            )
            changes |= {"sensitivity": caught, "specificity": -lost, "reduction": -caught - lost}
        yield replace(cutoff, changes=changes)
