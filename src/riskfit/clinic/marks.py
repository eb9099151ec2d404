"""A log's `spot_check` column: yes or no for each plan since triage began, and blank before."""

import numpy as np

from riskfit.data.dates import readable_dates
from riskfit.errors import InputError
from riskfit.plans.columns import SPOT_CHECK_COLUMN
from riskfit.tables import Table


def spot_check_marks(table: Table, dated: str | None, day_first: bool | None) -> np.ndarray | None:
    """1 for a spot check, 0 for a plan that triage chose, NaN for one from before; None without the column."""
    if not table.has(SPOT_CHECK_COLUMN):
        return None
    marks, dates = table.flags(SPOT_CHECK_COLUMN), readable_dates(table, dated, day_first)
    blank = np.isnan(marks)
    if blank.all():
        return marks
    if dates is None:  # the rows may run either way in time, so only a blank between two marks is certain
        late = blank & np.maximum.accumulate(~blank) & np.maximum.accumulate(~blank[::-1])[::-1]
    else:
        late = blank & (dates > np.sort(dates[~blank])[0])
    if late.any() and not (marks == 0).any():
        raise InputError(
            f"{table.path}, line {table.lines[late][0]}: {SPOT_CHECK_COLUMN} is blank after triage began. A blank "
            "means before triage: write no for each plan since then that was not a spot check."
        )
    return marks if dates is None else np.where(late, 0, marks)
