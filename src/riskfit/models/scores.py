"""From a model's outputs to nonconformity scores, and from a margin back to intervals or sets.

Outputs are (members, outputs, rows), and margins broadcast to (members, sides, rows).
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from riskfit.component import Component
from riskfit.conformal.ambiguity import Ambiguity
from riskfit.conformal.intervals import cqr_scores
from riskfit.conformal.scores import Score
from riskfit.errors import InputError


@dataclass(frozen=True)
class Steps:
    """Row i loses `shares[i, j]` of the loss of `targets[i, j]` unless the margin reaches `positions[..., i, j]`."""

    positions: Tensor  # (members, sides, rows, steps)
    shares: Tensor  # (rows, steps)
    targets: Tensor


class Interval(Component):
    """The distance beyond the first and last output: a residual for one output, and CQR's score for two."""

    voids: ClassVar[str | None] = None  # why the rank rule on this score proves nothing

    def ends(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """The interval is [low - margin * scale, high + margin * scale]. Returns low, high and scale."""
        return outputs[..., :1, :], outputs[..., -1:, :], 1.0

    def outside(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """(..., sides, rows): the least margin whose interval holds each target."""
        low, high, scale = self.ends(outputs)
        return cqr_scores(low, high, targets) / scale

    def clearance(self, outputs: Tensor, threshold: Tensor | float, sign: int) -> Tensor:
        """(..., 1, rows): the least margin at which each row is no longer skipped."""
        low, high, scale = self.ends(outputs)
        return (low - threshold if sign > 0 else threshold - high) / scale

    def steps(self, outputs: Tensor, targets: Tensor, rng: np.random.Generator, draws: Any = None) -> Steps:
        """For (rows,) targets, or (rows, M) repeated measurements with NaN for those not made."""
        targets = targets[:, None] if targets.ndim == 1 else targets
        made, targets = targets.isfinite(), targets.nan_to_num()
        positions = torch.stack([self.outside(outputs, column) for column in targets.T], -1)
        return Steps(positions, made.double() / made.sum(1, keepdim=True), targets)


class Normalised(Interval):
    """The residual over an estimate of its size. The second output is the first plus that estimate."""

    def ends(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        predicted = outputs[..., :1, :]
        return (
            predicted,
            predicted,
            (outputs[..., 1:, :] - predicted).clamp(min=torch.finfo(outputs.dtype).tiny),
        )


class EachEnd(Interval):
    """He et al.'s variant of CQR: each end moves by the rank rule on that output's own absolute residuals."""

    voids = "each end is moved by its own residuals, which proves only a coverage of 1 - 2 alpha"

    def outside(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).abs()


class Sets(Component):
    """A score of classes. The outputs are probabilities, and their members are augmentations of one input."""

    voids: ClassVar[str | None] = None

    score: Score
    ambiguity: Ambiguity
    per_class: bool
    multilabel: bool

    def of_classes(self, outputs: Tensor, rng: np.random.Generator, calibrating: bool = False) -> Tensor:
        """(rows, K), from one member's (K, rows) outputs."""
        return self.score.of_classes(outputs.T, rng, calibrating=calibrating)

    def steps(self, outputs: Tensor, targets: Tensor, rng: np.random.Generator, draws: Any = None) -> Steps:
        """For (rows,) classes, or (rows, K) plausibilities or 0/1 labels.

        `rng` draws labels, and `draws` randomise the score. They must be the predictor's own, which follow from a
        row's inputs: rows with equal inputs then tie, in calibration as they do in prediction.
        """
        (copies, classes, rows), draws = outputs.shape, draws or rng
        if self.multilabel and (copies > 1 or self.per_class):
            raise InputError(
                "Several labels a row calibrate neither by class nor over augmentations. Drop those."
            )
        shares: Tensor | None = None
        if targets.ndim == 2 and copies == 1 and not self.per_class:
            labels = torch.arange(classes).expand(rows, -1)
            if self.multilabel:
                shares = targets / targets.sum(1, keepdim=True).clamp(min=1)
            else:  # given class numbers for scores, it tells which classes make the steps
                labels, shares = self.ambiguity.steps(labels, targets, rng)
            positions = self.of_classes(outputs[0], draws, calibrating=True).gather(1, labels)
        else:
            labels = targets[:, None]
            if targets.ndim == 2:  # a class's rows must be whole ones, so by class all copies take one label
                labels = self.ambiguity.labels(targets, 1 if self.per_class else copies, rng)
            labels = labels.expand(rows, copies)
            pairs = zip(outputs, labels.T, strict=True)
            positions = torch.stack([self.score.of_labels(copy.T, label, draws) for copy, label in pairs], 1)
        shares = torch.full_like(positions, 1 / labels.shape[1]) if shares is None else shares
        return Steps(positions[None, None], shares, labels)

    def sets(self, outputs: Tensor, margins: Tensor, rng: np.random.Generator) -> Tensor:
        """(rows, K) booleans, from one member's (K, rows) outputs and margins that broadcast to them."""
        if margins.numel() == 1 and math.isfinite(margin := margins.item()):
            return self.score.sets(outputs.T, margin, rng)
        return self.of_classes(outputs, rng) <= margins.T
