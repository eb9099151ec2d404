"""Nonconformity scores of classes: large is bad, and a set holds the classes at or below a threshold.

Each takes checked (n, K) probabilities; `sets.class_scores` is the way in for unchecked ones.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from riskfit.component import Component
from riskfit.conformal.arrays import BLOCK


class Score(Component, ABC):
    @abstractmethod
    def of_classes(self, probabilities: Tensor, rng: np.random.Generator, *, calibrating: bool) -> Tensor:
        """(n, K) scores in double precision."""

    @abstractmethod
    def of_labels(self, probabilities: Tensor, labels: Tensor, rng: np.random.Generator) -> Tensor:
        """(n,) calibration scores: `of_classes` at the labels, without the cost of the other classes."""

    @abstractmethod
    def sets(self, probabilities: Tensor, threshold: float, rng: np.random.Generator) -> Tensor:
        """`of_classes` <= a finite `threshold`, without the cost of the scores."""


class Thr(Score):
    """The negative log-probability (Sadinle et al. 2019), which gives the smallest sets on average."""

    def of_classes(self, probabilities: Tensor, rng: np.random.Generator, *, calibrating: bool) -> Tensor:
        return _surprise(probabilities)

    def of_labels(self, probabilities: Tensor, labels: Tensor, rng: np.random.Generator) -> Tensor:
        return _surprise(_own(probabilities, labels))

    def sets(self, probabilities: Tensor, threshold: float, rng: np.random.Generator) -> Tensor:
        if not probabilities.is_cpu:
            return _surprise(probabilities) <= threshold
        # exp(-threshold) may round past a tied probability, so try the floats around it.
        rows, reach = probabilities.numpy(), 3 + 2 * abs(int(threshold))  # no more floats share a logarithm
        bits = int(rows.dtype.type(math.exp(-threshold)).view(f"i{rows.itemsize}"))
        nearby = np.arange(max(bits - reach, 1), bits + reach + 1, dtype=f"i{rows.itemsize}").view(rows.dtype)
        return torch.from_numpy(rows >= nearby[(np.log(nearby.astype(float)) >= -threshold).argmax()])


class Ranked(Score):
    """A score that grows with a class's position, by falling probability and then by class number."""

    randomised: bool

    def of_classes(self, probabilities: Tensor, rng: np.random.Generator, *, calibrating: bool) -> Tensor:
        def block(rows: Tensor, shares: Tensor) -> Tensor:
            falling, order = rows.sort(dim=1, descending=True, stable=True)
            scores = self._conformities(falling.flip(1), shares, calibrating).neg_()
            return torch.empty_like(scores).scatter_(1, order.flip(1), scores)

        return _by_block(block, probabilities, self._shares(probabilities, rng))

    def of_labels(self, probabilities: Tensor, labels: Tensor, rng: np.random.Generator) -> Tensor:
        def block(rows: Tensor, shares: Tensor, label: Tensor) -> Tensor:
            rising, own = _rising(rows), rows.gather(1, label)
            place = torch.searchsorted(rising, own)
            if len(tied := _tied_with_next(rising, place)):
                later = torch.arange(rows.shape[1], device=rows.device) > label[tied]
                place[tied] += ((rows[tied] == own[tied]) & later).sum(1, keepdim=True)
            return self._conformities(rising, shares, calibrating=True, places=place).neg_()[:, 0]

        return _by_block(block, probabilities, self._shares(probabilities, rng), labels[:, None])

    def sets(self, probabilities: Tensor, threshold: float, rng: np.random.Generator) -> Tensor:
        def block(rows: Tensor, shares: Tensor) -> Tensor:
            rising, last = _rising(rows), rows.shape[1] - 1
            conformities = self._conformities(rising, shares, calibrating=False)
            left_out = torch.searchsorted(conformities, torch.full_like(shares, -threshold))
            least = rising.gather(1, left_out.clamp(max=last)).masked_fill_(left_out > last, math.inf)
            sets = _at_least(rows, least)
            # Where the cut falls among equal probabilities, the lowest class numbers get in.
            if len(tied := _tied_with_next(rising, (left_out - 1).clamp_(min=0))):
                equal = rows[tied] == least[tied]
                room = last + 1 - left_out[tied] - (rows[tied] > least[tied]).sum(1, keepdim=True)
                sets[tied] &= ~equal | (equal.cumsum(1) <= room)
            return sets

        return _by_block(block, probabilities, self._shares(probabilities, rng))

    def _shares(self, probabilities: Tensor, rng: np.random.Generator) -> Tensor:
        """(n, 1): 1 - u, the share of a class's own mass that counts as below it."""
        shape = (len(probabilities), 1)
        return torch.from_numpy(rng.random(shape) if self.randomised else np.zeros(shape)).to(
            probabilities.device
        )

    @abstractmethod
    def _conformities(
        self, rising: Tensor, shares: Tensor, calibrating: bool, places: Tensor | None = None
    ) -> Tensor:
        """Minus the scores of sorted rows, or of their (n, 1) `places`. All paths agree to the bit by it."""


