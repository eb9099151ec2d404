"""A table whose columns are converted when asked for, with faults reported by line."""

import copy
import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.errors import InputError
from riskfit.tables.cells import Cells, float_text
from riskfit.tables.dates import looks_like_date, parse_dates
from riskfit.tables.names import is_personal, normal_name, words
from riskfit.tables.numbers import Numbers, Reading, as_quantities, as_rates, parse_numbers

_YES = "1 1.0 1,0 yes y true t x ✓ ✔ ja j wahr oui vrai si sí"
_NO = "0 0.0 0,0 no n false f nein nee falsch non faux falso"
_HARMLESS = re.compile(
    r"[-+<>≤≥~=\s]*(\d*[.,]?\d*(e\d+)?|inf(inity)?|(pass|fail)(ed)?|ok|pending)\s*(%|[cm]m)?\W{0,3}",
    re.IGNORECASE,
)
FLAGS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)


class Table:
    """Methods take a column's name in any case or spacing. Rows taken from a table read as they do in it."""

    def __init__(
        self, path: Path, names: Sequence[str], cells: Sequence[Cells], lines: np.ndarray, separator: str = ""
    ) -> None:
        self.path = path
        self.lines = lines
        self.summaries: Table | None = None  # the file's rows such as Mean or Total, which are no plans
        self.columns = [
            name if name and names.count(name) == 1 else f"{name} (column {place})".strip()
            for place, name in enumerate(names, 1)
        ]
        self._cells = dict(zip(self.columns, cells, strict=True))
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name, column in zip(names, self.columns, strict=True):
            for spelling in {normal_name(name), normal_name(column)}:
                self._spellings[spelling].append(column)
        self._separator = separator
        self._rows = np.arange(len(lines))
        self._parsed: dict[str, Numbers] = {}
        self._file_marks: list[set[str]] = []  # filled once, and shared with the tables taken from this one

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, path: Path) -> "Table":
        """Data in memory, with the line numbers it would have in a CSV file. Numbers stay exact."""
        cells = [_frame_cells(column) for _, column in frame.items()]
        return cls(path, [str(name) for name in frame.columns], cells, np.arange(len(frame)) + 2)

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> "Table":
        """The rows at these positions, or where this mask is true."""
        chosen = rows if isinstance(rows, np.ndarray | slice) else list(rows)
        part = copy.copy(self)
        part._rows, part.lines = self._rows[chosen], self.lines[chosen]
        return part

    def without(self, names: Sequence[str]) -> "Table":
        """With these left out of `columns`, for checks that go through them all."""
        part, gone = copy.copy(self), set(map(normal_name, names))
        part.columns = [name for name in self.columns if normal_name(name) not in gone]
        return part

    def filled_down(self, names: Sequence[str], rows: np.ndarray) -> "Table":
        """With the blanks of these columns, where the mask `rows` is true, taken from the row above."""
        filled = copy.copy(self)
        filled._cells, filled._parsed = dict(self._cells), {}
        for name in map(self.find, names):
            blank = np.zeros(len(self._cells[name].text), bool)
            blank[self._rows] = rows & (self.text(name) == "")
            filled._cells[name] = self._cells[name].filled_down(blank)
        return filled

    def has(self, name: str) -> bool:
        return normal_name(name) in self._spellings

    def find(self, name: str) -> str:
        """The column as it is spelled in the file."""
        if name in self._cells:
            return name
        found = self._spellings.get(normal_name(name), [])
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{self.path}: '{name}' could be {_listed(found, ' or ')}. Rename all but one.")
        near = difflib.get_close_matches(normal_name(name), self._spellings)
        hint = f"Its columns are {_listed(self.columns, ', ')}."
        if near:
            hint = f"Did you mean {_listed([self._spellings[spelling][0] for spelling in near], ' or ')}?"
        elif any(column.isdigit() for column in self.columns):  # perhaps a patient's row, and no header
            hint = "Check that a row above the plans names the columns."
        raise InputError(f"{self.path} has no column '{name}'. {hint}")

    def text(self, name: str) -> np.ndarray:
        """Trimmed strings, "" where blank or N/A."""
        cells = self._cells[self.find(name)]
        return Cells(cells.text.take(self._rows)).strings()

    def counts(self, name: str) -> Counter[str]:
        """How often each text occurs, blanks aside."""
        found = pc.value_counts(self._cells[self.find(name)].text.take(self._rows))
        counts: Counter[str] = Counter()
        for cell, count in zip(
            Cells(pa.chunked_array([found.field(0)])).strings(), found.field(1).to_pylist(), strict=True
        ):
            counts[cell] += count
        del counts[""]
        return counts

    def is_numeric(self, name: str) -> bool:
        """Whether at least half of the filled cells are numbers."""
        return self._numbers(name).mostly and not self._cells[self.find(name)].boolean

    def numbers(self, name: str, strict: bool = True) -> np.ndarray:
        """NaN where blank. An unreadable cell is an error, or NaN if not `strict`."""
        named_percent = bool({"%", "percent", "pct"}.intersection(words(self.find(name)).split()))
        reading = as_quantities(self._settled(name), self._numbers(name).percent, named_percent)
        return self._checked(name, reading, strict)

    def rates(self, name: str, strict: bool = True, error_codes: bool = False) -> np.ndarray:
        """Passing rates on 0..100. A number outside that is an error too, or NaN with `error_codes`."""
        reading = as_rates(self._settled(name), self._numbers(name).percent, error_codes)
        return self._checked(name, reading, strict)

    def dates(self, name: str, day_first: bool | None = None) -> np.ndarray:
        """datetime64[s], NaT where blank. Without `day_first`, the column or the file must show the order."""
        dates = parse_dates(self._cells[self.find(name)].strings())
        orders = dates.orders if day_first is None else {day_first}
        if day_first is None and dates.ambiguous:
            others = (
                parse_dates(self._cells[other].strings()) for other in self.columns if self.is_date(other)
            )
            orders = set().union(*(other.orders for other in others))
            orders = orders if len(orders) == 1 else set()
        return self._checked(name, dates.settle(orders), strict=True)

    def is_date(self, name: str) -> bool:
        """Whether the column's first filled cells are mostly dates."""
        text = self._cells[self.find(name)].text
        sample = Cells(text.filter(pc.not_equal(text, ""))[:30]).strings()
        return 2 * sum(map(looks_like_date, sample)) > sum(map(bool, sample))

    def flags(self, name: str, strict: bool = True) -> np.ndarray:
        """1 for yes, 0 for no and NaN where blank."""
        text = self._cells[self.find(name)].strings()
        values = np.array([FLAGS.get(cell.lower(), np.nan) for cell in text])
        faults = {"is neither yes nor no. Write yes or no": np.isnan(values) & (text != "")}
        return self._checked(name, Reading(values, faults), strict)

    def _numbers(self, name: str) -> Numbers:
        name = self.find(name)
        if name not in self._parsed:
            self._parsed[name] = parse_numbers(self._cells[name])
        return self._parsed[name]

    def _settled(self, name: str) -> Reading:
        """What 1,234 means is shown by the column's other cells, else the file's, else its separator."""
        numbers = self._numbers(name)
        marks = numbers.marks
        if numbers.unsure and not marks:
            if not self._file_marks:
                columns = map(self._numbers, self._cells)
                self._file_marks.append(set().union(*(column.marks for column in columns if column.mostly)))
            usual = {","} if self._separator == ";" else {"."}
            marks = self._file_marks[0] or (usual if set(numbers.unsure) == usual else set())
        return numbers.settle(marks)

    def _checked(self, name: str, reading: Reading, strict: bool) -> np.ndarray:
        for fault, cells in reading.faults.items() if strict else ():
            rows = np.flatnonzero(cells[self._rows])
            if len(rows):
                name, first = self.find(name), self.take(rows[:1])
                message = (
                    f"{self.path}, line {first.lines[0]}, column '{name}': {first._quoted(name)} {fault}."
                )
                if len(rows) > 1:
                    message += f" The same goes for {line_list(self.lines[rows[1:]])}."
                raise InputError(message)
        return reading.values[self._rows]

    def _quoted(self, name: str) -> str:
        """The first row's cell for a message, if it can be nobody's name, number or date."""
        cell = self.text(name)[0]
        harmless = _HARMLESS.fullmatch(cell) and sum(map(str.isdigit, cell)) <= 4
        return repr(cell) if harmless and not is_personal(name) else "the cell"


