"""The dates of a log's measurements."""

import numpy as np

from riskfit.errors import InputError
from riskfit.tables import Table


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
