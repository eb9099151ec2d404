"""Radiotherapy QA as a task: passing rates, read by the column rules of a QA log."""

from typing import Literal

from pydantic import Field

from riskfit.clinic.cohort import Cohort
from riskfit.clinic.marks import spot_check_marks
from riskfit.clinic.report import TriageReport
from riskfit.data.dataset import Dataset
from riskfit.data.task import Columns
from riskfit.errors import InputError
from riskfit.experiment.task import Regression
from riskfit.reports.study import Report, Study
from riskfit.tables import DAY_FIRST, Table, assign_roles

_OTHER = "For another target, use task=regression"


class QA(Regression):
    noun = "plan"

    threshold: float = Field(gt=1, le=100)
    fails: Literal["below"]

    def __init__(self, threshold: float | None, fails: str, **others: object) -> None:
        if threshold is None or not 1 < threshold <= 100 or fails != "below":
            raise InputError(
                f"Under task=qa a plan fails below a threshold above 1 and up to 100, such as 95. {_OTHER}."
            )
        super().__init__(threshold=threshold, fails=fails, **others)

    def from_table(self, table: Table, columns: Columns) -> Dataset:
        if len(columns.targets) > 1:
            raise InputError(f"task=qa takes one column of passing rates. {_OTHER}.")
        roles = assign_roles(
            table,
            columns.targets[0],
            columns.id,
            columns.group,
            columns.inputs,
            drop=columns.drop,
            keep=columns.keep,
        )
        day_first = DAY_FIRST.get(columns.date_order)
        marks = spot_check_marks(table, roles.date, day_first)
        try:
            table.rates(roles.target)
        except InputError as error:
            raise InputError(f"{error} If it holds no passing rates, use task=regression.") from error
        return Cohort.from_table(
            table,
            roles,
            self.threshold,
            unbiased=True if marks is None else marks != 0,
            given=bool(columns.predicted),
            day_first=day_first,
        )

    def completed(self, dataset: Dataset) -> Dataset:
        if not isinstance(dataset, Cohort):
            raise InputError(f"task=qa needs a table of plans. {_OTHER}.")
        return super().completed(dataset)

    def report(self, study: Study) -> Report:
        return TriageReport(study)
