"""Conformal risk control for the loss "failing and skipped".

A plan fails when `measured < threshold`, and is skipped when `predicted - margin > threshold`. The loss is
0 or 1, so no search over lambda is needed: the margin is an order statistic of the failing plans' scores.
SciPy is imported where it is used, which keeps it out of the daily triage command.
"""

import bisect
import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import Values, as_floats, vectors
from riskfit.conformal.rank import Level, conformal_rank, exact_level, kth_smallest
from riskfit.errors import InputError

Risk = Literal["among_failing", "all_plans"]


@dataclass(frozen=True)
class Guarantee:
    """What holds for a cut-off that lets `misses` of `failing` calibration plans through."""

    failing: int
    misses: int

    @property
    def miss_bound(self) -> float:
        """The chance that a new failing plan is skipped, on average over calibration sets."""
        return (self.misses + 1) / (self.failing + 1)

    def upper_limit(self, confidence: float = 0.95) -> float:
        """A limit on this one model's miss rate, which follows Beta(misses + 1, failing - misses)."""
        from scipy.special import betaincinv

        return float(betaincinv(self.misses + 1, self.failing - self.misses, confidence))


def allowed_misses(n: int, alpha: Level, confidence: Level | None = None) -> int:
    """How many of `n` calibration scores may lie above the margin; -1 if `n` is too small for `alpha`.

    With `confidence`, the fitted model's own miss rate is also at most `alpha` with that probability.
    """
    misses = n - conformal_rank(n, alpha)
    if confidence is None:
        return misses
    level = float(exact_level(confidence, "confidence"))
    limits_within = bisect.bisect(range(misses + 1), alpha, key=lambda m: Guarantee(n, m).upper_limit(level))
    return limits_within - 1


def failing_needed(alpha: Level, confidence: Level | None = None) -> int:
    """The fewest failing calibration plans that can certify `alpha`."""
    return bisect.bisect_left(range(2**40), 0, key=lambda n: allowed_misses(n, alpha, confidence))


def smallest_alpha(failing: int, confidence: float | None = None) -> float:
    """The smallest `alpha` that this many failing plans, at least one, can certify."""
    strictest = Guarantee(failing, 0)
    return max(strictest.miss_bound, strictest.upper_limit(confidence) if confidence else 0)


def skips(predicted: Values, margin: Tensor | float, threshold: float) -> Tensor:
    """Which plans may skip measurement."""
    return as_floats(predicted, "predicted") - as_floats(margin, "margin", infinite=True) > threshold


def risk_margin(
    predicted: Values,
    measured: Values,
    threshold: float,
    alpha: Level,
    *,
    risk: Risk = "among_failing",
    confidence: Level | None = None,
    groups: Values | None = None,
) -> Tensor:
    """The margin at which a new failing plan is skipped with probability at most `alpha`. Inputs are (n,).

    It is infinite, and nothing is skipped, with too few failing plans. Rows that share a label in `groups`
    are one plan, which may skip only if all its rows may. `risk="all_plans"` is Eq. 7 of He et al. as
    printed: it bounds the share of *all* plans that fail and are skipped, which is no protection when few fail.
    """
    if risk not in get_args(Risk):
        raise InputError(f"risk must be {' or '.join(get_args(Risk))}; got {risk!r}.")
    as_floats(threshold, "threshold")
    predicted, measured = vectors(predicted=predicted, measured=measured)
    if groups is not None:
        predicted, measured = _lowest_by_group(groups, predicted, measured)
    failing = predicted[measured < threshold]
    misses = allowed_misses(len(failing) if risk == "among_failing" else len(predicted), alpha, confidence)
    if misses >= len(failing):
        return predicted.new_zeros(())
    deciding = kth_smallest(failing, len(failing) - misses)
    margin = (deciding - threshold).clamp(min=0)
    # Rounding must not let a plan that ties with the deciding one through.
    return torch.where(deciding - margin > threshold, margin.nextafter(margin + math.inf), margin)


def _lowest_by_group(groups: Values, *columns: Tensor) -> list[Tensor]:
    labels, codes = np.unique(groups.cpu() if isinstance(groups, Tensor) else groups, return_inverse=True)
    if codes.shape != columns[0].shape:
        raise InputError(
            f"groups has shape {codes.shape}. Give one label for each of {len(columns[0])} rows."
        )
    index = torch.as_tensor(codes, device=columns[0].device)
    return [c.new_full((len(labels),), math.inf).scatter_reduce(0, index, c, "amin") for c in columns]
