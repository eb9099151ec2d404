"""The feature columns of some rows, before any fitting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfit.errors import InputError
from riskfit.tables import Table

MAX_ROWS, MAX_INPUTS = 500_000, 1_000


def folded(cells: np.ndarray) -> np.ndarray:
    """Text in the form in which it is compared: "Linac  A" is "linac a"."""
    codes, distinct = pd.factorize(cells)
    return np.array([" ".join(cell.casefold().split()) for cell in distinct], dtype=object)[codes]


@dataclass(frozen=True)
class Features:
    numeric: list[str]
    categorical: list[str]
    numbers: np.ndarray  # (rows, numeric), NaN where missing
    categories: np.ndarray  # (rows, categorical), folded text, "" where missing

    @classmethod
    def read(
        cls, table: Table, numeric: Sequence[str], categorical: Sequence[str], strict: bool
    ) -> "Features":
        """Unless `strict`, an unreadable number counts as missing."""
        numbers = np.empty((len(table), len(numeric)), order="F")
        categories = np.empty((len(table), len(categorical)), dtype=object)
        for column, name in enumerate(numeric):
            numbers[:, column] = table.numbers(name, strict)
        for column, name in enumerate(categorical):
            categories[:, column] = folded(table.text(name))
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
