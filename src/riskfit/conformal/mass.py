"""The weighted rank rule: the smallest position that has at most a budget of mass strictly above it.

Every calibration ends here, so ties have one rule: a score equal to the threshold is no loss.

Floats decide each comparison that is clear of their rounding error. The others are settled in rationals, with a
weight taken as the float that it is, and a size as the simple fraction that rounds to it, such as 1/10. If the
masses take too many values for that, a true tie is no longer likely, and the higher threshold is taken.
"""

import bisect
import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np

from riskfit.conformal.arrays import Values, as_array
from riskfit.errors import InputError

EPSILON = 2.0**-52
_DISTINCT = 2000  # the most values that are summed in rationals


def select(scores: np.ndarray, rank: int, *, scratch: bool = False) -> np.ndarray:
    """The order statistic along the last axis, counted from 1. A `scratch` array may be reordered."""
    if not 1 <= rank <= scores.shape[-1]:
        return np.full(scores.shape[:-1], math.inf if rank >= 1 else -math.inf, scores.dtype)
    scores = scores if scratch else scores.copy()
    scores.partition(rank - 1)
    return scores[..., rank - 1].copy()


def as_weights(weights: Values, test_weights: Values, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Checked weights of (rows,) and of test rows, scaled alike by a power of two so that no sum overflows."""
    known = np.ones(rows) if weights is None else as_array(weights, "weights").astype(float, copy=False)
    if known.shape != (rows,):
        raise InputError(f"weights must have shape ({rows},), one for each row; got {known.shape}.")
    largest = float(known.max(initial=0)) or 1.0
    new = as_array(largest if test_weights is None else test_weights, "test_weights", infinite=True)
    if known.min(initial=0) < 0 or new.min(initial=0) < 0:
        raise InputError("A weight is negative. Give weights of 0 or more.")
    new = new.astype(float, copy=False)
    if not 1e-100 < largest < 1e100:
        with np.errstate(over="ignore"):
            known, new = (np.ldexp(values, -math.frexp(largest)[1]) for values in (known, new))
    return known, np.minimum(new, 1e200)  # which outweighs all rows just as infinity does


def for_rows(test_weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Test weights that broadcast to `shape` from its first dimension on."""
    given = test_weights.shape
    if len(given) > len(shape) or any(
        size not in (1, wanted) for size, wanted in zip(given, shape, strict=False)
    ):
        raise InputError(
            f"test_weights has shape {given}, but the test rows have {shape}. Give one for each."
        )
    return test_weights.reshape(given + (1,) * (len(shape) - len(given)))


def _simplest(size: float) -> Fraction:
    simple = Fraction(size).limit_denominator(10**6)
    return simple if float(simple) == size else Fraction(size)


def exact_mass(sizes: np.ndarray | float, weights: np.ndarray | float = 1.0) -> Fraction | None:
    """The sum of sizes times weights; None if they take too many values."""
    if max(len(np.unique(values)) for values in (sizes, weights)) > _DISTINCT:
        return None
    pairs, counts = np.unique(sizes + 1j * weights, return_counts=True)
    terms = zip(pairs.tolist(), counts.tolist(), strict=True)
    return sum((_simplest(pair.real) * Fraction(pair.imag) * count for pair, count in terms), Fraction())


def within(sizes: np.ndarray, budget: Fraction) -> bool:
    """Whether (n,) sizes add up to at most `budget`."""
    total = float(sizes.sum(dtype=float))
    if abs(total - budget) > (len(sizes) + 4) * EPSILON * total:
        return total < budget
    mass = exact_mass(sizes.astype(float))
    return mass is not None and mass <= budget


def weighted_budgets(
    weights: np.ndarray, test_weights: np.ndarray, level: Fraction
) -> tuple[np.ndarray, np.ndarray]:
    """`level * (sum(weights) + w) - w` for each test weight w, rounded down and rounded up."""
    share = float(level) * weights.sum()
    error = 128 * EPSILON * share  # NumPy sums in pairs. Where the budget is near 0 or more, w is below share
    budgets = test_weights * float(level - 1)
    return budgets + (share - error), budgets + (share + error)


class Steps:
    """Steps pooled from the largest position down, only as far as a budget of `reach` can need."""

    def __init__(
        self, positions: np.ndarray, sizes: np.ndarray, weights: np.ndarray | None, reach: float
    ) -> None:
        masses = sizes if weights is None else sizes * weights
        kept = _top(positions, masses, reach * (1 + 1e-6))
        order = kept[positions[kept].argsort()[::-1]]
        self.sizes = sizes[order].astype(float)
        self.weights = np.ones(len(order)) if weights is None else weights[order]
        self.above = np.concatenate([[0], (self.sizes * self.weights).cumsum()])  # the mass before each place
        ends = np.array([math.inf, -math.inf], positions.dtype)
        self.thresholds = np.concatenate([ends[:1], positions[order], ends[1:]])

    def cut(
        self,
        least: np.ndarray,
        most: np.ndarray,
        budget: Callable[[float], Fraction | None],
        keys: np.ndarray,
    ) -> np.ndarray:
        """A threshold for each of (m,) budgets that lie in [`least`, `most`], and are `budget(key)` exactly."""
        error = (len(self.above) + 4) * EPSILON
        upper, lower = self.above * (1 + error), np.append(self.above * (1 - error), math.inf)
        start = upper.searchsorted(least.min(initial=math.inf), "right")  # budgets are close: search less
        stop = upper.searchsorted(least.max(initial=-math.inf), "right")
        places = upper[start:stop].searchsorted(least, "right") + start
        mass = cache(lambda place: exact_mass(self.sizes[:place], self.weights[:place]))

        def settle(row: int) -> int:
            def too_much(place: int) -> bool:
                if (total := mass(place)) is None or (allowed := budget(float(keys[row]))) is None:
                    return True
                return total > allowed

            last = lower.searchsorted(most[row], "right")
            return bisect.bisect_left(range(last), True, lo=places[row], key=too_much)

        if len(unclear := np.flatnonzero(lower[places] <= most)):
            _, first, same = np.unique(keys[unclear], return_index=True, return_inverse=True)
            places[unclear] = np.array([settle(row) for row in unclear[first]])[same]
        return self.thresholds[places]


def _top(positions: np.ndarray, masses: np.ndarray, reach: float) -> np.ndarray:
    """The steps with mass, or just the highest of them if those hold more than `reach`: a shorter sort."""
    if (stride := len(positions) // 2000 | 1) > 2:
        order = positions[::stride].argsort()[::-1]
        place = (masses[::stride][order].cumsum() * stride).searchsorted(1.3 * reach) + 20
        if place < len(order):
            kept = np.flatnonzero((positions >= positions[::stride][order[place]]) & (masses > 0))
            if masses[kept].sum(dtype=float) > reach:
                return kept
    return np.flatnonzero(masses > 0)


def by_budget(positions: np.ndarray, sizes: np.ndarray | None, budget: Fraction) -> np.ndarray:
    """The rule for (n,) steps and one budget. Steps have size 1 if `sizes` is None."""
    if sizes is None:
        return select(positions, len(positions) - math.floor(budget))
    rounded = np.array([float(budget)])
    error = abs(rounded) * EPSILON
    steps = Steps(positions, sizes, None, rounded[0])
    return steps.cut(rounded - error, rounded + error, lambda _: budget, rounded).reshape(())


def by_weight(
    positions: np.ndarray,
    sizes: np.ndarray | None,
    level: Fraction,
    bound: Fraction,
    weights: np.ndarray,
    test_weights: np.ndarray,
) -> np.ndarray:
    """The rule for (n, steps) positions, with a threshold for each test weight. `level` is alpha / bound."""
    steps = positions.shape[1]
    if not weights.any():
        return np.full(test_weights.shape, math.inf, positions.dtype)
    scale = bound * steps if sizes is None else bound  # whole sizes keep 1 / steps exact
    keys = test_weights.ravel()
    least, most = weighted_budgets(weights, keys, level)
    if scale != 1:
        least, most = least * float(scale), most * float(scale)
    total = cache(lambda: exact_mass(1.0, weights))

    def budget(weight: float) -> Fraction | None:
        known = total()
        return None if known is None else scale * (level * (known + Fraction(weight)) - Fraction(weight))

    pooled = Steps(
        positions.ravel(),
        np.broadcast_to(1.0, positions.size) if sizes is None else sizes.ravel(),
        weights if steps == 1 else weights.repeat(steps),
        most.max(initial=0),
    )
    return pooled.cut(least, most, budget, keys).reshape(test_weights.shape)


class Tail:
    """The weight of the scores from any value up, for p-values. Scores weigh 1 if `weights` is None."""

    def __init__(self, scores: np.ndarray, weights: np.ndarray | None) -> None:
        if weights is None:
            self.scores, self.mass = np.sort(scores), np.arange(len(scores), -1.0, -1)
        else:
            order = scores.argsort()
            self.scores, self.mass = scores[order], np.append(weights[order][::-1].cumsum()[::-1], 0)

    def at_or_above(self, values: np.ndarray) -> np.ndarray:
        return self.mass[self.scores.searchsorted(values)]

    def above(self, values: np.ndarray) -> np.ndarray:
        return self.mass[self.scores.searchsorted(values, "right")]
