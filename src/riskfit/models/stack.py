"""Many small networks as one stack of weights.

Each has one hidden layer and one output. The networks of a fold see the same rows, so their hidden layers are
one matrix product. Activations are (fold, network, unit, row), and the last input is a constant 1 for the bias.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

Activation = Literal["sigmoid", "relu"]

# In place: the function, and a slope carried back through it given its output.
_ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "sigmoid": (torch.sigmoid_, lambda slope, h: torch.ops.aten.sigmoid_backward(slope, h, grad_input=h)),
    "relu": (torch.relu_, lambda slope, h: torch.ops.aten.threshold_backward(slope, h, 0, grad_input=h)),
}


class Weights(NamedTuple):
    hidden: Tensor  # (folds, networks, units, inputs + 1)
    output: Tensor  # (folds, networks, units)
    bias: Tensor  # (folds, networks, 1)

    def flat(self) -> Tensor:
        return torch.cat([part.flatten() for part in self])

    def within(self, flat: Tensor) -> "Weights":
        """Views of `flat` in these shapes. An optimiser steps one tensor faster than three."""
        pieces = flat.split([part.numel() for part in self])
        return Weights(*(piece.view_as(part) for piece, part in zip(pieces, self, strict=True)))


def initial_weights(networks: int, units: int, inputs: int, seed: int) -> Weights:
    """One fold, drawn as `torch.nn.Linear` draws. A network's start does not depend on the others."""
    rngs = np.random.default_rng(seed).spawn(networks)

    def draw(fan_in: int, *shape: int) -> Tensor:
        values = np.stack([rng.uniform(-1, 1, shape) for rng in rngs]) / np.sqrt(fan_in)
        return torch.from_numpy(values)[None].float()

    return Weights(draw(inputs, units, inputs + 1), draw(units, units), draw(units, 1))


def with_ones(inputs: Tensor, width: int | None = None) -> Tensor:
    """(..., inputs) padded with zeros to `width`, then the constant input."""
    padded = torch.nn.functional.pad(inputs, (0, (width or inputs.shape[-1]) + 1 - inputs.shape[-1]))
    padded[..., -1] = 1
    return padded


def forward(
    weights: Weights, activation: Activation, inputs: Tensor, scratch: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """From inputs (folds, rows, inputs + 1): the outputs (folds, networks, rows) and the activations.

    These overwrite the flat `scratch`, if given: fresh memory costs as much to touch as the product to compute.
    """
    folds, networks, units, width = weights.hidden.shape
    shape = folds, networks * units, inputs.shape[1]
    out = None if scratch is None else scratch[: math.prod(shape)].view(shape)
    hidden = torch.bmm(weights.hidden.view(folds, -1, width), inputs.mT, out=out)
    hidden = _ACTIVATIONS[activation][0](hidden).view(folds * networks, units, -1)
    outputs = torch.baddbmm(weights.bias.view(-1, 1, 1), weights.output.view(-1, 1, units), hidden)
    return outputs.view(folds, networks, -1), hidden


def backward(
    weights: Weights,
    activation: Activation,
    inputs: Tensor,
    hidden: Tensor,
    slope: Tensor,
    gradients: Weights,
) -> None:
    """Fill `gradients`, given the loss's `slope` in the outputs. Overwrites `hidden`.

    Autograd would allocate and fill two more arrays of that size, which is most of a step's memory traffic.
    """
    folds, networks, units, width = weights.hidden.shape
    slope = slope.view(len(hidden), 1, -1)
    torch.sum(slope, -1, out=gradients.bias.view(-1, 1))
    torch.bmm(slope, hidden.mT, out=gradients.output.view(-1, 1, units))
    hidden = _ACTIVATIONS[activation][1](slope, hidden).view(folds, networks * units, -1)
    first = torch.bmm(inputs.mT, hidden.mT).mT  # BLAS is quicker with the long side last
    torch.mul(first, weights.output.view(folds, -1, 1), out=gradients.hidden.view(folds, -1, width))
