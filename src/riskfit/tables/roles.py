"""What each column of a QA table is for. Names decide, so that nothing is learnt from the target here."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.errors import InputError
from riskfit.tables.names import is_name_or_birth, is_patient_id, is_personal, words
from riskfit.tables.table import Table

MAX_LEVELS = 30

# The patterns search a name's `words`.
_RESULT = "another result of the measurement"
_WHEN = "a date or time"
_DATE = r"\b(date|datum|fecha|datetime|timestamp|creation)\b|(qa|meas|plan|mess)dat(e|um)|^(measured|day)( on| at)?$"
_NOT_FEATURES = {
    "riskfit's own bookkeeping": r"^(spot ?check|decision|reason|score|cutoff|model|file|label|fraction group|beam"
    r"|feature version|period|repeat|predicted|lower|upper)$",
    _WHEN: rf"{_DATE}|^((qa|meas\w*|start|end) )?(time|year|month|week|weekday|quarter|zeit|uhrzeit)$",
    _RESULT: (
        r"gamma|γ|gpr|\b(gi|dta|dd|gc)\b|^(g|pr)( \d+ ?[%/]?){2}"  # gamma by name
        r"|\d % (/ )?(\d+ )+mm|\d mm (/ )?(\d+ )+%|\d % / \d|^\D{0,12}\d / \d( \D+)?$"  # a criterion
        r"|\b(pass|fail)(e[ds]|ing|ures?)?( ?rate)?\b|\b(result|outcome|verdict|status|ok|accepted|approved"
        r"|tolerance|agreement|bestanden|ergebnis|(re)?measured|meas|measurement|chamber|qa|psqa)\b"
        r"|\b(dose|point|abs|percent) (diff|dev|err|ratio|discrep)|\b(dose ?diff|delta dose|δ ?d)"
        r"|^(% )?(diff|difference|dev|deviation|error)( %)?$|^((total|n|num|number of) )?points\b"
    ),
    "a setting of the measurement": r"^(threshold|distance|use global|use van dyk)( %| mm)?$|^(summary|comparison) type$",
    "an identifier": r"\b(id|uid|uuid|guid|accession|path|filename)\b|(plan|instance|case)u?id\b"
    r"|^(rt )?(plan|case|course|kurs|beam|field|study|file)( ?(name|label|no|nr|number|#))?$|^data set [ab]$",
    "a row number": r"^(|#|no|nr|num|number|index|idx|row( no| number)?|line|s (/ )?no?|lfd nr|(unnamed|level) \d+)$",
    "a column without a name": r"^column \d+$",
    "free text": r"\b(comments?|notes?|remarks?|description|kommentar|bemerkung(en)?)\b",
}
_MACHINE = (
    r"^((treatment|tx|delivery|qa) )?(machine|linac|unit|room|accelerator|radiation dev|maschine|gerat|beschleuniger)"
    r"( ?(id|name|no|nr|number|#|model|type))?$"
)
_SITE = r"^((treatment|tx|body|anatomical|anatomic|disease|tumou?r) )?(site|region|clinic|hospital|cent(er|re))( id| name)?$"
_IDS = [  # best first
    r"^(rt ?)?plan ?u?id$|^id plan$",
    r"^(sop ?instance ?)?u?id$",
    r"\bplan u?id$|^(plan|case|qa|study|record) ?(id|no|nr|number|#)$",
    r"^(rt ?)?plan( ?(name|label))?$|^case$",
]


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

    def describe(self) -> str:
        """A few lines on which columns were used and which set aside."""
        features = self.numeric + [f"{name} (categories)" for name in self.categorical]
        named = {"Target": self.target, "ID": self.id, "Group": self.group, "Date": self.date}
        lines = [" ".join(f"{role}: {name}." for role, name in named.items() if name)]
        shown = features if len(features) <= 20 else [*features[:10], "...", *features[-5:]]
        lines.append(f"Features ({len(features)}): {', '.join(shown)}")
        by_reason = defaultdict(list)
        for name, reason in self.set_aside.items():
            by_reason[reason].append(name)
        lines += [f"Set aside, {reason}: {', '.join(names)}" for reason, names in by_reason.items()]
        return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)


def find_id(table: Table) -> str | None:
    """The column that identifies plans, failing that patients. Never one that may hold people's names."""
    usable = [name for name in table.columns if not is_name_or_birth(name)]
    found = [name for pattern in _IDS for name in usable if re.search(pattern, words(name))]
    found += [name for name in usable if is_patient_id(name)]
    found = [name for name in found if not _names_people(table, name)]
    blanks = {name: np.mean(table.text(name) == "") for name in found if len(table)}
    return next((name for name in blanks if blanks[name] < 0.5), None)


