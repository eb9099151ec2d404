"""A differentiable bitonic sorting network, for any length.

The keys are swapped outright while the values are blended, so every blending weight follows from the hard
sort alone. They are computed at once, and only the blending runs layer by layer.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import Values, as_floats
from riskfit.errors import InputError


@lru_cache(maxsize=16)
def wiring(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Two (layers, n) tensors: each place's partner, and 1 at the lower place of a pair, -1 at the upper.

    A place with no partner is paired with itself, which changes nothing.
    """
    masks = []
    for stage in range(1, max(n - 1, 1).bit_length() + 1):
        masks += [2**stage - 1, *(2**step for step in reversed(range(stage - 1)))]
    with torch.inference_mode(False):  # or a first call there would spoil the cache for training
        places = torch.arange(n, device=device)
        partners = places ^ torch.tensor(masks).to(device)[:, None]
        partners = partners.where(partners < n, places)
        return partners, (partners - places).sign()


def _arrays(*tensors: Tensor) -> tuple[Any, list[Any]]:
    """The array library and operands for a loop of tiny steps, which on the CPU cost far less in NumPy."""
    if tensors[0].is_cpu:
        return np, [tensor.detach().numpy() for tensor in tensors]
    return torch, [tensor.detach() for tensor in tensors]


def _meetings(library: Any, ranks: Any, partners: Any, lower: Any) -> Any:
    """Run the hard sort: the ranks at each layer's places, and then those at their partners, end to end."""
    own, other = [], []
    for partner, takes_smaller in zip(partners, lower, strict=True):
        own.append(ranks)
        other.append(theirs := ranks[partner])
        ranks = library.where((ranks > theirs) == takes_smaller, theirs, ranks)
    return library.concatenate(own + other)


def _blend(partners: Any, weights: Any, values: Any) -> tuple[Any, list[Any], list[Any]]:
    """The blended values, and for each layer its input and the gaps to the partners."""
    inputs, gaps = [], []
    for partner, weight in zip(partners, weights, strict=True):
        gap = values[partner] - values
        inputs.append(values)
        gaps.append(gap)
        values = values + weight * gap
    return values, inputs, gaps


def _stack(library: Any, layers: list[Any]) -> Any:
    return library.concatenate(layers).reshape(len(layers), *layers[0].shape)


class _Blend(torch.autograd.Function):
    """One autograd node for all layers. Each is symmetric, so the gradient is the blend in reverse."""

    @staticmethod
    def forward(ctx: Any, partners: Tensor, weights: Tensor, values: Tensor) -> Tensor:
        library, operands = _arrays(partners, weights, values)
        blended, _, gaps = _blend(*operands)
        ctx.layers = operands[0], operands[1], _stack(library, gaps)
        return torch.as_tensor(blended)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        partners, weights, gaps = ctx.layers
        library, (upstream,) = _arrays(gradient)
        of_values, of_outputs, _ = _blend(reversed(partners), reversed(weights), upstream)
        of_weights = _stack(library, of_outputs[::-1]) * gaps
        return None, torch.as_tensor(of_weights), torch.as_tensor(of_values)


@dataclass(frozen=True)
class SoftSort:
    """The doubly stochastic matrix P that nearly sorts some keys upwards, along their first axis."""

    partners: Tensor  # (layers, n)
    weights: Tensor  # (layers, n, ...): the share that each place takes from its partner

    @classmethod
    def of(cls, keys: Tensor, dispersion: float) -> "SoftSort":
        """For (n, ...) keys. The hard sort is the limit as `dispersion` falls to 0."""
        partners, signs = wiring(len(keys), keys.device)
        signs = signs.reshape(*signs.shape, *[1] * (keys.ndim - 1))
        ordered, order = keys.sort(dim=0, stable=True)
        library, (ranks, pairs, lower) = _arrays(order.argsort(0), partners, signs > 0)
        meeting = ordered.gather(0, torch.as_tensor(_meetings(library, ranks, pairs, lower)))
        mine, theirs = meeting.reshape(2, len(partners), *keys.shape)
        return cls(partners, torch.sigmoid((mine - theirs) * (signs.to(keys.dtype) * (2 / dispersion))))

    def apply(self, values: Tensor) -> Tensor:
        """P times (n, ...) values."""
        return _Blend.apply(self.partners, self.weights, values)

    def undo(self, values: Tensor) -> Tensor:
        """The transpose of P times (n, ...) values, which carries them back to the keys' order."""
        return _Blend.apply(self.partners.flip(0), self.weights.flip(0), values)


class _SoftMean(torch.autograd.Function):
    """`soft_mean` as one autograd node, in NumPy: on a minibatch, torch's dozen nodes cost more than the sums."""

    @staticmethod
    def forward(ctx: Any, keys: Tensor, dispersion: float, places: slice) -> Tensor:
        partners, signs = (part.numpy() for part in wiring(len(keys), keys.device))
        values = keys.detach().numpy().astype(float)
        order = values.argsort(kind="stable")
        ranks, slopes = order.argsort(), signs / dispersion
        meeting = _meetings(np, ranks, partners, signs > 0).reshape(2, *partners.shape)
        mine, theirs = values[order][meeting]
        bent = np.tanh((mine - theirs) * slopes)  # sigmoid(2x) is (1 + tanh(x)) / 2
        weights = 0.5 + 0.5 * bent
        blended, _, gaps = _blend(partners, weights, values)
        share = np.zeros(len(values))
        share[places] = 1 / len(share[places])
        of_values, of_outputs, _ = _blend(partners[::-1], weights[::-1], share)
        of_gaps = (_stack(np, of_outputs[::-1]) * _stack(np, gaps) * (0.5 - 0.5 * bent**2) * slopes).ravel()
        of_mine, of_theirs = (np.bincount(side.ravel(), of_gaps, len(values)) for side in meeting)
        # Next to nothing becomes 0: subnormal floats would slow every product in the network's backward pass.
        ctx.gradient = torch.from_numpy((of_values + (of_mine - of_theirs)[ranks]).round(15)).to(keys.dtype)
        return keys.new_full((), blended[places].mean())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.gradient, None, None


def soft_mean(keys: Tensor, dispersion: float, places: slice) -> Tensor:
    """The mean of some places of (n,) keys after a soft sort."""
    if keys.is_cpu:
        return _SoftMean.apply(keys, dispersion, places)
    return SoftSort.of(keys, dispersion).apply(keys)[places].mean()


def soft_permutation(keys: Values, dispersion: float) -> Tensor:
    """The (n, n) matrix P for (n,) keys, so that `P @ keys` is nearly sorted upwards."""
    keys = as_floats(keys, "keys")
    if keys.ndim != 1 or not dispersion > 0:
        raise InputError("Give keys of shape (n,) and a dispersion above 0.")
    identity = torch.eye(len(keys), dtype=keys.dtype, device=keys.device)
    return SoftSort.of(keys[:, None], dispersion).apply(identity)
