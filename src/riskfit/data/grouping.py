"""Which rows of a table are one plan."""

import re

import numpy as np
import pandas as pd

from riskfit.data.dates import readable_dates
from riskfit.data.features import folded
from riskfit.plans.privacy import identifiers, masked
from riskfit.tables import Roles, Table, find_patient_id, is_name_or_birth, is_patient_id

_MOST_BEAMS = 12  # in an ordinary plan


def plan_labels(table: Table, column: str) -> np.ndarray:
    """Text that is the same for the rows of one plan, or blank. Many patients' plans may be called "Prostate"."""
    labels = folded(table.text(column))
    patient = find_patient_id(table)
    if patient in (None, table.find(column)):
        return labels
    return np.where(labels == "", "", labels + "\n" + folded(table.text(patient)))


def plan_codes(labels: np.ndarray) -> np.ndarray:
    """Codes from 0, in order of appearance. Rows share one where they share a label that is not blank."""
    return pd.factorize(np.where(labels == "", -1 - np.arange(len(labels)), pd.factorize(labels)[0]))[0]


def case_codes(table: Table, roles: Roles, plans: np.ndarray, day_first: bool | None) -> np.ndarray:
    """Split the plans whose rows may really be several plans, which triage would meet one at a time.

    Scored by the lowest of them all, a failing one would set too low a cut-off. A patient's ID or a bare name
    such as "Prostate" does not show that rows are one plan, and neither does an ID that returns on another day.
    """
    if roles.id is None or plans.max() + 1 == len(plans):
        return plans
    bare_names = pd.Series(table.text(roles.id)).str.fullmatch(r"\D+\d?").mean() > 0.5
    many_rows = np.bincount(plans).max() > _MOST_BEAMS
    if is_patient_id(roles.id) or (bare_names and many_rows and not find_patient_id(table)):
        return np.arange(len(plans))
    dates = readable_dates(table, roles.date, day_first)
    if dates is None:
        return plans
    return pd.factorize(pd.MultiIndex.from_arrays([plans, dates.astype(int)]))[0]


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
    """A plan may be named after its patient, whose name is in another column."""
    ids = table.text(column).copy()
    for names in (table.text(name) for name in table.columns if is_name_or_birth(name)):
        secrets = {name: identifiers([re.sub(r"\d", "", name)], [], "", "") for name in set(names)}
        ids[:] = [masked(text, secrets[name]) for text, name in zip(ids, names, strict=True)]
    return ids


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first appears, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]


def lowest(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row, the lowest value among the rows of its plan. For a mask: whether all of them are true."""
    return pd.Series(values).groupby(codes).transform("min").to_numpy()


def linked(*codings: np.ndarray) -> np.ndarray:
    """Codes that join any two rows that any of the codings joins."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and triage has no use for it

    count = len(codings[0])
    codings = tuple(pd.factorize(codes)[0] for codes in codings)
    rows = np.tile(np.arange(count), len(codings))
    firsts = np.concatenate([first_rows(codes)[codes] for codes in codings])
    links = coo_array((np.ones(len(rows)), (rows, firsts)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1]


def lowest_rows(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each plan, its row with the lowest value."""
    order = np.argsort(values, kind="stable")
    return order[first_rows(codes[order])]
