"""A QA log's rows. The exports of SNC Patient, Delta4, VeriSoft and Portal Dosimetry are known by header."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riskfit.errors import InputError
from riskfit.plans.columns import LOG_ROLES
from riskfit.plans.measurement import one_measurement, same_setting
from riskfit.plans.verdicts import check_blank_rates
from riskfit.tables import Table, find_date, kinds, normal_name, read_table

_MEASURING = ("QA", "Meas", "Measurement", "Measured", "Delivery", "Test")
# Headers for each role, best first. Case and spacing do not matter.
_HEADERS = {
    "uid": ("Verified Plan UID", "SOP Instance UID", "Plan UID", "RT Plan UID", "UID"),
    "patient": ("Patient ID", "MRN", "Pat ID", "Patient Number", "Patient No"),
    "plan": ("Plan Name", "Plan ID", "Plan Label", "RT Plan Label", "RT Plan Name", "Plan", "Label"),
    "beam": tuple(
        f"{beam} {tail}"
        for beam in ("Beam", "Field", "Arc", "Feld")
        for tail in ("", "ID", "Name", "Number", "No", "Nr", "#")
    ),
    "mu": ("Total MU", "MU", "MUs", "Plan MU", "Beam MU", "Monitor Units"),
    "date": (
        *(f"{event} {when}" for event in _MEASURING for when in ("Date", "Date Time", "Date/Time")),
        *(f"Date{joint} {event}" for event in _MEASURING for joint in ("", " of")),
        *("Measured On", "Messdatum", "Date", "Date Time", "Date/Time", "Timestamp", "Datum"),
    ),
    "site": ("Site", "Treatment Site", "Tx Site", "Body Site", "Anatomical Site", "Disease Site"),
    "course": ("Course", "Course ID", "Kurs"),
    "summary": ("Summary Type",),
    "spot_check": ("spot_check",),
}
VERISOFT_PLAN = ["Comment", "Data Set A", "Data Set B"]  # it has no column meant for the plan
_RATE_HEADERS = ("Pass (%)", "Gamma-Index", "Pass Rate", "Gamma", "GPR")
_RATE = re.compile(
    r"^gpr|pass(ing)?rate|^(gamma(index|pass|result)?|pass(ed)?(?=.*%)|%pass(ed)?)[\d (%/m)]*$"
)
_LIMIT = re.compile(r"limit|tolerance|criteri|threshold|action|predict")
# Other quantities that lie a little below 100 in the known exports.
_NO_RATE = (
    rf"{_LIMIT.pattern}|\b(dta|dev|dd|dos[ei]s?|dist\w*|points|s[asd]d|mm|cm|age|corr\w*|score|cutoff)\b"
)
_UID = re.compile(r"\d+(\.\d+){3,}")


@dataclass(frozen=True)
class Entry:
    """One row. Its text but the site is `folded`, and blank where the log has no such column."""

    row: int
    line: int
    rate: float  # NaN if the cell holds none
    mu: float
    uid: str
    patient: str
    plan_names: frozenset[str]
    beam: str
    course: str
    site: str
    gamma: bool  # false for another kind of analysis


def folded(text: str) -> str:
    """Text to compare exactly, but for case, spacing and how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass
