"""Differentiable stand-ins for the threshold and the scores, for training. They guarantee nothing."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from functools import lru_cache

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from riskfit.component import Component
from riskfit.conformal.levels import Level, conformal_rank, exact_level
from riskfit.conformal.rank import kth_smallest
from riskfit.conformal.sorting import SoftSort, soft_mean
from riskfit.errors import InputError


@lru_cache(maxsize=4096)  # exact fractions are too slow to redo at every step
def _depths(n: int, alpha: Level, averaged: bool) -> tuple[int, int]:
    """Two places to average, counted from 0 at the largest of `n` scores. Training needs a finite threshold."""
    if not averaged:
        return (max(n - conformal_rank(n, alpha), 0),) * 2
    depth = min(exact_level(alpha) * (n + 1) * (n - 1) / n, Fraction(n - 1))
    return math.floor(depth), math.ceil(depth)


@lru_cache(maxsize=16)
def _depth_table(n: int, alpha: Level, averaged: bool, device: torch.device) -> Tensor:
    """(2, n + 1): `_depths` for every count up to `n`, to look up without reading the count."""
    with torch.inference_mode(False):  # or a first call there would spoil the cache for training
        return torch.tensor([_depths(max(count, 1), alpha, averaged) for count in range(n + 1)]).T.to(device)


def _mean_nearest(values: Tensor, hard: Tensor, usable: Tensor, neighbours: int) -> Tensor:
    """The mean of the `usable` (..., n) values that are nearest to (..., 1) `hard`; 0 with none."""
    distances = (values.detach() - hard).abs_().where(usable, math.inf)
    nearest = distances.topk(min(neighbours, values.shape[-1]), largest=False, sorted=False).indices
    chosen = usable.gather(-1, nearest)
    return values.gather(-1, nearest).where(chosen, 0).sum(-1) / chosen.sum(-1).clamp_(min=1)


class SmoothQuantile(Component, ABC):
    @abstractmethod
    def __call__(self, scores: Tensor, alpha: Level) -> Tensor:
        """The threshold of (n,) scores. Its gradient sums to 1."""

    @abstractmethod
    def among(self, scores: Tensor, members: Tensor, alpha: Level) -> Tensor:
        """(C,) thresholds, each of the scores that a column of (n, C) `members` marks. Any number with none."""


class SortingQuantile(SmoothQuantile):
    """The order statistic after a soft sort, which is the hard one as `dispersion` falls to 0."""

    dispersion: PositiveFloat
    averaged: bool  # the mean of the two places around the level, as in the published runs

    def __call__(self, scores: Tensor, alpha: Level) -> Tensor:
        n = len(scores)
        nearer, deeper = _depths(n, alpha, self.averaged)
        return soft_mean(scores, self.dispersion, slice(n - 1 - deeper, n - nearer))

    def among(self, scores: Tensor, members: Tensor, alpha: Level) -> Tensor:
        keys = scores[:, None].where(
            members, scores.detach().amin() - 20 * self.dispersion
        )  # too low to blend
        depths = _depth_table(len(scores), alpha, self.averaged, scores.device)[:, members.sum(0)]
        return SoftSort.of(keys, self.dispersion).apply(keys).gather(0, len(scores) - 1 - depths).mean(0)


class CheapQuantile(SmoothQuantile):
    """The mean of the scores nearest to the order statistic. One neighbour is the hard quantile."""

    neighbours: PositiveInt

    def __call__(self, scores: Tensor, alpha: Level) -> Tensor:
        fixed = scores.detach()
        hard = fixed.kthvalue(len(scores) - _depths(len(scores), alpha, False)[0]).values
        nearest = (fixed - hard).abs_().topk(min(self.neighbours, len(scores)), largest=False).indices
        return scores.gather(0, nearest).mean()

    def among(self, scores: Tensor, members: Tensor, alpha: Level) -> Tensor:
        counts = members.sum(0)
        ranks = len(scores) - _depth_table(len(scores), alpha, False, scores.device)[0][counts]
        deepest = _depths(len(scores), alpha, False)[0] + 1
        hard = kth_smallest(scores.detach().where(members.T, -math.inf), ranks, deepest=deepest)
        return _mean_nearest(scores.expand(len(counts), -1), hard[:, None], members.T, self.neighbours)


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
    return _mean_nearest(positions.flatten(-2), hard, usable, neighbours)


class SmoothScore(Component, ABC):
    @abstractmethod
    def of_labels(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(n,) scores of the true classes, to calibrate on."""

    @abstractmethod
    def sets(self, logits: Tensor, threshold: Tensor, temperature: float) -> Tensor:
        """(n, K) memberships between 0 and 1, under one threshold, (1, K) by class or (n, 1) by row."""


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
        if threshold.ndim:  # carried into each row's order
            threshold = network.apply(threshold.T.expand_as(mass))
        return network.undo(torch.sigmoid((threshold - mass) / temperature)).T

    def _mass(self, logits: Tensor, own_share: float) -> tuple[SoftSort, Tensor]:
        """(K, n) mass before each place, plus a share of its own: `own_share`, or a random one."""
        probabilities = logits.softmax(1).T.contiguous()
        network = SoftSort.of(-probabilities, self.dispersion)
        falling = network.apply(probabilities)
        share = 1 - torch.rand_like(falling[0]) if self.randomised else own_share
        return network, falling.cumsum(0) - (1 - share) * falling
