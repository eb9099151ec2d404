"""Ways to divide the rows that may be fitted on between training and calibration."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from riskfit.component import Component, Share
from riskfit.data.cohort import Cohort
from riskfit.data.grouping import first_rows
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
        eligible = rows[unbiased & cohort.failing_case[rows]]
        # Drawn by case, so that a kind of plan that fails often is as well represented as it will be later.
        shuffled = rng.permutation(eligible[first_rows(cohort.cases[eligible])])
        place, failing = pd.factorize(cohort.units[shuffled])
        wanted = max(self.reserve, needed, len(failing) // 2)
        drawn = shuffled[np.maximum.accumulate(place) < wanted]
        reserved = np.isin(units, cohort.units[drawn])

        train = rows[~reserved]
        if len(train) > self.max_train:
            train = np.sort(rng.choice(train, self.max_train, replace=False))
        # The failing plans left in training, in random order, then the passing rows that measured lowest.
        mixed, failed = rng.permutation(train), np.nextafter(cohort.threshold, 0)
        watched = mixed[np.argsort(cohort.measured[mixed].clip(min=failed))][: self.watch]
        return Parts(
            train=train,
            calibration=eligible[np.isin(cohort.cases[eligible], cohort.cases[drawn])],
            watched=watched,
            standing_in=watched[~cohort.failing_case[watched]],
            population=len(np.unique(units[unbiased])) * len(drawn) // max(len(shuffled), 1),
        )
