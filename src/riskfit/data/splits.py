"""Which rows are tested, and which may be fitted on. Rows of one unit always stay together."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from pydantic import Field, PositiveInt

from riskfit.component import Component, Share
from riskfit.errors import InputError


class Splittable(Protocol):
    @property
    def units(self) -> np.ndarray:
        """(rows,) codes from 0. Rows with one code are never parted."""

    @property
    def strata(self) -> np.ndarray:
        """(rows,) classes to spread evenly. A unit belongs to the highest class among its rows."""

    def text(self, column: str) -> np.ndarray:
        """(rows,) the cells of a column."""

    def times(self, column: str | None) -> np.ndarray:
        """(rows,) values that sort in time order."""


@dataclass(frozen=True)
class Fold:
    repeat: int
    fit: np.ndarray  # row numbers that train and calibrate
    test: np.ndarray


def shuffled_units(units: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's unit's place in a random order that keeps every stratum together."""
    _, units = np.unique(units, return_inverse=True)
    stratum = np.zeros(units.max() + 1, dtype=int)
    np.maximum.at(stratum, units, strata.astype(int))
    return np.argsort(np.lexsort((rng.random(len(stratum)), -stratum)))[units]


def draw_share(units: np.ndarray, strata: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Mark a random share of the units of every stratum."""
    place = shuffled_units(units, strata, rng) + rng.random()
    return np.floor((place + 1) * share) > np.floor(place * share)


class Split(Component, ABC):
    repeats: PositiveInt

    @property
    def exchangeable(self) -> bool:
        """Whether test rows are drawn like the others. No guarantee holds otherwise."""
        return True

    @abstractmethod
    def sides(self, rows: Splittable, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The masks (fit, test) of each fold of one repeat."""

    def folds(self, rows: Splittable, seed: int) -> list[Fold]:
        """The same folds for every method, given the seed."""
        folds = [
            Fold(repeat, np.flatnonzero(fit), np.flatnonzero(test))
            for repeat in range(self.repeats)
            for fit, test in self.sides(rows, np.random.default_rng([seed, repeat]))
        ]
        if not all(len(fold.fit) and len(fold.test) for fold in folds):
            raise InputError(
                f"The split leaves one side empty: there are {len(np.unique(rows.units))} distinct rows or "
                "groups. Give more data, with IDs and features that tell the rows apart."
            )
        return folds


class KFold(Split):
    """Stratified cross-validation: every row is tested once a repeat."""

    k: int = Field(ge=2)

    def sides(self, rows: Splittable, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        fold = shuffled_units(rows.units, rows.strata, rng) % self.k
        return ((fold != index, fold == index) for index in range(self.k))


class Pooled(Split):
    """One stratified random test set a repeat."""

    test_share: Share

    def sides(self, rows: Splittable, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        test = draw_share(rows.units, rows.strata, self.test_share, rng)
        yield ~test, test


class _Fixed(Split):
    """The same test rows in every repeat, and unlike the others by design."""

    @property
    def exchangeable(self) -> bool:
        return False

    @abstractmethod
    def choose(self, rows: Splittable) -> tuple[np.ndarray, np.ndarray]: ...

    def sides(self, rows: Splittable, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        fit, test = self.choose(rows)
        yield fit & ~np.isin(rows.units, rows.units[test]), test


class Shift(_Fixed):
    """Fit where a column has one value, and test where it has another."""

    column: str
    train: str | list[str]
    test: str | list[str]

    def choose(self, rows: Splittable) -> tuple[np.ndarray, np.ndarray]:
        cells = np.char.lower(rows.text(self.column).astype(str))

        def having(values: str | list[str]) -> np.ndarray:
            wanted = np.char.lower(np.atleast_1d(values))
            if absent := np.setdiff1d(wanted, cells).tolist():
                present = ", ".join(np.unique(cells)[:10])
                raise InputError(f"No row has {self.column} = {absent[0]}. Choose from: {present}.")
            return np.isin(cells, wanted)

        fit, test = having(self.train), having(self.test)
        if (fit & test).any():
            raise InputError("split.train and split.test share a value. Give each its own.")
        return fit, test


class Time(_Fixed):
    """Fit on the past, and test on the latest rows."""

    column: str | None
    test_share: Share

    def choose(self, rows: Splittable) -> tuple[np.ndarray, np.ndarray]:
        times = rows.times(self.column)
        first_tested = np.sort(times)[int(len(times) * (1 - self.test_share))]
        return times < first_tested, times >= first_tested
