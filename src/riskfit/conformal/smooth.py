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
