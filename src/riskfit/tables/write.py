"""CSV that is safe to open in a spreadsheet."""

import io
import re
import sys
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
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale
        sys.stdout.write(text)
    else:
        write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel needs the mark to see UTF-8


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    value = value.replace("\r\n", "\n").replace("\r", "\n")  # left unquoted, it would start a new row
    return "'" + value if _NEEDS_MARK.match(value) else value
