"""Inputs, targets, and which rows go together."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskfit.data.dates import times
from riskfit.data.features import Features
from riskfit.data.grouping import lowest
from riskfit.errors import InputError
from riskfit.tables import Table
from riskfit.tables.table import listed

Inputs = Features | Tensor
MAX_CLASSES = 5000  # the confusion matrix and the loss matrix grow with its square
LARGEST = 1e150  # beyond it a square overflows
UNLABELLED = -1


def _per_row() -> Any:
    return field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Rows to learn from. Every array has one entry a row, and those after `classes` may be left out.

    Args:
        title: what reports call it.
        inputs: the `Features` of a table, or a tensor (n, ...) that a network takes as it is.
        targets: (n,) numbers, or (n, M) repeated measurements with NaN for those not made; (n,) classes, with -1
            for none; (n, K) plausibilities or 0/1 labels.
        classes: the names of the K classes.
        cases: codes of rows that are sure to be met together. They get one decision, that of their worst row.
        units: codes of rows that depend on each other. They are never parted, and count once.
        eligible: whether the row is a fair sample of future ones. The others only train.
        withheld: whether the row is never skipped.
        excess: how far the target lies past the threshold. A row fails if that is above 0.
        groups: the labels within each of which the guarantee must hold.
        training_rows: the first so many only train.
        given: whether the inputs are an existing model's outputs.

    >>> len(Dataset(title="noise", inputs=torch.randn(9, 2), targets=np.arange(9.0)))
    9
    """

    title: str
    inputs: Inputs
    targets: np.ndarray
    classes: list[str] | None = None
    ids: np.ndarray = _per_row()  # noqa: RUF009
    cases: np.ndarray = _per_row()  # noqa: RUF009
    units: np.ndarray = _per_row()  # noqa: RUF009
    eligible: np.ndarray = _per_row()  # noqa: RUF009
    withheld: np.ndarray = _per_row()  # noqa: RUF009
    excess: np.ndarray = _per_row()  # noqa: RUF009
    groups: np.ndarray | None = None
    training_rows: int = 0
    given: bool = False
    table: Table | None = None
    id_column: str | None = None
    case_column: str | None = None  # says which rows are one case, where some have several
    exact: Sequence[str] = ()  # text columns in which letter case counts
    date_column: str | None = None
    day_first: bool | None = None
    notes: str = ""  # what a reader should know of how the data was read
    simulated: bool = False

    def __post_init__(self) -> None:
        count = len(self.targets)
        if len(self.inputs) != count:
            raise InputError(
                f"{self.title} has {len(self.inputs)} examples but {count} labels. "
                "Give one label for each example, in the same order."
            )
        if self.training_rows > count - 2:
            raise InputError(
                f"{self.title} has {count} examples, too few to train, calibrate and test on as the dataset's "
                "settings ask. Give more data, or set fewer rows aside."
            )
        if self.classes is not None and not 2 <= len(self.classes) <= MAX_CLASSES:
            raise InputError(
                f"The labels have {len(self.classes)} classes. Prediction sets need 2 to {MAX_CLASSES:,}."
            )
        self._check_sizes()
        plain = dict.fromkeys(("ids", "cases", "units"), np.arange(count))
        plain |= {
            "eligible": self.labelled,
            "withheld": np.zeros(count, bool),
            "excess": np.full(count, -np.inf),
        }
        for name, values in plain.items():
            if not len(getattr(self, name)):
                object.__setattr__(self, name, values)

    def _check_sizes(self) -> None:
        columns = {"The target": self.targets}
        if isinstance(self.inputs, Features):
            columns |= {
                f"'{name}'": cells
                for name, cells in zip(self.inputs.numeric, self.inputs.numbers.T, strict=True)
            }
        for name, values in columns.items():
            if (np.abs(values, dtype=float) > LARGEST).any():
                raise InputError(
                    f"{name} of {self.title} holds a number beyond {LARGEST:g}. Correct it, or rescale."
                )

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def labelled(self) -> np.ndarray:
        if self.classes is None or self.targets.ndim > 1:
            return np.ones(len(self), bool)
        return self.targets != UNLABELLED

    @cached_property
    def failing(self) -> np.ndarray:
        """Whether the row's case fails."""
        return lowest(-self.excess, self.cases) < 0

    @property
    def strata(self) -> np.ndarray:
        """What a split spreads evenly. Never the class: the guarantee is for rows split without a look at it."""
        return 2 * self.eligible + self.failing

    @cached_property
    def fingerprint(self) -> str:
        inputs = self.inputs.digests() if isinstance(self.inputs, Features) else self.inputs.numpy()
        digest = hashlib.sha256()
        for part in (inputs, self.targets, self.cases, self.eligible):
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()[:16]

    def text(self, column: str) -> np.ndarray:
        return self._table_with(column).text(column)

    def times(self, column: str | None) -> np.ndarray:
        """Values that sort in time order: those of a column, or the dates, or else the rows' order."""
        column = column or self.date_column
        return (
            np.arange(len(self))
            if column is None
            else times(self._table_with(column), column, self.day_first)
        )

    def _table_with(self, column: str) -> Table:
        if self.table is None:
            raise InputError(f"{self.title} has no column '{column}'. Only a table has columns.")
        return self.table


def find_classes(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The numbers of classes given by name or, failing that, by number."""
    known = {str(k): k for k in range(len(names))} | {name.casefold(): k for k, name in enumerate(names)}
    if unknown := [name for name in wanted if name.casefold() not in known]:
        raise InputError(f"There is no class '{unknown[0]}'. Choose from: {listed(names, 20)}.")
    return [known[name.casefold()] for name in wanted]


def as_inputs(array: np.ndarray | Tensor, name: str) -> Inputs:
    """Rows of numbers as features, bytes as images between -1 and 1, and anything else as it is."""
    array = array.detach().cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InputError(f"{name} must be an array of numbers, with one row an example.")
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        return pixels(array)
    if np.isinf(array).any() or (array.ndim > 2 and np.isnan(array).any()):
        raise InputError(f"{name} holds NaN or infinity. Remove or repair those rows.")
    if array.ndim > 2:
        return torch.from_numpy(array.astype(np.float32))
    numbers = array.reshape(len(array), -1).astype(float)  # features are scaled before they are rounded
    return Features(
        [str(column) for column in range(numbers.shape[1])], [], numbers, np.empty((len(array), 0), object)
    )


def pixels(images: np.ndarray) -> Tensor:
    """Bytes as (n, channels, height, width) between -1 and 1. Grey and channels-last images are accepted."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[3] <= 4 < images.shape[1]:
        images = images.transpose(0, 3, 1, 2)
    return torch.from_numpy(images.astype(np.float32, order="C")).div_(127.5).sub_(1)
