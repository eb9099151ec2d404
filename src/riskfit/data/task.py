"""What a target is, as far as reading it goes. `experiment/task.py` adds the metrics and reports."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from riskfit.component import Component
from riskfit.data.dataset import Dataset
from riskfit.errors import InputError
from riskfit.tables import Table


class Columns(Component):
    """What the user said of a table's columns."""

    target: str | list[str]
    id: str | None = None
    group: str | None = None
    features: list[str] | None = None
    drop: list[str] = []  # noqa: RUF012
    keep: list[str] = []  # noqa: RUF012
    predicted: str | list[str] | None = None
    unlabelled: bool = False
    date_order: Literal["dmy", "mdy"] | None = None

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if self.predicted and self.features:
            raise ValueError(
                "a model's predictions need no features. Give dataset.predicted or dataset.features"
            )
        return self

    @property
    def targets(self) -> list[str]:
        return _as_list(self.target)

    @property
    def inputs(self) -> list[str] | None:
        """The columns that were named as the model's inputs, if any."""
        return _as_list(self.predicted) or self.features


def _as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else names or []


class Reader(Component, ABC):
    """The part of a task that a dataset's `load(task)` calls."""

    kind: ClassVar[Literal["numbers", "classes", "labels"]]

    @abstractmethod
    def from_table(self, table: Table, columns: Columns) -> Dataset: ...


def require_classes(task: Reader, dataset: str) -> None:
    if task.kind == "numbers":
        raise InputError(
            f"This method predicts a number, and {dataset} has classes. Use dataset=table, arrays or simulated, or "
            "a method that predicts sets."
        )
