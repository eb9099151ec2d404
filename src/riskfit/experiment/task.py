"""A task says what a target is, what fails, and how a run is scored and reported."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from riskfit.data import table as tables
from riskfit.data.dataset import Dataset, find_classes
from riskfit.data.features import case_matters
from riskfit.data.grouping import first_rows
from riskfit.data.task import Columns, Reader
from riskfit.errors import InputError
from riskfit.metrics.evaluation import Evaluation, Tested
from riskfit.metrics.intervals import IntervalEvaluation
from riskfit.models.calibrators import Uncalibrated
from riskfit.models.predictor import group_labels
from riskfit.models.risks import Risk
from riskfit.reports.intervals import IntervalReport
from riskfit.reports.study import Report, Study
from riskfit.tables import Table, is_name_or_birth

if TYPE_CHECKING:
    from riskfit.experiment.method import Method


class Task(Reader):
    """One of your own usually extends `Regression` or `Classification`, and changes `from_table` or `figures`."""

    noun: ClassVar[str] = "row"

    def load(self, source: Any, by: str | None = None) -> Dataset:
        """Read the config's `dataset`."""
        dataset = self.completed(source.load(self))
        if by is None:
            return dataset
        if dataset.table is None or is_name_or_birth(by):
            raise InputError(
                f"by={by} must name a column of a table, and not one of people's names or birth dates."
            )
        if dataset.table.find(by) in map(dataset.table.find, getattr(source, "targets", ())):
            raise InputError(
                f"by={by} is the target, which a new row lacks. For each class, use method.per_class=true."
            )
        exact = [*dataset.exact, *[by] * case_matters(dataset.table.text(by))]
        groups = group_labels(dataset.table, by, exact)
        if (mixed := groups != groups[first_rows(dataset.cases)][dataset.cases]).any():
            raise InputError(
                f"{dataset.title}, line {dataset.table.lines[mixed][0]}: '{by}' differs among the rows of one "
                f"{self.noun}, which get one decision. Choose another column for by, or correct this one."
            )
        return replace(dataset, groups=groups, exact=exact)

    def completed(self, dataset: Dataset) -> Dataset:
        return dataset

    @abstractmethod
    def evaluate(
        self, dataset: Dataset, tests: Sequence[Tested], risk: Risk, method: "Method"
    ) -> Evaluation: ...

    def figures(self, evaluation: Evaluation) -> dict[str, float]:
        """What goes into `metrics.json`."""
        return evaluation.figures

    @abstractmethod
    def report(self, study: Study) -> Report: ...


class Regression(Task):
    """Any numbers, in their own units. With a `threshold`, a row fails on the side of it that `fails` names."""

    kind = "numbers"

    threshold: float | None
    fails: Literal["below", "above"]
    relative: bool = False  # divide the targets by their mean size, as Romano et al. do

    def from_table(self, table: Table, columns: Columns) -> Dataset:
        return tables.numbers_of(table, columns)

    def completed(self, dataset: Dataset) -> Dataset:
        targets = dataset.targets.astype(float)
        if self.relative:
            size = np.nanmean(np.abs(targets)) or 1
            targets, note = targets / size, f"The targets were divided by their mean size, {size:.6g}."
            dataset = replace(dataset, notes=f"{dataset.notes}\n{note}")
        if self.threshold is None:
            return replace(dataset, targets=targets)
        past = self.threshold - targets if self.fails == "below" else targets - self.threshold
        excess = np.nanmax(past.reshape(len(past), -1), axis=1)
        if (excess > 0).all() or not (excess > 0).any():
            raise InputError(
                f"There is no {'passing' if (excess > 0).any() else 'failing'} {self.noun}: the targets run from "
                f"{np.nanmin(targets):g} to {np.nanmax(targets):g}, and fail {self.fails} {self.threshold:g}. Check "
                "threshold and fails, or give more data."
            )
        return replace(dataset, targets=targets, excess=excess)

    def evaluate(self, dataset: Dataset, tests: Sequence[Tested], risk: Risk, method: "Method") -> Evaluation:
        return IntervalEvaluation(dataset, tests, risk, not isinstance(method.calibrator, Uncalibrated))

    def report(self, study: Study) -> Report:
        return IntervalReport(study)


class Classification(Task):
    """One true class a row, or plausibilities over the classes."""

    kind: ClassVar[Literal["classes", "labels"]] = "classes"

    def from_table(self, table: Table, columns: Columns) -> Dataset:
        return tables.classes_of(table, columns)

    def evaluate(self, dataset: Dataset, tests: Sequence[Tested], risk: Risk, method: "Method") -> Evaluation:
        from riskfit.metrics.class_sets import SetEvaluation  # torchmetrics takes seconds to import

        groups = {group.name: find_classes(dataset.classes or (), group.classes) for group in method.groups}
        return SetEvaluation(dataset, tests, risk, groups, self.kind == "labels")

    def report(self, study: Study) -> Report:
        from riskfit.reports.sets import SetReport

        return SetReport(study)


class Multilabel(Classification):
    """Any number of true labels a row."""

    kind = "labels"

    def from_table(self, table: Table, columns: Columns) -> Dataset:
        return tables.labels_of(table, columns)
