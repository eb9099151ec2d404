"""The fitted predictor: the one that is scored, saved, and used for triage."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from riskfit.component import Array, Component
from riskfit.data.features import Features
from riskfit.data.preprocessing import Encoder
from riskfit.models.guard import Concerns, Guard
from riskfit.models.stack import Activation, Weights, forward, with_ones

Ensemble = Literal["mean", "envelope"]

_ROWS_AT_ONCE = 4096
_TIE = (
    1e-9  # a sum's rounding varies with the batch; a plan that ties with the cut-off must still be measured
)


class Scorer(Component):
    """From features to scores in GPR points. It works in float64 on the CPU, wherever it was trained."""

    encoder: Encoder
    activation: Activation
    hidden: Array  # (members, outputs, units, inputs + 1)
    output: Array  # (members, outputs, units)
    bias: Array  # (members, outputs)
    center: float
    scale: float
    ensemble: Ensemble  # "mean" averages the members into one before calibration
    guard: Guard | None

    def encode(self, features: Features) -> Tensor:
        pieces = range(0, max(len(features), 1), _ROWS_AT_ONCE)
        encoded = [self.encoder.encode(features[start : start + _ROWS_AT_ONCE]) for start in pieces]
        return torch.from_numpy(np.concatenate(encoded))

    def scores(self, inputs: Tensor) -> Tensor:
        """(members, outputs, rows), from encoded features."""
        arrays = (self.hidden, self.output, self.bias[..., None])
        weights = Weights(*(torch.from_numpy(array).flatten(0, 1)[None] for array in arrays))
        pieces = [
            forward(weights, self.activation, with_ones(x)[None])[0] for x in inputs.split(_ROWS_AT_ONCE)
        ]
        scores = torch.cat(pieces, -1).view(*self.bias.shape, len(inputs))
        if self.ensemble == "mean":
            scores = scores.mean(0, keepdim=True)
        if self.guard:
            scores = scores - self.guard.penalty(inputs)
        return self.center + self.scale * scores

    def contributions(self, inputs: Tensor) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Feature names, and two (rows, features) arrays.

        The points that each adds to the score (its slope times its input), and that input's sign.
        """
        pieces = []
        for piece in inputs.split(_ROWS_AT_ONCE):
            piece = piece.clone().requires_grad_()
            (slope,) = torch.autograd.grad(self.scores(piece).mean((0, 1)).sum(), piece)
            pieces.append(slope * piece.detach())
        columns = self.encoder.names
        names = list(dict.fromkeys(columns))
        points = torch.cat(pieces).numpy() @ np.equal.outer(columns, names)
        return names, points, np.sign(inputs.numpy()[:, [columns.index(name) for name in names]])


@dataclass(frozen=True)
class Assessment:
    """Arrays have one entry a row."""

    inputs: Tensor
    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    clears: np.ndarray  # the lower end is above the threshold
    concerns: Concerns | None

    @property
    def doubted(self) -> np.ndarray:
        return self.concerns.any() if self.concerns else np.zeros_like(self.clears)


class Predictor(Component):
    scorer: Scorer
    margins: Array  # (members, sides); infinite where nothing may skip
    threshold: float

    @property
    def cutoff(self) -> float:
        """The score to exceed, for a predictor with one margin."""
        return self.threshold + float(self.margins.max())

    def assess(self, features: Features) -> Assessment:
        scorer = self.scorer
        inputs = scorer.encode(features)
        scores = scorer.scores(inputs).numpy()
        margins = self.margins + _TIE
        lower = (scores[:, 0] - margins[:, :1]).min(axis=0)
        upper = (scores[:, -1] + margins[:, -1:]).max(axis=0)
        concerns = scorer.guard.concerns(features, scorer.encoder, inputs) if scorer.guard else None
        return Assessment(inputs, scores.mean(axis=(0, 1)), lower, upper, lower > self.threshold, concerns)
