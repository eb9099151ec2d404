"""Values from pydicom's raw elements. Its own conversion makes an object of every leaf position."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.charset import decode_bytes
from pydicom.datadict import keyword_dict
from pydicom.valuerep import TEXT_VR_DELIMS
from pydicom.values import convert_SQ

from riskfit.plans.beam import Refusal

_PADDING = b" \0"
_UNDEFINED_LENGTH = 0xFFFFFFFF


class Item:
    """A data set or sequence item that has not been through pydicom's conversion, read by keyword."""

    __slots__ = ("_elements", "_encodings")

    def __init__(self, dataset: Dataset, encodings: Sequence[str] | None = None) -> None:
        own = encodings or dataset.original_character_set
        self._encodings = [own or "latin_1"] if isinstance(own, str) else own
        self._elements: dict[int, Any] = {int(tag): element for tag, element in dataset.items()}

    def raw(self, keyword: str) -> bytes:
        """The bytes without padding; none if the element is absent or empty."""
        element = self._elements.get(keyword_dict[keyword])
        return element.value.strip(_PADDING) if element is not None and element.value else b""

    def text(self, keyword: str) -> str:
        return " ".join(decode_bytes(self.raw(keyword), self._encodings, TEXT_VR_DELIMS).split())

    def code(self, keyword: str) -> str:
        return self.raw(keyword).decode("ascii", "replace").upper()

    def number(self, keyword: str) -> float:
        """NaN if the element is absent or empty."""
        raw = self.raw(keyword)
        if not raw:
            return math.nan
        try:
            value = float(raw)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise Refusal(f"{keyword} is not a finite number")
        return value

    def items(self, keyword: str) -> list["Item"]:
        element = self._elements.get(keyword_dict[keyword])
        if element is None or not element.value:
            return []
        datasets = element.value  # pydicom has already parsed a sequence of undefined length
        if element.is_raw:
            datasets = convert_SQ(element.value, element.is_implicit_VR, element.is_little_endian)
        return [Item(dataset, self._encodings) for dataset in datasets]

    def is_cut_short(self) -> bool:
        """pydicom opens a truncated file without complaint, leaving a value short of its stated length."""
        return any(
            element.is_raw and len(element.value or b"") < element.length < _UNDEFINED_LENGTH
            for element in self._elements.values()
        )


def number_rows(rows: list[bytes], what: str) -> np.ndarray:
    """Parse decimal strings of one length at once, to shape (rows, values)."""
    try:
        values = np.loadtxt(rows, delimiter="\\", comments=None, ndmin=2, encoding="ascii")
    except ValueError:
        values = np.array(math.nan)
    if not np.isfinite(values).all():
        raise Refusal(f"{what} are not all finite numbers")
    return values
