"""Many small networks of one output each, as one vector of weights with a hand-written backward pass.

The networks of a fold see the same rows, so their first layers are one matrix product. Activations are
(fold * network, unit, row). The last input is a constant 1 for the bias, and inputs that a fold lacks are 0.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

aten = torch.ops.aten
# In place: the function, and a slope carried back through it given its output.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "sigmoid": (torch.sigmoid_, lambda slope, h: aten.sigmoid_backward(slope, h, grad_input=h)),
    "relu": (torch.relu_, lambda slope, h: aten.threshold_backward(slope, h, 0, grad_input=h)),
    "tanh": (torch.tanh_, lambda slope, h: aten.tanh_backward(slope, h, grad_input=h)),
}


def with_ones(inputs: Tensor, width: int) -> Tensor:
    """(..., inputs) padded with zeros to `width`, then the constant input."""
    padded = nn.functional.pad(inputs, (0, width + 1 - inputs.shape[-1]))
    padded[..., -1] = 1
    return padded


class StackedLayers:
    """`towers[fold][network]` lists one network's linear layers. `flat` is what an optimizer steps."""

    def __init__(
        self, towers: Sequence[Sequence[Sequence[nn.Linear]]], activation: str, rows: int, device: str
    ) -> None:
        self.towers = [tower for fold in towers for tower in fold]
        self.folds, self.width = len(towers), max(tower[0].in_features for tower in self.towers)
        self.activate, self.carry_back = _ACTIVATIONS[activation]
        with torch.no_grad():
            firsts = [with_ones(tower[0].weight, self.width) for tower in self.towers]
            for first, tower in zip(firsts, self.towers, strict=True):
                first[:, -1] = tower[0].bias
            parts = [torch.stack(firsts)]
            for layers in list(zip(*self.towers, strict=True))[1:]:
                parts += [
                    torch.stack([each.weight for each in layers]),
                    torch.stack([each.bias[:, None] for each in layers]),
                ]
        self.shapes = [part.shape for part in parts]
        self.flat = nn.Parameter(torch.cat([part.flatten() for part in parts]).to(device))
        self.flat.grad = torch.zeros_like(self.flat)
        self.weights, self.gradients = self._views(self.flat.detach()), self._views(self.flat.grad)
        # Fresh memory costs as much to touch as a product does to compute, so activations reuse these.
        self.units = [layer.out_features for layer in self.towers[0]]
        self.scratch = [
            self.flat.new_empty(len(self.towers) * units * rows) for units in [*self.units, max(self.units)]
        ]

    def _views(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([shape.numel() for shape in self.shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def _out(self, place: int, *shape: int) -> Tensor:
        return self.scratch[place][: math.prod(shape)].view(shape)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """From (folds, rows, width + 1) inputs: the (fold * network, 1, rows) outputs, and the activations."""
        count, rows, (first, *rest) = len(self.towers), inputs.shape[1], self.weights
        first = first.view(self.folds, -1, self.width + 1)
        values = torch.bmm(first, inputs.mT, out=self._out(0, *first.shape[:2], rows)).view(count, -1, rows)
        hidden = []
        for place, (weight, bias) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
            hidden.append(self.activate(values))
            values = torch.baddbmm(
                bias, weight, hidden[-1], out=self._out(place, count, self.units[place], rows)
            )
        return values, hidden

    def backward(self, inputs: Tensor, hidden: list[Tensor], slope: Tensor) -> None:
        """Fill the gradient, given the loss's slope in the outputs. Overwrites `hidden`.

        Autograd would allocate and fill two more arrays for each, which is most of a step's memory traffic. The
        output's weights would be one more, so they are left out of the slope and applied to what it yields.
        """
        slope, gain = slope.reshape(len(self.towers), 1, -1), None
        for layer in reversed(range(len(hidden))):
            weight, of_weight, of_bias = (
                self.weights[2 * layer + 1],
                *self.gradients[2 * layer + 1 : 2 * layer + 3],
            )
            torch.sum(slope, -1, keepdim=True, out=of_bias)
            torch.bmm(slope, hidden[layer].mT, out=of_weight)
            if gain is not None:
                of_bias.mul_(gain)
                of_weight.mul_(gain)
                weight = weight * gain
            if layer == len(hidden) - 1:
                gain = weight.mT
            else:
                slope, gain = torch.bmm(weight.mT, slope, out=self._out(-1, *hidden[layer].shape)), None
            slope = self.carry_back(slope, hidden[layer])
        # BLAS is quicker with the long side last.
        first = torch.bmm(inputs.mT, slope.view(self.folds, -1, inputs.shape[1]).mT).mT
        torch.mul(
            first,
            1 if gain is None else gain.reshape(self.folds, -1, 1),
            out=self.gradients[0].view(first.shape),
        )

    def decay(self, rates: Tensor) -> None:
        """Add the gradient of `rates` / 2 times the squared weights, without the biases. One rate a network."""
        self.gradients[0][..., :-1].addcmul_(self.weights[0][..., :-1], rates)
        for gradient, weight in zip(self.gradients[1::2], self.weights[1::2], strict=True):
            gradient.addcmul_(weight, rates)

    @torch.no_grad()
    def write_back(self) -> None:
        """Put the weights into the layers that they came from."""
        first, *rest = self._views(self.flat.detach().cpu())
        for index, (head, *tail) in enumerate(self.towers):
            head.weight.copy_(first[index, :, : head.in_features])
            head.bias.copy_(first[index, :, -1])
            for layer, weight, bias in zip(tail, rest[::2], rest[1::2], strict=True):
                layer.weight.copy_(weight[index])
                layer.bias.copy_(bias[index, :, 0])
