"""Conformal risk control for the loss "failing and skipped".

A plan fails when `measured < threshold`, and is skipped when `predicted - margin > threshold`. The loss is
0 or 1, so no search over lambda is needed: the margin is an order statistic of the failing plans' scores.
SciPy is imported where it is used, which keeps it out of the daily triage command.
"""

import math
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import Values, as_floats, beside, vectors
from riskfit.conformal.levels import Guarantee, Level, allowed_misses, failing_needed, smallest_alpha
from riskfit.conformal.rank import kth_smallest
from riskfit.errors import InputError

__all__ = ["Guarantee", "Risk", "allowed_misses", "failing_needed", "risk_margin", "skips", "smallest_alpha"]

Risk = Literal["among_failing", "all_plans"]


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
    predicted, measured = (
        beside(v.copy(), predicted) for v in vectors(predicted=predicted, measured=measured)
    )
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
