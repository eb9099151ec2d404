"""All the cells of a file or sheet, gathered a block of rows at a time, and the limits on their number."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.errors import InputError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
MAX_BYTES = 2_000_000_000
_PADDING = " \t\r\n\u00a0\u202f\u200b\u200e\u200f\u3000\ufeff\x1a\0"
ROWS = pa.list_(pa.string())


@dataclass(frozen=True)
class Grid:
    """The rows that are not blank."""

    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    lengths: np.ndarray  # cells in each row as written, empty ones too
    filled: np.ndarray  # cells in each row that are not empty

    def rows(self, places: np.ndarray) -> list[list[str]]:
        return [list(row) for row in zip(*(c.take(places).to_pylist() for c in self.columns), strict=True)]


def check_size(path: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            f"{path} has more than {limit:,} {unit}, the most that riskfit reads. Remove what is not needed, "
            "or split the table."
        )


def gather(path: Path, blocks: Iterable[tuple[np.ndarray, pa.ListArray]]) -> Grid:
    """Turn blocks of rows, each with its line numbers, into columns. Short rows are filled with ""."""
    parts: list[list[pa.Array]] = []
    counts = [np.zeros((3, 0), int)]
    height = width = 0
    for lines, rows in blocks:
        cells = pc.utf8_trim(rows.flatten(), _PADDING)
        offsets = rows.offsets.to_numpy()
        used = np.flatnonzero(pc.binary_length(cells).to_numpy() > 0)
        used_before = np.searchsorted(used, offsets)
        filled = np.diff(used_before)
        kept = filled > 0
        if not kept.any():
            continue
        starts, lengths = offsets[:-1][kept], np.diff(offsets)[kept]
        reach = (used[used_before[1:][kept] - 1] - starts).max() + 1  # up to the last filled cell of any row
        height, width = height + len(starts), max(width, reach)
        check_size(path, height, MAX_ROWS, "rows")
        check_size(path, width, MAX_COLUMNS, "columns")
        check_size(path, height * width, MAX_CELLS, "cells")
        cells = pa.concat_arrays([cells, pa.array([""])])
        parts.append([cells.take(np.where(j < lengths, starts + j, len(cells) - 1)) for j in range(reach)])
        counts.append(np.stack([lines[kept], lengths, filled[kept]]))
    columns = [
        pa.chunked_array([part[j] if j < len(part) else pa.repeat("", len(part[0])) for part in parts])
        for j in range(width)
    ]
    return Grid(columns, *np.concatenate(counts, axis=1))