def _frame_cells(column: pd.Series) -> Cells:
    if isinstance(column.dtype, pd.CategoricalDtype | pd.SparseDtype):
        column = pd.Series(list(column), dtype=object)
    if column.dtype == object:
        exact = {"boolean": "boolean", "floating": float}.get(pd.api.types.infer_dtype(column))
        column = column.where(column.notna(), None).astype(exact) if exact else column
    kind = column.dtype.kind
    typed: np.ndarray | bool = kind in "iuf"
    if kind == "f":
        values = float_text(column.to_numpy(float, na_value=np.nan))
    elif typed:
        values = pa.array(column)
    else:
        values = pa.array(column.astype("string"))
        if column.dtype == object:
            typed = np.array([isinstance(value, float | np.floating) for value in column], bool)
    text = pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
    return Cells(pa.chunked_array(text if isinstance(text, pa.ChunkedArray) else [text]), typed, kind == "b")


def line_list(lines: Sequence[int] | np.ndarray) -> str:
    more = f" and {len(lines) - 8:,} more" if len(lines) > 8 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:8]))}{more}"


def listed(items: Sequence[str], most: int, joint: str = ", ") -> str:
    """The first few, and a count of the rest."""
    return joint.join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _listed(names: Sequence[str], joint: str) -> str:
    return listed([f"'{name}'" for name in names], 15, joint)
