"""Prediction sets from any classifier's probabilities."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.ambiguity import Ambiguity, Exact
from riskfit.conformal.arrays import Values, as_tensor
from riskfit.conformal.classes import as_labels, as_plausibilities, as_probabilities
from riskfit.conformal.rank import Level
from riskfit.conformal.reference import Calibration, by_rank
from riskfit.conformal.scores import Score, Thr
from riskfit.errors import InputError

Seed = int | np.random.Generator | None


@dataclass(frozen=True)
class SetPredictor:
    """What `calibrate_sets` returns.

    A randomised score draws afresh at each call. Pass the same `seed` to `predict` and `p_values` to get
    sets and p-values that match.
    """

    score: Score
    classes: int
    calibrations: list[Calibration]  # one for all classes, or one for each
    rng: np.random.Generator

    @property
    def threshold(self) -> Tensor:
        """One threshold, or (K,) of them after calibration by class."""
        return torch.stack([calibration.threshold for calibration in self.calibrations]).squeeze(0)

    def predict(self, probabilities: Values, seed: int | None = None) -> Tensor:
        """(n, K) booleans: whether each class is in each example's set."""
        rows, rng = self._inputs(probabilities, seed)
        if len(self.calibrations) > 1:
            return self.score.of_classes(rows, rng, calibrating=False) <= self.threshold.to(rows.device)
        threshold = self.calibrations[0].threshold.item()
        if threshold == math.inf:
            return torch.ones_like(rows, dtype=torch.bool)
        return self.score.sets(rows, threshold, rng)

    def p_values(self, probabilities: Values, seed: int | None = None) -> Tensor:
        """(n, K) p-values. The set at any alpha is the classes whose p-value is strictly above it."""
        scores = self.score.of_classes(*self._inputs(probabilities, seed), calibrating=False)
        parts = zip(self.calibrations, scores.chunk(len(self.calibrations), dim=1), strict=True)
        return torch.cat([calibration.reference.p_values(part) for calibration, part in parts], dim=1)

    def _inputs(self, probabilities: Values, seed: int | None) -> tuple[Tensor, np.random.Generator]:
        rows = as_probabilities(probabilities)
        if rows.shape[1] != self.classes:
            raise InputError(
                f"probabilities has {rows.shape[1]} classes, but calibration had {self.classes}. "
                "Give the same model's output."
            )
        # Another stream than the one that the same seed gave calibration: test draws must be independent.
        return rows, self.rng if seed is None else np.random.default_rng([seed, 1])


def class_scores(probabilities: Values, score: Score, seed: Seed = None) -> Tensor:
    """The (n, K) calibration scores of every class, for use with `conformal_quantile`."""
    return score.of_classes(as_probabilities(probabilities), np.random.default_rng(seed), calibrating=True)


def calibrate_sets(
    probabilities: Values,
    labels: Values,
    alpha: Level,
    *,
    score: Score | None = None,
    ambiguity: Ambiguity | None = None,
    per_class: bool = False,
    seed: Seed = None,
) -> SetPredictor:
    """Calibrate on examples that the model was not trained on, so that sets miss at most a share `alpha`.

    `probabilities` is (n, K), or (n, M, K) for M random augmentations of each example. `labels` is (n,)
    classes, or (n, K) plausibilities, which calibrate as `ambiguity` says (`Exact` if None). `score` is
    `Thr` if None. `per_class` gives each class its own threshold, and so its own guarantee.
    """
    score, ambiguity, rng = score or Thr(), ambiguity or Exact(), np.random.default_rng(seed)
    given = as_tensor(probabilities, "probabilities")
    rows = as_probabilities(given.flatten(0, 1) if given.ndim == 3 else given)
    examples, classes = len(given), rows.shape[1]
    copies = given.shape[1] if given.ndim == 3 else 1
    if not len(rows):
        raise InputError("There is no example to calibrate on. Give some that the model was not trained on.")

    labels = as_tensor(labels, "labels").to(rows.device)
    if labels.ndim == 2 and labels.shape[1] > 1:
        plausibilities = as_plausibilities(labels, (examples, classes))
        if copies == 1 and not per_class:
            scores = score.of_classes(rows, rng, calibrating=True)
            return SetPredictor(
                score, classes, [ambiguity.calibrate(scores, plausibilities, alpha, rng)], rng
            )
        # A class's examples must be whole ones, so calibration by class takes one label for all copies.
        labels = ambiguity.labels(plausibilities, 1 if per_class else copies, rng).expand(examples, copies)
    else:
        labels = as_labels(labels, examples, classes)[:, None].expand(examples, copies)

    scores = score.of_labels(rows, labels.flatten(), rng).reshape(examples, copies)
    groups = [scores[labels[:, 0] == k] for k in range(classes)] if per_class else [scores]
    return SetPredictor(score, classes, [by_rank(group, alpha) for group in groups], rng)
