"""The feature columns of some rows, before any fitting."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pandas as pd

from riskfit.errors import InputError
from riskfit.tables import Table
from riskfit.tables.table import FLAGS

MAX_ROWS, MAX_INPUTS = 500_000, 1_000


def folded(cells: np.ndarray) -> np.ndarray:
    """Text in the form in which it is compared: "Linac  A" is "linac a"."""
    codes, distinct = pd.factorize(cells)
    return np.array([" ".join(cell.casefold().split()) for cell in distinct], dtype=object)[codes]


def case_matters(cells: np.ndarray) -> bool:
    """Whether a column holds short codes, such as AA and Aa, that are each too common to be slips of the hand."""
    counts = pd.Series(cells).value_counts()
    codes = [cell.casefold() for cell in counts.index[counts >= 5] if len(cell) <= 3]
    return any(codes.count(code) > 1 and code not in FLAGS.keys() - set(ascii_lowercase) for code in codes)


def compared(table: Table, name: str, exact: Sequence[str]) -> np.ndarray:
    """A column's text, folded unless it is among the `exact` ones."""
    return table.text(name) if name in exact else folded(table.text(name))


@dataclass(frozen=True)
class Features:
    numeric: list[str]
    categorical: list[str]
    numbers: np.ndarray  # (rows, numeric), NaN where missing
    categories: np.ndarray  # (rows, categorical), folded text, "" where missing

    @classmethod
    def read(
        cls,
        table: Table,
        numeric: Sequence[str],
        categorical: Sequence[str],
        strict: bool,
        exact: Sequence[str] = (),
    ) -> "Features":
        """Unless `strict`, an unreadable number counts as missing."""
        numbers = np.empty((len(table), len(numeric)), order="F")
        categories = np.empty((len(table), len(categorical)), dtype=object)
        for column, name in enumerate(numeric):
            numbers[:, column] = table.numbers(name, strict)
        for column, name in enumerate(categorical):
            categories[:, column] = compared(table, name, exact)
        return cls(list(numeric), list(categorical), numbers, categories)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> "Features":
        return Features(self.numeric, self.categorical, self.numbers[rows], self.categories[rows])

    def digests(self) -> np.ndarray:
        """(rows,) numbers that are equal where the features are."""
        frame = pd.concat(
            [pd.DataFrame(self.numbers + 0.0), pd.DataFrame(self.categories)], axis=1
        )  # -0 is 0
        return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def check_size(table: Table, numeric: Sequence[str], categorical: Sequence[str]) -> None:
    inputs = len(numeric) + sum(len(set(folded(table.text(name)))) for name in categorical)
    if len(table) > MAX_ROWS or inputs > MAX_INPUTS:
        raise InputError(
            f"{table.path} has {len(table):,} rows and {inputs:,} features, counting each value of a text column as "
            f"one; the limits are {MAX_ROWS:,} and {MAX_INPUTS:,}. Keep fewer rows, or name the features to use."
        )
