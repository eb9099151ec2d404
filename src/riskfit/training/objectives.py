"""Losses for a number, among them those of He et al. 2024. None is a training loop: they work in any.

In the paper's terms: `predicted` is the model's output, `measured` is y, and the interval is
[predicted - margin, predicted + margin].
"""

import math

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional

from riskfit import conformal
from riskfit.errors import InputError
from riskfit.models.risks import AmongSkipped, Risk
from riskfit.models.scores import Interval
from riskfit.training.loop import StackModule

checked = validate_call(config={"arbitrary_types_allowed": True})
_SCORE = Interval()


class MeanSquaredError(StackModule):
    """The base model, also behind CP and CRC: (predicted - y)²."""

    needs_network = False

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        return (predicted - measured).square()


class Pinball(StackModule):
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


class ConformalTraining(StackModule):
    """CT: (predicted - y)² + relu(lower - y) + relu(y - upper), with split CP redone at every minibatch."""

    calibrates = True

    def __init__(self, risk: Risk) -> None:
        super().__init__(risk)

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> dict[str, Tensor]:
        error = predicted - measured  # at most one of the two penalties is active
        return {"squared_error": error.square(), "outside": (error.abs() - margin).relu()}


class TrainingAwareRiskControl(StackModule):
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


class ConformalRiskTraining(StackModule):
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
