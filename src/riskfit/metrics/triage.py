"""How well a method triages. Inputs have one entry a plan; a share of no plans is NaN, never 0 or 1."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

# Each figure is the mean of the values that one of these functions picks.


def caught(skipped: Tensor, failing: Tensor) -> Tensor:
    """For each failing plan, whether it is measured. The mean is the sensitivity."""
    return ~skipped[failing]


def spared(skipped: Tensor, failing: Tensor) -> Tensor:
    """For each passing plan, whether it is skipped. The mean is the specificity."""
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


def interval_figures(lower: Tensor, upper: Tensor, measured: Tensor, failing: Tensor) -> dict[str, float]:
    inside = covered(lower, upper, measured)
    return {
        "coverage": _mean(inside),
        "coverage_failing": _mean(inside[failing]),
        "width": _mean(upper - lower),
    }


def retrospective_figures(lower: Tensor, failing: Tensor) -> dict[str, float]:
    """At the best cut-off on `lower` in hindsight: every failing plan caught, then most plans skipped."""
    skipped = lower > lower[failing].max() if failing.any() else torch.ones_like(failing)
    return {f"retrospective_{name}": value for name, value in decision_figures(skipped, failing).items()}


class _Mean(Metric):
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.tensor(0.0, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def _add(self, values: Tensor) -> None:
        self.total += values.sum()
        self.count += values.numel()

    def compute(self) -> Tensor:
        return self.total / self.count


class Sensitivity(_Mean):
    """The share of failing plans that are sent to measurement."""

    def update(self, skipped: Tensor, failing: Tensor) -> None:
        self._add(caught(skipped.bool(), failing.bool()))


class Specificity(_Mean):
    """The share of passing plans that are skipped."""

    def update(self, skipped: Tensor, failing: Tensor) -> None:
        self._add(spared(skipped.bool(), failing.bool()))


class Reduction(_Mean):
    """The share of all plans that are skipped."""

    def update(self, skipped: Tensor) -> None:
        self._add(skipped.bool())


class Coverage(_Mean):
    """The share of intervals that hold the measured value."""

    def update(self, lower: Tensor, upper: Tensor, measured: Tensor) -> None:
        self._add(covered(lower, upper, measured))


class Width(_Mean):
    """The mean width of the intervals, not clipped to 100."""

    def update(self, lower: Tensor, upper: Tensor) -> None:
        self._add(upper - lower)
