"""Losses for a number, among them those of He et al. 2024. None is a training loop: they work in any.

In the paper's terms: `predicted` is the model's output, `measured` is y, and the interval is
[predicted - margin, predicted + margin].
"""

import math
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn import functional

from riskfit import conformal
from riskfit.conformal.rank import kth_smallest
from riskfit.errors import InputError
from riskfit.models.risks import AmongSkipped, Risk
from riskfit.models.scores import Interval

checked = validate_call(config={"arbitrary_types_allowed": True})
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


class RegressionObjective(Objective):
    """The base of the losses for a number. One of your own supplies `loss`.

    Call it with (batch, outputs) or (batch,) outputs, (batch,) targets and, if it `calibrates`, a margin.

    Args:
        risk: gives the level and the threshold to an objective that needs them.

    >>> from riskfit.models.risks import AmongFailing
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


class MeanSquaredError(RegressionObjective):
    """The base model, also behind CP and CRC: (predicted - y)²."""

    needs_network = False

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        return (predicted - measured).square()


class Pinball(RegressionObjective):
    """Quantile regression, for CQR: one output at alpha / 2 and one at 1 - alpha / 2."""

    outputs, needs_network = 2, False
    slopes: Tensor

    def __init__(self, risk: Risk) -> None:
        super().__init__(risk)
        self.levels = [risk.alpha / 2, 1 - risk.alpha / 2]
        self.register_buffer("slopes", torch.tensor(self.levels)[:, None], persistent=False)

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        error = measured - predicted
        return torch.addcmul((-error).relu(), error, self.slopes)  # max(level e, (level - 1) e)


class ConformalTraining(RegressionObjective):
    """CT: (predicted - y)² + relu(lower - y) + relu(y - upper), with split CP redone at every minibatch."""

    calibrates = True

    def __init__(self, risk: Risk) -> None:
        super().__init__(risk)

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> dict[str, Tensor]:
        error = predicted - measured  # at most one of the two penalties is active
        return {"squared_error": error.square(), "outside": (error.abs() - margin).relu()}


class TrainingAwareRiskControl(RegressionObjective):
    """The paper's method: (predicted - y)² + relu(lower - y), with CRC (Eq. 7) redone at every minibatch.

    Where high values fail, the penalty is relu(y - upper). With too few failing rows for alpha the step takes
    the largest score, and with none the largest residual.
    """

    calibrates = True
    risk: Risk

    def __init__(self, risk: Risk) -> None:
        if risk.threshold is None or not risk.of_skips:
            raise InputError(
                "This objective trains for a threshold. Give one, and a risk such as among_failing."
            )
        super().__init__(risk)
        self._without_failing = False

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> dict[str, Tensor]:
        error = predicted - measured if self.risk.sign > 0 else measured - predicted
        return {"squared_error": error.square(), "outside": (error - margin).relu()}

    def _failing(self, measured: Tensor) -> Tensor:
        return self.risk.sign * (self.threshold - measured) > 0

    def watch(self, measured: Tensor) -> tuple[Tensor, int]:
        rows = self._failing(measured).nonzero()[:, 0]
        if not len(rows):
            self._without_failing = True
            return torch.arange(len(measured), device=measured.device), 0
        count = len(rows if self.risk.among_failing else measured)
        return rows, max(conformal.allowed_misses(count, self.risk.alpha, self.risk.confidence), 0)

    def scores(self, predicted: Tensor, measured: Tensor) -> Tensor:
        clearance = _SCORE.clearance(predicted, self.threshold, self.risk.sign)
        return (
            clearance.where(self._failing(measured), super().scores(predicted, measured))
            if self._without_failing
            else clearance
        )


class ConformalRiskTraining(RegressionObjective):
    """CRT (after Yeh et al. 2025): calibrate the risk on the minibatch, and keep the margin's gradient.

    For a risk of skips, a passing row costs `temperature * softplus((margin - score) / temperature)`: a smooth
    measure of how far it falls short of being cleared. Unlike a sigmoid, that still pulls on rows far short. Failing
    rows set the margin and passing rows pay, so the batch needs no other split, and a batch in which no row can
    lose has no cost. For coverage the cost is the margin itself, which is half the width.

    It guarantees nothing, so calibrate afterwards on rows that it has not seen.

    Args:
        neighbours: how many of the scores nearest to the margin share its gradient.
        temperature: the softness of the decision, in the units of the outputs.
        anchor: the weight of a squared error, against 1 for the cost. It keeps the outputs on the target's scale.
            The loss is their weighted mean, so that a penalty on the weights counts as it does for squared error.

    >>> from riskfit.models.risks import AmongFailing
    >>> objective = ConformalRiskTraining(AmongFailing(alpha=0.5, threshold=95), 1, temperature=0.01, anchor=0)
    >>> objective(torch.tensor([98.0, 96]), torch.tensor([90.0, 99])).item()  # one of two rows is 2 short
    1.0
    """

    needs_failing = True
    risk: Risk

    @checked
    def __init__(
        self, risk: Risk, neighbours: PositiveInt, temperature: PositiveFloat, anchor: NonNegativeFloat
    ) -> None:
        if isinstance(risk, AmongSkipped):
            raise InputError("method=crt needs a loss that never rises with the margin. Choose another risk.")
        super().__init__(risk)
        self.neighbours, self.temperature, self.anchor = neighbours, temperature, anchor

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> dict[str, Tensor]:
        risk, error = self.risk, predicted - measured
        if predicted.ndim > 2 and not risk.among_failing:  # the learner then trains each network alone
            raise NotImplementedError(
                "This risk would count the passing rows that pad a stack's minibatches."
            )
        if risk.of_skips:
            assert risk.threshold is not None
            targets = risk.threshold + self.unit * (measured - self.threshold)  # in the risk's own units
            passing = risk.sign * (measured - self.threshold) >= 0
            scores = _SCORE.clearance(predicted, self.threshold, risk.sign)
            counted = scores.masked_fill(passing, -math.inf) if risk.among_failing else scores
            sizes = risk.loss(targets).to(scores.dtype)
            short = self._margin(counted, sizes[..., None]) - scores
            cost = functional.softplus(short, 1 / self.temperature) * (passing & sizes.any(-1, keepdim=True))
        else:
            cost = self._margin(error.abs(), None).expand_as(error)
        weight = 1 / (1 + self.anchor)
        return {"squared_error": (1 - weight) * error.square(), "cost": weight * cost}

    def _margin(self, scores: Tensor, sizes: Tensor | None) -> Tensor:
        found = conformal.smooth_step_threshold(scores[..., None], sizes, self.risk.alpha, self.neighbours)
        return found[..., None]
