"""Many small networks as one stack of weights.

Each has one hidden layer and one output. The networks of a fold see the same rows, so their hidden layers are
one matrix product. Activations are (fold, network, unit, row), and the last input is a constant 1 for the bias.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

Activation = Literal["sigmoid", "relu"]

# In place: the function, and its slope given its own output.
_ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "sigmoid": (torch.sigmoid_, lambda h: h.addcmul_(h, h, value=-1)),
    "relu": (torch.relu_, Tensor.sign_),
}


class Weights(NamedTuple):
    hidden: Tensor  # (folds, networks, units, inputs + 1)
    output: Tensor  # (folds, networks, units)
    bias: Tensor  # (folds, networks, 1)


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


def forward(weights: Weights, activation: Activation, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """From inputs (folds, rows, inputs + 1): the outputs (folds, networks, rows) and the activations."""
    folds, networks, units, width = weights.hidden.shape
    hidden = torch.bmm(weights.hidden.view(folds, -1, width), inputs.mT)
    hidden = _ACTIVATIONS[activation][0](hidden).view(folds * networks, units, -1)
    outputs = torch.baddbmm(weights.bias.view(-1, 1, 1), weights.output.view(-1, 1, units), hidden)
    return outputs.view(folds, networks, -1), hidden


def backward(
    weights: Weights, activation: Activation, inputs: Tensor, hidden: Tensor, slope: Tensor
) -> Weights:
    """The gradients, given the loss's `slope` in the outputs. Overwrites `hidden`.

    Autograd would allocate and fill two more arrays of that size, which is most of a step's memory traffic.
    """
    slope = slope.view(len(hidden), 1, -1)
    output = torch.bmm(slope, hidden.mT).view_as(weights.output)
    hidden = _ACTIVATIONS[activation][1](hidden).mul_(slope)
    first = torch.bmm(hidden.view(len(inputs), -1, inputs.shape[1]), inputs).view_as(weights.hidden)
    return Weights(first.mul_(weights.output[..., None]), output, slope.sum(-1).view_as(weights.bias))
