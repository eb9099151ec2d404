"""The LightningModule that trains any classifier on any loss, ConfTr's included."""

from typing import Any

from torch import Tensor, nn
from torchmetrics import MeanMetric

from riskfit.data.dataset import UNLABELLED
from riskfit.training.module import ConformalModule


class ClassifierModule(ConformalModule):
    """Trains a network whose outputs are (batch, K) logits. Validation logs `val_accuracy` too.

    Targets are class numbers, or (batch, K) 0/1 labels. A batch may have a third part, the groups for ConfTr.
    The arguments are those of `ConformalModule`.

    >>> module = ClassifierModule(nn.Linear(4, 3), nn.CrossEntropyLoss())
    """

    def __init__(self, network: nn.Module, objective: nn.Module, *arguments: Any, **options: Any) -> None:
        super().__init__(network, objective, *arguments, **options)
        self.metrics["accuracy"] = MeanMetric(nan_strategy="disable")

    def score(self, outputs: Tensor, targets: Tensor) -> None:
        right = (outputs > 0) == targets.bool() if targets.ndim == 2 else outputs.argmax(1) == targets
        self.metrics["accuracy"].update(right.float(), (targets != UNLABELLED).float())
