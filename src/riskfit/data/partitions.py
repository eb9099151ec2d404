"""Ways to divide the rows that may be fitted on between training and calibration."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from riskfit.component import Component, Share
from riskfit.data.cohort import Cohort
from riskfit.data.splits import draw_share


@dataclass(frozen=True)
class Parts:
    """Row numbers."""

    train: np.ndarray
    calibration: np.ndarray
    watched: np.ndarray  # what a calibration step inside training may see
    standing_in: np.ndarray  # watched rows that count as failing though they pass
    population: int  # how many plans, passing ones too, the calibration rows stand for


class Partition(Component, ABC):
    @abstractmethod
    def divide(self, cohort: Cohort, rows: np.ndarray, needed: int, rng: np.random.Generator) -> Parts:
        """`needed` is the fewest failing plans that certify the goal."""


class Holdout(Partition):
    """A stratified random share calibrates, both during and after training, as in He et al."""

    share: Share

    def divide(self, cohort: Cohort, rows: np.ndarray, needed: int, rng: np.random.Generator) -> Parts:
        drawn = draw_share(cohort.units[rows], cohort.strata[rows], self.share, rng)
        calibration = rows[drawn & cohort.unbiased[rows]]
        train = rows[~np.isin(cohort.units[rows], cohort.units[calibration])]
        return Parts(train, calibration, calibration, rows[:0], len(np.unique(cohort.units[calibration])))


class ReserveFailing(Partition):
    """Failing plans are scarce, so they calibrate first. Nothing else ever sees the reserved ones."""

    reserve: PositiveInt  # or half of the failing plans, or as many as the goal needs, if that is more
    watch: NonNegativeInt
    max_train: PositiveInt

    def divide(self, cohort: Cohort, rows: np.ndarray, needed: int, rng: np.random.Generator) -> Parts:
        units, unbiased = cohort.units[rows], cohort.unbiased[rows]
        eligible = unbiased & cohort.failing[rows]
        failing = rng.permutation(np.unique(units[eligible]))
        chosen = failing[: max(self.reserve, needed, len(failing) // 2)]
        reserved = np.isin(units, chosen)

        train = rows[~reserved]
        if len(train) > self.max_train:
            train = np.sort(rng.choice(train, self.max_train, replace=False))
        # The failing plans left in training, in random order, then the passing rows that measured lowest.
        shuffled = rng.permutation(train)
        worst_first = shuffled[
            np.argsort(cohort.measured[shuffled].clip(min=np.nextafter(cohort.threshold, 0)))
        ]
        watched = worst_first[: self.watch]
        population = len(np.unique(units[unbiased])) * len(chosen) // max(len(failing), 1)
        return Parts(train, rows[reserved & eligible], watched, watched[~cohort.failing[watched]], population)
