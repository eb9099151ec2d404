"""Workbooks: .xlsx, .xls and .ods."""

import io
import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from riskfit.errors import InputError
from riskfit.tables.cell_formats import PERCENT, Place, open_formats
from riskfit.tables.cells import float_text
from riskfit.tables.grid import gather
from riskfit.tables.layout import HEAD_ROWS, find_header, to_table
from riskfit.tables.names import normal_name
from riskfit.tables.table import Table, line_list

log = logging.getLogger(__name__)

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BLOCK = 200_000  # cells


def read_workbook(path: Path, content: bytes, expect: Sequence[str]) -> Table:
    try:
        source = open_formats(path, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = []
        for entry in book.sheets_metadata:
            if entry.visible == SheetVisibleEnum.Visible and entry.typ == SheetTypeEnum.WorkSheet:
                source.check_extent(entry.name)
                sheets.append(book.get_sheet_by_name(entry.name, load_merged_cells=False))
        sheet = _choose_sheet(path, sheets, expect)
        formats = source.formats(sheet.name)
    except (InputError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # the zip, XML and Rust libraries raise many types, even outside Exception
        locked = isinstance(error, PasswordError) or "EncryptedPackage".encode("utf-16-le") in content
        fault = "has a password" if locked else "is damaged, or is no .xlsx, .xls or .ods workbook"
        raise InputError(f"{path} {fault}. Save it again as plain .xlsx or CSV.") from None

    typed = np.zeros([size + 1 for size in sheet.end or (0, 0)], bool)
    grid = gather(path, _blocks(sheet, formats.shown, typed))
    unsaved = np.unique([row + 1 for row, _ in formats.unsaved])
    _check_formulas(path, np.setdiff1d(unsaved, grid.lines))
    table = to_table(path, grid, expect, typed=typed)
    _check_formulas(path, np.intersect1d(unsaved, table.lines))  # those of a summary row do no harm
    return table


def _check_formulas(path: Path, lines: np.ndarray) -> None:
    if len(lines):
        raise InputError(
            f"{path}, {line_list(lines)}: a formula has no saved value. Open the workbook in Excel or "
            "LibreOffice, let it calculate, and save it."
        )


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """From the sheet's first row and column. calamine starts at the first row, but the first filled column."""
    if sheet.start:
        padding = [""] * sheet.start[1]
        yield from (padding + row for row in sheet.iter_rows()) if padding else sheet.iter_rows()


def _choose_sheet(path: Path, sheets: list[CalamineSheet], expect: Sequence[str]) -> CalamineSheet:
    """The sheet with the best header. Messages number the sheets, whose titles may name patients."""
    headers = {}
    for number, sheet in enumerate(sheets, 1):
        rows = list(islice(filter(any, (list(map(_text, row)) for row in _rows(sheet))), HEAD_ROWS))
        header = find_header(rows, expect)
        if header.row + 1 < len(rows):
            headers[number] = header
    best = max(headers, key=lambda number: headers[number].fit, default=1)
    names = {number: set(map(normal_name, header.names)) - {""} for number, header in headers.items()}
    alike = [number for number in names if headers[number].fit[0] == headers[best].fit[0]]
    alike = [number for number in alike if len(names[number] & names[best]) >= 0.8 * len(names[best])]
    if len(alike) > 1:
        raise InputError(
            f"{path}: sheets {' and '.join(map(str, alike))} each hold such a table. Copy all plans to one "
            "sheet and hide the others, or save the right sheet as CSV."
        )
    if len(headers) > 1:
        log.warning("%s: read sheet %d of %d, whose columns fit best.", path, best, len(sheets))
    return sheets[best - 1]


def _blocks(
    sheet: CalamineSheet, shown: dict[Place, int], typed: np.ndarray
) -> Iterator[tuple[np.ndarray, pa.ListArray]]:
    """Blocks of rows as they would be shown with all their digits. Marks the number cells in `typed`."""
    formats = np.zeros(typed.shape, np.int8)
    for (row, column), how in shown.items():
        if row < len(typed) and column < typed.shape[1]:
            formats[row, column] = min(how, 100)
    rows, width, start = _rows(sheet), typed.shape[1], 0
    while block := list(islice(rows, max(1, _BLOCK // width))):
        part, size = slice(start, start + len(block)), len(block) * width
        values = np.fromiter(chain.from_iterable(block), object, size)
        numbers = np.fromiter(map({float, int}.__contains__, map(type, values)), bool, size)
        typed[part], hows = numbers.reshape(-1, width), formats[part].ravel()
        plain = numbers & (hows == 0)
        rest = pa.array(map(_text, values[~plain], hows[~plain].tolist()), pa.string())
        text = pa.concat_arrays([float_text(values[plain].astype(float)), rest])
        order = np.where(plain, np.cumsum(plain) - 1, plain.sum() + np.cumsum(~plain) - 1)
        yield (
            1 + np.arange(part.start, part.stop),
            pa.ListArray.from_arrays(np.arange(0, size + 1, width), text.take(order)),
        )
        start = part.stop


def _text(value: Any, how: int = 0) -> str:
    if type(value) not in (int, float):
        return value if type(value) is str else str(value).removesuffix(" 00:00:00")
    if how == PERCENT:
        return f"{value * 100:.15g}%"
    return str(int(value)).zfill(how) if value % 1 == 0 else repr(value)
