"""Split conformal prediction and conformalised quantile regression (CQR), on anyone's predictions.

Each margin is `conformal_quantile` of a score, and has its guarantee. Each takes the keywords of `Options`. Where
a row was measured M times, `measured` is (n, M), and the guarantee is for one new measurement of a new row.
"""

import math
import operator
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import Values, are_plain, as_array, as_floats, beside, same_shape
from riskfit.conformal.levels import Level, conformal_rank, exact_level
from riskfit.conformal.mass import select
from riskfit.conformal.options import Options, calibrated
from riskfit.errors import InputError


def cqr_scores(low: Tensor, high: Tensor, measured: Tensor) -> Tensor:
    """How far each measurement lies outside [low, high]; negative inside (Romano et al. 2019)."""
    return (low - measured).clamp_(min=measured - high)


def _columns(measured: Values, **named: Values) -> list[np.ndarray]:
    """(n, M) measurements, then the named values as (n, 1)."""
    results = as_array(measured, "measured")
    arrays = {name: as_array(values, name) for name, values in named.items()}
    first = results[:, 0] if results.ndim == 2 and results.shape[1] > 1 else results
    same_shape(**arrays, measured=first)
    if first.ndim != 1:
        raise InputError(f"{' and '.join(named)} must have shape (n,); got {first.shape}.")
    return [results[:, None] if first is results else results, *(array[:, None] for array in arrays.values())]


def _difficulty(values: Values, like: Any) -> np.ndarray:
    scales = as_array(values, "difficulty")
    same_shape(predicted=like, difficulty=scales)
    if scales.min(initial=1) <= 0:
        raise InputError("difficulty must be above 0 in every row. Add a small constant to it.")
    return scales


def split_margin(
    predicted: Values,
    measured: Values,
    alpha: Level,
    *,
    difficulty: Values = None,
    **options: Unpack[Options],
) -> Tensor:
    """The half-width that covers a new measurement with probability at least 1 - alpha.

    Args:
        predicted, measured: (n,), on rows that the model did not train on.
        difficulty: (n,) estimates of each row's error, fitted without these rows. The margin is then in units
            of it, so give `split_interval` the new rows' difficulty.

    >>> split_margin([0, 0, 0, 0], [1, -2, 3, 8], alpha=0.4).item()
    3.0
    """
    # On 1,000 rows the general way takes twice as long as this one.
    if not options and difficulty is None and are_plain(predicted, measured):
        scores = predicted - measured
        return torch.from_numpy(
            select(np.abs(scores, scores), conformal_rank(len(scores), alpha), scratch=True)
        )
    results, centres = _columns(measured, predicted=predicted)
    with np.errstate(over="ignore"):  # a score too large for a float is infinite, which is safe
        scores = abs(centres - results)
        if difficulty is not None:
            scores = scores / _difficulty(difficulty, centres[:, 0])[:, None]
    return beside(calibrated(scores, None, alpha, **options), predicted, measured)


@np.errstate(over="ignore")
def cqr_margin(
    low: Values, high: Values, measured: Values, alpha: Level, **options: Unpack[Options]
) -> Tensor:
    """How far to move both (n,) predicted quantiles outwards, to cover with probability at least 1 - alpha.

    >>> cqr_margin([0, 0, 0, 0], [2, 2, 2, 2], [1, -2, 3, 8], alpha=0.4).item()
    2.0
    """
    results, lows, highs = _columns(measured, low=low, high=high)
    return beside(
        calibrated(np.maximum(lows - results, results - highs), None, alpha, **options), low, high, measured
    )


@np.errstate(over="ignore")
def asymmetric_cqr_margins(
    low: Values, high: Values, measured: Values, alpha: Level, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """A margin for each end, so that each side misses at most alpha / 2. A `confidence` covers both at once."""
    results, lows, highs = _columns(measured, low=low, high=high)
    if (confidence := options.get("confidence")) is not None:
        options["confidence"] = (1 + exact_level(confidence, "confidence")) / 2
    below, above = (
        beside(calibrated(scores, None, exact_level(alpha) / 2, **options), low, high, measured)
        for scores in (lows - results, results - highs)
    )
    return below, above


@np.errstate(over="ignore")
def moved(values: Values, name: str, margin: Values, *moves: Any) -> list[Tensor]:
    """Checked values with each of `moves` applied to them and a margin: one margin, or one for each value."""
    given = (values, margin)
    if any(isinstance(part, Tensor) and (part.requires_grad or not part.is_cpu) for part in given):
        start: Any = beside(as_floats(values, name), *given)
        step: Any = beside(as_floats(margin, "margin", infinite=True), *given)
    else:
        start, step = as_array(values, name), as_array(margin, "margin", infinite=True)
    if step.ndim:
        try:
            fits = np.broadcast_shapes(step.shape, start.shape) in (start.shape, step.shape)
        except ValueError:
            fits = False
        if not fits:
            raise InputError(
                f"margin has shape {tuple(step.shape)}, but {name} has {tuple(start.shape)}. "
                "Give one margin, or one for each new row, as `test_by` and `test_weights` do."
            )
    elif isinstance(step, np.ndarray):
        step = step.item()  # so that the result keeps the values' precision
    return [beside(move(start, step)) for move in moves]


def split_interval(predicted: Values, margin: Values, difficulty: Values = None) -> tuple[Tensor, Tensor]:
    """(lower, upper) around new predictions, with their `difficulty` if `split_margin` was given one.

    >>> [end.tolist() for end in split_interval([10, 20], margin=2, difficulty=[1, 3])]
    [[8.0, 14.0], [12.0, 26.0]]
    """
    if (
        difficulty is None
        and are_plain(predicted, predicted)
        and type(margin) is Tensor
        and not margin.requires_grad
    ):
        if (
            not margin.ndim and not math.isnan(width := margin.item()) and margin.is_cpu
        ):  # as in `split_margin`
            return torch.from_numpy(predicted - width), torch.from_numpy(predicted + width)
    elif difficulty is not None:
        scales = beside(_difficulty(difficulty, as_floats(predicted, "predicted")).copy(), predicted)
        (margin,) = moved(scales, "difficulty", margin, operator.mul)
    lower, upper = moved(predicted, "predicted", margin, operator.sub, operator.add)
    return lower, upper


def cqr_interval(low: Values, high: Values, margin: Values | tuple[Values, Values]) -> tuple[Tensor, Tensor]:
    """(lower, upper) from new quantiles and one margin or a pair. It is empty where lower > upper."""
    below, above = margin if isinstance(margin, tuple) else (margin, margin)
    (lower,), (upper,) = moved(low, "low", below, operator.sub), moved(high, "high", above, operator.add)
    same_shape(low=lower, high=upper)
    return beside(lower, upper), beside(upper, lower)
