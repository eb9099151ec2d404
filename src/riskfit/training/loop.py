"""What a training loop asks of a loss, be it the stack's, Lightning's or your own."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from riskfit import conformal
from riskfit.conformal.rank import kth_smallest
from riskfit.errors import InputError
from riskfit.models.risks import Risk
from riskfit.models.scores import Interval

_SCORE = Interval()


class Objective(nn.Module):
    """A loss. Calling it gives the mean over a minibatch, and `terms` also gives its parts."""

    outputs = 1  # that a network must have
    levels: list[float] | None = None  # the quantiles that those are; None for a mean
    needs_network: ClassVar[bool] = True  # otherwise trees and estimators can minimise it by themselves
    calibrates: ClassVar[bool] = False  # whether it takes a margin from other rows at every step
    needs_failing: ClassVar[bool] = False  # in every minibatch
    takes_unlabelled: ClassVar[bool] = False
    takes_groups: ClassVar[bool] = False

    def terms(self, outputs: Tensor, targets: Tensor, *more: Any) -> dict[str, Tensor]:
        """Scalars by name. "loss" is the one to minimise."""
        raise NotImplementedError

    def forward(self, outputs: Tensor, targets: Tensor, *more: Any) -> Tensor:
        return self.terms(outputs, targets, *more)["loss"]


class StackModule(Objective):
    """The base of the losses for a number. One of your own supplies `loss`.

    That is written for one row and broadcasts, so it serves a stack of networks as it does a single one.

    Call it with (batch, outputs) or (batch,) outputs, (batch,) targets and, if it `calibrates`, a margin.

    Args:
        risk: gives the level and the threshold to an objective that needs them.

    >>> from riskfit.models.risks import AmongFailing
    >>> from riskfit.training.objectives import TrainingAwareRiskControl
    >>> objective = TrainingAwareRiskControl(AmongFailing(alpha=0.5, threshold=95))
    >>> margin = objective.margin(torch.tensor([96.0, 99]), torch.tensor([94.0, 98]))  # on calibration rows
    >>> margin.item(), objective(torch.tensor([99.0]), torch.tensor([96.0]), margin).item()
    (1.0, 11.0)
    """

    threshold: Tensor
    unit: Tensor

    def __init__(self, risk: Risk | None = None) -> None:
        super().__init__()
        self.risk = risk
        self.set_units(torch.zeros(()), torch.ones(()))

    def set_units(self, origin: Tensor, unit: Tensor) -> None:
        """Say that outputs and targets will come as (value - origin) / unit. A stack gives one of each a fold."""
        threshold = math.nan if self.risk is None or self.risk.threshold is None else self.risk.threshold
        self.register_buffer("threshold", ((threshold - origin.double()) / unit).float(), persistent=False)
        self.register_buffer("unit", unit, persistent=False)

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor | dict[str, Tensor]:
        """Each row's loss, or its terms by name. The arguments broadcast to (..., outputs, rows).

        The margin is a constant: a gradient through it would reward worse calibration predictions.
        """
        raise NotImplementedError

    def row_terms(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> dict[str, Tensor]:
        found = self.loss(predicted, measured, margin)
        if isinstance(found, Tensor):
            return {"loss": found}
        first, *rest = found.values()
        return {"loss": sum(rest, first), **found}

    def terms(self, outputs: Tensor, targets: Tensor, margin: Tensor | None = None) -> dict[str, Tensor]:
        if margin is None and self.calibrates:
            raise InputError(
                "This objective needs a margin: pass `objective.margin(outputs, targets)` of held-out rows."
            )
        predicted, measured = self.laid_out(outputs, targets)
        each = self.row_terms(predicted, measured, predicted.new_zeros(()) if margin is None else margin)
        return {name: term.sum() / len(measured) for name, term in each.items()}

    def laid_out(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """As (outputs, rows) and (rows,), in single precision or better."""
        if outputs.numel() != len(targets) * self.outputs or targets.numel() != len(outputs):
            raise InputError(
                f"This objective takes {self.outputs} output(s) and one target a row; got shapes "
                f"{tuple(outputs.shape)} and {tuple(targets.shape)}. Change the network's last layer."
            )
        predicted = outputs.reshape(len(targets), -1).T.to(torch.promote_types(outputs.dtype, torch.float32))
        return predicted, targets.flatten().to(predicted.dtype)

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The calibration step: the margin from the current model's outputs on held-out rows."""
        predicted, measured = self.laid_out(outputs.detach(), targets)
        rows, misses = self.watch(measured)
        return kth_smallest(self.scores(predicted[:, rows], measured[rows]), len(rows) - misses).clamp(min=0)[
            0
        ]

    def watch(self, measured: Tensor) -> tuple[Tensor, int]:
        """Which held-out rows the calibration step needs, and how many of their scores may exceed the margin."""
        assert self.risk is not None
        misses = conformal.allowed_misses(len(measured), self.risk.alpha, self.risk.confidence)
        return torch.arange(len(measured), device=measured.device), misses

    def scores(self, predicted: Tensor, measured: Tensor) -> Tensor:
        """(..., 1, rows) scores of those rows."""
        return _SCORE.outside(predicted, measured)
