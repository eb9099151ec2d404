"""Rows by group: from anyone's labels to codes, and from codes to row numbers."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import Values, as_numbers
from riskfit.errors import InputError


def split_by_code(codes: np.ndarray, count: int) -> list[np.ndarray]:
    """The row numbers of each code, in order."""
    order = codes.astype(np.min_scalar_type(count)).argsort(kind="stable")  # a radix sort, for small types
    ends = np.bincount(codes, minlength=count).cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _as_names(values: Values, name: str, rows: int | None) -> np.ndarray:
    """(rows,) labels that are all numbers, dates or text, with none missing."""
    names = as_numbers(values, name) if isinstance(values, Tensor) or np.ma.is_masked(values) else None
    if names is None:  # as objects, since NumPy would turn a NaN among text into "nan"
        names = np.asarray(values, None if hasattr(values, "dtype") else object)
    if names.ndim != 1 or rows not in (None, len(names)):
        raise InputError(f"{name} has shape {names.shape}. Give one label for each of {rows or 'the'} rows.")
    if names.dtype.kind == "O":
        try:
            missing = any(value is None or value != value for value in set(names))
        except TypeError:  # pandas' NA, or a list
            missing = True
        names = np.array([np.nan] if missing else names.tolist())
        names = names.astype(str) if names.dtype.kind == "O" else names
    if names.ndim != 1 or (names.dtype.kind in "fMm" and np.isnan(names).any()):
        raise InputError(f"{name} has a missing label. Give every row one number or one name.")
    return names


def _are_small(names: np.ndarray) -> bool:
    return names.dtype.kind == "i" and len(names) > 0 and names.min() >= 0 and names.max() < 2 * len(names)


@dataclass(frozen=True)
class Groups:
    """The distinct labels of some rows, sorted. A label's code is its place among them."""

    names: np.ndarray

    @classmethod
    def of(cls, values: Values, name: str, rows: int) -> tuple["Groups", np.ndarray]:
        """The groups, and each row's code."""
        given = _as_names(values, name, rows)
        if not _are_small(given):
            names, codes = np.unique(given, return_inverse=True)
            return cls(names), codes
        present = np.bincount(given) > 0
        return cls(np.flatnonzero(present)), given if present.all() else (present.cumsum() - 1)[given]

    def find(self, values: Values, name: str, rows: int | None = None) -> np.ndarray:
        """The codes of new rows. An unseen label gets the code after the last."""
        given, count = _as_names(values, name, rows), len(self.names)
        if not (count and len(given)):
            return np.zeros(len(given), int)
        if (
            len(
                {
                    "number" if names.dtype.kind in "fiub" else names.dtype.kind
                    for names in (given, self.names)
                }
            )
            > 1
        ):
            raise InputError(
                f"{name} holds labels such as {given[0].item()!r}, but calibration had {self.names[0].item()!r}. "
                "Give both as numbers, or both as text."
            )
        wanted = np.arange(given.max() + 1) if _are_small(given) else given
        places = self.names.searchsorted(wanted)
        codes = np.where(self.names.take(places, mode="clip") == wanted, places, count)
        return codes if wanted is given else codes[given]
