"""A user's own arrays: inputs to train on, or an existing model's probabilities."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter, ValidationError
from torch import Tensor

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
from riskfit.data.dataset import MAX_CLASSES, UNLABELLED, Dataset, as_inputs
from riskfit.data.task import Reader, require_classes
from riskfit.errors import InputError
from riskfit.tables.arrays import read_numbers

_RANKINGS = TypeAdapter(list[list[list[list[int]]]])
_TEXT = (".csv", ".tsv", ".txt")


def read_array(path: Path, encoding: str | None = None) -> np.ndarray:
    """The numbers of a .npy file, or of a text file with one row an example."""
    path = path.expanduser()
    try:
        array = (
            read_numbers(path, encoding)
            if path.suffix.lower() in _TEXT
            else np.load(path, allow_pickle=False)
        )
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


class _LabelFile(Component):
    labels: Path
    names: list[str] | None  # of the classes
    share_ties: bool
    encoding: str | None

    def read_targets(self, task: Reader, classes: int | None, unlabelled: bool = False) -> dict[str, Any]:
        """A dataset's `targets` and `classes`. Classes, counts and plausibilities are told apart by their form."""
        classes = classes or len(self.names or ())
        if self.labels.suffix.lower() == ".json" and task.kind == "classes":
            cases = self._read_rankings()
            named = (k for case in cases for ranking in case for block in ranking for k in block)
            names = self._names(classes or max(named, default=0) + 1)
            return {
                "targets": from_rankings(cases, len(names), share_ties=self.share_ties).numpy(),
                "classes": names,
            }
        array = read_array(self.labels, self.encoding)
        if task.kind == "numbers":
            return {"targets": self._numbers(array)}
        values = as_floats(array, str(self.labels))
        if task.kind == "labels":
            if (
                array.ndim != 2
                or not np.isin(array, (0, 1)).all()
                or array.shape[1] != (classes or array.shape[1])
            ):
                raise InputError(
                    f"{self.labels} must hold 0 or 1, with a row an example and a column a label."
                )
            return {"targets": array.astype(float), "classes": self._names(array.shape[1])}
        if array.size == len(array):
            names, missing = (
                self._names(classes or int(values.max()) + 1),
                (values.flatten() == UNLABELLED) & unlabelled,
            )
            labels = as_labels(values.flatten().masked_fill(missing, 0), len(values), len(names))
            return {"targets": labels.masked_fill(missing, UNLABELLED).numpy(), "classes": names}
        names = self._names(classes or array.shape[1])
        shares = from_counts(values) if (values == values.round()).all() else values
        return {"targets": as_plausibilities(shares, (len(values), len(names))).numpy(), "classes": names}

    def _numbers(self, array: np.ndarray) -> np.ndarray:
        values = array.reshape(len(array), -1).astype(float)
        if array.ndim > 2 or np.isinf(values).any() or np.isnan(values).all(axis=1).any():
            raise InputError(
                f"{self.labels} must hold a finite number for each example, or a row of repeated ones."
            )
        return values if values.shape[1] > 1 else values[:, 0]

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
    unlabelled: bool

    def load(self, task: Reader) -> Dataset:
        inputs = as_inputs(read_array(self.inputs, self.encoding), str(self.inputs))
        targets = self.read_targets(task, None, self.unlabelled)
        return Dataset(title=self.inputs.name, inputs=inputs, training_rows=self.training_rows, **targets)


class ScoresDataset(_LabelFile):
    probabilities: Path
    logits: bool

    def load(self, task: Reader) -> Dataset:
        require_classes(task, "dataset=scores")
        array = read_array(self.probabilities, self.encoding)
        rows = array.reshape(-1, array.shape[-1]) if array.ndim == 3 else array
        try:
            checked = self._independent(rows) if task.kind == "labels" else self._exclusive(rows)
        except InputError as error:
            hint = " For a file of logits, set dataset.logits=true." if (rows < 0).any() else ""
            raise InputError(f"{error}{hint}") from error
        targets = self.read_targets(task, checked.shape[1])
        return Dataset(
            title=self.probabilities.name, inputs=checked.reshape(array.shape), given=True, **targets
        )

    def _exclusive(self, rows: np.ndarray) -> Tensor:
        return as_probabilities(from_logits(rows) if self.logits else rows, self.probabilities.name)

    def _independent(self, rows: np.ndarray) -> Tensor:
        values = as_floats(rows, self.probabilities.name).double()
        values = values.sigmoid() if self.logits else values
        if values.ndim != 2 or values.min() < 0 or values.max() > 1:
            raise InputError(
                f"{self.probabilities} must hold probabilities from 0 to 1, a column for each label."
            )
        return values
