"""From a dataset's inputs to a model's outputs, in the target's own units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskfit.data.dataset import Inputs
from riskfit.data.features import Features
from riskfit.data.preprocessing import Encoder
from riskfit.errors import InputError
from riskfit.models.fitted import Model
from riskfit.models.guard import Guard

_ROWS_AT_ONCE = 4096


def encode(encoder: Encoder | None, inputs: Inputs) -> Tensor:
    if not isinstance(inputs, Features):
        return inputs
    assert encoder is not None
    pieces = range(0, max(len(inputs), 1), _ROWS_AT_ONCE)
    return torch.from_numpy(
        np.concatenate([encoder.encode(inputs[start : start + _ROWS_AT_ONCE]) for start in pieces])
    )


@dataclass(frozen=True)
class Scorer:
    """Preprocessing and a model, whose outputs are in steps of `scale` from `center`."""

    encoder: Encoder | None  # None for inputs that are no features
    model: Model
    center: float = 0
    scale: float = 1
    average: bool = False  # the members into one, before calibration
    guard: Guard | None = None
    caution: float = (
        0  # the guard's penalty times this comes off the outputs; negative where high values fail
    )

    def encode(self, inputs: Inputs) -> Tensor:
        return encode(self.encoder, inputs)

    def outputs(self, encoded: Tensor) -> Tensor:
        """(members, outputs, rows)."""
        outputs = self.model(encoded)
        if outputs.isnan().any() or outputs.isinf().any():
            raise InputError(
                "The model's outputs are not all finite. Check its inputs, or lower the learning rate."
            )
        if self.average:
            outputs = outputs.mean(0, keepdim=True)
        if (self.center, self.scale) != (0, 1):
            outputs = self.center + self.scale * outputs
        return outputs - self.caution * self.guard.penalty(encoded) if self.guard else outputs

    def contributions(self, encoded: Tensor) -> tuple[list[str], np.ndarray, np.ndarray]:
        """For a network: feature names, and two (rows, features) arrays.

        What each adds to the prediction (its slope times its input), and that input's sign.
        """
        assert self.encoder is not None
        pieces = []
        for piece in encoded.split(_ROWS_AT_ONCE):
            piece = piece.clone().requires_grad_()
            (slope,) = torch.autograd.grad(self.outputs(piece).mean((0, 1)).sum(), piece)
            pieces.append(slope * piece.detach())
        columns = self.encoder.names
        names = list(dict.fromkeys(columns))
        points = torch.cat(pieces).numpy() @ np.equal.outer(columns, names)
        return names, points, np.sign(encoded.numpy()[:, [columns.index(name) for name in names]])
