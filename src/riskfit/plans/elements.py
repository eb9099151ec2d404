"""Values from pydicom's raw elements. Its own conversion makes an object of every leaf position."""

import math
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.charset import decode_bytes
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.filereader import data_element_generator
from pydicom.valuerep import TEXT_VR_DELIMS
from pydicom.values import convert_SQ

from riskfit.plans.beam import Refusal

_PADDING = b" \0"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_FARTHEST = 10000  # mm


class Item:
    """A data set or sequence item that has not been through pydicom's conversion, read by keyword."""

    __slots__ = ("_elements", "_encodings")

    def __init__(self, elements: Iterable[Any], encodings: Sequence[str]) -> None:
        self._elements = {int(element.tag): element for element in elements}
        self._encodings = encodings

    @classmethod
    def of(cls, dataset: Dataset) -> "Item":
        encodings = dataset.original_character_set
        return cls(dataset.values(), [encodings] if isinstance(encodings, str) else encodings)

    def stored(self, keyword: str) -> bytes:
        """The bytes as they are, since those of a binary 0 look like padding; none if absent or blank."""
        element = self._elements.get(keyword_dict[keyword])
        return element.value if element is not None and element.value and element.value.strip() else b""

    def raw(self, keyword: str) -> bytes:
        """The bytes without padding; none if the element is absent or empty."""
        element = self._elements.get(keyword_dict[keyword])
        return element.value.strip(_PADDING) if element is not None and element.value else b""

    def text(self, keyword: str) -> str:
        return " ".join(_shown(decode_bytes(self.raw(keyword), self._encodings, TEXT_VR_DELIMS)).split())

    def code(self, keyword: str) -> str:
        return _shown(self.raw(keyword).decode("ascii", "replace")).upper()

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

    def numbers(self, keyword: str) -> np.ndarray:
        """All of an element's values; none if it is absent or empty."""
        element = self._elements.get(keyword_dict[keyword])
        if element is not None and element.value and dictionary_VR(keyword) == "FL":  # binary, not text
            return np.frombuffer(element.value, "<f4" if element.is_little_endian else ">f4")
        raw = self.raw(keyword)
        return position_rows([raw], f"the values of {keyword}")[0] if raw else np.zeros(0)

    def items(self, keyword: str) -> list["Item"]:
        element = self._elements.get(keyword_dict[keyword])
        if element is None or not element.value:
            return []
        return [Item(elements, self._encodings) for elements in _item_elements(element)]

    def is_cut_short(self) -> bool:
        """pydicom opens a truncated file without complaint, leaving a value short of its stated length."""
        return any(
            element.is_raw and len(element.value or b"") < element.length < _UNDEFINED_LENGTH
            for element in self._elements.values()
        )


def given_in(points: list[Item], keywords: Iterable[str]) -> set[str]:
    """Those of the keywords that any of the control points has."""
    tags = set().union(*(point._elements for point in points))
    return {keyword for keyword in keywords if keyword_dict[keyword] in tags}


def carried(points: list[Item], keyword: str) -> np.ndarray:
    """The latest value at each control point; NaN before the first."""
    latest, values = math.nan, []
    for point in points:
        value = point.number(keyword)
        latest = latest if math.isnan(value) else value
        values.append(latest)
    return np.array(values)


def _shown(text: str) -> str:
    """A damaged length makes a value run on into the next elements, whose tags hold a zero byte."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else " " for letter in text.partition("\0")[0])


def _item_elements(sequence: Any) -> Iterable[Iterable[Any]]:
    if not sequence.is_raw:  # pydicom has already parsed a sequence of undefined length
        return map(Dataset.values, sequence.value)
    value, implicit, little = sequence.value, sequence.is_implicit_VR, sequence.is_little_endian
    if sequence.VR == "UN" or _UNDEFINED_LENGTH.to_bytes(4) in value:
        return map(Dataset.values, convert_SQ(value, implicit, little))
    # An item of known length is laid out like an element of implicit VR (PS3.5 7.5). Reading it as one saves
    # making a Dataset for each control point and device, which is half of the time.
    items = data_element_generator(BytesIO(value), True, little)
    return (data_element_generator(BytesIO(item.value or b""), implicit, little) for item in items)


def position_rows(rows: list[bytes], what: str) -> np.ndarray:
    """Parse lists of positions, all of one length, at once, to shape (rows, values)."""
    try:
        values = np.loadtxt(rows, delimiter="\\", comments=None, ndmin=2, encoding="ascii")
    except ValueError:
        values = np.array(math.nan)
    if not np.abs(values).max() <= _FARTHEST:
        raise Refusal(f"{what} are not all finite numbers within {_FARTHEST} mm of the axis")
    return values
