"""Which rows are tested, and which may be fitted on. Rows of one unit always stay together."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field, PositiveInt

from riskfit.component import Component, Share
from riskfit.data.dataset import Dataset
from riskfit.errors import InputError
from riskfit.tables import is_personal

Sides = tuple[np.ndarray, np.ndarray]  # the masks (fit, test) over the rows that are split


def _none() -> np.ndarray:
    return np.empty(0, int)


@dataclass(frozen=True)
class Fold:
    """Row numbers. A `Split` fills `train` and `test`, and a `Partition` moves some of `train` to `calibration`."""

    train: np.ndarray
    test: np.ndarray = field(default_factory=_none)
    calibration: np.ndarray = field(default_factory=_none)
    spare: np.ndarray = field(
        default_factory=_none
    )  # of `calibration`: drawn for one group, so no fair sample of all
    repeat: int = 0
    member: int = 0
    seed: int = 0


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
    def sides(self, dataset: Dataset, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Sides]:
        """Those of each fold of one repeat."""

    def folds(self, dataset: Dataset, rows: np.ndarray, seed: int) -> list[Fold]:
        """The same folds for every method, given the seed."""
        folds = [
            Fold(rows[fit], rows[test], repeat=repeat)
            for repeat in range(self.repeats)
            for fit, test in self.sides(dataset, rows, np.random.default_rng([seed, repeat]))
        ]
        if not all(len(fold.train) and len(fold.test) for fold in folds):
            raise InputError(
                f"The split leaves one side empty: there are {len(np.unique(dataset.units[rows]))} distinct rows or "
                "groups. Give more data, with IDs and features that tell the rows apart."
            )
        return folds


class KFold(Split):
    """Stratified cross-validation: every row is tested once a repeat."""

    k: int = Field(ge=2)

    def sides(self, dataset: Dataset, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Sides]:
        fold = shuffled_units(dataset.units[rows], dataset.strata[rows], rng) % self.k
        return ((fold != index, fold == index) for index in range(self.k))


class Pooled(Split):
    """One stratified random test set a repeat."""

    test_share: Share

    def sides(self, dataset: Dataset, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Sides]:
        test = draw_share(dataset.units[rows], dataset.strata[rows], self.test_share, rng)
        yield ~test, test


class _Fixed(Split):
    """The same test rows in every repeat, and unlike the others by design."""

    @property
    def exchangeable(self) -> bool:
        return False

    @abstractmethod
    def choose(self, dataset: Dataset, rows: np.ndarray) -> Sides: ...

    def sides(self, dataset: Dataset, rows: np.ndarray, rng: np.random.Generator) -> Iterator[Sides]:
        fit, test = self.choose(dataset, rows)
        yield fit & ~np.isin(dataset.units[rows], dataset.units[rows[test]]), test


class Shift(_Fixed):
    """Fit where a column has one value, and test where it has another."""

    column: str
    train: str | list[str]
    test: str | list[str]

    def choose(self, dataset: Dataset, rows: np.ndarray) -> Sides:
        cells = np.char.lower(dataset.text(self.column)[rows].astype(str))

        def having(values: str | list[str]) -> np.ndarray:
            wanted = np.char.lower(np.atleast_1d(values))
            if absent := np.setdiff1d(wanted, cells).tolist():
                present = ", ".join(np.unique(cells)[:10])
                hint = "Check the spelling." if is_personal(self.column) else f"Choose from: {present}."
                raise InputError(f"No row has {self.column} = {absent[0]}. {hint}")
            return np.isin(cells, wanted)

        fit, test = having(self.train), having(self.test)
        if (fit & test).any():
            raise InputError("split.train and split.test share a value. Give each its own.")
        return fit, test


class Time(_Fixed):
    """Fit on the past, and test on the latest rows."""

    column: str | None
    test_share: Share

    def choose(self, dataset: Dataset, rows: np.ndarray) -> Sides:
        times = dataset.times(self.column)[rows]
        first_tested = np.sort(times)[int(len(times) * (1 - self.test_share))]
        return times < first_tested, times >= first_tested
