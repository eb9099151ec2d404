"""Columns in which a value that the model never saw means "measure"."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfit.clinic.rules import Rule
from riskfit.tables import Roles, Table
from riskfit.tables.roles import MAX_LEVELS


def comparable(cell: str) -> str:
    """Without case and spacing. A spreadsheet may save 6 as 6.0."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", "".join(cell.casefold().split()))


@dataclass(frozen=True)
class ColumnGuard:
    """The values seen in a column, as salted hashes, since nothing says that they are not people's names."""

    column: str
    salt: str
    hashes: list[str]
    required: bool  # else the column may be filled in only after measuring, so it may be blank or absent

    @classmethod
    def of(cls, column: str, cells: Iterable[str], salt: str, required: bool = True) -> "ColumnGuard":
        salt = _hash(column, salt)
        return cls(column, salt, sorted({_hash(cell, salt) for cell in set(cells)}), required)

    def unseen(self, table: Table) -> np.ndarray:
        """(rows,) whether the cell is new to the model."""
        codes, cells = pd.factorize(table.text(self.column))
        seen = {*self.hashes, *([] if self.required else [_hash("", self.salt)])}
        return np.array([_hash(cell, self.salt) not in seen for cell in cells], bool)[codes]


def column_guards(table: Table, roles: Roles, rules: Iterable[Rule], salt: str) -> list[ColumnGuard]:
    """The guards of `roles`, and of a rule's column, where a new value may be another spelling of the rule's."""
    ruled = [rule.column for rule in rules if rule.comparison == "=" and rule.column not in roles.categorical]
    columns = roles.guards | {name: True for name in ruled if len(set(table.text(name))) <= MAX_LEVELS}
    return [ColumnGuard.of(name, table.text(name), salt, required) for name, required in columns.items()]


def _hash(cell: str, salt: str) -> str:
    return hashlib.blake2b(comparable(cell).encode(), key=salt.encode(), digest_size=8).hexdigest()
