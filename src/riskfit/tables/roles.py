"""What each column of a QA table is for. The target has no say here: `clinic/screening.py` then consults it."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from riskfit.errors import InputError
from riskfit.tables import kinds
from riskfit.tables.dates import parse_dates
from riskfit.tables.kinds import is_kind
from riskfit.tables.machines import machine_columns
from riskfit.tables.names import identifies_person, is_name_or_birth, is_patient_id, is_personal, words
from riskfit.tables.table import Table

MAX_LEVELS = 30
MAX_KNOWN_LEVELS = 300  # of a column that its name shows to be a category
_PERSONAL = "about a person"
DROPPED = "dropped"
NO_ID = "No ID column was found, so each row counts as a plan. If a plan has several rows, give --id."
UNKNOWN_TEXT = "text of no known kind"
_NOT_ASKED = "not among the features asked for"
_FIRST_YEAR = 2005  # earlier dates under an unknown name may be of births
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
    # Columns where a new value means "measure": whether triage needs the column.
    guards: dict[str, bool] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)  # features that the user vouches for

    @property
    def vouched(self) -> list[str]:
        """The columns that, by the user's choices, say nothing of how plans were measured."""
        return self.named + [name for name, why in self.set_aside.items() if why in (DROPPED, _NOT_ASKED)]

    def describe(self) -> str:
        """A few lines on which columns were used and which set aside."""
        features = self.numeric + [f"{name} (categories)" for name in self.categorical]
        named = {"Target": self.target, "ID": self.id, "Group": self.group, "Date": self.date}
        lines = [" ".join(f"{role}: {name}." for role, name in named.items() if name)]
        if not (self.id or self.group):
            lines.append(NO_ID)
        shown = features if len(features) <= 200 else [*features[:190], "...", *features[-5:]]
        lines.append(f"Features ({len(features)}): {', '.join(shown)}")
        by_reason = defaultdict(list)
        for name, reason in self.set_aside.items():
            by_reason[reason].append(name)
        lines += [f"Set aside, {reason}: {', '.join(names)}" for reason, names in by_reason.items()]
        if self.machine:
            lines.append(f"Machine: {', '.join(self.machine)}")
        for needed, when in ((True, "for a new or missing value of"), (False, "for a new value of")):
            if names := [name for name in self.guards if self.guards[name] == needed]:
                lines.append(f"A plan is measured {when}: {', '.join(names)}")
        return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)


def find_id(table: Table) -> str | None:
    """The column that identifies plans, failing that patients. Never one that may hold people's names."""
    found = [name for pattern in kinds.PLAN_IDS for name in table.columns if is_kind(name, pattern)]
    found += filter(is_patient_id, table.columns)
    blank = {name: table.text(name) == "" for name in found if not _names_people(table, name)}
    filled = [name for name in blank if 2 * blank[name].sum() <= len(table)]
    merged = [name for name in blank if not blank[name][:1].any()]  # written on a plan's first row alone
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
    drop: Sequence[str] | None = None,
    keep: Sequence[str] | None = None,
) -> Roles:
    """Sort a table's columns.

    Args:
        table: Plans and their results.
        target: The column of passing rates.
        id: Rows that share it are one plan. By default it is found by name.
        group: Rows that share it are one plan, and triage always meets them together.
        features: Replaces the default choice of features.
        machine: The column of machines. By default it is found by name, or as 0/1 columns.
        drop: Columns to ignore.
        keep: Features to add to the default choice. Like `features`, they are not checked for leaks.

    Example:
        assign_roles(read_table(Path("qa.csv")), "gpr", drop=["Attempts"], keep=["Wedge"])
    """
    target, group = table.find(target), table.find(group) if group else None
    id = checked_id(table, id) if id else find_id(table)
    machine = machine and checked_id(table, machine)
    asked, dropped, kept = (
        list(dict.fromkeys(map(table.find, each or []))) for each in (features, drop, keep)
    )
    named = list(dict.fromkeys(asked + kept))
    _check_choices(table, target, named)
    if target in (id, group, machine):
        raise InputError(f"'{target}' is the target, so it cannot identify plans. Name another column.")
    if machine and (reason := _why_no_category(table, machine, known=True)):
        raise InputError(f"{table.path}: '{machine}' cannot be the machine, as it is {reason}. Name another.")
    if both := [name for name in dropped if name in (target, id, group, *named)]:
        raise InputError(
            f"'{both[0]}' cannot be dropped: it is the target, the ID, the group or a named feature."
        )

    rest = [name for name in table.columns if name not in (target, id, group, *named, *dropped)]
    reasons = {name: None if name == machine else _why_not(table, name, target) for name in rest}
    usable = [
        name for name in table.columns if name in named or reasons.get(name, "") in (None, UNKNOWN_TEXT)
    ]
    machines = [machine] if machine else machine_columns(table, usable)
    set_aside = {name: reason or _NOT_ASKED for name, reason in reasons.items() if reason or asked}
    chosen = named if asked else [name for name in usable if name not in set_aside]
    if not chosen:
        raise InputError(
            f"{table.path} has no column to predict '{target}' from. Add plan features, such as those from "
            f"`riskfit features`, or name the columns to use. Set aside: {', '.join(set_aside) or 'none'}."
        )
    numeric = [name for name in chosen if _is_quantity(table, name) and name != machine]
    categorical = [name for name in chosen if name not in numeric]
    return Roles(
        target=target,
        id=id,
        group=group,
        date=find_date(table),
        numeric=numeric,
        categorical=categorical,
        breakdown=[
            name
            for name in usable
            if [name] == machines or (name in categorical and is_kind(name, kinds.PLACE))
        ],
        set_aside=set_aside | dict.fromkeys(dropped, DROPPED),
        machine=machines,
        guards={
            name: bool((table.text(name) != "").mean() > 0.5)
            for name in usable
            if name in set_aside and name not in machines and not _is_quantity(table, name)
        },
        named=named,
    )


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
        if identifies_person(name):
            raise InputError(
                f"{table.path}: '{name}' cannot be a feature, as it is {_PERSONAL}. Leave it out."
            )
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
    if why := _why_no_category(table, name):
        return why
    of_measurement = all(is_kind(cell, kinds.MEASUREMENT_CELL) for cell in _levels(table, name))
    return kinds.RESULT if of_measurement else UNKNOWN_TEXT


