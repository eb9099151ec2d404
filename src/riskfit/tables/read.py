"""From a file to a table. The content tells the format, whatever the file is called."""

from collections.abc import Sequence
from pathlib import Path

from riskfit.errors import InputError
from riskfit.tables.delimited import read_delimited
from riskfit.tables.grid import MAX_BYTES, check_size
from riskfit.tables.table import Table
from riskfit.tables.workbook import read_workbook


def read_table(path: Path, expect: Sequence[str] = ()) -> Table:
    """Read a CSV, TSV or .xlsx file. The column names in `expect` help to find the header row and sheet."""
    path = Path(path)
    try:
        check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the path of a CSV or .xlsx file."
        ) from None
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls workbook or has a password. Save it as plain .xlsx or CSV.")
    read = read_workbook if content.startswith(b"PK\x03\x04") else read_delimited
    return read(path, content, expect)
