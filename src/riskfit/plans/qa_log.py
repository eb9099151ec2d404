"""A QA log's rows. The exports of SNC Patient, Delta4, VeriSoft and Portal Dosimetry are known by header."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riskfit.errors import InputError
from riskfit.plans.columns import LOG_ROLES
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
    "course": ("Course", "Course ID", "Kurs"),
    "summary": ("Summary Type",),
    "spot_check": ("spot_check",),
}
_VERISOFT_PLAN = ("Comment", "Data Set A", "Data Set B")  # it has no column meant for the plan
_RATE_HEADERS = ("Pass (%)", "Gamma-Index", "Pass Rate", "Gamma", "GPR")
_RATE = re.compile(
    r"^gpr|pass(ing)?rate|^(gamma(index|pass|result)?|pass(ed)?(?=.*%)|%pass(ed)?)[\d (%/m)]*$"
)
_LIMIT = re.compile(r"limit|tolerance|criteri|threshold|action|predict")
_CRITERIA = (
    *("Difference (%)", "Distance (mm)", "Threshold (%)", "Use Global (%)", "Meas Uncertainty", "Use VanDyk"),
    *("Dose Type", "Comparison Type", "Gamma Dose Criteria", "Gamma Dist Criteria", "Threshold"),
    *("Gamma Dose", "Gamma Dist.", "Gamma Dose Info", "Criteria", "Gamma Criteria", "Detector", "QA Device"),
)
_UID = re.compile(r"\d+(\.\d+){3,}")


@dataclass(frozen=True)
class Entry:
    """One row. Its text is `folded`, and blank where the log has no such column."""

    row: int
    line: int
    rate: float  # NaN if the cell holds none
    mu: float
    uid: str
    patient: str
    plan_names: frozenset[str]
    beam: str
    course: str
    summary: str


def folded(text: str) -> str:
    """Text to compare exactly, but for case, spacing and how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass
class QaLog:
    table: Table
    columns: dict[str, list[str]]  # by role; only "plan" may have several
    day_first: bool | None

    def entries(self) -> list[Entry]:
        table, rate = self.table, self.columns["rate"][0]
        rates = table.rates(rate, strict=False)
        if np.isnan(rates).all():
            table.rates(rate)  # says what is wrong with the cells
        mu = table.numbers(self.columns["mu"][0]) if self.columns["mu"] else np.full(len(table), np.nan)
        names = [table.text(column) for column in self.columns["plan"]]
        texts = {role: self._text(role) for role in ("uid", "patient", "beam", "course", "summary")}
        return [
            Entry(
                row=row,
                line=int(line),
                rate=float(rates[row]),
                mu=float(mu[row]),
                plan_names=frozenset(folded(cells[row]) for cells in names if cells[row]),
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

    def check_one_criterion(self, rows: list[int]) -> None:
        """Rates from different criteria or detectors are different quantities."""
        used = self.table.take(rows)
        for column in filter(used.has, _CRITERIA):
            kinds: dict[str, list[str]] = {}
            for cell in filter(None, used.text(column)):
                kinds.setdefault(_setting(cell), []).append(cell)
            if len(kinds) > 1:
                common = sorted(kinds.values(), key=len, reverse=True)
                found = ", ".join(f"{cells[0]} in {len(cells)}" for cells in common[:6])
                raise InputError(
                    f"{used.path}: the matched rows differ in '{column}' ({found}). A model takes one set of "
                    f'criteria and one detector. Choose, as in --where "{column}={common[0][0]}".'
                )


def _setting(cell: str) -> str:
    """3, 3.0 and 3,0 % are one setting."""
    text = re.sub(r"\d+([.,]\d+)?", lambda number: f"{float(number[0].replace(',', '.')):g}", cell.casefold())
    return re.sub(r"^([\d.]+)(%|mm)$", r"\1", "".join(text.split()))


def read_log(
    path: Path,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str] | None = None,
    day_first: bool | None = None,
) -> QaLog:
    """Read a log. `columns` gives the header for any of LOG_ROLES, or "" for none; `where` keeps only the
    rows with the given values in the given columns."""
    columns, where = columns or {}, where or {}
    known = [header for headers in _HEADERS.values() for header in headers]
    table = read_table(path, [*filter(None, columns.values()), *where, *known, *_RATE_HEADERS])
    found = _recognised(table)
    for role, header in columns.items():
        if role not in LOG_ROLES:
            raise InputError(f"A QA log has no role '{role}'. Choose from {', '.join(LOG_ROLES)}.")
        found[role] = [table.find(header)] if header else []
    _check_roles(path, found)
    for column, value in where.items():
        wanted = np.array([_setting(cell) == _setting(value) for cell in table.text(column)])
        if not wanted.any():
            raise InputError(f"{path}: no row is left with that value of '{column}'. Check --where.")
        table = table.take(wanted)
    return QaLog(table, found, day_first)


def _recognised(table: Table) -> dict[str, list[str]]:
    found = {role: [name for name in names if table.has(name)] for role, names in _HEADERS.items()}
    if not found["plan"] and all(map(table.has, _VERISOFT_PLAN)):
        found["plan"] = list(_VERISOFT_PLAN)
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
