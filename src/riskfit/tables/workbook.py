"""Excel workbooks."""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from riskfit.errors import InputError
from riskfit.tables.grid import MAX_BYTES, ROWS, check_size, gather
from riskfit.tables.layout import HEAD_ROWS, find_header, to_table
from riskfit.tables.names import normal_name
from riskfit.tables.table import Table

log = logging.getLogger(__name__)


def read_workbook(path: Path, content: bytes, expect: Sequence[str]) -> Table:
    import openpyxl  # slow to load, and most tables are CSV

    typed: list[bytes] = []
    try:
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes unpacked")
            book = openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=True, keep_links=False
            )
            grid = gather(path, _blocks(_choose_sheet(path, book.worksheets, expect), typed))
    except (InputError, MemoryError):
        raise
    except Exception:  # openpyxl lets through whatever the zip and XML libraries raise
        raise InputError(
            f"{path} is damaged or is no Excel workbook. Save it again as .xlsx or CSV."
        ) from None
    width = len(grid.columns)
    numbers = np.frombuffer(b"".join(row[:width].ljust(width, b"\0") for row in typed), bool)
    return to_table(path, grid, expect, typed=numbers.reshape(len(typed), width))


def _choose_sheet(path: Path, sheets: list[Any], expect: Sequence[str]) -> Any:
    """The visible sheet with the best header. Messages number the sheets, whose titles may name patients."""
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    headers = {}
    for number, sheet in enumerate(visible, 1):
        sheet.reset_dimensions()  # some programs state the wrong size, which would cut the table short
        rows = list(islice(filter(any, ([_text(cell) for cell in row] for row in sheet.rows)), HEAD_ROWS))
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
        log.warning("%s: read sheet %d of %d, whose columns fit best.", path, best, len(visible))
    return visible[best - 1]


def _blocks(sheet: Any, typed: list[bytes]) -> Iterator[tuple[np.ndarray, pa.ListArray]]:
    """Blocks of rows as text. Notes in `typed`, row by row, which cells held numbers."""
    from riskfit.progress import progress_bar

    rows = sheet.rows
    with progress_bar("Reading the workbook", 0, " rows") as bar:
        while block := list(islice(rows, 500)):
            lines = len(typed) + 1 + np.arange(len(block))
            typed.extend(bytes(type(cell.value) is float for cell in row) for row in block)
            yield lines, pa.array([[_text(cell) for cell in row] for row in block], ROWS)
            bar.update(len(block))


def _text(cell: Any) -> str:
    """The cell as it would be shown with all its digits."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if type(value) in (int, float):
        percent, digits = _format(cell.number_format)
        if percent:
            return f"{value * 100:.15g}%"
        return str(int(value)).zfill(digits) if value % 1 == 0 else repr(value)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


@cache
def _format(code: str) -> tuple[bool, int]:
    """Whether a number format shows hundredths, and the digits it pads to. A quoted "%" is only a label."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].', "", code), len(code) if set(code) == {"0"} else 0
