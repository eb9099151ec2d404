"""CSV and its kin."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.errors import InputError
from riskfit.tables.grid import MAX_CELLS, MAX_ROWS, ROWS, Grid, check_size, gather
from riskfit.tables.layout import HEAD_ROWS, find_header

_NOT_TEXT = re.compile(r"[\x01-\x08]|^\W*(%PDF|<\?xml|<html|<!doctype|<table)", re.IGNORECASE)
_BLOCK = 2_000_000  # characters


def split_text(path: Path, text: str, expect: Sequence[str], separator: str = "") -> tuple[Grid, str]:
    """The cells, and the separator: the one given, declared in the file, or that fits best."""
    check_size(path, text.count("\n") - 1, MAX_ROWS, "rows")
    stream = io.TextIOWrapper(
        io.BytesIO(text.encode()), "utf-8", newline=""
    )  # StringIO takes 4 bytes a letter
    head = list(islice(filter(str.strip, stream), HEAD_ROWS))
    if _NOT_TEXT.search("".join(head)):
        raise InputError(f"{path} is not a table that riskfit can read. Save it as CSV UTF-8 or as .xlsx.")
    stream.seek(0)
    if declared := re.match(r'"?sep=([^\w\r\n"])', "".join(head[:1]), re.IGNORECASE):
        stream.readline()
        separator = declared[1]
    separator = separator or max("\t;,|", key=lambda mark: _fit(head, mark, expect))
    check_size(path, text.count(separator), MAX_CELLS, "cells")
    return gather(path, _blocks(path, stream, separator, line=2 if declared else 1)), separator


def _fit(head: list[str], separator: str, expect: Sequence[str]) -> tuple[int, int]:
    """How well a separator splits these lines: the expected names found, then the cells that look whole."""
    rows = [next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)) for line in head]
    header = find_header(rows, expect)
    cells = [cell for row in rows[header.row :] for cell in row[: len(header.names)]]
    broken = re.compile(r'[\t;|"]|\D,|,\D|,.*,')
    return header.fit[0], sum(not broken.search(cell.strip()) for cell in cells)


def _blocks(
    path: Path, stream: TextIO, separator: str, line: int
) -> Iterator[tuple[np.ndarray, pa.ListArray]]:
    while block := stream.readlines(_BLOCK):
        if not any('"' in text for text in block):  # quicker, as no cell becomes a Python object
            yield line + np.arange(len(block)), pc.split_pattern(pa.array(block), separator)
            line += len(block)
            continue
        # A quoted cell may run on past the block.
        reader = csv.reader(chain(block, stream), delimiter=separator, skipinitialspace=True, strict=True)
        lines, rows = [], []
        try:
            while reader.line_num < len(block):
                lines.append(line + reader.line_num)
                rows.append(next(reader))
        except csv.Error:
            raise InputError(
                f'{path}, line {lines[-1]}: a cell opens with a quotation mark (") but does not end in one. '
                "Remove the mark, or save the table again from a spreadsheet."
            ) from None
        yield np.array(lines), pa.array(rows, ROWS)
        line += reader.line_num
