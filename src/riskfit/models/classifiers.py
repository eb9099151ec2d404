"""Networks that give logits. Each takes the `shape` of one input and the number of `classes`."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from riskfit.errors import InputError


def mlp(shape: Sequence[int], classes: int, hidden: Sequence[int]) -> nn.Module:
    """Linear, BatchNorm and ReLU for each hidden width. With none it is a linear model."""
    widths = [math.prod(shape), *hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes))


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
    shape: Sequence[int], classes: int, blocks: Sequence[int], channels: int, bottleneck: bool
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
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def renew_last_layer(network: nn.Module) -> None:
    """Freeze the network but for its last linear layer, which starts afresh."""
    linear = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise InputError("The network has no nn.Linear layer to retrain. Set method.last_layer=false.")
    network.requires_grad_(False)
    linear[-1].reset_parameters()
    linear[-1].requires_grad_(True)
