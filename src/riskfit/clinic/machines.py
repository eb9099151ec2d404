"""Which machine each row of a table is on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfit.clinic.guards import comparable
from riskfit.tables import Table

UNMARKED = "(unmarked)"  # none of the 0/1 columns is set


@dataclass(frozen=True)
class Machines:
    """A model's machines.

    Args:
        columns: One column of names, or a 0/1 column for each machine, named after it.
        seen: The machines of the fitted table, as it first spells them.

    Example:
        `Machines(["linac"], ["TB 1"]).of(table)` reads the cells `tb1`, blank and `TB2` as `TB 1`, "" and `TB2`.
    """

    columns: list[str]
    seen: list[str]

    @classmethod
    def found(cls, table: Table, columns: Sequence[str]) -> "Machines | None":
        """The machines of a table to fit on; None without `columns`."""
        if not columns:
            return None
        return cls(list(columns), sorted(set(cls(list(columns), []).of(table)) - {""}))

    def of(self, table: Table) -> np.ndarray:
        """(rows,) names, one spelling for each machine. "" where a row does not say, or says two."""
        if not all(map(table.has, self.columns)):
            return np.full(len(table), "", object)
        if len(self.columns) > 1:
            flags = np.column_stack([table.flags(name, strict=False) for name in self.columns])
            blank = np.column_stack([table.text(name) == "" for name in self.columns])
            count = np.where(blank, 0, flags).sum(axis=1)  # NaN with an unreadable cell
            names = np.array(self.columns, object)[(flags == 1).argmax(axis=1)]
            return np.where(count == 1, names, np.where((count == 0) & ~blank.any(axis=1), UNMARKED, ""))
        codes, cells = pd.factorize(table.text(self.columns[0]))
        spellings = {self.key(name): name for name in self.seen}
        return np.array([spellings.setdefault(self.key(cell), cell) for cell in cells], object)[codes]

    @staticmethod
    def key(name: str) -> str:
        """Equal for two spellings of one machine, such as a user's and the table's."""
        return comparable(name)
