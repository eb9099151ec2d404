"""What each column of a QA table is for. Names decide, so that nothing is learnt from the target here."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from riskfit.errors import InputError
from riskfit.tables import kinds
from riskfit.tables.kinds import is_kind
from riskfit.tables.machines import machine_columns
from riskfit.tables.names import identifies_person, is_name_or_birth, is_patient_id, is_personal, words
from riskfit.tables.table import Table

MAX_LEVELS = 30
MAX_KNOWN_LEVELS = 300  # of a column that its name shows to be a category
_PERSONAL = "about a person"
_FULL_NAME = re.compile(r"[^\W\d]{2}\^[^\W\d]|^[^\W\da-z]\D+, ?[^\W\da-z]\D*$")  # Doe^Jane or Doe, Jane


@dataclass(frozen=True)
class Roles:
    """Columns, as the table spells them."""

    target: str
    id: str | None
    group: str | None
    date: str | None  # of the measurement
    numeric: list[str]
    categorical: list[str]
    breakdown: list[str]  # machines and sites, to report results by
    set_aside: dict[str, str]  # column: why it is no feature
    machine: list[str] = field(default_factory=list)  # one column, or a 0/1 column for each machine

    def describe(self) -> str:
        """A few lines on which columns were used and which set aside."""
        features = self.numeric + [f"{name} (categories)" for name in self.categorical]
        named = {"Target": self.target, "ID": self.id, "Group": self.group, "Date": self.date}
        lines = [" ".join(f"{role}: {name}." for role, name in named.items() if name)]
        shown = features if len(features) <= 200 else [*features[:190], "...", *features[-5:]]
        lines.append(f"Features ({len(features)}): {', '.join(shown)}")
        by_reason = defaultdict(list)
        for name, reason in self.set_aside.items():
            by_reason[reason].append(name)
        lines += [f"Set aside, {reason}: {', '.join(names)}" for reason, names in by_reason.items()]
        return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)


def find_id(table: Table) -> str | None:
    """The column that identifies plans, failing that patients. Never one that may hold people's names."""
    found = [name for pattern in kinds.PLAN_IDS for name in table.columns if is_kind(name, pattern)]
    found += filter(is_patient_id, table.columns)
    blank = {name: table.text(name) == "" for name in found if not _names_people(table, name)}
    filled = [name for name in blank if 2 * blank[name].sum() <= len(table)]
    merged = [
        name for name in blank if not blank[name][:1].any()
    ]  # written once, on the first of a plan's rows
    return next(iter(filled + merged), None)


def find_patient_id(table: Table) -> str | None:
    return next(
        (name for name in table.columns if is_patient_id(name) and not _names_people(table, name)), None
    )


def assign_roles(
    table: Table,
    target: str,
    id: str | None = None,
    group: str | None = None,
    features: Sequence[str] | None = None,
    *,
    machine: str | None = None,
) -> Roles:
    """Sort a table's columns. `features` replaces the default choice of features."""
    target, group = table.find(target), table.find(group) if group else None
    id = checked_id(table, id) if id else find_id(table)
    asked = list(dict.fromkeys(map(table.find, features or [])))
    _check_choices(table, target, asked)
    if target in (id, group):
        raise InputError(f"'{target}' is the target, so it cannot identify plans. Name another column.")

    rest = [name for name in table.columns if name not in (target, id, group, *asked)]
    reasons = {
        name: "not among the features asked for" if asked else _why_not(table, name, target) for name in rest
    }
    set_aside = {name: reason for name, reason in reasons.items() if reason}
    chosen = asked or [name for name in rest if name not in set_aside]
    if not chosen:
        raise InputError(
            f"{table.path} has no column to predict '{target}' from. Add plan features, such as those from "
            f"`riskfit features`, or name the columns to use. Set aside: {', '.join(set_aside) or 'none'}."
        )
    numeric = [name for name in chosen if _is_quantity(table, name)]
    categorical = [name for name in chosen if name not in numeric]
    places = [name for name in table.columns if is_kind(name, kinds.PLACE) and name != target]
    breakdown = [name for name in places if not _why_no_category(table, name)]
    others = [name for name in table.columns if name not in (target, id)]
    machines = [checked_id(table, machine)] if machine else machine_columns(table, others)
    return Roles(target, id, group, find_date(table), numeric, categorical, breakdown, set_aside, machines)


