"""Thresholds from scores. Large scores are bad, and a row loses when its score is above the threshold."""

import math
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import Values, as_array, as_codes, beside, same_shape, vectors
from riskfit.conformal.groups import split_by_code
from riskfit.conformal.levels import (
    Level,
    allowed_loss,
    allowed_misses,
    conformal_rank,
    exact_level,
    share_of_bound,
)
from riskfit.conformal.mass import as_weights, by_budget, by_weight, select
from riskfit.errors import InputError

ROUNDING = 1e-6  # by how much a loss that was summed in single precision may pass its bound


def kth_smallest(scores: Tensor, rank: int | Tensor, *, deepest: int | None = None) -> Tensor:
    """The order statistic along the last dimension of (..., n) scores, counted from 1, without gradient.

    `rank` is an int, or an integer tensor that broadcasts to (...). The result is infinity past the last score
    and minus infinity before the first. Nothing is checked, and nothing is read back from an accelerator.
    `deepest` promises that each rank is among that many largest scores, which spares an accelerator the sort.

    >>> kth_smallest(torch.tensor([[3.0, 1, 2], [6, 5, 4]]), torch.tensor([2, 4]))
    tensor([2., inf])
    """
    scores, n, shape = scores.detach(), scores.shape[-1], scores.shape[:-1]
    if not scores.is_floating_point():
        scores = scores.double()
    in_numpy = scores.is_cpu and scores.dtype != torch.bfloat16
    if not isinstance(rank, Tensor):
        if in_numpy:
            return torch.from_numpy(select(scores.numpy(), rank))
        if not 1 <= rank <= n:
            return scores.new_full(shape, math.inf if rank > n else -math.inf)
        return scores.amax(-1) if rank == n else scores.kthvalue(rank).values
    if in_numpy:
        padded = np.empty((*shape, n + 2), scores.numpy().dtype)
        padded[..., 0], padded[..., 1:-1], padded[..., -1] = -math.inf, scores.numpy(), math.inf
        padded[..., 1:-1].sort()
        starts = np.arange(0, padded.size, n + 2).reshape(shape)
        return torch.from_numpy(
            np.asarray(padded.take(starts + np.minimum(np.maximum(rank.numpy(), 0), n + 1)))
        )
    depth, rank = min(n if deepest is None else deepest, n), rank.to(scores.device, torch.int64).expand(shape)
    falling = torch.nn.functional.pad(scores.topk(depth).values, (1, 0), value=math.inf)
    chosen = falling.gather(-1, (n + 1 - rank).clamp_(0, depth)[..., None])[..., 0]
    return chosen.masked_fill_(rank < 1, -math.inf)


def conformal_quantile(
    scores: Values,
    alpha: Level,
    weights: Values = None,
    test_weights: Values = None,
    *,
    confidence: Level | None = None,
) -> Tensor:
    """The threshold that a new score exceeds with probability at most `alpha`; infinity if there are too few.

    It is the smallest s with `sum(weights[scores <= s]) >= (1 - alpha) * (sum(weights) + w)` for a test row of
    weight w. Pool the test row with the others: at most a share alpha of the weight lies above the pool's own
    such s, and each row is the test row with a chance in proportion to its weight. Counting the unseen score as
    infinite only raises s. That needs exchangeable rows, or weights that are the true ratio of test to
    calibration density (Tibshirani et al. 2019). Estimated weights guarantee nothing.

    Args:
        scores: (n,), or (n, draws) where each example has several.
        alpha: the miss rate, on average over calibration sets.
        weights: (n,), at least 0, on any scale; 1 each if None.
        test_weights: any shape, on the same scale, which is the result's shape. If None, the largest weight.
        confidence: the probability with which this one threshold's miss rate is at most `alpha`. No weights.

    >>> conformal_quantile([1, 2, 3, 4], 0.4, weights=[3, 3, 1, 1], test_weights=[1, 3, 9]).tolist()
    [2.0, 3.0, inf]
    """
    checked = _as_steps(scores, "scores")
    found = threshold_of(checked, None, exact_level(alpha), Fraction(1), confidence, weights, test_weights)
    return beside(found, scores, weights, test_weights)