class TopK(Ranked):
    """The class's position (Angelopoulos et al. 2021). Sets have one size, or two if `randomised`."""

    def _conformities(
        self, rising: Tensor, shares: Tensor, calibrating: bool, places: Tensor | None = None
    ) -> Tensor:
        classes = rising.shape[1]
        return shares - (
            classes - (torch.arange(classes, device=rising.device) if places is None else places)
        )


class SAPS(TopK):
    """The largest probability, plus `penalty` for each later position (Huang et al. 2024)."""

    penalty: PositiveFloat

    def _conformities(
        self, rising: Tensor, shares: Tensor, calibrating: bool, places: Tensor | None = None
    ) -> Tensor:
        depth = super()._conformities(rising, shares, calibrating, places)
        return depth.clamp(min=-1) * rising[:, -1:] + (depth + 1).clamp_(max=0) * self.penalty


class APS(Ranked):
    """Minus the mass of the less likely classes (Romano et al. 2020), which adapts sets to hard examples.

    That is the usual score less 1. Summed from the smallest class, it does not saturate on a confident model.
    Unless `randomised`, a set also holds the class that crosses the threshold: it is never empty, and larger.
    """

    def _penalised(self, conformities: Tensor, positions: Tensor) -> Tensor:
        return conformities

    def _conformities(
        self, rising: Tensor, shares: Tensor, calibrating: bool, places: Tensor | None = None
    ) -> Tensor:
        classes = rising.shape[1]
        below = torch.nn.functional.pad(rising, (1, -1)).cumsum(1, dtype=torch.float64)
        if places is None:
            own, positions = rising, torch.arange(classes, 0, -1, device=rising.device)
        else:
            own, below, positions = rising.gather(1, places), below.gather(1, places), classes - places
        conformities = self._penalised((shares * own).add_(below), positions)
        if not (self.randomised or calibrating):
            # The next float down turns the strict test of the crossing class into the common one.
            crossing = self._penalised(below + own, positions).nextafter(below.new_tensor(-math.inf))
            conformities = conformities.maximum(crossing)
        return conformities if own[:, 0].all() else conformities.masked_fill_(own == 0, -math.inf)


class RAPS(APS):
    """APS plus `penalty` for each position past the first `free_classes` (Angelopoulos et al. 2021)."""

    penalty: NonNegativeFloat
    free_classes: NonNegativeInt

    def _penalised(self, conformities: Tensor, positions: Tensor) -> Tensor:
        return conformities.sub_(self.penalty * (positions - self.free_classes).clamp_(min=0).double())


def _own(rows: Tensor, labels: Tensor) -> Tensor:
    return rows.gather(1, labels.unsqueeze(1)).squeeze(1)


@np.errstate(divide="ignore")
def _surprise(probabilities: Tensor) -> Tensor:
    if not probabilities.is_cpu:
        return probabilities.double().log().neg_()
    scores = probabilities.numpy().astype(float)
    return torch.from_numpy(np.negative(np.log(scores, out=scores), out=scores))


def _tied_with_next(rising: Tensor, places: Tensor) -> Tensor:
    """The rows whose value at (n, 1) places equals the next one."""
    last = rising.shape[1] - 1
    same = rising.gather(1, places) == rising.gather(1, (places + 1).clamp(max=last))
    return (same & (places < last)).nonzero()[:, 0]


def _rising(rows: Tensor) -> Tensor:
    if rows.is_cpu:  # NumPy's vectorised sort is many times faster
        return torch.from_numpy(np.sort(np.ascontiguousarray(rows.numpy())))
    return rows.contiguous().sort(dim=1).values


def _at_least(rows: Tensor, least: Tensor) -> Tensor:
    if rows.is_cpu:  # and so is its comparison
        return torch.from_numpy(rows.numpy() >= least.numpy())
    return rows >= least


def _by_block(work: Callable[..., Tensor], probabilities: Tensor, *columns: Tensor) -> Tensor:
    """`work` over blocks of rows, joined."""
    step = max(1, (BLOCK if probabilities.is_cpu else 128 * BLOCK) // probabilities.shape[1])
    if len(probabilities) <= step:
        return work(probabilities, *columns)
    blocks = zip(*(tensor.split(step) for tensor in (probabilities, *columns)), strict=True)
    first = work(*next(blocks))
    joined = first.new_empty(len(probabilities), *first.shape[1:])
    parts = joined.split(step)
    parts[0].copy_(first)
    for part, block in zip(parts[1:], blocks, strict=True):
        part.copy_(work(*block))
    return joined
