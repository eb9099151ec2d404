"""A user's table as a dataset."""

from pathlib import Path
from typing import Literal

from riskfit.component import Component
from riskfit.data.cohort import Cohort
from riskfit.data.examples import Examples
from riskfit.data.labelled import table_examples
from riskfit.data.marks import spot_check_marks
from riskfit.tables import DAY_FIRST, Roles, Table, assign_roles, read_table


class TableDataset(Component):
    path: Path
    target: str
    id: str | None
    features: list[str] | None
    group: str | None
    date_order: Literal["dmy", "mdy"] | None

    def _read(self) -> tuple[Table, Roles]:
        table = read_table(self.path, expect=[self.target])
        return table, assign_roles(table, self.target, self.id, self.group, self.features)

    def cohort(self, threshold: float) -> Cohort:
        table, roles = self._read()
        day_first = DAY_FIRST.get(self.date_order)
        marks = spot_check_marks(table, roles.date, day_first)
        unbiased, asked = True if marks is None else marks != 0, self.features is not None
        return Cohort.from_table(
            table, roles, threshold, unbiased=unbiased, keep_patchy=asked, day_first=day_first
        )

    def examples(self) -> Examples:
        return table_examples(*self._read(), DAY_FIRST.get(self.date_order))
