"""The training objectives of He et al. 2024, one LightningModule each. `loop.py` runs them.

In the paper's terms: `predicted` is the model's output, `measured` is y, and the interval is
[predicted - margin, predicted + margin]. Each loss is averaged over the minibatch.
"""

import torch
from torch import Tensor

from riskfit.models.calibrators import Residuals, RiskControl
from riskfit.training.loop import StackModule


class MeanSquaredError(StackModule):
    """The base model, also behind CP and CRC: (predicted - y)²."""

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        return (predicted - measured).square()


class Pinball(StackModule):
    """Quantile regression, for CQR: one network at alpha / 2 and one at 1 - alpha / 2."""

    outputs = 2

    def on_fit_start(self) -> None:
        self.levels = self.center.new_tensor([[self.goal.alpha / 2], [1 - self.goal.alpha / 2]])

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        error = measured - predicted
        return torch.addcmul((-error).relu(), error, self.levels)  # max(level e, (level - 1) e)


class ConformalTraining(StackModule):
    """CT: (predicted - y)² + relu(lower - y) + relu(y - upper), with split CP redone at every minibatch."""

    calibration_step = Residuals()

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        error = predicted - measured
        return error.square() + (error.abs() - margin).relu()  # at most one of the two penalties is active


class TrainingAwareRiskControl(StackModule):
    """The paper's method: (predicted - y)² + relu(lower - y), with CRC (Eq. 7) redone at every minibatch."""

    calibration_step = RiskControl(lenient=True)

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        error = predicted - measured
        return error.square() + (error - margin).relu()
