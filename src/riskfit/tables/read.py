"""From a file to a table. The content tells the format, whatever the file is called."""

import logging
from collections.abc import Sequence
from pathlib import Path

from riskfit.tables.delimited import split_text
from riskfit.tables.layout import to_table
from riskfit.tables.table import Table
from riskfit.tables.text import decode, read_bytes
from riskfit.tables.workbook import WORKBOOK_STARTS, read_workbook

log = logging.getLogger(__name__)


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
    if content.startswith(WORKBOOK_STARTS):
        if encoding:
            log.warning(
                "%s is a workbook, which states its own encoding, so %s was not used.", path, encoding
            )
        return read_workbook(path, content, expect)
    grid, separator = split_text(path, decode(path, content, encoding), expect)
    return to_table(path, grid, expect, separator)
