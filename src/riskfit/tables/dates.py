"""Dates as people write them. The order of day and month is never guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd

from riskfit.tables.names import words
from riskfit.tables.numbers import Reading

_CLOCK = re.compile(
    r"(?:T|,? +(?:at )?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?(?:[+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"((?:19|20)\d\d)(?:[-/. 年년]+(\d\d?)[-/. 月월]+(\d\d?)[.日일]?|(\d\d)(\d\d))")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_SERIAL = re.compile(r"[3-6]\d{4}([.,]\d+)?")  # a date cell that lost its format: days since 1899-12-30
_MONTHS = [
    *("jan|ene|gen", "feb|fev", "mar|mrz|mrt", "apr|avr|abr", "may|mai|mei|mag", "jun|juin|giu"),
    *("jul|juil|lug", "aug|aou|ago", "sep|set", "oct|okt|ott", "nov", "dec|dez|dic"),
]


@dataclass(frozen=True)
class Dates:
    """A column read both ways, NaT where a way makes no date."""

    day_first: np.ndarray
    month_first: np.ndarray
    filled: np.ndarray
    dotted: bool  # 01.02.2024 is day first wherever it is written

    @property
    def orders(self) -> set[bool]:
        """The values of `day_first` that some cell needs."""
        dmy, mdy = ~np.isnat(self.day_first), ~np.isnat(self.month_first)
        needed = {order for order, cells in ((True, dmy & ~mdy), (False, mdy & ~dmy)) if cells.any()}
        return needed or ({True} if self.dotted else set())

    @property
    def ambiguous(self) -> bool:
        return not self.orders and bool(np.any(self.day_first.view("i8") != self.month_first.view("i8")))

    def settle(self, orders: set[bool]) -> Reading:
        dmy, mdy = self.day_first, self.month_first
        unreadable = self.filled & np.isnat(dmy) & np.isnat(mdy)
        values = np.where(dmy == mdy, dmy, np.datetime64("NaT", "s"))
        if not orders:
            fault = "could have the day or the month first. Give --date-order dmy or --date-order mdy"
        elif len(orders) == 2:
            fault = "is among dates with the day first and the month first. Write them all like 2024-01-31"
        else:
            values, first = (dmy, "day") if True in orders else (mdy, "month")
            fault = f"is not a date with the {first} first. Correct it, or change --date-order"
        faults = {
            "is not a date. Write it like 2024-01-31, or leave the cell empty": unreadable,
            fault: self.filled & np.isnat(values) & ~unreadable,
        }
        return Reading(values, faults)


def parse_dates(strings: np.ndarray) -> Dates:
    codes, distinct = pd.factorize(strings)
    both = pd.DatetimeIndex([moment for text in distinct for moment in _moments(text)])
    dmy, mdy = both.as_unit("s").to_numpy().reshape(-1, 2)[codes].T
    marks = {found[2] for text in distinct[:1000] if (found := _YEAR_LAST.match(text))}
    return Dates(dmy, mdy, strings != "", marks == {"."})


def looks_like_date(text: str) -> bool:
    """Whether a cell is a date on its face; a bare number is not."""
    return not re.fullmatch(r"[\d]+([.,]\d+)?", text) and any(_moments(text))


def _moments(text: str) -> list[datetime | None]:
    """The cell read day first and month first. A time zone is dropped, to keep the clinic's own day."""
    clock = _CLOCK.search(text)
    if not clock:
        return _days(text)
    hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
    if clock[4]:
        hour = hour % 12 + 12 * (clock[4].lower() == "p")
    time = timedelta(hours=hour, minutes=minute, seconds=second)
    return [day and day + time for day in _days(text[: clock.start()])]


@lru_cache(maxsize=16384)
def _days(text: str) -> list[datetime | None]:
    if found := _YEAR_FIRST.fullmatch(text):
        return [_day(*filter(None, found.groups()))] * 2
    if found := _YEAR_LAST.fullmatch(text):
        first, _, second, year = found.groups()
        return [_day(year, second, first), _day(year, first, second)]
    if _SERIAL.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * 86400)
        return [datetime(1899, 12, 30) + timedelta(seconds=seconds)] * 2
    numbers = re.findall(r"\d+", text)
    names = words(text).split() if len(numbers) == 2 and len(text) < 40 else []
    months = [n for name in names for n, month in enumerate(_MONTHS, 1) if re.match(month, name)]
    if months:  # the last, since a weekday such as "mardi" comes first
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return [_day(year, str(months[-1]), day)] * 2
    return [None, None]


def _day(year: str, month: str, day: str) -> datetime | None:
    century = 0 if len(year) != 2 else 2000 if year < "69" else 1900
    with suppress(ValueError, OverflowError):
        if 1900 <= century + int(year) <= 2200:
            return datetime(century + int(year), int(month), int(day))
    return None
