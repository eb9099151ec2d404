"""Which rows of a table are one plan."""

import re

import numpy as np
import pandas as pd

from riskfit.data.dates import readable_dates
from riskfit.data.features import folded
from riskfit.data.grouping import first_rows, lowest
from riskfit.plans.privacy import identifiers, masked
from riskfit.tables import Roles, Table, find_patient_id, is_name_or_birth, is_patient_id, kinds
from riskfit.tables.roles import may_name_people


def plan_ids(table: Table, column: str) -> np.ndarray:
    """The cells of a column of IDs. One without a letter or digit is a ditto mark, and continues the row above."""
    ids = table.text(column)
    marks = np.array([cell != "" and not any(map(str.isalnum, cell)) for cell in ids], bool)
    return np.append(ids, "")[np.maximum.accumulate(np.where(marks, -1, np.arange(len(ids))))]


def plan_labels(table: Table, column: str) -> np.ndarray:
    """Text that is the same for the rows of one plan, or blank. Many patients' plans may be called "Prostate"."""
    labels = folded(plan_ids(table, column))
    patient = find_patient_id(table)
    if patient in (None, table.find(column)):
        return labels
    patients = pd.Series(folded(plan_ids(table, patient)))
    runs = np.cumsum(labels != np.roll(labels, 1))  # the patient may be written once, on a plan's first row
    patients = patients.mask(patients == "").groupby(runs).ffill().fillna("")
    return np.where(labels == "", "", labels + "\n" + patients.to_numpy(object))


def may_continue(ids: np.ndarray) -> np.ndarray:
    """Which rows may be part of the plan above, though their ID is another.

    A blank may be a merged cell. A word that keeps returning among numbered IDs may be "ditto" in some language.
    """
    codes, distinct = pd.factorize(ids)
    numbered = np.array([bool(re.search(r"\d", text)) for text in distinct], bool)
    returns = np.bincount(codes[np.diff(codes, prepend=-1) != 0], minlength=len(distinct)) > 1
    return (ids == "") | ((returns & ~numbered)[codes] & (numbered.sum() >= 2 * (~numbered).sum()))


def case_codes(table: Table, roles: Roles, plans: np.ndarray, day_first: bool | None) -> np.ndarray:
    """Codes for the rows that triage is sure to meet together: the beams of one plan on one day.

    Only these may calibrate by their lowest score. Other rows that share an ID may be several plans of one name
    or patient, which triage meets one at a time. By the lowest of them, a failing one would set too low a cut-off.
    """
    rows = np.arange(len(plans))
    if roles.id is None or plans.max() + 1 == len(plans) or is_patient_id(roles.id):
        return rows
    dates = readable_dates(table, roles.date, day_first)
    days = plans if dates is None else pd.factorize(pd.MultiIndex.from_arrays([plans, dates.astype(int)]))[0]
    several = np.bincount(days)[days] > 1
    for name in table.columns:
        if kinds.is_kind(name, kinds.BEAM) and name != roles.id and several.any():
            beams = folded(table.text(name))
            once = lowest((beams != "") & ~pd.MultiIndex.from_arrays([days, beams]).duplicated(), days)
            # Serial numbers would differ within any rows at all; the names of beams return from plan to plan.
            if once[several].mean() >= 0.9 and 2 * len(set(beams)) <= len(beams):
                return pd.factorize(np.where(once, days, -1 - rows))[0]
    return rows


def shared_ids(ids: np.ndarray, plans: np.ndarray) -> np.ndarray:
    """Which rows have an ID that another plan has too."""
    return (pd.Series(plans).groupby(folded(ids)).transform("nunique") > 1).to_numpy()


def row_ids(table: Table, column: str | None, plans: np.ndarray) -> np.ndarray:
    """A name for each row's plan: its ID, with its line in the file where the ID does not tell it apart."""
    ids = _without_names(table, column) if column else np.full(len(table), "", dtype=object)
    vague = np.flatnonzero((ids == "") | shared_ids(ids, plans))
    lines = table.lines[first_rows(plans)][plans]
    ids[vague] = [f"{ids[row]} (line {lines[row]})" if ids[row] else f"line {lines[row]}" for row in vague]
    return ids


def _without_names(table: Table, column: str) -> np.ndarray:
    """A plan may be named after its patient, whose name is in another column, under any heading."""
    ids = plan_ids(table, column)
    stems = pd.Series(ids).str.replace(r"\d+", "0", regex=True).to_numpy(object)
    for name in table.columns:
        if name != table.find(column) and may_name_people(table, name):
            codes, cells = pd.factorize(table.text(name))
            names = [
                re.sub(r"\d", "", cell) if is_name_or_birth(name) or _is_words(cell) else "" for cell in cells
            ]
            secrets = [identifiers([each], [], "", "") if each else () for each in names]
            # Rows that are alike but for their numbers need only one look.
            pairs = pd.factorize(pd.factorize(stems)[0] * len(cells) + codes)[0]
            hit = np.array(
                [masked(ids[row], secrets[codes[row]]) != ids[row] for row in first_rows(pairs)], bool
            )
            for row in np.flatnonzero(hit[pairs]):
                ids[row] = masked(ids[row], secrets[codes[row]])
    return ids


def _is_words(cell: str) -> bool:
    return len(cell.split()) <= 5 and not re.search(r"\d", cell)
