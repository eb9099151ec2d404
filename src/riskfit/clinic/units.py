"""Whether a list gives a feature in other units than the model's table did."""

from collections.abc import Mapping

import numpy as np

LEAST_PLANS = 8  # in a list; fewer may all be unusual
_LEAST_PAST, _LEAST_NEW = 20, 6  # values that are not zero
_TAIL = 0.02
_BEYOND_TAIL, _BEYOND_MEDIAN = 1.5, 5  # factors

Scale = tuple[float, float]  # the least and the greatest median size that a list in the same units may have


def scales_of(features: Mapping[str, np.ndarray]) -> dict[str, Scale]:
    """The limits for each feature, rounded so that they hold no plan's value.

    A day of one kind of plan, such as small stereotactic fields, may be far from the median, but seldom beyond
    the tails as well. Zero is the same in any unit, so it does not count.
    """
    scales = {}
    for name, values in features.items():
        if len(sizes := _sizes(values)) >= _LEAST_PAST:
            low, median, high = np.quantile(sizes, [_TAIL, 0.5, 1 - _TAIL])
            least = min(low / _BEYOND_TAIL, median / _BEYOND_MEDIAN)
            most = max(high * _BEYOND_TAIL, median * _BEYOND_MEDIAN)
            scales[name] = float(f"{least:.2g}"), float(f"{most:.2g}")
    return scales


def other_scale(values: np.ndarray, scale: Scale) -> str | None:
    """ "smaller" or "larger" if the values of a list plainly are."""
    sizes = _sizes(values)
    if len(sizes) < _LEAST_NEW:
        return None
    median = np.sort(sizes)[len(sizes) // 2]
    return "smaller" if median < scale[0] else "larger" if median > scale[1] else None


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.abs(values[np.isfinite(values) & (values != 0)])
