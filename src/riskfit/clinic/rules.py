"""Rules on a plan's text columns that send it to measurement whatever its score."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskfit.clinic.guards import ColumnGuard
from riskfit.component import Component
from riskfit.data.features import folded
from riskfit.errors import InputError
from riskfit.plans.columns import KIND_COLUMNS
from riskfit.tables import Roles, Table, is_personal
from riskfit.tables.roles import MAX_LEVELS
from riskfit.tables.table import FLAGS


class Rule(Component):
    """`--always-measure COLUMN=VALUE`."""

    column: str
    comparison: str = "="
    value: str
    blank_matches: bool = False

    @classmethod
    def of(cls, table: Table, roles: Roles, column: str, value: str) -> "Rule":
        column = table.find(column)
        if is_personal(column) or column in (roles.id, roles.target):
            raise InputError(
                f"--always-measure cannot use '{column}': a model holds nothing about one person or plan. "
                "Use a column such as the site, the technique or a trial."
            )
        rule, values = cls(column=column, value=value), sorted(set(table.text(column)) - {""})
        if values and not rule.matches(table).any():  # a slip would let those plans skip
            hint = (
                f"Its values are: {', '.join(values)}."
                if len(values) <= MAX_LEVELS
                else "Check the spelling."
            )
            raise InputError(f"--always-measure: there is no plan whose {rule}. {hint}")
        return rule

    def __str__(self) -> str:
        return f"{self.column} is {self.value}"

    def matches(self, table: Table) -> np.ndarray:
        same_text = folded(table.text(self.column)) == folded(np.array([self.value], object))
        number = pd.to_numeric(self.value, errors="coerce")  # a spreadsheet may save 6 as 6.0
        same_answer = table.flags(self.column, strict=False) == FLAGS.get(self.value.lower(), np.nan)
        return same_text | same_answer | (table.numbers(self.column, strict=False) == number)


def matching_any(rules: Iterable[Rule], table: Table) -> np.ndarray:
    return np.any([np.zeros(len(table), bool), *(rule.matches(table) for rule in rules)], axis=0)


def column_guards(table: Table, roles: Roles, rules: Iterable[Rule], salt: str) -> list[ColumnGuard]:
    columns = [*roles.breakdown, *(table.find(name) for name in KIND_COLUMNS if table.has(name))]
    columns += [rule.column for rule in rules if len(set(table.text(rule.column))) <= MAX_LEVELS]
    cells = {name: table.text(name) for name in columns if name not in roles.categorical + roles.machine}
    return [ColumnGuard.of(name, values, salt) for name, values in cells.items() if any(values)]
