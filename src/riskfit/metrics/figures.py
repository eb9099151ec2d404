"""How well a method decides. Inputs have one entry a row; a share of no rows is NaN, never 0 or 1."""

import torch
from torch import Tensor

# Each figure is the mean of the values that one of these functions picks.


def caught(skipped: Tensor, failing: Tensor) -> Tensor:
    """For each failing row, whether it is measured. The mean is the sensitivity."""
    return ~skipped[failing]


def spared(skipped: Tensor, failing: Tensor) -> Tensor:
    """For each passing row, whether it is skipped. The mean is the specificity."""
    return skipped[~failing]


def covered(lower: Tensor, upper: Tensor, measured: Tensor) -> Tensor:
    return (lower <= measured) & (measured <= upper)


def _mean(values: Tensor) -> float:
    return float(values.double().mean())


def decision_figures(skipped: Tensor, failing: Tensor) -> dict[str, float]:
    return {
        "sensitivity": _mean(caught(skipped, failing)),
        "specificity": _mean(spared(skipped, failing)),
        "reduction": _mean(skipped),
    }


def retrospective_figures(safety: Tensor, failing: Tensor) -> dict[str, float]:
    """At the best cut-off on `safety` in hindsight: every failing row caught, then most rows skipped."""
    skipped = safety > safety[failing].max() if failing.any() else torch.ones_like(failing)
    return {f"retrospective_{name}": value for name, value in decision_figures(skipped, failing).items()}
