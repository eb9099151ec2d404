"""A column of cells. Every source is brought to this form, so that all are read by the same rules."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANKS = {"", "-", "--", "---", "–", "—", ".", "?", "n/a", "na", "n.a.", "n.a", "n/d", "nan", "null", "<na>"}
BLANKS |= {"#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!", "k.a.", "\\n"}
DITTOS = {
    '"',
    '""',
    "''",
    "”",
    "“",
    "„",
    "″",
    "〃",
    "»",
    ",,",
    '-"-',
    "-„-",
    "-//-",
    "↑",
    "同上",
}  # as in the row above
DITTOS |= {
    case(word) for word in ("ditto", "dito", "dto.", "do.", "idem") for case in (str, str.title, str.upper)
}
# A spreadsheet runs a cell that starts with one of =+-@, unless an apostrophe comes first.
FORMULA_START = r"'*\s*[=+\-@]"


@dataclass(frozen=True)
class Cells:
    text: pa.ChunkedArray  # trimmed strings, never null
    typed: np.ndarray | bool = False  # where the source held a number, so that 1.234 cannot mean 1234

    def strings(self) -> np.ndarray:
        """The cells as Python strings: "" where blank, and without a spreadsheet's marks for text."""
        text = pc.if_else(pa.array(one_of(self.text, BLANKS)), "", self.text)
        strings = unmarked(text).to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(~mask(pc.string_is_ascii(text))):  # macOS stores accents apart
            strings[row] = unicodedata.normalize("NFC", strings[row])
        return strings


def unmarked(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn '=A1, '007 and ="007" into what a spreadsheet shows."""
    if not (mask(pc.starts_with(text, "'")) | mask(pc.starts_with(text, '="'))).any():
        return text
    return pc.replace_substring_regex(text, rf"""(?s)^(?:'({FORMULA_START}.*|'*\d.*)|="([^"]*)")$""", r"\1\2")


def mask(flags: pa.ChunkedArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def one_of(text: pa.ChunkedArray, options: set[str]) -> np.ndarray:
    """Where a cell is one of `options`, in any letter case."""
    return mask(pc.is_in(pc.ascii_lower(text), pc.ascii_lower(pa.array(list(options), pa.string()))))
