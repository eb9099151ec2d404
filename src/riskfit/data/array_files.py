"""A user's own arrays: inputs to train on, or an existing model's probabilities."""

import warnings
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from riskfit.component import Component
from riskfit.conformal.arrays import as_floats
from riskfit.conformal.classes import (
    as_labels,
    as_plausibilities,
    as_probabilities,
    from_counts,
    from_logits,
    from_rankings,
)
from riskfit.data.examples import MAX_CLASSES, Examples, Labels, pixels
from riskfit.errors import InputError
from riskfit.tables import read_table

_RANKINGS = TypeAdapter(list[list[list[list[int]]]])
_TEXT = (".csv", ".tsv", ".txt")
_SEPARATORS = str.maketrans(",;", "  ")


def read_array(path: Path) -> np.ndarray:
    """The numbers of a .npy file, or of a text file with one row an example."""
    path = path.expanduser()
    try:
        array = _read_text(path) if path.suffix.lower() in _TEXT else np.load(path, allow_pickle=False)
    except InputError:
        raise
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}\nGive an array of numbers as .npy or CSV.") from error
    if (
        not isinstance(array, np.ndarray)
        or array.dtype.kind not in "biuf"
        or not array.ndim
        or not array.size
    ):
        raise InputError(f"{path} holds no array of numbers. Save one as .npy or CSV, with a row an example.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_text(path: Path) -> np.ndarray:
    """Bare numbers as NumPy writes them, or else a table under a row of column names."""
    try:
        with warnings.catch_warnings(action="ignore"):  # an empty file has its own message
            return np.loadtxt(path.read_text(encoding="utf-8-sig").translate(_SEPARATORS).splitlines())
    except ValueError:
        table = read_table(path)
    if text := [name for name in table.columns if not table.is_numeric(name)]:
        raise InputError(
            f"{path}: column '{text[0]}' holds text. Give numbers alone, with classes numbered from 0."
        )
    cells = np.column_stack([table.numbers(name) for name in table.columns])
    numbered = cells.shape[1] > 1 and (np.diff(cells[:, 0]) == 1).all()  # as pandas and R write by default
    return cells[:, 1:] if numbered else cells


class _LabelFile(Component):
    labels: Path
    names: list[str] | None  # of the classes
    share_ties: bool

    def read_labels(self, classes: int | None) -> Labels:
        """Classes, counts, plausibilities or rankings, told apart by the file's form."""
        classes = classes or len(self.names or ())
        if self.labels.suffix.lower() == ".json":
            cases = self._read_rankings()
            named = (k for case in cases for ranking in case for block in ranking for k in block)
            names = self._names(classes or max(named, default=0) + 1)
            return Labels.ambiguous(names, from_rankings(cases, len(names), share_ties=self.share_ties))
        array = read_array(self.labels)
        values = as_floats(array, str(self.labels))
        if array.size == len(array):
            names = self._names(classes or int(values.max()) + 1)
            return Labels(names, as_labels(values.flatten(), len(values), len(names)))
        names = self._names(classes or array.shape[1])
        shares = from_counts(values) if (values == values.round()).all() else values
        return Labels.ambiguous(names, as_plausibilities(shares, (len(values), len(names))))

    def _read_rankings(self) -> list[list[list[list[int]]]]:
        try:
            return _RANKINGS.validate_json(self.labels.expanduser().read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError, ValidationError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise InputError(
                f"Cannot read {self.labels}: {cause}. Rankings are lists nested as examples, annotators, "
                "blocks and class numbers."
            ) from error

    def _names(self, classes: int) -> list[str]:
        if classes > MAX_CLASSES:
            raise InputError(
                f"There are {classes:,} classes. Number them from 0, and keep to {MAX_CLASSES:,}."
            )
        if self.names and len(self.names) != classes:
            raise InputError(
                f"dataset.names has {len(self.names)} names for {classes} classes. Give one each."
            )
        return self.names or [str(k) for k in range(classes)]


class ArraysDataset(_LabelFile):
    inputs: Path
    training_rows: NonNegativeInt

    def examples(self) -> Examples:
        array = read_array(self.inputs)
        if array.dtype == np.uint8 and array.ndim in (3, 4):
            inputs = pixels(array)
        else:
            inputs = as_floats(array[:, None] if array.ndim == 1 else array, str(self.inputs))
            inputs = inputs if inputs.ndim == 2 else inputs.float()  # features are scaled before rounding
        return Examples(self.inputs.name, inputs, self.read_labels(None), self.training_rows)


class ScoresDataset(_LabelFile):
    probabilities: Path
    logits: bool

    def examples(self) -> Examples:
        array = read_array(self.probabilities)
        rows = array.reshape(-1, array.shape[-1]) if array.ndim == 3 else array
        try:
            checked = as_probabilities(from_logits(rows) if self.logits else rows, self.probabilities.name)
        except InputError as error:
            hint = " For a file of logits, set dataset.logits=true." if (rows < 0).any() else ""
            raise InputError(f"{error}{hint}") from error
        labels = self.read_labels(checked.shape[1])
        return Examples(self.probabilities.name, checked.reshape(array.shape), labels, scored=True)
