"""An array of numbers in a text file."""

import re
from pathlib import Path

import numpy as np

from riskfit.errors import InputError
from riskfit.tables.cells import Cells
from riskfit.tables.delimited import split_text
from riskfit.tables.grid import Grid
from riskfit.tables.layout import is_value, to_table
from riskfit.tables.table import Table
from riskfit.tables.text import decode, read_bytes

_COMMENT = re.compile(r"^[ \t]*#(?![A-Z]).*", re.MULTILINE)  # as numpy.savetxt writes; #N/A is a cell
_NUMBER = r"(?:[-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|nan|-?inf)"
_SPACED = re.compile(rf"^ *{_NUMBER}(?<!,) +{_NUMBER}(?: |\r?$)", re.MULTILINE | re.IGNORECASE)
_HEAD = 1_000_000  # characters


def read_numbers(path: Path, encoding: str | None = None) -> np.ndarray:
    """The numbers of a text file, by the rules of `read_table`. Spaces may separate them too.

    Under a row of column names the shape is (rows, columns), without a first column that only numbers the
    rows. With no names, a single row or column has one dimension, as from `numpy.loadtxt`.

    Example:
        read_numbers(Path("probabilities.csv"))  # "0,5;0,5" and "0.5 0.5" are both [0.5, 0.5]
    """
    path = Path(path)
    text = _COMMENT.sub("", decode(path, read_bytes(path), encoding))
    if not re.search("[\t;|]", text[:_HEAD]) and _SPACED.search(text[:_HEAD]):
        text = re.sub(r"(?<=\S) +(?=\S)", "\t", text)
    # Among bare numbers, a comma is a decimal mark wherever another separator is in use.
    first = text[:_HEAD].lstrip().partition("\n")[0].partition("\r")[0]
    bare = all(is_value(cell.strip('" ')) for cell in re.split("[\t;|,]", first))
    grid, separator = split_text(
        path, text, (), next((m for m in "\t;|," if m in text[:_HEAD]), ",") if bare else ""
    )
    if not len(grid.lines):
        raise InputError(f"{path} holds no numbers. Save an array with a row for each example.")
    table = _bare_table(path, grid, separator) if bare else to_table(path, grid, (), separator)
    if words := [name for name in table.columns if not (bare or table.is_numeric(name))]:
        raise InputError(
            f"{path}: column '{words[0]}' holds text. Give numbers alone, with classes numbered from 0."
        )
    cells = np.column_stack([table.numbers(name) for name in table.columns])
    if len(table) == len(grid.lines):
        return np.atleast_1d(cells.squeeze())
    numbered = cells.shape[1] > 1 and (np.diff(cells[:, 0]) == 1).all()  # as pandas and R write by default
    return cells[:, 1:] if numbered else cells


def _bare_table(path: Path, grid: Grid, separator: str) -> Table:
    width = len(grid.columns)
    if (short := grid.lengths < width).any():
        raise InputError(
            f"{path}, line {grid.lines[short][0]}: {grid.lengths[short][0]} numbers, but other rows have "
            f"{width}. Give every row as many, and put ; between numbers with decimal commas."
        )
    start = int(grid.rows(np.array([0]))[0] == ["", *map(str, range(width - 1))])  # pandas' own names
    cells = [Cells(column[start:]) for column in grid.columns]
    return Table(path, [str(place + 1) for place in range(width)], cells, grid.lines[start:], separator)
