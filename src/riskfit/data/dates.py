"""The dates of a log's measurements."""

import numpy as np

from riskfit.errors import InputError
from riskfit.tables import Table
from riskfit.tables.table import line_list


def readable_dates(table: Table, column: str | None, day_first: bool | None) -> np.ndarray | None:
    """Days, for uses that can do without them: None unless they can be read with certainty."""
    try:
        dates = table.dates(column, day_first) if column else None
    except InputError:
        return None
    return None if dates is None or np.isnat(dates).all() else dates.astype("datetime64[D]")


def last_day(dates: np.ndarray) -> str:
    """The latest date that is not far beyond the rest, as a mistyped year would be."""
    days = np.sort(dates[~np.isnat(dates)])
    earlier, late = (days[int(share * (len(days) - 1))] for share in (0.85, 0.95))
    return str(days[days <= late + (late - earlier)][-1])


def times(table: Table, column: str | None, day_first: bool | None) -> np.ndarray:
    """Values that sort in time order: a column's dates or numbers, or without one the rows' lines."""
    if column is None:
        return table.lines
    counted = table.is_numeric(column) and not table.is_date(column)
    values = table.numbers(column) if counted else table.dates(column, day_first)
    if (blank := np.isnan(values)).any():
        raise InputError(
            f"{table.path}: '{column}' is blank on {line_list(table.lines[blank])}. Fill it in, or split otherwise."
        )
    return values
