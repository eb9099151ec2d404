"""The keyword options that every margin takes: a confidence, groups and weights."""

import math
from fractions import Fraction
from typing import TypedDict

import numpy as np

from riskfit.conformal.arrays import Values
from riskfit.conformal.groups import Groups, split_by_code
from riskfit.conformal.levels import Level, exact_level
from riskfit.conformal.mass import as_weights, for_rows
from riskfit.conformal.rank import threshold_of
from riskfit.errors import InputError


class Options(TypedDict, total=False):
    """Keywords of `split_margin`, `cqr_margin`, `asymmetric_cqr_margins`, `risk_margin` and `false_negative_cutoff`.

    Attributes:
        confidence: the probability with which this one calibration's risk is at most alpha. No weights.
        by: (n,) numbers or names. The guarantee then holds within each group, and the result has one entry for
            each, in sorted order. It is infinite for a group with too few rows.
        test_by: (m,) labels of new rows, for a result with one entry each. It is infinite for an unseen label.
        weights, test_weights: (n,) and (m,), as in `conformal_quantile`.
    """

    confidence: Level | None
    by: Values
    test_by: Values
    weights: Values
    test_weights: Values


def calibrated(
    positions: np.ndarray,
    sizes: np.ndarray | None,
    alpha: Level,
    among: np.ndarray | None = None,
    /,
    confidence: Level | None = None,
    by: Values = None,
    test_by: Values = None,
    weights: Values = None,
    test_weights: Values = None,
) -> np.ndarray:
    """`threshold_of` the (n, steps) rows, or of those `among` them, under `Options`. It may reorder `positions`."""
    level, one, rows = exact_level(alpha), Fraction(1), len(positions)
    if by is None and test_by is None and among is None:
        return threshold_of(positions, sizes, level, one, confidence, weights, test_weights, scratch=True)
    weighted = weights is not None or test_weights is not None
    known, new = as_weights(weights, test_weights, rows) if weighted else (None, None)

    def rule(chosen: np.ndarray, own: np.ndarray | None) -> np.ndarray:
        masses, theirs = (None if values is None else values[chosen] for values in (sizes, known))
        return threshold_of(
            positions.take(chosen, 0), masses, level, one, confidence, theirs, own, scratch=True
        )

    if by is None:
        if test_by is not None or among is None:
            raise InputError("test_by needs `by`, the calibration rows' groups. Give both.")
        return rule(np.flatnonzero(among), new)
    groups, codes = Groups.of(by, "by", rows)
    count = len(groups.names)
    members = split_by_code(codes if among is None else np.where(among, codes, count), count + 1)[:count]
    wanted = np.arange(count) if test_by is None else groups.find(test_by, "test_by")
    if new is None:
        return np.array([*(rule(chosen, None) for chosen in members), math.inf], positions.dtype)[wanted]
    if test_by is None and new.ndim:
        raise InputError("With `by`, test_weights needs test_by, each test row's group. Give both.")
    found = np.full(len(wanted), math.inf, positions.dtype)
    new = np.broadcast_to(for_rows(new, found.shape), found.shape)
    for chosen, tested in zip(members, split_by_code(wanted, count + 1), strict=False):
        found[tested] = rule(chosen, new[tested])
    return found
