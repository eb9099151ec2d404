"""Held-out rows as the steps of a loss, and the rank rule on them."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskfit import conformal
from riskfit.conformal.rank import kth_smallest
from riskfit.data.dataset import Dataset
from riskfit.data.grouping import first_rows
from riskfit.models.risks import Risk
from riskfit.models.scores import Interval, Sets

_MOST_POOLED = 64  # rows of one unit; a random sample of them serves as well


@dataclass(frozen=True)
class CalibrationSet:
    """Entry i loses `sizes[i, j]` unless the margin reaches `positions[member, side, i, j]`."""

    rows: np.ndarray  # (n,) a row of the dataset that stands for each entry
    units: np.ndarray  # (n,) entries that share a code depend on each other
    positions: Tensor  # (members, sides, n, steps)
    sizes: Tensor  # (n, steps)
    targets: Tensor  # (n, steps)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        rows: np.ndarray,
        outputs: Tensor,
        score: Interval | Sets,
        risk: Risk,
        rng: np.random.Generator,
        draws: Any = None,
    ) -> "CalibrationSet":
        """From the (members, outputs, rows) outputs on `rows`. The rows of one case are one entry, their worst."""
        if risk.of_skips:
            assert isinstance(score, Interval) and risk.threshold is not None
            positions = score.clearance(outputs, risk.threshold, risk.sign)[..., None]
            safest = risk.sign * torch.from_numpy(dataset.targets[rows]).reshape(
                len(rows), dataset.targets[:1].size
            ).nan_to_num(risk.sign * math.inf)
            first, slots = _entries(dataset.cases[rows])
            targets = risk.sign * _worst(safest.amin(1, keepdim=True), slots, "amin")
            found = cls(
                rows[first],
                dataset.units[rows[first]],
                _worst(positions, slots, "amin"),
                risk.loss(targets).double(),
                targets,
            )
            return found[dataset.failing[found.rows]] if risk.among_failing else found
        steps = score.steps(outputs, torch.from_numpy(dataset.targets[rows]), rng, draws)
        first, slots = _entries(dataset.cases[rows])
        sizes = (steps.shares * risk.loss(steps.targets))[first]
        return cls(
            rows[first],
            dataset.units[rows[first]],
            _worst(steps.positions, slots, "amax"),
            sizes,
            steps.targets[first],
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> "CalibrationSet":
        return CalibrationSet(
            self.rows[chosen],
            self.units[chosen],
            self.positions[:, :, chosen],
            self.sizes[chosen],
            self.targets[chosen],
        )

    @property
    def count(self) -> int:
        """How many independent entries there are."""
        return len(np.unique(self.units))

    @property
    def binary(self) -> bool:
        """Whether each entry is one miss, so that the margin is an order statistic."""
        return self.sizes.shape[1] == 1 and bool((self.sizes == 1).all())

    def once(self, rng: np.random.Generator) -> "CalibrationSet":
        """One entry of each unit, drawn at random, for rules that need independent entries."""
        if self.count == len(self):
            return self
        order = rng.permutation(len(self))
        return self[np.sort(order[first_rows(self.units[order])])]

    def misses(self, risk: Risk, lenient: bool) -> int:
        """How many independent entries may lie above the margin; -1 if there are too few for any margin."""
        allowed = conformal.allowed_misses(self.count, risk.alpha, risk.confidence)
        return max(allowed, 0) if lenient and len(self) else allowed

    def margins(self, risk: Risk, lenient: bool = False) -> Tensor:
        """(members, sides): the least margins that keep the risk to its level; infinity if none does.

        With too few entries for that, `lenient` takes the largest position, which bounds it by 1 / (n + 1).

        Entries of one unit are not independent. For coverage each unit is pooled into one entry, whose loss is
        the mean of its own. For skips it is not known which will hold: they may be copies of one case, or cases
        of a kind that will be as common in future. So the margin is the higher of two, from counting each unit
        once by its first entry, and from counting every entry at the level that the first count proves. Either
        is valid under its own assumption, and raising a margin only lowers the loss.
        """
        if self.count == len(self):
            return self._by_rank(risk, lenient)
        if not risk.of_skips:
            return self._pooled()._by_rank(risk, lenient)
        once = self[first_rows(self.units)]
        misses = once.misses(risk, lenient)
        if risk.binary and once.binary and misses >= 0:
            each = self._largest(conformal.allowed_misses(len(self), Fraction(misses + 1, len(once) + 1)))
        else:
            each = self._by_rank(risk, lenient)
        return once._by_rank(risk, lenient).maximum(each)

    def _by_rank(self, risk: Risk, lenient: bool) -> Tensor:
        # The test under `confidence` follows from the kind of loss. Were it chosen by the losses that happen to
        # calibrate, either of two tests could err.
        binary = risk.binary and self.sizes.shape[1] == 1
        if (self.binary and (binary or not risk.confidence)) or not len(self):
            return self._largest(replace(self, units=self.rows).misses(risk, lenient))
        each = [
            conformal.step_threshold(
                positions, self.sizes, risk.alpha, confidence=risk.confidence, binary=binary
            )
            for positions in self.positions.flatten(0, 1)
        ]
        margins = torch.stack(each).view(self.positions.shape[:2])
        return (
            margins.minimum(self.positions.masked_fill(self.sizes == 0, -math.inf).amax((2, 3)))
            if lenient
            else margins
        )

    def _largest(self, misses: int) -> Tensor:
        return kth_smallest(self.positions[..., 0], len(self) - misses)

    def _pooled(self) -> "CalibrationSet":
        order = np.random.default_rng(0).permutation(len(self))
        codes = pd.Series(pd.factorize(self.units[order])[0])
        place = codes.groupby(codes).cumcount().to_numpy()
        kept = place < _MOST_POOLED
        entries, unit, place = order[kept], codes.to_numpy()[kept], place[kept]
        counts = torch.from_numpy(np.bincount(unit))
        index = torch.zeros(len(counts), int(counts.max()), dtype=torch.long)
        index[unit, place] = torch.from_numpy(entries)
        shares = (torch.arange(index.shape[1]) < counts[:, None]).double() / counts[:, None]
        first = index[:, 0].numpy()
        sizes = (self.sizes[index] * shares[..., None]).flatten(1)
        return CalibrationSet(
            self.rows[first],
            self.units[first],
            self.positions[:, :, index].flatten(3),
            sizes,
            self.targets[index].flatten(1),
        )


def _entries(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's first row, in order of appearance, and each row's entry."""
    slots = pd.factorize(codes)[0]
    return first_rows(slots), slots


def _worst(values: Tensor, slots: np.ndarray, by: str) -> Tensor:
    """Reduce (..., rows, steps) to (..., entries, steps)."""
    entries = int(slots.max(initial=-1)) + 1
    if entries == len(slots):
        return values
    index = torch.from_numpy(slots)[:, None].expand_as(values)
    return values[..., :entries, :].scatter_reduce(-2, index, values, by, include_self=False)
