"""The built-in networks. Each takes the `shape` of one input and the number of `outputs`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from riskfit.errors import InputError

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU}


class Towers(nn.ModuleList):
    """Networks that share their input and nothing else, with their outputs side by side."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([tower(inputs) for tower in self], -1)


@validate_call
def mlp(
    shape: Sequence[int],
    outputs: int,
    *,
    units: PositiveInt,
    layers: NonNegativeInt,
    hidden: Sequence[PositiveInt] | None,
    activation: Literal["relu", "sigmoid", "tanh", "gelu", "silu"],
    batch_norm: bool,
    dropout: Annotated[float, Field(ge=0, lt=1)],
    shared: bool,
) -> nn.Module:
    """`layers` hidden layers of `units`, or the widths in `hidden`. Unless `shared`, one network an output."""
    widths = [math.prod(shape), *([units] * layers if hidden is None else hidden)]

    def tower(outputs: int) -> nn.Module:
        parts: list[nn.Module] = [nn.Flatten()]
        for before, after in pairwise(widths):
            parts += [nn.Linear(before, after), *([nn.BatchNorm1d(after)] if batch_norm else [])]
            parts += [ACTIVATIONS[activation](), *([nn.Dropout(dropout)] if dropout else [])]
        return nn.Sequential(*parts, nn.Linear(widths[-1], outputs))

    return tower(outputs) if shared or outputs == 1 else Towers(tower(1) for _ in range(outputs))


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            steps = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        else:
            steps = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.body = nn.Sequential(
            *[part for step in steps for part in (*_convolution(*step), nn.ReLU())][:-1]
        )
        reshapes = stride > 1 or inputs != self.outputs
        self.shortcut = nn.Sequential(*(_convolution(inputs, self.outputs, 1, stride) if reshapes else []))

    def forward(self, images: Tensor) -> Tensor:
        return (self.body(images) + self.shortcut(images)).relu()


def resnet(
    shape: Sequence[int], outputs: int, blocks: Sequence[int], channels: int, bottleneck: bool
) -> nn.Module:
    """A ResNet (He et al. 2016) with the 3x3 stem that suits small images."""
    if len(shape) != 3:
        raise InputError(f"A ResNet needs images, but an input has shape {tuple(shape)}. Use network=mlp.")
    layers, width = [*_convolution(shape[0], channels, 3), nn.ReLU()], channels
    for stage, count in enumerate(blocks):
        for index in range(count):
            block = _Residual(width, channels * 2**stage, 2 if stage and not index else 1, bottleneck)
            layers.append(block)
            width = block.outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs))


def renew_last_layer(network: nn.Module) -> None:
    """Freeze the network but for its last linear layer, which starts afresh."""
    linear = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise InputError("The network has no nn.Linear layer to retrain. Set method.last_layer=false.")
    network.requires_grad_(False)
    linear[-1].reset_parameters()
    linear[-1].requires_grad_(True)


@contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Without dropout or updates of BatchNorm for a while. A module that was in that mode already stays in it."""
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
