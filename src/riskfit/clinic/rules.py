"""Rules on a plan's columns that send it to measurement whatever its score."""

import logging
import math
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskfit.data.features import folded
from riskfit.errors import InputError
from riskfit.plans.columns import APPROVAL_COLUMN, DOSE_COLUMN, REJECTED
from riskfit.tables import Roles, Table, is_personal, kinds
from riskfit.tables.roles import MAX_LEVELS
from riskfit.tables.table import FLAGS

log = logging.getLogger(__name__)

_DOSE_NAME = (
    r"^((dos[ei]s?|c?gy|c gy) (per|pro|par|por|/) f(x|r\w*)|(fraction|fx) dose|dpf|einzeldosis)( gy| c ?gy)?$"
)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WORDS = {"=": "is", "!=": "is not", "~": "contains"}
_SPELLINGS = {"==": "=", "≠": "!=", "<>": "!=", "≤": "<=", "≥": ">=", "=>": ">=", "=<": "<="}


@dataclass(frozen=True)
class Rule:
    """One `--always-measure`, such as `site=SRS`, `label~SBRT` or `dose_per_fraction>=3`."""

    column: str
    comparison: str
    value: str
    blank_matches: bool = True
    required: bool = True  # else it applies only to tables that have the column

    @classmethod
    def parse(cls, text: str, table: Table, roles: Roles) -> "Rule":
        """The rule as typed, checked against the table to fit on."""
        signs = list(re.finditer(r"[<>=!]=|=[<>]|<>|[=~<>≠≤≥]", text))
        named = [sign for sign in signs if table.has(text[: sign.start()])]  # a name may hold a sign too
        sign = named[-1] if named else next(iter(signs), None)
        if sign is None or not text[: sign.start()].strip():
            raise InputError(
                f"--always-measure {text}: write a column, a comparison and a value, as in site=SRS, "
                'label~SBRT or "dose_per_fraction>=3". A shell needs the quotes around < and >.'
            )
        column, value = table.find(text[: sign.start()].strip()), text[sign.end() :].strip()
        comparison = _SPELLINGS.get(sign[0], sign[0])
        if is_personal(column) or column == roles.target or (column == roles.id and comparison != "~"):
            raise InputError(
                f"--always-measure cannot use '{column}': a model holds nothing about one person or plan. "
                "Use a column such as the site, the technique or a trial."
            )
        cells = table.text(column)
        if comparison in _ORDERS and not (math.isfinite(_number(value)) and table.is_numeric(column)):
            raise InputError(
                f"--always-measure {text}: {comparison} compares a column of numbers with a plain number. "
                "For text, use = or ~."
            )
        if comparison == "~" and not value:
            raise InputError(f"--always-measure {text}: say what '{column}' is to contain.")
        # A column that marks some plans, such as those of a trial, says "no" by a blank.
        marks = (cells == "").mean() > 0.5 or ((cells == "").any() and FLAGS.get(value.lower()) == 1)
        rule = cls(column, comparison, value, blank_matches=not (marks and comparison == "="))
        if comparison == "=" and any(cells) and not rule._holds(table).any():  # a slip would let plans skip
            values = sorted(set(cells) - {""})
            shown = column in roles.categorical + roles.numeric and len(values) <= MAX_LEVELS
            hint = f"Its values are: {', '.join(values)}." if shown else "Check the spelling."
            raise InputError(f"--always-measure: there is no plan whose {rule}. {hint}")
        return rule

    def __str__(self) -> str:
        return f"{self.column} {_WORDS.get(self.comparison, self.comparison)} {self.value}"

    def matches(self, table: Table) -> np.ndarray:
        """(rows,) whether the rule holds, or may hold."""
        return self.reasons(table) != ""

    def reasons(self, table: Table) -> np.ndarray:
        """(rows,) why the rule sends the row to measurement, or ""."""
        reasons = np.full(len(table), "", object)
        if table.has(self.column):
            blank = table.text(self.column) == ""
            unknown = blank & self.blank_matches
            if self.comparison in _ORDERS:
                unknown |= ~blank & np.isnan(table.numbers(self.column, strict=False))
            reasons[self._holds(table)] = f"always measured, as {self}"
            reasons[unknown] = f"{self.column} is blank or unreadable, and a plan is measured if {self}"
        return reasons

    def _holds(self, table: Table) -> np.ndarray:
        if self.comparison in _ORDERS:
            return _ORDERS[self.comparison](table.numbers(self.column, strict=False), _number(self.value))
        cells, (value,) = folded(table.text(self.column)), folded(np.array([self.value], object))
        if self.comparison == "~":
            return np.array([value in cell for cell in cells], bool)
        same_number = table.numbers(self.column, strict=False) == _number(value)  # 6 may be saved as 6.0
        same_answer = table.flags(self.column, strict=False) == FLAGS.get(value, np.nan)
        return ((cells == value) | same_number | same_answer) == (self.comparison == "=")


REJECTED_RULE = Rule(APPROVAL_COLUMN, "=", REJECTED, blank_matches=False, required=False)  # for every model


def _number(text: str) -> float:
    return float(pd.to_numeric(re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", text), errors="coerce"))


def dose_column(table: Table) -> str | None:
    """The column of doses per fraction, under a name such as `Dose/fx (Gy)`."""
    names = (name for name in table.columns if kinds.is_kind(name, _DOSE_NAME))
    return DOSE_COLUMN if table.has(DOSE_COLUMN) else next(names, None)


def rules_of(texts: Sequence[str], table: Table, roles: Roles, high_dose: float) -> list[Rule]:
    """The user's rules, and the one for `high_dose` Gy a fraction or more, unless that is infinite."""
    rules = [Rule.parse(text, table, roles) for text in texts]
    if not math.isfinite(high_dose):
        return rules
    column = dose_column(table)
    if column is None:
        log.info("No %s column was found, so plans are not measured for a high dose.", DOSE_COLUMN)
    # Where a planning system exports no dose, a blank says nothing about the plan.
    filled = column is not None and bool((table.text(column) != "").mean() > 0.5)
    limit = high_dose * (100 if column and "cgy" in column.lower() else 1)
    return [*rules, Rule(column or DOSE_COLUMN, ">=", f"{limit:g}", blank_matches=filled, required=filled)]


def matching_any(rules: Iterable[Rule], table: Table) -> np.ndarray:
    return np.any([np.zeros(len(table), bool), *(rule.matches(table) for rule in rules)], axis=0)
