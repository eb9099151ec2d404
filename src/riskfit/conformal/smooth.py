"""Differentiable stand-ins for the threshold and the scores, for training. They guarantee nothing."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from functools import lru_cache

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from riskfit.component import Component
from riskfit.conformal.rank import Level, conformal_rank, exact_level
from riskfit.conformal.sorting import SoftSort
from riskfit.errors import InputError


@lru_cache(maxsize=64)  # exact fractions are too slow to redo at every step
def _place(n: int, alpha: Level) -> int:
    """The rank rule's place from 0, clamped to the largest score: training needs a finite threshold."""
    return min(conformal_rank(n, alpha), n) - 1


@lru_cache(maxsize=64)
def _published_places(n: int, alpha: Level) -> slice:
    from_top = min(exact_level(alpha) * (n + 1) * (n - 1) / n, Fraction(n - 1))
    return slice(n - 1 - math.ceil(from_top), n - math.floor(from_top))


class SmoothQuantile(Component, ABC):
    @abstractmethod
    def __call__(self, scores: Tensor, alpha: Level) -> Tensor:
        """The threshold of (n,) scores. Its gradient sums to 1."""


class SortingQuantile(SmoothQuantile):
    """The order statistic after a soft sort."""

    dispersion: PositiveFloat
    averaged: bool  # the mean of the two places around the level, as in the published runs

    def __call__(self, scores: Tensor, alpha: Level) -> Tensor:
        ordered = SoftSort.of(scores, self.dispersion).apply(scores)
        if self.averaged:
            return ordered[_published_places(len(scores), alpha)].mean()
        return ordered[_place(len(scores), alpha)]


class CheapQuantile(SmoothQuantile):
    """The mean of the scores nearest to the order statistic. One neighbour is the hard quantile."""

    neighbours: PositiveInt

    def __call__(self, scores: Tensor, alpha: Level) -> Tensor:
        fixed = scores.detach()
        hard = fixed.kthvalue(_place(len(scores), alpha) + 1).values
        nearest = (fixed - hard).abs_().topk(min(self.neighbours, len(scores)), largest=False).indices
        return scores.gather(0, nearest).mean()


def smooth_step_threshold(positions: Tensor, sizes: Tensor | None, alpha: Level, neighbours: int) -> Tensor:
    """`step_threshold` with a gradient, for conformal risk training (Yeh et al. 2025).

    It is the mean of the `neighbours` positions nearest to the hard threshold, each with an equal share of the
    gradient. Steps of size 0 are never chosen. It is always finite: the largest position stands in where no
    threshold is safe, the smallest where all are, and 0 where there is no step. It guarantees nothing, checks no
    value and reads none back from an accelerator.

    Args:
        positions: (..., n, steps), or (n,). The result is (...). Give one step a row as (..., n, 1).
        sizes: broadcasts to `positions`, with each row's sum at most 1; 1 / steps each if None. A row of
            size 0 counts in n, unless it is padding, which has the position minus infinity.

    >>> smooth_step_threshold(torch.tensor([1.0, 2, 4, 7, 11]), None, alpha=0.4, neighbours=2).item()
    5.5
    """
    if neighbours < 1 or not positions.numel():
        raise InputError("Give at least one position, and neighbours of 1 or more.")
    if positions.ndim == 1:
        positions, sizes = positions[:, None], None if sizes is None else sizes[..., None]
    fixed = positions.detach().to(torch.promote_types(positions.dtype, torch.float32))
    present = fixed > -math.inf
    rows = present.any(-1).sum(-1, keepdim=True)
    masses = present * (1 / positions.shape[-1] if sizes is None else sizes.detach())
    usable = ((masses > 0) & (fixed < math.inf)).flatten(-2)
    fixed, masses = fixed.flatten(-2), masses.flatten(-2)
    falling, order = fixed.sort(descending=True)
    # The margin keeps exact ties, such as 1 miss in 19 at 0.1, in single precision.
    budget = (rows + 1) * (float(exact_level(alpha)) * (1 + 1e-6)) - 1
    place = (masses.gather(-1, order).cumsum(-1) <= budget).sum(-1, keepdim=True)
    hard = falling.gather(-1, place.clamp_(max=fixed.shape[-1] - 1))
    hard = hard.minimum(fixed.where(usable, -math.inf).amax(-1, keepdim=True))
    hard = hard.maximum(fixed.where(usable, math.inf).amin(-1, keepdim=True))
    distances = (fixed - hard).abs_().where(usable, math.inf)
    nearest = distances.topk(min(neighbours, fixed.shape[-1]), largest=False, sorted=False).indices
    chosen = usable.gather(-1, nearest)
    return positions.flatten(-2).gather(-1, nearest).where(chosen, 0).sum(-1) / chosen.sum(-1).clamp_(min=1)


class SmoothScore(Component, ABC):
    @abstractmethod
    def of_labels(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(n,) scores of the true classes, to calibrate on."""

    @abstractmethod
    def sets(self, logits: Tensor, threshold: Tensor, temperature: float) -> Tensor:
        """(n, K) memberships between 0 and 1."""


class SmoothThr(SmoothScore):
    """The negative log-probability."""

    def of_labels(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    def sets(self, logits: Tensor, threshold: Tensor, temperature: float) -> Tensor:
        return torch.sigmoid((threshold + logits.log_softmax(1)) / temperature)


class SmoothAPS(SmoothScore):
    """The mass of the likelier classes, on the scale 0 to 1, through a soft sort of each row."""

    dispersion: PositiveFloat
    randomised: bool

    def of_labels(self, logits: Tensor, labels: Tensor) -> Tensor:
        network, mass = self._mass(logits, own_share=1)
        return network.undo(mass).gather(0, labels[None])[0]

    def sets(self, logits: Tensor, threshold: Tensor, temperature: float) -> Tensor:
        network, mass = self._mass(logits, own_share=0)
        return network.undo(torch.sigmoid((threshold - mass) / temperature)).T

    def _mass(self, logits: Tensor, own_share: float) -> tuple[SoftSort, Tensor]:
        """(K, n) mass before each place, plus a share of its own: `own_share`, or a random one."""
        probabilities = logits.softmax(1).T.contiguous()
        network = SoftSort.of(-probabilities, self.dispersion)
        falling = network.apply(probabilities)
        share = 1 - torch.rand_like(falling[0]) if self.randomised else own_share
        return network, falling.cumsum(0) - (1 - share) * falling
