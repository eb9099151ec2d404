"""A column of cells. Every source is brought to this form, so that all are read by the same rules."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANKS = {"", "-", "--", "---", "–", "—", ".", "?", "n/a", "na", "n.a.", "n.a", "n/d", "nan", "null", "<na>"}
BLANKS |= {"#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!", "k.a.", "\\n"}
_DITTO_WORDS = "ditto dito dto. idem Ditto Dito Dto. Idem DITTO DITO IDEM 同上"
_DITTOS = pa.array(['"', '""', "''", '-"-', "-„-", "-//-", *"”“„″〃", *_DITTO_WORDS.split()])
# A spreadsheet runs a cell that starts with one of =+-@, unless an apostrophe comes first.
FORMULA_START = r"'*\s*[=+\-@]"


@dataclass(frozen=True)
class Cells:
    text: pa.ChunkedArray  # trimmed strings, never null
    typed: np.ndarray | bool = False  # where the source held a number, so that 1.234 cannot mean 1234
    boolean: bool = False  # the source held True and False, which may stand for 1 and 0

    def filled_down(self, rows: np.ndarray) -> "Cells":
        """With the cell above in place of each of these rows' own."""
        if not rows.any():
            return self
        sources = np.maximum.accumulate(np.where(rows, 0, np.arange(len(rows))))
        typed = self.typed[sources] if isinstance(self.typed, np.ndarray) else self.typed
        return Cells(self.text.take(sources), typed, self.boolean)

    def without_dittos(self) -> "Cells":
        return self.filled_down(mask(pc.is_in(self.text, _DITTOS)))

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


def float_text(values: np.ndarray) -> pa.Array:
    """Exact, and null for NaN. A whole number has all its digits, as it may be an ID."""
    text = pa.array(values, from_pandas=True).cast(pa.string())
    long = (np.abs(values) >= 1e9) & (np.abs(values) < 2**63) & (values == np.rint(values))
    return pc.replace_with_mask(
        text, pa.array(long), pa.array(values[long].astype(np.int64)).cast(pa.string())
    )


def mask(flags: pa.ChunkedArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def one_of(text: pa.ChunkedArray, options: set[str]) -> np.ndarray:
    """Where a cell is one of `options`, in any letter case."""
    return mask(pc.is_in(pc.ascii_lower(text), pc.ascii_lower(pa.array(list(options), pa.string()))))
