"""Rows that go together, as codes."""

import numpy as np
import pandas as pd


def codes_of(labels: np.ndarray) -> np.ndarray:
    """Codes from 0, in order of appearance. Rows share one where they share a label that is not blank."""
    return pd.factorize(np.where(labels == "", -1 - np.arange(len(labels)), pd.factorize(labels)[0]))[0]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first appears, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]


def lowest(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row, the lowest value among the rows that share its code. For a mask: whether all of them are true."""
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
    """For each code, its row with the lowest value."""
    order = np.argsort(values, kind="stable")
    return order[first_rows(codes[order])]
