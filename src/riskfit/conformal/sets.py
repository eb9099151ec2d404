"""Prediction sets from any classifier's probabilities."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.ambiguity import Ambiguity, Exact
from riskfit.conformal.arrays import Values, as_array, as_tensor, beside
from riskfit.conformal.classes import as_labels, as_plausibilities, as_probabilities
from riskfit.conformal.groups import Groups, split_by_code
from riskfit.conformal.levels import Level, exact_level
from riskfit.conformal.mass import as_weights, for_rows
from riskfit.conformal.reference import Calibration, Weighted, by_rank
from riskfit.conformal.scores import Score, Thr
from riskfit.errors import InputError

Seed = int | np.random.Generator | None

_THR, _EXACT = Thr(), Exact()
_UNUSED = np.random.default_rng(0)  # for calls that draw nothing: seeding costs more than a small one does


@dataclass(frozen=True)
class SetPredictor:
    """What `calibrate_sets` returns.

    Give `predict` and `p_values` the new rows' `by` and `weights` if calibration had them. An unseen group gets
    full sets. Weights are (m,), or (1, K) for one a class. A randomised score draws afresh at each call: pass
    the same `seed` to both to get sets and p-values that match.
    """

    score: Score
    classes: int
    calibrations: list[Calibration]  # for each group, one for all classes or one for each
    rng: np.random.Generator
    alpha: float
    groups: Groups | None = None

    @property
    def threshold(self) -> Tensor:
        """One threshold; or (K,) by class, (groups,) by group in sorted order, or (groups, K) by both."""
        found = torch.stack([calibration.threshold for calibration in self.calibrations])
        return found.squeeze(0) if self.groups is None else found.view(len(self.groups.names), -1).squeeze(1)

    def predict(
        self, probabilities: Values, seed: int | None = None, *, by: Values = None, weights: Values = None
    ) -> Tensor:
        """(m, K) booleans: whether each class is in each example's set."""
        rows, rng = self._inputs(probabilities, seed, by, weights)
        if len(self.calibrations) == 1 and by is None and weights is None:
            threshold = self.calibrations[0].threshold.item()
            if threshold == math.inf:
                return torch.ones_like(rows, dtype=torch.bool)
            return self.score.sets(rows, threshold, rng)
        sets = np.ones(rows.shape, bool)
        for cell, calibration, scores, own in self._cells(rows, rng, by, weights):
            sets[cell] = scores <= calibration.thresholds(own)
        return beside(sets, rows)

    def p_values(
        self, probabilities: Values, seed: int | None = None, *, by: Values = None, weights: Values = None
    ) -> Tensor:
        """(m, K) p-values. The set at any alpha is the classes whose p-value is strictly above it.

        They take no account of a `confidence`, under which the sets are larger.
        """
        rows, rng = self._inputs(probabilities, seed, by, weights)
        found = np.ones(rows.shape)
        for cell, calibration, scores, own in self._cells(rows, rng, by, weights):
            values = calibration.p_values(scores, own)
            summed = isinstance(calibration, Weighted) or calibration.reference.weights is not None
            if summed and (close := abs(values - self.alpha) < 1e-12).any():  # the exact rule decides a tie
                inside = (scores <= calibration.thresholds(own))[close]
                values[close] = np.where(inside, np.nextafter(self.alpha, 1), self.alpha)
            found[cell] = values
        return beside(found, rows)

    def _cells(
        self, rows: Tensor, rng: np.random.Generator, by: Values, weights: Values
    ) -> Iterator[tuple[Any, Calibration, np.ndarray, np.ndarray]]:
        """For each calibration: the rows and classes that it serves, itself, and their scores and weights."""
        scores = self.score.of_classes(rows, rng, calibrating=False).cpu().numpy()
        own = for_rows(as_array(1 if weights is None else weights, "weights", infinite=True), scores.shape)
        own = np.broadcast_to(own, (len(scores), own.shape[1]))
        members: list[Any] = [slice(None)]
        if self.groups is not None:
            members = split_by_code(self.groups.find(by, "by", len(scores)), len(self.groups.names) + 1)[:-1]
        width = len(self.calibrations) // len(members)
        for number, calibration in enumerate(self.calibrations):
            group, column = divmod(number, width)
            cell = members[group], slice(column, column + 1) if width > 1 else slice(None)
            yield cell, calibration, scores[cell], own[cell if own.shape[1] > 1 else cell[0]]

    def _inputs(
        self, probabilities: Values, seed: int | None, by: Values, weights: Values
    ) -> tuple[Tensor, np.random.Generator]:
        rows = as_probabilities(probabilities)
        if rows.shape[1] != self.classes:
            raise InputError(
                f"probabilities has {rows.shape[1]} classes, but calibration had {self.classes}. "
                "Give the same model's output."
            )
        if (by is None) != (self.groups is None):
            raise InputError("Give `by` both to calibrate and to predict, or to neither.")
        if (weights is None) == isinstance(self.calibrations[0], Weighted):
            raise InputError("Give `weights` both to calibrate and to predict, or to neither.")
        # Another stream than the one that the same seed gave calibration: test draws must be independent.
        return rows, self.rng if seed is None else np.random.default_rng([seed, 1])


