"""Ways to divide the rows that may be fitted on between training and calibration."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from riskfit.component import Component, Share
from riskfit.conformal import allowed_misses
from riskfit.data.dataset import Dataset
from riskfit.data.grouping import first_rows
from riskfit.data.splits import Fold, draw_share


class Partition(Component, ABC):
    @abstractmethod
    def divide(self, dataset: Dataset, fold: Fold, needed: int | None, rng: np.random.Generator) -> Fold:
        """The fold with some of its `train` rows, drawn at random, moved to `calibration`.

        `needed` is the fewest failing rows that certify the risk, or None if it counts passing rows too.
        """


def holding_out(dataset: Dataset, fold: Fold, calibration: np.ndarray) -> Fold:
    """No row of a unit that calibrates may train."""
    train = fold.train[~np.isin(dataset.units[fold.train], dataset.units[calibration])]
    return replace(fold, train=train, calibration=calibration)


class Holdout(Partition):
    """A random share calibrates, with the failing rows spread evenly."""

    share: Share

    def divide(self, dataset: Dataset, fold: Fold, needed: int | None, rng: np.random.Generator) -> Fold:
        rows = fold.train
        drawn = draw_share(dataset.units[rows], dataset.strata[rows], self.share, rng)
        return holding_out(dataset, fold, rows[drawn & dataset.eligible[rows]])


class ReserveFailing(Holdout):
    """Failing rows are scarce, so they calibrate first: `share` of them, or `reserve`, or as many as are needed.

    Each group gets as many of its own beside those. A risk that counts passing rows takes a `share` of all rows.

    Args:
        alpha: if given, the `share` is rounded down to the fewest rows that allow as many misses at this level and
            `confidence`. At 0.1, 48 rows allow no more than 39 do, so the other nine would only raise the margin.
    """

    reserve: PositiveInt
    max_train: PositiveInt | None
    alpha: Share | None = None
    confidence: Share | None = None

    def divide(self, dataset: Dataset, fold: Fold, needed: int | None, rng: np.random.Generator) -> Fold:
        fold = (
            super().divide(dataset, fold, None, rng)
            if needed is None
            else self._reserve(dataset, fold, needed, rng)
        )
        if self.max_train is None or len(fold.train) <= self.max_train:
            return fold
        return replace(fold, train=np.sort(rng.choice(fold.train, self.max_train, replace=False)))

    def _reserve(self, dataset: Dataset, fold: Fold, needed: int, rng: np.random.Generator) -> Fold:
        failing = fold.train[(dataset.eligible & dataset.failing)[fold.train]]
        # Drawn by case, so that a kind that fails often is as well represented as it will be later.
        shuffled = rng.permutation(failing[first_rows(dataset.cases[failing])])

        def first_of(rows: np.ndarray) -> np.ndarray:
            """All the failing rows of the cases that come first."""
            place, units = pd.factorize(dataset.units[rows])
            count = max(self.reserve, needed, self._without_waste(int(len(units) * self.share)))
            drawn = rows[np.maximum.accumulate(place) < count]
            return failing[np.isin(dataset.cases[failing], dataset.cases[drawn])]

        pooled = first_of(shuffled)
        calibration = np.unique(
            np.concatenate([pooled, *(first_of(shuffled[own]) for own in self.groups(dataset, shuffled))])
        )
        return replace(holding_out(dataset, fold, calibration), spare=np.setdiff1d(calibration, pooled))

    def _without_waste(self, count: int) -> int:
        if self.alpha is None:
            return count
        misses = partial(allowed_misses, alpha=self.alpha, confidence=self.confidence)
        return bisect_left(range(count), misses(count), key=misses)

    def groups(self, dataset: Dataset, rows: np.ndarray) -> list[np.ndarray]:
        """Which of `rows` belong to each group that needs a reserve of its own."""
        return (
            []
            if dataset.groups is None
            else [dataset.groups[rows] == name for name in set(dataset.groups[rows])]
        )
