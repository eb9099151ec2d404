"""Cross-conformal calibration: CV+ (Barber et al. 2021), and with weights JAW (Prinster et al. 2022).

Each of K models is trained without one fold and scores that fold, so every row both trains and calibrates.
"""

import math
from fractions import Fraction

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import BLOCK, Values, as_array, as_codes, beside, same_shape, vectors
from riskfit.conformal.groups import split_by_code
from riskfit.conformal.levels import Level, allowed_misses, exact_level
from riskfit.conformal.mass import EPSILON, Tail, as_weights, by_weight, for_rows, select, weighted_budgets
from riskfit.conformal.rank import threshold_of
from riskfit.errors import InputError

_BLOCK = 2**13  # test rows worked on at a time


def cross_bound(alpha: Level, n: int) -> float:
    """The miss rate that CV+ proves on `n` rows in equal folds: 2 alpha + sqrt(2 / n), or 1 if that is less.

    >>> cross_bound(0.1, 32)
    0.45
    """
    return min(1.0, 2 * float(exact_level(alpha)) + math.sqrt(2 / max(n, 1)))


def cross_interval(
    low: Values,
    high: Values,
    scores: Values,
    folds: Values,
    alpha: Level,
    weights: Values = None,
    test_weights: Values = None,
) -> tuple[Tensor, Tensor]:
    """(lower, upper), each (m,), which miss at most `cross_bound(alpha, n)`, and near `alpha` in practice.

    `upper` is the rank rule on the n values `high[folds[i]] + scores[i]`, and `lower` mirrors it. A missed row
    has a larger score than a share 1 - alpha of the others, each under the model that saw neither of the two. In
    such a tournament at most a share 2 alpha of rows can win so often, and by exchangeability the test row is no
    likelier to than another; sqrt(2 / n) pays for the rows that share a fold and never meet. With weights, the
    proof is for known weights and one row a fold. Memory grows as m + n.

    Args:
        low, high: (K, m) predictions of the K models. Give the same twice unless they are quantiles.
        scores: (n,) absolute residuals or CQR scores, each under the model that did not train on that row.
        folds: (n,) the number of that model, from 0.
        weights, test_weights: (n,) and (m,), as in `conformal_quantile`.

    >>> predicted = [[10.0], [11.0]]
    >>> [end.item() for end in cross_interval(predicted, predicted, [1, 2, 3, 4], [0, 0, 1, 1], 0.4)]
    [8.0, 14.0]
    """
    level, (values,) = exact_level(alpha), vectors(scores=scores, infinite=True)
    below, above = as_array(low, "low"), as_array(high, "high")
    same_shape(low=below, high=above)
    if above.ndim != 2 or not len(above):
        raise InputError(f"low and high must have shape (models, test rows); got {above.shape}.")
    rows, shape, masses = len(values), above.shape[1:], None
    pooled = threshold_of(values[:, None], None, level, Fraction(1), None, weights, test_weights)
    budgets = np.array(allowed_misses(rows, level))
    if weights is not None or test_weights is not None:
        known, new = as_weights(weights, test_weights, rows)
        new = for_rows(new, shape)
        if rows and known.min() < known.max():
            masses, budgets = known, weighted_budgets(known, new, level)[0] * (1 - rows * EPSILON)
        else:  # the rule on the numbers n - 1, ..., 0 counts exactly how many may lie above
            budgets = -by_weight(-np.arange(rows, dtype=float)[:, None], None, level, Fraction(1), known, new)
    codes, models = as_codes(folds, "folds", rows, len(above))
    few = masses is None and budgets.size == 1 and rows <= 30 * models  # as in the jackknife+
    tails, step = ([], BLOCK // (rows + 1) + 1) if few else (_tails(values, codes, models, masses), _BLOCK)
    pooled, budgets = np.broadcast_to(pooled, shape), np.broadcast_to(budgets, shape)
    ends = np.array([pooled, pooled], float)
    finite = np.flatnonzero(np.isfinite(pooled))
    for start in range(0, len(finite), step):
        block = finite[start : start + step]
        offsets = np.concatenate([-below[:, block], above[:, block]], axis=1, dtype=float)
        if few:  # with so few rows a fold, listing every candidate is quicker than searching the folds
            with np.errstate(over="ignore"):
                found = select(offsets.T.take(codes, 1) + values, rows - int(budgets[0]), scratch=True)
        else:
            found = _select(tails, offsets, np.tile(pooled[block], 2), np.tile(budgets[block], 2))
        ends[:, block] = found.reshape(2, -1)
    return beside(-ends[0], low, high, scores), beside(ends[1], low, high, scores)


@np.errstate(over="ignore", invalid="ignore")
def _select(tails: list[Tail], offsets: np.ndarray, pooled: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """For each column of (K, m) offsets, the smallest `offset + score` with at most its budget above it.

    It lies between the pooled threshold plus the least and the largest offset. Halve that range, and move the
    end to the nearest candidate: a search in each of the K sorted folds tells both the mass and the candidates.
    """
    fenced = [np.concatenate([[-math.inf], tail.scores, [math.inf]]) for tail in tails]
    least, found = offsets.min(0) + pooled, offsets.max(0) + pooled
    while len(left := np.flatnonzero((least < found) & (found < math.inf))):
        low, high = least[left], found[left]
        middle = np.minimum(np.nan_to_num(low) / 2 + high / 2, np.nextafter(high, -math.inf))
        mass, before, after = np.zeros(len(left)), low.copy(), high.copy()
        for tail, scores, offset in zip(tails, fenced, offsets, strict=True):
            offset = offset[left]
            place = tail.scores.searchsorted(middle - offset, "right")
            mass += tail.mass[place]
            np.maximum(before, offset + scores[place], out=before)
            np.minimum(after, offset + scores[1:][place], out=after)
        safe = mass <= budgets[left]
        found[left] = np.where(safe, np.minimum(before, middle), high)
        least[left] = np.where(safe, low, np.maximum(after, np.nextafter(middle, math.inf)))
    return found


def cross_p_values(
    test_scores: Values, scores: Values, folds: Values, weights: Values = None, test_weights: Values = None
) -> Tensor:
    """The share of rows, the test row included, whose score is at least the test row's under their own model.

    Keep a class, or measure a row, when its p-value is above alpha. That misses at most `cross_bound(alpha, n)`,
    by the argument of `cross_interval`.

    Args:
        test_scores: (K, ...) under each of the K models. The result is (...).
        scores, folds, weights: (n,), as in `cross_interval`.
        test_weights: of the result's shape or its leading dimensions. Give one for each class as (1, classes).

    >>> cross_p_values([[1.5, 9], [3.5, 9]], [1, 2, 3, 4], [0, 0, 1, 1]).tolist()
    [0.6, 0.2]
    """
    (values,), new = (
        vectors(scores=scores, infinite=True),
        as_array(test_scores, "test_scores", infinite=True),
    )
    if not new.ndim or not len(new):
        raise InputError(
            "test_scores must have shape (models, ...), with the scores under each fold's model."
        )
    known, own = as_weights(weights, test_weights, len(values))
    own, error = for_rows(own, new.shape[1:]), 0.0
    if known.any() and known.min() == known.max():  # counts are exact
        known, own = np.ones(len(known)), own / known[0]
    elif (known != known.round()).any() or known.sum() > 2**53:
        error = (len(values) + 4) * EPSILON
    tails = _tails(values, folds, len(new), None if weights is None else known)
    mass = sum(tail.at_or_above(part) for tail, part in zip(tails, new, strict=True))
    with np.errstate(invalid="ignore"):  # with no weight at all, `fmin` gives 1
        return beside(np.fmin((mass + own) / (known.sum() + own) * (1 + error), 1), test_scores, scores)


def _tails(scores: np.ndarray, folds: Values, models: int, weights: np.ndarray | None) -> list[Tail]:
    members = split_by_code(*as_codes(folds, "folds", len(scores), models))
    return [Tail(scores[rows].astype(float), None if weights is None else weights[rows]) for rows in members]
