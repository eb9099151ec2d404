"""A table with a column of class labels, as examples."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from riskfit.data.dates import times
from riskfit.data.examples import Examples, Labels
from riskfit.data.features import folded
from riskfit.data.grouping import plan_codes
from riskfit.errors import InputError
from riskfit.tables import Roles, Table
from riskfit.tables.table import line_list

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _TableExamples(Examples):
    table: Table
    roles: Roles
    day_first: bool | None

    @property
    def ids(self) -> np.ndarray:
        return self.table.text(self.roles.id) if self.roles.id else self.table.lines

    @property
    def units(self) -> np.ndarray:
        """Rows of one group, or with one ID, stay together. A blank cell joins nothing."""
        column = self.roles.group or self.roles.id
        return plan_codes(folded(self.table.text(column))) if column else super().units

    def text(self, column: str) -> np.ndarray:
        return self.table.text(column)

    def times(self, column: str | None) -> np.ndarray:
        return times(self.table, column or self.roles.date, self.day_first)


def table_examples(table: Table, roles: Roles, day_first: bool | None = None) -> Examples:
    """Numbers as they are, NaN where blank, and a 0/1 column for each level of a category."""
    blank = table.text(roles.target) == ""
    if blank.all():
        raise InputError(f"{table.path}: column '{roles.target}' is empty. Name the column of class labels.")
    if blank.any():
        log.warning(f"{table.path}: left out {line_list(table.lines[blank])}, with no '{roles.target}'.")
        table = table.take(~blank)
    columns = [table.numbers(name) for name in roles.numeric]
    for name in roles.categorical:
        codes, levels = _levels(table, name)
        columns += [codes == level for level in range(len(levels))]
    inputs = torch.from_numpy(np.column_stack(columns).astype(float))
    return _TableExamples(
        table.path.name,
        inputs,
        _labels(table, roles.target),
        notes=roles.describe(),
        table=table,
        roles=roles,
        day_first=day_first,
    )


def _levels(table: Table, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's code, and each level as first spelled. Case does not count, and 1.0 is 1."""
    cells = table.text(name)
    numbers = table.numbers(name, strict=False)
    keys = (
        numbers if np.isfinite(numbers).all() else np.array([cell.casefold() for cell in cells], dtype=object)
    )
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return codes, cells[first].tolist()


def _labels(table: Table, target: str) -> Labels:
    codes, names = _levels(table, target)
    numbers = table.numbers(target, strict=False)
    if 2 * len(names) > len(codes) or (len(names) > 20 and (numbers % 1 > 0).any()):
        raise InputError(
            f"{table.path}: column '{target}' has {len(names)} different values in {len(codes)} rows, so it "
            "holds no classes. Name a column of class labels, or use a method that predicts intervals."
        )
    return Labels(names, torch.from_numpy(codes))
