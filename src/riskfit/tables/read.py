"""From a file to a table. The content tells the format, whatever the file is called."""

from collections.abc import Sequence
from pathlib import Path

from riskfit.errors import InputError
from riskfit.tables.delimited import split_text
from riskfit.tables.layout import to_table
from riskfit.tables.table import Table
from riskfit.tables.text import decode, read_bytes
from riskfit.tables.workbook import read_workbook


def read_table(path: Path, expect: Sequence[str] = (), encoding: str | None = None) -> Table:
    """Read a text table or a workbook.

    Args:
        path: the file.
        expect: column names that help to find the header row and the sheet.
        encoding: of a text file, such as "cp932". By default Unicode, else this computer's Windows code page.

    Example:
        rates = read_table(Path("qa.csv"), expect=["GPR"]).rates("GPR")
    """
    path = Path(path)
    content = read_bytes(path)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls workbook or has a password. Save it as plain .xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(path, content, expect)
    grid, separator = split_text(path, decode(path, content, encoding), expect)
    return to_table(path, grid, expect, separator)
