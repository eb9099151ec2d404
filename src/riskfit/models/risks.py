"""What a method bounds: a row's loss when it is wrongly skipped, or when its truth is left out."""

import math
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor

from riskfit.component import Component, Share
from riskfit.conformal import failing_needed
from riskfit.errors import InputError


class Risk(Component):
    """A loss between 0 and 1, and the level that its mean must keep to. A risk of your own supplies `loss`.

    Args:
        alpha: the level.
        confidence: if given, this one model's risk keeps to alpha that surely, and not just on average.
        threshold: a row fails when its target is past this, on the side that `fails` names.

    >>> class Costly(Risk):
    ...     what = "the cost of skipping a failing row"
    ...     def loss(self, targets):
    ...         return (self.excess(targets) / 10).clamp(0, 1) ** 2
    >>> Costly(alpha=0.05, threshold=95).loss(torch.tensor([90.0, 99])).tolist()
    [0.25, 0.0]
    """

    what: ClassVar[str] = "the mean loss"  # for "... is at most alpha"
    of_skips: ClassVar[bool] = True  # a row loses by being skipped; otherwise by its truth being left out
    among_failing: ClassVar[bool] = True  # the mean is over failing rows; otherwise over all

    alpha: Share
    confidence: Share | None = None
    threshold: float | None = None
    fails: Literal["below", "above"] = "below"

    def loss(self, targets: Tensor) -> Tensor:
        """The loss of getting each target wrong, in their shape. Targets are numbers, or class numbers."""
        return (self.excess(targets) > 0).to(targets.dtype)

    def for_targets(self, targets: np.ndarray) -> Self:
        """The risk with any setting that the dataset's targets decide."""
        return self

    def promise(self, bound: float) -> str:
        """The start of a sentence. A bound is never rounded down."""
        return f"{self.what[0].upper()}{self.what[1:]} is at most {in_hundred(bound)}%"

    @property
    def sign(self) -> int:
        """1 if high targets are safe, and -1 if low ones are."""
        return 1 if self.fails == "below" else -1

    def excess(self, targets: Tensor) -> Tensor:
        """How far each target lies past the threshold: above 0 if it fails."""
        assert self.threshold is not None
        return self.sign * (self.threshold - targets)

    @property
    def binary(self) -> bool:
        """Whether `loss` is known to be 0 or 1 for any target, which allows a sharper test under `confidence`."""
        return type(self).loss in (Risk.loss, Miscoverage.loss)

    @property
    def needed(self) -> int:
        """The fewest calibration rows that can certify alpha."""
        return failing_needed(self.alpha, self.confidence)


class AmongFailing(Risk):
    """The share of failing rows that are skipped, however seldom rows fail."""

    what = "the share of failing rows that are skipped"


class AllPlans(Risk):
    """Eq. 7 of He et al. as printed. Where under alpha of rows fail, skipping every row satisfies it."""

    what = "the share of all rows that fail and are skipped"
    among_failing = False


class Severity(Risk):
    """A miss counts in full once the target is `scale` past the threshold, and in proportion before."""

    what = "the share of failing rows that are skipped, weighted by severity,"

    scale: PositiveFloat | None = None  # None: the targets' standard deviation, to two digits

    def for_targets(self, targets: np.ndarray) -> Self:
        return self.model_copy(update={"scale": self.scale or float(f"{np.nanstd(targets):.2g}")})

    def loss(self, targets: Tensor) -> Tensor:
        if self.scale is None:
            raise InputError("Severity needs a scale: how far past the threshold a miss counts in full.")
        return (self.excess(targets) / self.scale).clamp(0, 1)

    def promise(self, bound: float) -> str:
        return super().promise(bound).replace("severity", f"severity on a scale of {self.scale:g}")


class AmongSkipped(Risk):
    """The share of skipped rows that fail. It can rise with the margin, so it has no bound on average."""

    what = "the share of skipped rows that fail"
    among_failing = False

    @model_validator(mode="after")
    def _has_confidence(self) -> Self:
        if self.confidence is None:
            raise ValueError(
                "among_skipped has no bound on average. Add a confidence, such as confidence=0.9"
            )
        return self


class Miscoverage(Risk):
    """The share of targets, repeated measurements or plausibility that lies outside the interval or set."""

    what = "the miscoverage"
    of_skips = among_failing = False

    def loss(self, targets: Tensor) -> Tensor:
        return torch.ones_like(targets, dtype=torch.float64)

    def promise(self, bound: float) -> str:
        plain = type(self) is Miscoverage
        return (
            f"Coverage is at least {100 - float(in_hundred(bound)):g}%" if plain else super().promise(bound)
        )


class FalseNegatives(Miscoverage):
    """The share of a row's true labels that its set leaves out. A row with none loses nothing."""

    what = "the share of a row's true labels that are left out"


def in_hundred(share: float) -> str:
    return f"{math.ceil(round(1000 * share, 6)) / 10:g}"
