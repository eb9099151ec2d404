"""A QA log's rows. The exports of SNC Patient, Delta4, VeriSoft and Portal Dosimetry are known by header."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riskfit.errors import InputError
from riskfit.plans.columns import LOG_ROLES
from riskfit.plans.measurement import same_setting
from riskfit.tables import Table, normal_name, read_table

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
    columns: dict[str, list[str]]  # by role; only "plan" may have several
    day_first: bool | None
    continued: list[int]  # the lines that take their plan from the row above

    def entries(self) -> list[Entry]:
        """Raises InputError for a rate that is no plain number: left out, FAIL or <90 would hide a failure."""
        table = self.table
        gamma = np.array([not cell or "gamma" in cell.casefold() for cell in self._text("summary")])
        rates = table.rates(self.columns["rate"][0], strict=False)
        table.take(gamma).rates(self.columns["rate"][0], error_codes=True)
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
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str] | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> QaLog:
    """Read a log. `columns` gives the header for any of LOG_ROLES, or "" for none; `where` keeps only the
    rows with the given values in the given columns."""
    columns, where = columns or {}, where or {}
    known = [header for headers in _HEADERS.values() for header in headers]
    table = read_table(path, [*filter(None, columns.values()), *where, *known, *_RATE_HEADERS], encoding)
    found = _recognised(table)
    for role, header in columns.items():
        if role not in LOG_ROLES:
            raise InputError(f"A QA log has no role '{role}'. Choose from {', '.join(LOG_ROLES)}.")
        found[role] = [table.find(header)] if header else []
    _check_roles(path, found)
    identity = [*found["uid"], *found["patient"], *found["plan"]]
    continues = _continues(table, identity, found["patient"] or found["uid"])
    table = table.filled_down(identity, continues)
    continued = table.lines[continues & (table.text(found["rate"][0]) != "")].tolist()
    # Settings are merged over a plan's rows too, and a blank one must not make --where drop a failing beam.
    cells = np.array([table.text(column) for column in identity])
    table = table.filled_down(list(where), np.append(False, (cells[:, 1:] == cells[:, :-1]).all(axis=0)))
    for column, value in where.items():
        text = table.text(column)
        wanted = np.isin(text, [cell for cell in set(text) if same_setting(cell, value)])
        if not wanted.any():
            raise InputError(f"{path}: no row is left with that value of '{column}'. Check --where.")
        table = table.take(wanted)
    return QaLog(table, found, day_first, continued)


def _continues(table: Table, identity: list[str], owner: list[str]) -> np.ndarray:
    """The rows that name nobody and nothing new, as under cells merged over a plan's beams."""
    continues = (table.text(owner[0]) == "") & (np.diff(table.lines, prepend=-1) == 1)
    cells = np.array([table.text(column) for column in identity]).T
    above = cells[0]
    for row, own in enumerate(cells):
        continues[row] &= bool(((own == "") | (own == above)).all() and (own != above).any())
        above = above if continues[row] else own
    return continues


def _recognised(table: Table) -> dict[str, list[str]]:
    found = {role: [name for name in names if table.has(name)] for role, names in _HEADERS.items()}
    if not found["plan"] and all(map(table.has, VERISOFT_PLAN)):
        found["plan"] = list(VERISOFT_PLAN)
    if table.has("ID"):  # the patient's in Portal Dosimetry, the plan's in riskfit's own tables
        found["uid" if any(map(_UID.fullmatch, table.text("ID"))) else "patient"].append("ID")
    found = {role: names if role == "plan" else names[:1] for role, names in found.items()}
    spelled = {name: normal_name(name) for name in table.columns}
    rates = [name for name, plain in spelled.items() if _RATE.search(plain) and not _LIMIT.search(plain)]
    return found | {"rate": rates}


def _check_roles(path: Path, found: dict[str, list[str]]) -> None:
    if not found["rate"]:
        raise InputError(f"{path}: no column is named like a passing rate. Name it with --rate-column.")
    if len(found["rate"]) > 1:
        choices = " or ".join(map(repr, found["rate"]))
        raise InputError(f"{path}: the passing rate could be {choices}. Choose with --rate-column.")
    if not found["uid"] and not (found["patient"] and found["plan"]):
        lacks = "plan" if found["patient"] else "patient's ID"
        raise InputError(
            f"{path} has no known column for the {lacks}, so its rows can't be matched safely. It needs each "
            "plan's SOPInstanceUID (--uid-column), or both the patient's ID (--patient-column) and the "
            "plan's label (--plan-column)."
        )
