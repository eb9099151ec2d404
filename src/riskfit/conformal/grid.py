"""Risk control on a grid of lambdas, for losses that are not sums of steps."""

import bisect
import math

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import BLOCK, Values, as_array, as_flags, as_numbers, beside, vectors
from riskfit.conformal.levels import Level, allowed_loss, binomial_p, exact_level, share_of_bound
from riskfit.conformal.mass import Tail, within
from riskfit.conformal.rank import check_losses, is_binary
from riskfit.errors import InputError


def risk_threshold(
    losses: Values,
    lambdas: Values,
    alpha: Level,
    bound: Level = 1,
    confidence: Level | None = None,
    *,
    binary: bool | None = None,
) -> Tensor:
    """The smallest of `lambdas` that keeps a new row's expected loss at most `alpha`; infinity if none does.

    The rule, its argument and the other arguments are those of `step_threshold`.

    Args:
        losses: (rows, lambdas), from 0 to `bound`. A row's loss may never rise with lambda.
        lambdas: the grid, in any order, fixed without looking at these rows.

    >>> risk_threshold([[1, 0.5, 0]] * 9, lambdas=[10, 20, 30], alpha=0.6).item()
    20.0
    """
    (level, most), (grid,) = share_of_bound(alpha, bound), vectors(lambdas=lambdas, infinite=True)
    table, order = as_numbers(losses, "losses"), grid.argsort(kind="stable")
    if table.ndim != 2 or table.shape[1] != len(grid) or not len(grid):
        raise InputError(
            f"losses must have shape (rows, {len(grid)}), with a column for each of one or more lambdas; "
            f"got {table.shape}."
        )
    columns = slice(None) if (grid[1:] >= grid[:-1]).all() else order
    whole, step = confidence is not None, max(1, BLOCK // len(grid))
    for start in range(0, len(table), step):
        block = table[start : start + step, columns]
        if not (falls := block[:, 1:] <= block[:, :-1]).all():  # NaN fails this too
            as_array(table, "losses")
            row, column = np.argwhere(~falls)[0]
            raise InputError(
                f"The loss of row {start + row} rises after lambda={grid[order[column]]:g}. Order the rule so "
                "that a larger lambda is safer, or give each row's largest loss from that lambda on."
            )
        whole = whole and is_binary(block, most, binary)
    if not np.isfinite(ends := table[:, order[[0, -1]]]).all():
        as_array(table, "losses")
    check_losses("losses", ends.min(initial=0), ends.max(initial=0), most)
    budget = allowed_loss(len(table), level, confidence, binary=whole) * most
    first = bisect.bisect_left(order, True, key=lambda column: within(table[:, column], budget))
    return beside(grid[order[first]] if first < len(grid) else grid.dtype.type(math.inf), losses, lambdas)


def skipped_threshold(
    scores: Values, failing: Values, lambdas: Values, alpha: Level, confidence: Level
) -> Tensor:
    """A lambda at which, with probability `confidence`, at most a share `alpha` of skipped rows fail.

    A row is skipped when its score is above lambda. That share can rise as lambda grows, so this is Learn then
    Test (Angelopoulos et al. 2021): from the largest lambda down, test the failures among the skipped rows,
    which given their number are binomial, and stop at the first test that does not pass. To end on a bad lambda
    the first bad one must pass, which has probability at most 1 - confidence. The result is the last lambda that
    passed, or infinity.

    Args:
        scores, failing: (n,), from a random sample that holds passing rows too.
        lambdas: fixed without looking at these rows. The largest must skip `failing_needed(alpha, confidence)`
            rows or more, since it cannot pass otherwise.

    >>> skipped_threshold(range(100), [1] * 30 + [0] * 70, [10, 40, 60], alpha=0.1, confidence=0.9).item()
    40.0
    """
    if confidence is None:
        raise InputError("The share failing among skipped rows has no bound on average. Give a confidence.")
    level, delta = exact_level(alpha), float(1 - exact_level(confidence, "confidence"))
    (values,), (grid,) = vectors(scores=scores, infinite=True), vectors(lambdas=lambdas, infinite=True)
    grid, fails = np.sort(grid)[::-1], as_flags(failing, "failing", values.shape)
    skipped, failures = (Tail(part, None).above(grid) for part in (values, values[fails]))
    passed = np.logical_and.accumulate(binomial_p(failures, skipped, level) <= delta)
    return beside(grid[passed].min(initial=math.inf), scores, failing, lambdas)