class QaLog:
    table: Table
    columns: dict[str, list[str]]  # by role; only "plan" and "rate" may have several
    day_first: bool | None
    continued: list[int]  # the lines that take their plan from the row above
    other_rates: list[str]  # columns that look like passing rates, and were not chosen

    def entries(self) -> list[Entry]:
        """Raises InputError for a rate that is no plain number: left out, FAIL or <90 would hide a failure."""
        table = self.table
        gamma = np.array([not cell or "gamma" in cell.casefold() for cell in self._text("summary")])
        for column in self.columns["rate"]:
            table.take(gamma).rates(column, error_codes=True)
        rates = _worst(table, self.columns["rate"])
        check_blank_rates(table.take(gamma), self.columns["rate"][0], rates[gamma])
        mu = table.numbers(self.columns["mu"][0]) if self.columns["mu"] else np.full(len(table), np.nan)
        names, sites = [table.text(column) for column in self.columns["plan"]], self._text("site")
        texts = {role: self._text(role) for role in ("uid", "patient", "beam", "course")}
        return [
            Entry(
                row=row,
                line=int(line),
                rate=float(rates[row]),
                mu=float(mu[row]),
                plan_names=frozenset(folded(cells[row]) for cells in names if cells[row]),
                site=str(sites[row]),
                gamma=bool(gamma[row]),
                **{role: folded(cells[row]) for role, cells in texts.items()},
            )
            for row, line in enumerate(table.lines)
        ]

    def totals(self) -> dict[int, float]:
        """The rates of rows such as Total, by line, where they may sum up a plan and not the whole log."""
        rows, beam = self.table.summaries, self.columns["beam"]
        if rows is None or not (rows.lines[0] < self.table.lines[-1] or (beam and any(rows.text(beam[0])))):
            return {}
        return dict(zip(rows.lines.tolist(), _worst(rows, self.columns["rate"]).tolist(), strict=True))

    def _text(self, role: str) -> np.ndarray:
        return self.table.text(self.columns[role][0]) if self.columns[role] else np.full(len(self.table), "")

    def dates(self, rows: list[int]) -> dict[int, np.datetime64]:
        """By row; empty if the log has no dates."""
        if not self.columns["date"]:
            return {}
        dates = self.table.take(rows).dates(self.columns["date"][0], self.day_first)
        return dict(zip(rows, dates, strict=True))

    def spot_checks(self, rows: list[int]) -> dict[int, float]:
        """By row; empty if the log has no such column."""
        if not self.columns["spot_check"]:
            return {}
        return dict(zip(rows, self.table.take(rows).flags(self.columns["spot_check"][0]), strict=True))


