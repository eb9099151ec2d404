"""Which rows of a table are one plan."""

import numpy as np
import pandas as pd

from riskfit.data.features import folded
from riskfit.tables import Table, find_patient_id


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


def shared_ids(ids: np.ndarray, plans: np.ndarray) -> np.ndarray:
    """Which rows have an ID that another plan has too."""
    return (pd.Series(plans).groupby(folded(ids)).transform("nunique") > 1).to_numpy()


def row_ids(table: Table, column: str | None, plans: np.ndarray) -> np.ndarray:
    """A name for each row's plan: its ID, with its line in the file where the ID does not tell it apart."""
    ids = table.text(column).copy() if column else np.full(len(table), "", dtype=object)
    vague = np.flatnonzero((ids == "") | shared_ids(ids, plans))
    lines = table.lines[first_rows(plans)][plans]
    ids[vague] = [f"{ids[row]} (line {lines[row]})" if ids[row] else f"line {lines[row]}" for row in vague]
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