def checked_id(table: Table, name: str) -> str:
    """The column as the table spells it, if its cells may be shown or saved."""
    name = table.find(name)
    if _names_people(table, name):
        raise InputError(
            f"{table.path}: column '{name}' seems to hold people's names or birth dates, which must reach "
            "no model or output. Choose another column, or rename this one if it holds neither."
        )
    return name


def _check_choices(table: Table, target: str, features: list[str]) -> None:
    for name in (target, *features):
        checked_id(table, name)
    if target in features:
        raise InputError(f"'{target}' is the target, so it cannot be a feature. Remove it from the features.")
    for name in features:
        if not _is_quantity(table, name) and (reason := _why_no_category(table, name)):
            raise InputError(f"{table.path}: '{name}' cannot be a feature, as it is {reason}. Leave it out.")


def _names_people(table: Table, name: str) -> bool:
    """By its name, or by its cells where the name leaves it open, as "Patient" does."""
    if is_name_or_birth(name):
        return True
    if is_kind(name, kinds.ALWAYS_CATEGORY) or table.is_numeric(name):
        return False
    cells = [cell for cell in table.take(slice(1000)).text(name) if cell]
    if is_patient_id(name) and is_kind(name, r"^(pa[a-z]+(?<!id)|subject|pt)$"):
        return any(re.search(r"^\D+$|[^\W\d]{2}[,^ ]+[^\W\d]{2}", cell) for cell in cells)
    return 2 * sum(bool(_FULL_NAME.search(cell)) for cell in cells) > len(cells)


def _is_quantity(table: Table, name: str) -> bool:
    """A stray word leaves a column numeric, so that reading it reports the word."""
    return table.is_numeric(name) and not is_kind(name, kinds.ALWAYS_CATEGORY)


def _why_not(table: Table, name: str, target: str) -> str | None:
    """Why a column is not a feature by default."""
    if is_personal(name):
        return _PERSONAL
    if is_kind(name, kinds.ALWAYS_CATEGORY):
        return _why_no_category(table, name)
    for reason, pattern in kinds.NOT_FEATURES.items():
        if is_kind(name, pattern):
            return reason
    stem, target_stem = (re.findall(r"[^\W\d]+", words(column)) for column in (name, target))
    if stem == target_stem and len(re.findall(r"\d", name)) > 1:  # rate_2_2 beside rate_3_3
        return kinds.RESULT
    if table.is_numeric(name):
        counts_up = len(table) >= 20 and np.all(np.diff(table.numbers(name, strict=False)) == 1)
        return kinds.ROW_NUMBER if counts_up else None
    if table.is_date(name):
        return kinds.WHEN
    return _why_no_category(table, name) or (kinds.RESULT if _levels(table, name) <= kinds.VERDICTS else None)


def _levels(table: Table, name: str) -> set[str]:
    return {cell.casefold() for cell in set(table.text(name)) if cell}


def _why_no_category(table: Table, name: str) -> str | None:
    if identifies_person(name) or _names_people(table, name):
        return _PERSONAL
    count = len(_levels(table, name))
    most = min(MAX_LEVELS, max(3, int(np.sum(table.text(name) != "")) // 2))
    if count > (MAX_KNOWN_LEVELS if is_kind(name, kinds.ALWAYS_CATEGORY) else most):
        return "text with too many different values"
    return None if count else "empty"


def find_date(table: Table) -> str | None:
    """A date named for the measurement, else one that is named for no other event."""
    named = [name for name in table.columns if is_kind(name, kinds.DATE) or is_kind(name, kinds.MEASURED)]
    dates = [name for name in named if not is_name_or_birth(name) and _holds_dates(table, name)]
    measured = [name for name in dates if is_kind(name, kinds.MEASURED)]
    plain = [name for name in dates if not is_kind(name, kinds.OTHER_EVENT)]
    return next(iter([name for name in measured if name in plain] + measured + plain), None)


def _holds_dates(table: Table, name: str) -> bool:
    if is_kind(name, kinds.DATE) and table.is_numeric(name):  # 20240131, or a spreadsheet's count of days
        return bool(np.sum(table.numbers(name, strict=False) >= 30_000) * 2 > np.sum(table.text(name) != ""))
    return table.is_date(name)
