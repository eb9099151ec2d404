"""A user's table as a dataset."""

from pathlib import Path
from typing import Literal

from riskfit.component import Component
from riskfit.data.cohort import Cohort
from riskfit.data.examples import Examples
from riskfit.data.labelled import table_examples
from riskfit.tables import Roles, Table, assign_roles, read_table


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
        return Cohort.from_table(
            table,
            roles,
            threshold,
            unbiased=table.flags("spot_check") != 0 if table.has("spot_check") else True,
            keep_patchy=self.features is not None,
            day_first=self.date_order == "dmy" if self.date_order else None,
        )

    def examples(self) -> Examples:
        return table_examples(*self._read())