def read_log(
    path: Path,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    where: Mapping[str, str] | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> QaLog:
    """Read a log. `columns` gives the header for any of LOG_ROLES, "" for none, or several for the rate or
    the plan; `where` keeps only the rows with the given values in the given columns."""
    given = {role: [each] if isinstance(each, str) else each for role, each in (columns or {}).items()}
    where = where or {}
    known = [header for headers in (*given.values(), *_HEADERS.values()) for header in headers if header]
    table = read_table(path, [*known, *where, *_RATE_HEADERS], encoding)
    found = _recognised(table)
    for role, headers in given.items():
        if role not in LOG_ROLES:
            raise InputError(f"A QA log has no role '{role}'. Choose from {', '.join(LOG_ROLES)}.")
        if len(headers) > 1 and role not in ("rate", "plan"):
            raise InputError(f"--{role}-column is given twice. Keep one.")
        found[role] = [table.find(header) for header in headers if header]
    _check_roles(path, found)
    other_rates = _other_rates(table, found, chosen="rate" in given)
    identity = [*found["uid"], *found["patient"], *found["plan"]]
    before = np.array([table.text(column) for column in identity])
    table = _filled_down(table, found)
    # Settings are merged over a plan's rows too, and a blank one must not make --where drop a failing beam.
    cells = np.array([table.text(column) for column in identity])
    continued = (cells != before).any(axis=0) & np.isfinite(_worst(table, found["rate"]))
    lines = table.lines[continued].tolist()
    table = table.filled_down(list(where), np.append(False, (cells[:, 1:] == cells[:, :-1]).all(axis=0)))
    for column, value in where.items():
        text = table.text(column)
        wanted = np.isin(text, [cell for cell in set(text) if same_setting(cell, value)])
        if not wanted.any():
            raise InputError(f"{path}: no row is left with that value of '{column}'. Check --where.")
        table = table.take(wanted)
    return QaLog(table, found, day_first, lines, other_rates)


def _worst(table: Table, columns: list[str]) -> np.ndarray:
    return np.fmin.reduce([table.rates(column, strict=False) for column in columns])


def _filled_down(table: Table, found: dict[str, list[str]]) -> Table:
    """As under merged cells: a row that names nothing new is of the plan above, and any row without a patient
    or UID is of the patient above."""
    identity = [*found["uid"], *found["patient"], *found["plan"]]
    cells = np.array([table.text(column) for column in identity]).T
    patient = np.array([column in found["patient"] for column in identity])
    same, above = np.zeros(len(table), bool), cells[0]
    for row, own in enumerate(cells):
        same[row] = ((own == "") | (own == above)).all()
        above = above if same[row] else np.where(patient & (own == ""), above, own)
    no_uid = (cells[:, : len(found["uid"])] == "").all(axis=1)
    return table.filled_down(found["patient"], same | no_uid).filled_down(identity, same)


def _other_rates(table: Table, found: dict[str, list[str]], chosen: bool) -> list[str]:
    """Columns that look like passing rates and are somewhere the lower. Raises InputError where one may be
    another arc's or an earlier attempt's, unless the user has `chosen` and the headers say nothing of that."""
    rates, first = found["rate"], found["rate"][0]
    taken = {table.find(name) for names in found.values() for name in names}

    def header(name: str) -> object:
        return one_measurement(table.without(table.columns), name)

    def is_lower(name: str) -> bool:
        values = table.rates(name, strict=False)
        known = values[np.isfinite(values)]
        if (table.numbers(name, strict=False) > 1).any() != (table.numbers(first, strict=False) > 1).any():
            return False  # shares beside percentages
        fixed = len(known) > 2 and np.ptp(known) == 0
        if fixed or not len(known) or len(known) < 0.9 * table.counts(name).total() or known.max() < 50:
            return False
        return bool(np.median(known) >= 80 or len(known) < len(table)) and any(values < _worst(table, rates))

    others = [name for name in table.columns if name not in taken and not kinds.is_kind(name, _NO_RATE)]
    others = [name for name in others if table.is_numeric(name) and is_lower(name)]
    alike = [name for name in others if header(name) == header(first)]
    if chosen:
        alike = [name for name in alike if re.sub(r"\d", "", name) == re.sub(r"\d", "", first)]
    if alike or (len(rates) > 1 and not chosen):
        choices = " or ".join(map(repr, rates + alike))
        raise InputError(
            f"{table.path}: the passing rate could be {choices}. Give --rate-column for each that counts, "
            f"and the worst is used.{' Remove the others.' * chosen}"
        )
    if len(set(map(header, rates))) > 1:
        raise InputError(
            f"{table.path}: a model takes one set of criteria and one detector. Give one's rates."
        )
    return others


def _recognised(table: Table) -> dict[str, list[str]]:
    found = {role: [name for name in names if table.has(name)] for role, names in _HEADERS.items()}
    if not found["plan"] and all(map(table.has, VERISOFT_PLAN)):
        found["plan"] = list(VERISOFT_PLAN)
    if table.has("ID"):  # the patient's in Portal Dosimetry, the plan's in riskfit's own tables
        found["uid" if any(map(_UID.fullmatch, table.text("ID"))) else "patient"].append("ID")
    found = {role: names if role == "plan" else names[:1] for role, names in found.items()}
    if not found["date"] and (date := find_date(table)) and not kinds.is_kind(date, kinds.OTHER_EVENT):
        found["date"] = [date]
    spelled = {name: normal_name(name) for name in table.columns}
    rates = [name for name, plain in spelled.items() if _RATE.search(plain) and not _LIMIT.search(plain)]
    return found | {"rate": rates}


def _check_roles(path: Path, found: dict[str, list[str]]) -> None:
    if not found["rate"]:
        raise InputError(f"{path}: no column is named like a passing rate. Name each with --rate-column.")
    if not found["uid"] and not (found["patient"] and found["plan"]):
        lacks = "plan" if found["patient"] else "patient's ID"
        raise InputError(
            f"{path} has no known column for the {lacks}, so its rows can't be matched safely. It needs each "
            "plan's SOPInstanceUID (--uid-column), or both the patient's ID (--patient-column) and the "
            "plan's label (--plan-column)."
        )
