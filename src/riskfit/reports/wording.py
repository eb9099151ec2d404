"""Numbers of any scale, and labels of any length, as a table shows them."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from itertools import takewhile

_LONGEST = 28  # characters of a label


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def decimals(value: float, least: int, *apart: float) -> int:
    """`least` or, for a large value, fewer; and more where one of `apart` would be rounded to 0."""
    found = min(least, 3 - _magnitude(value)) if abs(value) >= 10 else least
    return max([found, *(-_magnitude(gap) for gap in apart if abs(gap) > 1e-9 * abs(value))])


def number(value: float, places: int, rounding: str = ROUND_HALF_EVEN, sign: str = "") -> str:
    """To so many decimal places, with an exponent if it would be a long row of zeros."""
    if not math.isfinite(value):
        return f"{value:{sign}}"
    rounded = Decimal(f"{value:.12g}").quantize(Decimal(1).scaleb(-places), rounding, Context(prec=700))
    if not rounded:
        return f"{0:.{places}f}" if 0 <= places <= 6 else "0"
    return f"{rounded:{sign}{',f' if abs(value) < 1e10 and (places <= 6 or abs(value) >= 1e-3) else 'e'}}"


def at_most(bound: float) -> str:
    return number(bound, decimals(bound, 3, bound), ROUND_CEILING)


def between(low: float, high: float, places: int, sign: str = "") -> str:
    """Rounded outwards."""
    return f"[{number(low, places, ROUND_FLOOR, sign)}, {number(high, places, ROUND_CEILING, sign)}]"


def shortened(labels: Sequence[str]) -> list[str]:
    """On one short line each. A long label keeps the part where it departs from the one most like it."""
    whole = {label: "".join(char if char.isprintable() else " " for char in label) for label in labels}
    order = sorted(whole)
    short: dict[str, str] = {}
    for place, label in enumerate(order):
        text = whole[label]
        if len(text) > _LONGEST:
            shared = max(
                _shared(label, other) * (other != label) for other in order[max(place - 1, 0) : place + 2]
            )
            start = min(shared - 6, len(text) - _LONGEST + 1)
            text = f"…{text[start:]}" if start > 1 else text
        text = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 13]}…{text[-12:]}"
        short[label] = f"{text} ({place + 1})" if text in short.values() else text
    return [short[label] for label in labels]


def _shared(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def listing(names: Sequence[str], most: int = 6) -> str:
    names = [*names[:most], f"{len(names) - most} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