def _levels(table: Table, name: str) -> set[str]:
    return {cell.casefold() for cell in set(table.text(name)) if cell}


def _why_no_category(table: Table, name: str, known: bool = False) -> str | None:
    if identifies_person(name) or _names_people(table, name):
        return _PERSONAL
    count = len(_levels(table, name))
    most = min(MAX_LEVELS, max(3, int(np.sum(table.text(name) != "")) // 2))
    if count > (MAX_KNOWN_LEVELS if known or is_kind(name, kinds.ALWAYS_CATEGORY) else most):
        return "text with too many different values"
    return None if count else "empty"


def may_name_people(table: Table, name: str) -> bool:
    """Whether a column is text that nothing shows to be about the plan."""
    if is_name_or_birth(name):
        return True
    patterns = [kinds.ALWAYS_CATEGORY, *kinds.NOT_FEATURES.values()]
    about_plan = any(is_kind(name, pattern) for pattern in patterns) and not is_personal(name)
    return not about_plan and not table.is_numeric(name)


def find_date(table: Table) -> str | None:
    """A date named for the measurement, else for no other event, else any column of recent dates."""
    named = [name for name in table.columns if is_kind(name, kinds.DATE) or is_kind(name, kinds.MEASURED)]
    dates = [name for name in named if not is_name_or_birth(name) and _holds_dates(table, name)]
    measured = [name for name in dates if is_kind(name, kinds.MEASURED)]
    plain = [name for name in dates if not is_kind(name, kinds.OTHER_EVENT)]
    recent = (name for name in table.columns if not is_personal(name) and _holds_recent_dates(table, name))
    return next(chain([name for name in measured if name in plain], measured, plain, recent), None)


def _holds_recent_dates(table: Table, name: str) -> bool:
    if not table.is_date(name):
        return False
    dates = parse_dates(table.text(name))
    days = np.fmax(dates.day_first, dates.month_first)
    # A year of two digits may be read a century late.
    odd = (days < np.datetime64(str(_FIRST_YEAR))) | (days > np.datetime64("today") + 2 * 365)
    return bool(odd.mean() < 0.1)


def _holds_dates(table: Table, name: str) -> bool:
    if is_kind(name, kinds.DATE) and table.is_numeric(name):  # 20240131, or a spreadsheet's count of days
        return bool(np.sum(table.numbers(name, strict=False) >= 30_000) * 2 > np.sum(table.text(name) != ""))
    return table.is_date(name)
