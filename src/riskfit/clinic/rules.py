"""Rules on a plan's text columns that send it to measurement whatever its score."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskfit.component import Component
from riskfit.data.features import folded
from riskfit.errors import InputError
from riskfit.plans.columns import KIND_COLUMNS
from riskfit.tables import Roles, Table, is_personal


class Rule(Component):
    """`--always-measure COLUMN=VALUE`."""

    column: str
    value: str

    @classmethod
    def of(cls, table: Table, roles: Roles, column: str, value: str) -> "Rule":
        column = table.find(column)
        if is_personal(column) or column in (roles.id, roles.target):
            raise InputError(
                f"--always-measure cannot use '{column}': a model holds nothing about one person or plan. "
                "Use a column such as the site, the technique or a trial."
            )
        return cls(column=column, value=value)

    def __str__(self) -> str:
        return f"{self.column} is {self.value}"

    def matches(self, table: Table) -> np.ndarray:
        same_text = folded(table.text(self.column)) == folded(np.array([self.value], object))
        number = pd.to_numeric(self.value, errors="coerce")  # a spreadsheet may save 6 as 6.0
        return same_text | (table.numbers(self.column, strict=False) == number)


def matching_any(rules: Iterable[Rule], table: Table) -> np.ndarray:
    return np.any([np.zeros(len(table), bool), *(rule.matches(table) for rule in rules)], axis=0)


def known_kinds(table: Table, roles: Roles) -> dict[str, list[str]]:
    """The machines, sites, techniques and energies seen, where no categorical feature records them."""
    columns = [*roles.breakdown, *(table.find(name) for name in KIND_COLUMNS if table.has(name))]
    seen = {name: sorted(set(kinds(table, name))) for name in columns if name not in roles.categorical}
    return {name: values for name, values in seen.items() if any(values)}


def kinds(table: Table, column: str) -> np.ndarray:
    return folded(np.array([cell.removesuffix(".0") for cell in table.text(column)], object))
