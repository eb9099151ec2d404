"""The figures of intervals and decisions as torchmetrics classes. A share of no rows is NaN."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from riskfit.metrics.figures import covered


class _Mean(Metric):
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def _add(self, values: Tensor, among: Tensor | None = None) -> None:
        """A mask, since picking rows out would wait for the device."""
        self.total += (values if among is None else values & among).sum()
        self.count += values.numel() if among is None else among.sum()

    def compute(self) -> Tensor:
        return self.total / self.count


class Sensitivity(_Mean):
    """The share of failing rows that are sent to measurement."""

    def update(self, skipped: Tensor, failing: Tensor) -> None:
        self._add(~skipped.bool(), among=failing.bool())


class Specificity(_Mean):
    """The share of passing rows that are skipped."""

    def update(self, skipped: Tensor, failing: Tensor) -> None:
        self._add(skipped.bool(), among=~failing.bool())


class Reduction(_Mean):
    """The share of all rows that are skipped."""

    def update(self, skipped: Tensor) -> None:
        self._add(skipped.bool())


class Coverage(_Mean):
    """The share of intervals that hold the measured value."""

    def update(self, lower: Tensor, upper: Tensor, measured: Tensor) -> None:
        self._add(covered(lower, upper, measured))


class Width(_Mean):
    """The mean width of the intervals."""

    def update(self, lower: Tensor, upper: Tensor) -> None:
        self._add(upper - lower)
