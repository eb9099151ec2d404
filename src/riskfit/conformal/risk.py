"""Conformal risk control for named losses: a failing row that is skipped, and true labels that are left out.

Each is a sum of steps, so its threshold is `step_threshold`'s, with that guarantee and no search over lambda.
"""

import math
import operator
from typing import Literal, Unpack, get_args

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import Values, as_array, as_flags, beside, vectors
from riskfit.conformal.groups import Groups
from riskfit.conformal.intervals import moved
from riskfit.conformal.levels import Level
from riskfit.conformal.options import Options, calibrated
from riskfit.errors import InputError

Risk = Literal["among_failing", "all_plans"]


def _number(value: Values, name: str) -> float:
    if (array := as_array(value, name)).size != 1:
        raise InputError(f"{name} must be one number; got shape {array.shape}.")
    return array.item()


def skips(predicted: Values, margin: Values, threshold: float) -> Tensor:
    """Which rows may skip measurement: those with `predicted - margin > threshold`."""
    limit = _number(threshold, "threshold")
    return moved(predicted, "predicted", margin, lambda values, by: operator.gt(values - by, limit))[0]


@np.errstate(over="ignore", invalid="ignore")
def risk_margin(
    predicted: Values,
    measured: Values,
    threshold: float,
    alpha: Level,
    *,
    risk: Risk = "among_failing",
    groups: Values = None,
    scale: float | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """The margin at which a new failing row is skipped with probability at most `alpha`.

    A row fails when `measured < threshold`, and is skipped as `skips` says. With too few failing rows the margin
    is infinite, and nothing is skipped.

    Args:
        predicted, measured: (n,), on rows that the model did not train on.
        risk: `"all_plans"` is Eq. 7 of He et al. as printed. It bounds the share of *all* rows that fail and
            are skipped, which is no protection when few fail.
        groups: (n,) labels. Rows that share one are one plan, which may skip only if all its rows may.
        scale: bound the mean `severity` of misses at this scale, instead of their share.
        options: `confidence`, `by`, `test_by`, `weights` and `test_weights`, as in `Options`.

    >>> risk_margin([96, 97, 98, 99], [90, 90, 90, 99], threshold=95, alpha=0.5).item()
    2.0
    """
    if risk not in get_args(Risk):
        raise InputError(f"risk must be {' or '.join(get_args(Risk))}; got {risk!r}.")
    limit, (scores, results) = (
        _number(threshold, "threshold"),
        vectors(predicted=predicted, measured=measured),
    )
    if groups is not None:
        scores, results = _lowest_by_group(groups, scores, results, options)
    failing = results < limit
    among = failing if risk == "among_failing" else None
    sizes = None if among is not None else failing[:, None]
    if scale is not None:
        sizes = severity(results, limit, scale).numpy()[:, None]
    deciding = calibrated(scores[:, None], sizes, alpha, among, **options)
    margin = np.maximum(deciding - limit, 0)
    # Rounding must not let a row that ties with the deciding one through.
    return beside(
        np.where(deciding - margin > limit, np.nextafter(margin, math.inf), margin), predicted, measured
    )


def _lowest_by_group(
    groups: Values, scores: np.ndarray, results: np.ndarray, options: Options
) -> list[np.ndarray]:
    """Each plan's lowest score and result. `options` is narrowed from rows to plans."""
    plans, codes = Groups.of(groups, "groups", len(scores))
    first = np.unique(codes, return_index=True)[1]
    for name in ("by", "weights"):
        if options.get(name) is not None:
            values, own = Groups.of(options[name], name, len(scores))
            if (own != own[first][codes]).any():
                raise InputError(f"Rows that share a label in groups differ in {name}. Give them one value.")
            options[name] = values.names[own[first]]
    lowest = [np.full(len(plans.names), math.inf, column.dtype) for column in (scores, results)]
    for least, column in zip(lowest, (scores, results), strict=True):
        np.minimum.at(least, codes, column)
    return lowest


@np.errstate(over="ignore")
def severity(measured: Values, threshold: float, scale: float) -> Tensor:
    """What a miss of each row costs: its distance below `threshold` over `scale`, from 0 to at most 1.

    These are sizes for `step_threshold`. Where high values fail, negate `measured` and `threshold`.

    >>> severity([96, 94, 80], threshold=95, scale=4).tolist()
    [0.0, 0.25, 1.0]
    """
    if (unit := _number(scale, "scale")) <= 0:
        raise InputError(
            f"scale must be above 0: it is the distance at which a miss costs most; got {scale}."
        )
    distances = _number(threshold, "threshold") - as_array(measured, "measured").astype(float)
    return beside((distances / unit).clip(0, 1), measured)


def false_negatives(probabilities: Values, truth: Values) -> tuple[Tensor, Tensor]:
    """(positions, sizes) for `step_threshold`, whose loss is the share of a row's true labels left out.

    Both inputs are (n, ...): labels, or masks of any shape. A position is minus a probability, and both results
    are (n, cells). A row with nothing true loses nothing.

    >>> false_negatives([[0.75, 0.5, 0.25]], [[1, 0, 1]])[1].tolist()
    [[0.5, 0.0, 0.5]]
    """
    chances = as_array(probabilities, "probabilities", infinite=True)
    if chances.ndim < 2 or 0 in chances.shape[1:]:
        raise InputError(f"probabilities must have shape (n, labels) or (n, ...) masks; got {chances.shape}.")
    shape = (len(chances), math.prod(chances.shape[1:]))
    true = as_flags(truth, "truth", chances.shape).reshape(shape)
    sizes = true / np.maximum(true.sum(1, keepdims=True), 1)
    return beside(-chances.reshape(shape), probabilities, truth), beside(sizes, probabilities, truth)


def false_negative_cutoff(
    probabilities: Values, truth: Values, alpha: Level, **options: Unpack[Options]
) -> Tensor:
    """The cut-off at which `probabilities >= cutoff` leaves out, on average, at most a share `alpha` of a new
    row's true labels or pixels. It is minus infinity, which keeps all, with too few rows.

    The inputs are those of `false_negatives`, and the keywords those of `Options`.

    >>> false_negative_cutoff([[0.75, 0.5, 0.25]] * 9, [[1, 0, 1]] * 9, alpha=0.6).item()
    0.75
    """
    positions, sizes = (part.cpu().numpy() for part in false_negatives(probabilities, truth))
    return beside(-calibrated(positions, sizes, alpha, **options), probabilities, truth)
