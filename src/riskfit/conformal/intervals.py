"""Split conformal prediction and conformalised quantile regression (CQR), on anyone's predictions."""

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import Values, as_floats, same_shape, vectors
from riskfit.conformal.rank import Level, conformal_quantile, exact_level


def residual_scores(predicted: Tensor, measured: Tensor) -> Tensor:
    return (predicted - measured).abs_()


def cqr_scores(low: Tensor, high: Tensor, measured: Tensor) -> Tensor:
    """How far each measurement lies outside [low, high]; negative inside (Romano et al. 2019)."""
    return (low - measured).clamp_(min=measured - high)


def split_margin(predicted: Values, measured: Values, alpha: Level) -> Tensor:
    """The half-width that covers a new measurement with probability at least 1 - alpha. Inputs are (n,)."""
    return conformal_quantile(abs(np.subtract(*vectors(predicted=predicted, measured=measured))), alpha)


def cqr_margin(low: Values, high: Values, measured: Values, alpha: Level) -> Tensor:
    """How far to move both predicted quantiles outwards. Inputs are (n,)."""
    low, high, measured = vectors(low=low, high=high, measured=measured)
    return conformal_quantile(np.maximum(low - measured, measured - high), alpha)


def asymmetric_cqr_margins(
    low: Values, high: Values, measured: Values, alpha: Level
) -> tuple[Tensor, Tensor]:
    """A margin for each end, so that each side misses at most alpha / 2. Inputs are (n,)."""
    low, high, measured = vectors(low=low, high=high, measured=measured)
    side = exact_level(alpha) / 2
    return conformal_quantile(low - measured, side), conformal_quantile(measured - high, side)


def split_interval(predicted: Values, margin: Tensor | float) -> tuple[Tensor, Tensor]:
    """(lower, upper) around new predictions."""
    predicted, margin = as_floats(predicted, "predicted"), as_floats(margin, "margin", infinite=True)
    return predicted - margin, predicted + margin


def cqr_interval(low: Values, high: Values, margin: Values | tuple[Values, Values]) -> tuple[Tensor, Tensor]:
    """(lower, upper) from new quantiles and one margin or a pair. It is empty where lower > upper."""
    low, high = as_floats(low, "low"), as_floats(high, "high")
    same_shape(low=low, high=high)
    pair = margin if isinstance(margin, tuple) else (margin, margin)
    below, above = (as_floats(side, "margin", infinite=True) for side in pair)
    return low - below, high + above