def class_scores(probabilities: Values, score: Score, seed: Seed = None) -> Tensor:
    """The (n, K) calibration scores of every class, for use with `conformal_quantile` or `step_threshold`."""
    return score.of_classes(as_probabilities(probabilities), np.random.default_rng(seed), calibrating=True)


def calibrate_sets(
    probabilities: Values,
    labels: Values,
    alpha: Level,
    *,
    score: Score | None = None,
    ambiguity: Ambiguity | None = None,
    per_class: bool = False,
    by: Values = None,
    weights: Values = None,
    confidence: Level | None = None,
    seed: Seed = None,
) -> SetPredictor:
    """Calibrate on examples that the model was not trained on, so that sets miss at most a share `alpha`.

    The threshold is `conformal_quantile` of the true classes' scores, and has its guarantee.

    Args:
        probabilities: (n, K), or (n, M, K) for M random augmentations of each example.
        labels: (n,) classes, or (n, K) plausibilities, which calibrate as `ambiguity` says (`Exact` if None).
        score: `Thr` if None.
        by: (n,) numbers or names. Each group gets its own threshold, and so its own guarantee.
        per_class: the same, with the true class as the group.
        weights, confidence: as in `conformal_quantile`.

    >>> calibrate_sets([[0.8, 0.2]] * 9, [0] * 9, alpha=0.1).predict([[0.1, 0.9]]).tolist()
    [[False, True]]
    """
    score, ambiguity, level = score or _THR, ambiguity or _EXACT, exact_level(alpha)
    given = as_tensor(probabilities, "probabilities")
    rows = as_probabilities(given.flatten(0, 1) if given.ndim == 3 else given)
    examples, classes = given.shape[0], rows.shape[1]
    copies = given.shape[1] if given.ndim == 3 else 1
    if not examples * copies:
        raise InputError("There is no example to calibrate on. Give some that the model was not trained on.")
    labels = as_tensor(labels, "labels").to(rows.device)
    ambiguous = labels.ndim == 2 and labels.shape[1] > 1
    rng = _UNUSED if type(score) is Thr and not ambiguous else np.random.default_rng(seed)
    groups, codes = (None, 0) if by is None else Groups.of(by, "by", examples)
    count, sizes = 1 if groups is None else len(groups.names), None
    if weights is not None:
        as_weights(weights, None, examples)
        weights = as_array(weights, "weights").copy()

    if ambiguous and copies == 1 and not per_class:
        every, plausibilities = (
            score.of_classes(rows, rng, calibrating=True),
            as_plausibilities(labels, rows.shape),
        )
        if by is None and weights is None and confidence is None:
            return SetPredictor(
                score, classes, [ambiguity.calibrate(every, plausibilities, alpha, rng)], rng, float(level)
            )
        scores, sizes = ambiguity.steps(every, plausibilities, rng)
    else:
        if ambiguous:  # a class's examples must be whole ones, so by class all copies take one label
            labels = ambiguity.labels(
                as_plausibilities(labels, (examples, classes)), 1 if per_class else copies, rng
            )
        else:
            labels = as_labels(labels, examples, classes)
        each = (
            labels if labels.ndim == copies == 1 else labels.view(examples, -1).expand(-1, copies).flatten()
        )
        scores = score.of_labels(rows, each, rng).view(examples, copies)
        if per_class:
            codes, count = codes * classes + labels.flatten().cpu().numpy(), count * classes

    def calibration(chosen: np.ndarray) -> Calibration:
        masses, theirs = (
            None if sizes is None else sizes[chosen],
            None if weights is None else weights[chosen],
        )
        return by_rank(scores[chosen], level, masses, confidence, theirs)

    if isinstance(codes, int):
        calibrations = [by_rank(scores, level, sizes, confidence, weights)]
    else:
        calibrations = [calibration(chosen) for chosen in split_by_code(codes, count)]
    return SetPredictor(score, classes, calibrations, rng, float(level), groups)