def assign_roles(
    table: Table,
    target: str,
    id: str | None = None,
    group: str | None = None,
    features: Sequence[str] | None = None,
) -> Roles:
    """Sort a table's columns. `features` replaces the default choice of features."""
    target, group = table.find(target), table.find(group) if group else None
    id = table.find(id) if id else find_id(table)
    asked = None if features is None else list(dict.fromkeys(map(table.find, features)))
    for name in [target, *filter(None, [id]), *(asked or [])]:
        if _names_people(table, name):
            raise InputError(
                f"{table.path}: column '{name}' seems to hold people's names or birth dates, which must reach "
                "no model or output. Choose another column, or rename this one if it holds something else."
            )
    if asked and target in asked:
        raise InputError(f"'{target}' is the target, so it cannot be a feature. Remove it from the features.")

    others = [name for name in table.columns if name != target]
    if asked is None:
        reasons = {name: _why_not(table, name) for name in others if name not in (id, group)}
    else:
        reasons = {
            name: "not among the features asked for" for name in others if name not in (*asked, id, group)
        }
    set_aside = {name: reason for name, reason in reasons.items() if reason}
    chosen = [name for name in reasons if name not in set_aside] if asked is None else asked
    if not chosen:
        raise InputError(
            f"{table.path} has no column to predict '{target}' from. Add plan features, such as those from "
            f"`riskfit features`, or name the columns to use. Set aside: {', '.join(set_aside) or 'none'}."
        )
    numeric = [name for name in chosen if _is_quantity(table, name)]
    categorical = [name for name in chosen if name not in numeric]
    for name in categorical if asked else ():
        if reason := "about a person" if is_personal(name) else _why_no_category(table, name):
            raise InputError(
                f"{table.path}: column '{name}' cannot be a feature, as it is {reason}. Leave it out."
            )
    breakdown = [name for name in others if _is_place(name) and not _why_no_category(table, name)]
    return Roles(target, id, group, _find_date(table), numeric, categorical, breakdown, set_aside)


def _names_people(table: Table, name: str) -> bool:
    """A column headed just "Patient" holds names if its cells have no digits."""
    if is_name_or_birth(name):
        return True
    vague = is_patient_id(name) and words(name).isalpha() and not words(name).endswith("id")
    return vague and any(re.search(r"^\D+$|[^\W\d]{2}[,^ ]+[^\W\d]{2}", cell) for cell in table.text(name))


def _is_place(name: str) -> bool:
    return bool(re.search(f"{_MACHINE}|{_SITE}", words(name)))


def _is_quantity(table: Table, name: str) -> bool:
    if _is_place(name) or not table.is_numeric(name):
        return False
    if re.search(r"\b(energy|energie)\b", words(name)):  # 6, 10 and 6FFF are three levels, not two and a typo
        return bool(np.all(np.isfinite(table.numbers(name, strict=False)) | (table.text(name) == "")))
    return True


def _why_not(table: Table, name: str) -> str | None:
    """Why a column is not a feature by default."""
    if is_personal(name):
        return "about a person"
    if not _is_place(name):
        spelled = re.sub(r" column \d+$", "", words(name))
        for reason, pattern in _NOT_FEATURES.items():
            if re.search(pattern, spelled):
                return reason
    if _is_quantity(table, name):
        return None
    return _WHEN if table.is_date(name) else _why_no_category(table, name)


def _why_no_category(table: Table, name: str) -> str | None:
    cells = [cell.casefold() for cell in table.text(name) if cell]
    levels = set(cells)
    if not levels:
        return "empty"
    if levels <= {"pass", "passed", "fail", "failed", "ok", "not ok", "warning"}:
        return _RESULT
    if _is_place(name):
        return "text with too many different values" if len(levels) > 10 * MAX_LEVELS else None
    if len(levels) > min(MAX_LEVELS, max(3, len(cells) // 2)):
        return "text with too many different values"
    return None


def _find_date(table: Table) -> str | None:
    """The measurement's date by name, else the only date that the table has."""
    named = [name for name in table.columns if re.search(_DATE, words(name)) and not is_name_or_birth(name)]
    named = [name for name in named if table.is_date(name) or _holds_day_numbers(table, name)]
    measured = [name for name in named if re.search(r"\b(qa|psqa|meas|mess|deliver|test|verif)", words(name))]
    plain = [name for name in named if " " not in words(name)]
    return next(iter(measured + plain + named), None)


def _holds_day_numbers(table: Table, name: str) -> bool:
    """Dates as 20240131, or as a spreadsheet's count of days."""
    days = table.numbers(name, strict=False)
    return table.is_numeric(name) and bool(np.nanmin(days, initial=np.inf) >= 30000)
