"""CSV that is safe to open in a spreadsheet."""

import io
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from riskfit.files import write_text
from riskfit.tables.cells import FORMULA_START

_NEEDS_MARK = re.compile(rf"(?!-\d+(\.\d+)?\Z){FORMULA_START}|'+\d")


def write_csv(frame: pd.DataFrame, path: Path | None) -> None:
    """Write to `path`, whole or not at all, or to standard output. `read_table` undoes the marks for text."""
    safe = frame.rename(columns=_as_text)
    for place, kind in enumerate(frame.dtypes):
        if kind.kind in "OU":
            safe.isetitem(place, [_as_text(value) for value in frame.iloc[:, place].tolist()])
    text = safe.to_csv(index=False, lineterminator="\n")
    marked = text if text.isascii() else "\ufeff" + text  # Excel needs the mark to see UTF-8
    if path is not None:
        write_text(path, marked)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected to a new file on Windows, it is bound for Excel too. In a pipe, the mark would spoil a name.
        if sys.stdout.encoding.startswith("cp") and _is_new_file(sys.stdout):
            text = marked
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale
    sys.stdout.write(text)


def _is_new_file(stream: io.TextIOWrapper) -> bool:
    with suppress(OSError):
        status = os.fstat(stream.fileno())
        return stat.S_ISREG(status.st_mode) and not status.st_size
    return False


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    value = value.replace("\r\n", "\n").replace("\r", "\n")  # left unquoted, it would start a new row
    return "'" + value if _NEEDS_MARK.match(value) else value
