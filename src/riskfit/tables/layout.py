"""Which row names the columns, and which rows below it are plans."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.errors import InputError
from riskfit.tables.cells import BLANKS, Cells, mask, matches, one_of, unmarked
from riskfit.tables.dates import looks_like_date
from riskfit.tables.grid import Grid
from riskfit.tables.names import normal_name
from riskfit.tables.table import Table, line_list

log = logging.getLogger(__name__)

HEAD_ROWS = 60  # the header is among this many rows
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d\s.,:/'’-]*([eE][-+]?\d+)?\s*%?")
_UNIT = re.compile(r"[(\[].*[)\]]|%|°|deg|[mc]m\^?[23²³]?|1/mm|cc|MU|MV|c?Gy|s|min|[Uu]nits?:?")
_SUMMARY = (
    r"(?i)((grand|sub|overall|column) ?)?(totals?|totale|totaal|sum|summe|gesamt|mean|average|avg|mittelwert"
    r"|durchschnitt|moyenne|promedio|gemiddelde|median|minimum|maximum|summary|overall|count"
    r"|standard deviation|st(d|and)?\.? ?dev\.?)"
    r"( (of )?(all|plans|values?|gpr|rate|\d{4}))* ?(\(.*\)|:.*|=.*|± ?sd)?"
)
_SHORT_SUMMARY = r"(?i)(min|max|sd|std|n)[.:]?"  # also names and initials, so only beside another summary
_FOOT_ROWS = 20


@dataclass(frozen=True)
class Header:
    row: int
    names: list[str]
    fit: tuple[int, int]  # how many cells are expected names, and how many could be names at all


def find_header(rows: Sequence[Sequence[str]], expect: Sequence[str]) -> Header:
    """The first of the rows that look most like column names."""
    wanted = set(map(normal_name, expect))
    best = Header(0, [], (0, 0))
    for place, row in enumerate(rows):
        names = [" ".join(cell.split()) for cell in row]
        labels = [name for name in names if not is_value(name)]
        if labels and labels[0].endswith(":") and not labels[-1].endswith(":"):
            labels = labels[:1]  # "Machine:, TB1, Exported by:, AB" is a title
        fit = (len(wanted.intersection(map(normal_name, names))), len(set(labels)))
        # Of a header in two rows, the lower names the columns that the upper only groups.
        fills_gaps = any(name and not upper for name, upper in zip(names, best.names, strict=False))
        lower = place == best.row + 1 and fills_gaps and len(labels) == sum(map(bool, names))
        if fit > best.fit or (fit == best.fit and lower):
            best = Header(place, names, fit)
    return best


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell)) or cell.lower() in BLANKS


def to_table(
    path: Path, grid: Grid, expect: Sequence[str], separator: str = "", typed: np.ndarray | None = None
) -> Table:
    """The plans under a grid's header. `typed` marks a workbook's number cells by line and column."""
    if not len(grid.lines):
        raise InputError(f"{path} is empty. It needs a row of column names, and a row for each plan.")
    header = _header(path, grid, expect)
    body = np.arange(len(grid.lines)) > header.row
    body &= ~_repeated_headers(path, grid, header, body)
    summaries = _summaries(grid, body)
    other = summaries | _notes(grid, body) | _fillers(grid, header, body)
    if other.any():
        log.warning(
            "%s: left out %s (summaries, notes or units, not plans).", path, line_list(grid.lines[other])
        )
    body &= ~other
    if not body.any():
        raise InputError(f"{path} has column names but no plans. Add a row for each plan.")
    if separator:
        _check_lengths(path, grid, header, body, separator)

    rows, summed = np.flatnonzero(body), np.flatnonzero(summaries)
    unbroken = rows[-1] - rows[0] + 1 == len(rows)
    names: list[str] = []
    cells: list[Cells] = []
    totals: list[Cells] = []
    for place, name in enumerate(unmarked(pa.array(header.names)).to_pylist()):
        column = grid.columns[place]
        text = column[rows[0] : rows[-1] + 1] if unbroken else column.filter(body)
        repeat = any(
            name == known and text.equals(kept.text) for known, kept in zip(names, cells, strict=True)
        )
        if not repeat and (name or pc.any(pc.not_equal(text, "")).as_py()):
            names.append(name)
            cells.append(Cells(text, False if typed is None else typed[grid.lines[rows] - 1, place]))
            totals.append(Cells(column.take(summed)))
    table = Table(path, names, [column.without_dittos() for column in cells], grid.lines[rows], separator)
    table.summaries = Table(path, names, totals, grid.lines[summed], separator) if len(summed) else None
    return table


def _header(path: Path, grid: Grid, expect: Sequence[str]) -> Header:
    rows = grid.rows(np.arange(min(HEAD_ROWS, len(grid.lines))))
    header = find_header(rows, expect)
    if not header.fit[0]:  # a plan must not pass for the header, or messages would list its cells as columns
        values = [name for name in header.names if _VALUE.fullmatch(name) or looks_like_date(name)]
        as_wide = [
            row for row in rows[: header.row] if sum(map(bool, row)) >= max(3, grid.filled[header.row])
        ]
        below_plans = any(_VALUE.fullmatch(cell) for row in as_wide if ":" not in row[0] for cell in row)
        like_names = all(re.fullmatch(r"\d\d?(/\d|%)?", value) for value in values)  # such as 3/2
        if below_plans or len(values) >= header.fit[1] or not like_names:
            raise InputError(f"{path} has no row of column names. Add one above the first plan.")
    # In a header of two rows, a cell merged over both has its text in the upper one.
    above = [" ".join(cell.split()) for cell in rows[header.row - 1]]
    touching = header.row and grid.lines[header.row] - grid.lines[header.row - 1] == 1
    if touching and sum(map(bool, above)) > 1 and not any(":" in c or _VALUE.fullmatch(c) for c in above):
        return replace(header, names=[name or upper for name, upper in zip(header.names, above, strict=True)])
    return header


def _repeated_headers(path: Path, grid: Grid, header: Header, body: np.ndarray) -> np.ndarray:
    """The header again, as after a page break or where exports were joined."""
    names = [normal_name(name) for name in header.names]
    first = next(place for place, name in enumerate(names) if name)
    places = np.flatnonzero(body & one_of(grid.columns[first], {*header.names} - {""}))
    repeated = np.zeros_like(body)
    for place, row in zip(places, grid.rows(places), strict=True):
        again = [normal_name(cell) for cell in row]
        repeated[place] = again == names
        if again != names and 2 * len(set(again) & set(names) - {""}) > max(header.fit[1], 2):
            raise InputError(
                f"{path}, line {grid.lines[place]}: a second header row differs from the first, on line "
                f"{grid.lines[header.row]}. Put all plans under one header, or in separate files."
            )
    return repeated


def _summaries(grid: Grid, body: np.ndarray) -> np.ndarray:
    """Rows of nothing but numbers and a label such as Mean or Total."""
    first = grid.columns[0]
    for column in grid.columns[1:]:
        empty = pc.equal(first, "")
        if not pc.any(empty).as_py():
            break
        first = pc.if_else(empty, column, first)
    opens = body & matches(first, _SUMMARY)
    candidates = opens | matches(first, _SHORT_SUMMARY)
    candidates[-_FOOT_ROWS:] = True  # there the label may stand in any column
    places = np.flatnonzero(body & candidates)
    sure, short = np.zeros_like(body), np.zeros_like(body)
    for place, row in zip(places, grid.rows(places), strict=True):
        labels = [cell for cell in row if not is_value(cell)]
        if len(labels) == 1 and not any(map(looks_like_date, row)):
            if re.fullmatch(_SUMMARY, labels[0]):  # further along the row, a repeated word is a category
                sure[place] = opens[place] or one_of(grid.columns[row.index(labels[0])], {*labels}).sum() == 1
            short[place] = bool(re.fullmatch(_SHORT_SUMMARY, labels[0]))
    sure[-1] |= opens[-1]
    places = np.flatnonzero(sure | short)
    for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
        sure[run] = sure[run].any()
    return sure | _unlabelled_summary(grid, body)


def _unlabelled_summary(grid: Grid, body: np.ndarray) -> np.ndarray:
    """A last row of numbers, set apart by a blank line, that alone has nothing in the first column."""
    found = body & mask(pc.equal(grid.columns[0], ""))
    apart = body.sum() > 2 and grid.lines[-1] - grid.lines[-2] > 1
    alone = found[-1] and found.sum() == 1
    return found & bool(apart and alone and all(map(is_value, grid.rows(np.array([len(body) - 1]))[0])))


def _notes(grid: Grid, body: np.ndarray) -> np.ndarray:
    """Remarks and headings, such as "Exported on ...". A plan with only its ID filled in is not one."""
    found = np.zeros_like(body)
    full = body & (grid.filled > 2)
    places = np.flatnonzero(body & (grid.filled <= 2))
    if not full.any() or not len(places):
        return found
    for column in grid.columns[::-1]:  # so that a row's first cell has the last word
        cells = column.take(places)
        used = mask(pc.not_equal(cells, ""))
        if used.any():
            gaps = pc.count_substring(column, " ").to_numpy()
            wordy = (gaps[places] > gaps[full].max()) & (grid.filled[places] == 1)
            found[places[used]] = (wordy | matches(cells, r"[#*] .*|.*:|[-=_*`~]{3,}"))[used]
    return found


def _fillers(grid: Grid, header: Header, body: np.ndarray) -> np.ndarray:
    """A row of units under the header, and rows of nothing but dashes or the errors of unused formulas."""
    places = np.flatnonzero(body)
    for column in grid.columns:
        places = places[one_of(column.take(places), BLANKS)] if len(places) else places
    found = np.zeros_like(body)
    found[places] = True
    for row in grid.rows(np.flatnonzero(body[: header.row + 2])):
        found[header.row + 1] = all(cell.lower() in BLANKS or _UNIT.fullmatch(cell) for cell in row)
    return found


def _check_lengths(path: Path, grid: Grid, header: Header, body: np.ndarray, separator: str) -> None:
    """A row longer than the header has a stray separator, which moves values to the wrong columns."""
    width = grid.lengths[header.row]
    named = max(place for place, name in enumerate(header.names) if name) + 1
    spilt = np.zeros_like(body)
    for column in grid.columns[named:]:
        spilt |= mask(pc.not_equal(column, ""))
    regular = body & (grid.lengths == width)
    last_may_be_empty = width > named or (regular & mask(pc.equal(grid.columns[named - 1], ""))).any()
    if last_may_be_empty and 2 * regular.sum() > body.sum():  # then what spills over may be an empty cell
        spilt[:] = True
    rows = np.flatnonzero(body & spilt & (grid.lengths > width))
    if len(rows):
        raise InputError(
            f"{path}, line {grid.lines[rows[0]]}: {grid.lengths[rows[0]]} cells, but the header has {width}. "
            f"Put cells that hold {separator!r} in double quotes, or name the extra column."
        )