def step_threshold(
    positions: Values,
    sizes: Values,
    alpha: Level,
    *,
    bound: Level = 1,
    confidence: Level | None = None,
    binary: bool | None = None,
    weights: Values = None,
    test_weights: Values = None,
) -> Tensor:
    """The smallest threshold that keeps a new row's expected loss at most `alpha`, with no grid.

    Row i loses `sizes[i, j]` for each `positions[i, j]` above the threshold. The rule is conformal risk control
    (Angelopoulos et al. 2022): the smallest threshold with `(total loss + bound) / (n + 1) <= alpha`. Had the
    test row been pooled with the others, their mean loss would be at most alpha, and by exchangeability so would
    its own expected loss. Charging it `bound` unseen only raises the threshold. The result is infinity if no
    threshold is safe, and minus infinity if all are.

    Args:
        positions: (n,) or (n, steps).
        sizes: the same shape; 1 / steps each if None. A row that cannot lose has size 0, and counts in n.
        alpha: between 0 and `bound`.
        bound: the most that any row, seen or not, can lose.
        confidence: the probability with which this one threshold's risk is at most `alpha`, by Learn then Test.
        binary: whether any row, seen or not, loses just 0 or `bound`. The test is then binomial, and otherwise
            Hoeffding-Bentkus. If None these rows decide, which for a loss that can be fractional may double the
            chance of a wrong threshold.
        weights, test_weights: as in `conformal_quantile`.

    >>> step_threshold([1, 2, 3, 4], [1, 1, 0.5, 0.5], alpha=0.4).item()
    2.0
    """
    (level, most), steps = share_of_bound(alpha, bound), _as_steps(positions, "positions")
    masses = None
    if sizes is not None:
        masses = _as_steps(sizes, "sizes")
        same_shape(positions=steps, sizes=masses)
        with np.errstate(over="ignore", invalid="ignore"):
            check_losses(
                "sizes", masses.min(initial=0), (masses @ np.ones(masses.shape[1])).max(initial=0), most
            )
    elif most != 1:
        check_losses("sizes", 0, 1, most)
    if confidence is not None:
        binary = is_binary(np.array(1 / steps.shape[1]) if masses is None else masses, most, binary)
    found = threshold_of(steps, masses, level, most, confidence, weights, test_weights, binary=binary)
    return beside(found, positions, sizes, weights, test_weights)


def is_binary(losses: np.ndarray, bound: Fraction, declared: bool | None) -> bool:
    """Whether the binomial test serves: as `declared`, which is checked, or else as the losses show."""
    whole = declared is not False and bool(((losses == 0) | (losses == float(bound))).all())
    if declared and not whole:
        raise InputError(
            f"binary=True is for losses of 0 or {float(bound):g}, and some lie between. Drop it."
        )
    return whole


def check_losses(name: str, least: float, most: float, bound: Fraction) -> None:
    if least < 0:
        raise InputError(f"{name} holds a negative value. A loss is at least 0.")
    if most > float(bound) * (1 + ROUNDING):
        raise InputError(
            f"A row loses {most:g}, which exceeds the bound of {float(bound):g}. "
            "Scale the losses, or give the most that any row can lose as `bound`."
        )


def _as_steps(values: Values, name: str) -> np.ndarray:
    array = as_array(values, name, infinite=True)
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"{name} must have shape (n,), or (n, draws) for several a row; got {array.shape}.")
    return array


def threshold_of(
    positions: np.ndarray,
    sizes: np.ndarray | None,
    level: Fraction,
    bound: Fraction,
    confidence: Level | None,
    weights: Values = None,
    test_weights: Values = None,
    *,
    binary: bool | None = None,
    scratch: bool = False,
) -> np.ndarray:
    """`step_threshold` of checked (n, steps) arrays. `level` is alpha / bound; `scratch` is as in `select`.

    Unless it is given, `binary` follows from the form of `sizes`, never their values: one step, or booleans.
    """
    rows, steps = positions.shape
    if binary is None:
        binary = steps == bound == 1 and (sizes is None or sizes.dtype == bool)
    if weights is not None or test_weights is not None:
        if confidence is not None:
            raise InputError(
                "confidence has no proof for weighted rows. Give confidence or weights, not both."
            )
        return by_weight(positions, sizes, level, bound, *as_weights(weights, test_weights, rows))
    if sizes is None:
        if confidence is None and bound == 1:  # the commonest call, in whole numbers
            rank = conformal_rank(rows, level, steps)
        else:
            budget = allowed_loss(rows, level, confidence, binary=binary)
            rank = positions.size - math.floor(budget * bound * steps)
        return select(positions.ravel(), rank, scratch=scratch)
    return by_budget(
        positions.ravel(), sizes.ravel(), allowed_loss(rows, level, confidence, binary=binary) * bound
    )


def group_thresholds(
    scores: Values,
    groups: Values,
    alpha: Level,
    *,
    count: int | None = None,
    lenient: bool = False,
    confidence: Level | None = None,
) -> Tensor:
    """(count,) thresholds, so that the miss rate is at most `alpha` within each group.

    A new row is exchangeable with the rows of its own group, so `conformal_quantile` on those alone holds for
    it, however the groups' shares change. A group with too few rows gets infinity.

    Args:
        scores: (n,).
        groups: (n,) codes from 0.
        count: the number of groups, if the last ones may have no row.
        lenient: a group with too few rows takes its largest score instead, and no group takes less than the
            pooled threshold. With m rows its miss rate is at most `max(alpha, 1 / (m + 1))`, so a group with
            none gets the pooled threshold and no bound of its own.
        confidence: as in `conformal_quantile`, for each group by itself.

    >>> group_thresholds([1, 2, 3, 7], [0, 0, 0, 1], alpha=0.25).tolist()
    [3.0, inf]
    """
    (values,) = vectors(scores=scores, infinite=True)
    members = split_by_code(*as_codes(groups, "groups", len(values), count))
    ranks = {n: n - allowed_misses(n, alpha, confidence) for n in {len(values), *map(len, members)}}
    own = [min(ranks[len(rows)], len(rows)) if lenient else ranks[len(rows)] for rows in members]
    found = np.array([select(values[rows], k) for rows, k in zip(members, own, strict=True)], values.dtype)
    if lenient:
        found = np.maximum(found, select(values, ranks[len(values)]))
    return beside(found, scores, groups)
