"""Numbers as people write them, and passing rates."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.tables.cells import BLANKS, Cells, mask, matches, one_of, unmarked

_NO_NUMBER = BLANKS | {"none", "missing", "unknown", "not measured"}
_NO_NUMBER_FAULT = "is not a number. Correct it, or leave the cell empty"
_NO_RATE = (
    "is not a number. Write the measured rate alone, with no verdict, bound or footnote. Leave the cell empty "
    "only if nothing was measured"
)
_UNIT = r"%|°|deg|[mc]m[23²³]?|cc|MU|c?Gy|s"
_GAP = "[ \u00a0\u202f\u2009'’]"  # between thousands
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234: a thousand times more in one country than in the next


def _style(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:[{thousands}]|{_GAP})\d{{3}})+"
    return rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Reading:
    """A column's values, NaN where blank or faulty, and the faulty cells by what is wrong with them."""

    values: np.ndarray
    faults: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Numbers:
    """What a column says by itself. Its `unsure` cells, read as decimals here, may need the file's help."""

    values: np.ndarray
    unreadable: np.ndarray
    percent: np.ndarray
    unsure: dict[str, np.ndarray]  # by mark: the cells like 1.234 or 1,234
    marks: set[str]  # the decimal marks of the other cells

    @property
    def mostly(self) -> bool:
        count = np.count_nonzero(~np.isnan(self.values))
        return bool(count and count >= self.unreadable.sum())

    def settle(self, marks: set[str]) -> Reading:
        """The values, given the decimal marks in use."""
        values = self.values.copy()
        faults = {_NO_NUMBER_FAULT: self.unreadable}
        for mark, cells in self.unsure.items():
            if len(marks) != 1:
                cure = (
                    f"could have a decimal mark or a thousands separator. Write 1{mark}234 as 1234 or as "
                    f"1{mark}2340, or save the table as .xlsx with number cells"
                )
                faults[cure] = cells
                values[cells] = np.nan
            elif mark not in marks:
                values[cells] = np.rint(values[cells] * 1000)
        return Reading(values, faults)


def parse_numbers(cells: Cells) -> Numbers:
    text = cells.text
    if cells.boolean:
        text = pc.replace_substring(pc.replace_substring(text, "True", "1"), "False", "0")
    nowhere = np.zeros(len(text), bool)
    percent, blank, comma = nowhere, nowhere, nowhere
    values = _cast(text)
    if values is None:  # blanks and decimal commas are common enough to deserve a quick way too
        blank = one_of(text, _NO_NUMBER)
        text = pc.if_else(pa.array(blank), "nan", text)
        comma = mask(pc.match_substring(text, ","))
        values = _cast(pc.replace_substring(text, ",", "."))
    if values is None:
        text, percent = _bare(text)
        values, comma = _cast_any(text)
        unreadable = ~np.isfinite(values) & ~blank
    else:
        unreadable = np.isinf(values)
    values = np.where(unreadable, np.nan, values)

    written = ~np.isnan(values) & np.logical_not(cells.typed)
    size = np.abs(values).clip(max=1000)
    unsure = written & (size >= 1) & (size < 1000) & (np.abs(size * 1000 - np.rint(size * 1000)) < 1e-6)
    if unsure.any():
        unsure[unsure] = matches(text.filter(unsure), _EITHER)
    telling = written & ~unsure & (values != np.floor(values))
    if not telling.any():  # 2,0 and 1,234,567 tell too
        telling = written & ~unsure & mask(pc.match_substring_regex(text, "[.,]"))
    by_mark = {".": ~comma, ",": comma}
    return Numbers(
        values,
        unreadable,
        percent,
        unsure={mark: unsure & used for mark, used in by_mark.items() if (unsure & used).any()},
        marks={mark for mark, used in by_mark.items() if (telling & used).any()},
    )


def _cast(text: pa.ChunkedArray) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        pc.cast(text[:20], pa.float64())  # a cast that fails is slow, so fail early
        return pc.cast(text, pa.float64()).to_numpy()
    return None


def _bare(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """The cells without the column's unit, and which were percentages. A second unit stays, unreadable."""
    text = pc.replace_substring(unmarked(text), "−", "-")
    # Not by NFKC, which makes a digit of a footnote's ¹.
    if mask(pc.match_substring_regex(text, "[０-９％]")).any():
        for wide, plain in zip("０１２３４５６７８９．，－％", "0123456789.,-%", strict=True):
            text = pc.replace_substring(text, wide, plain)
    text = pc.replace_substring_regex(text, r"^% ?(\d.*)", r"\1%")  # as in Turkish
    percent = mask(pc.ends_with(text, "%"))
    units = pc.struct_field(pc.extract_regex(text, rf"^[^\pL]*\d[\s\pZ]*(?P<unit>{_UNIT})$"), 0).drop_null()
    if len(units):
        counts = pc.value_counts(units).to_pylist()
        unit = max(counts, key=lambda entry: entry["counts"])["values"]
        text = pc.replace_substring_regex(text, rf"[\s\pZ]*{unit}$", "")
    return text, percent


def _cast_any(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Read each cell in the style that fits it: the values, and where the decimal mark is a comma."""
    point, comma = matches(text, _style(".", ",")), matches(text, _style(",", "."))
    comma = np.where(point & comma, mask(pc.match_substring(text, ",")), comma)
    as_point = pc.replace_substring(text, ",", "")
    as_comma = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    plain = pc.replace_substring_regex(pc.if_else(pa.array(comma), as_comma, as_point), _GAP, "")
    return pc.cast(pc.if_else(pa.array(point | comma), plain, "nan"), pa.float64()).to_numpy(), comma


def as_quantities(reading: Reading, percent: np.ndarray, named_percent: bool) -> Reading:
    """45% is 0.45, as in a spreadsheet, unless the column's name or its other cells count in percent."""
    values = reading.values
    if not percent.any() or named_percent or (np.abs(values[~percent]) > 1).any():
        return reading
    return Reading(np.where(percent, np.round(values / 100, 15), values), reading.faults)


def as_rates(reading: Reading, percent: np.ndarray, error_codes: bool) -> Reading:
    """Passing rates on 0..100. Cells without a % sign share one scale: that of most of them."""
    values = reading.values
    small, large = ~percent & (values > 0) & (values <= 1), ~percent & (values > 1) & (values <= 100)
    fractions = small.sum() > large.sum()
    outside = (values < 0) | (values > 100)
    faults = {
        "may stand for no result. Leave the cell empty, or write 0% if no point passed": (
            ~percent & (values == 0)
        ),
        f"is not on the scale of the other rates, 0 to {1 if fractions else 100}. "
        "Put all on one scale, or write it with a % sign": large if fractions else small,
    }
    rates = np.where(small, np.round(values * 100, 12), values)  # 0.57 * 100 falls short of 57
    rates[np.any([outside, *faults.values()], axis=0)] = np.nan
    if not error_codes:
        faults["is not a passing rate from 0 to 100. If it is an error code, leave the cell empty"] = outside
    for fault, cells in reading.faults.items():
        faults[_NO_RATE if fault == _NO_NUMBER_FAULT else fault] = cells
    return Reading(rates, faults)
