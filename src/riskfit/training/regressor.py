"""The LightningModule for a number, with the calibration step at every minibatch."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchmetrics import MeanSquaredError

from riskfit.conformal.rank import kth_smallest
from riskfit.errors import InputError
from riskfit.metrics.triage import Coverage, Sensitivity, Specificity, Width
from riskfit.models.networks import evaluating
from riskfit.training.module import ConformalModule
from riskfit.training.objectives import RegressionObjective


class RegressorModule(ConformalModule):
    """Trains a network with (batch,) or (batch, outputs) outputs on any `RegressionObjective`.

    Validation logs `val_mse`; with an interval, `val_coverage` and `val_width`; and with a threshold,
    `val_sensitivity` and `val_specificity`. They use the current margin, and guarantee nothing.

    Args:
        calibration: for an objective that calibrates: the rows of its step, as (inputs, targets), a Dataset or a
            DataLoader. If left out, the DataModule's `calibration_dataloader()`. The network learns from their
            margin, so a guarantee needs other rows afterwards.
        shift, stretch: the prediction is shift + stretch * output. Give the targets' mean and spread.

    The other arguments are those of `ConformalModule`.

    >>> from riskfit.models.risks import AmongFailing
    >>> from riskfit.training.objectives import TrainingAwareRiskControl
    >>> objective = TrainingAwareRiskControl(AmongFailing(alpha=0.1, threshold=-1))
    >>> module = RegressorModule(nn.Linear(4, 1), objective, calibration=(torch.randn(99, 4), torch.randn(99)))
    """

    margin: Tensor

    def __init__(
        self,
        network: nn.Module,
        objective: RegressionObjective,
        *arguments: Any,
        calibration: tuple[Tensor, Tensor] | Dataset | Iterable | None = None,
        shift: float = 0,
        stretch: float = 1,
        **options: Any,
    ) -> None:
        super().__init__(network, objective, *arguments, **options)
        self.calibration, self.shift, self.stretch = calibration, shift, stretch
        self.register_buffer("margin", torch.zeros(()))
        metrics: dict[str, Any] = {"mse": MeanSquaredError()}
        if objective.calibrates or objective.outputs > 1:
            metrics |= {"coverage": Coverage(), "width": Width()}
        if objective.risk and objective.risk.threshold is not None:
            metrics |= {"sensitivity": Sensitivity(), "specificity": Specificity()}
        self.val_metrics.add_metrics(metrics)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.network(inputs)
        return (
            outputs if (self.shift, self.stretch) == (0, 1) else self.shift + self.stretch * outputs.float()
        )

    @property
    def forward_parts(self) -> tuple[nn.Module, float, float]:
        return self.network, self.shift, self.stretch

    @property
    def mean_margin(self) -> float:
        """Over all of training, which He et al. take for the final margin."""
        return sum(epoch["margin"] for epoch in self.history) / len(self.history)

    def on_train_start(self) -> None:
        super().on_train_start()
        if not self.objective.calibrates:
            return
        with torch.random.fork_rng(
            devices=[]
        ):  # a DataLoader draws a seed, and a resumed run would then differ
            inputs, targets = self._calibration_rows()
        targets = targets.flatten().float().to(self.device)
        rows, misses = self.objective.watch(targets)
        self._held = inputs[rows.to(inputs.device)].to(self.device), targets[rows], len(rows) - misses
        self._stochastic = [
            module for module in self.network.modules() if not isinstance(module, nn.Linear | nn.Conv2d)
        ]

    def _calibration_rows(self) -> tuple[Tensor, Tensor]:
        given: Any = self.calibration
        if given is None and hasattr(
            source := getattr(self.trainer, "datamodule", None), "calibration_dataloader"
        ):
            given = source.calibration_dataloader()  # type: ignore[union-attr]
        if given is None:
            raise InputError(
                "This objective calibrates at every minibatch. Give the module calibration=(inputs, targets), or "
                "your DataModule a calibration_dataloader()."
            )
        if isinstance(given, tuple):
            return torch.as_tensor(given[0]), torch.as_tensor(given[1])
        inputs, targets = zip(
            *(batch[:2] for batch in (DataLoader(given, 256) if isinstance(given, Dataset) else given)),
            strict=True,
        )
        return torch.cat(inputs), torch.cat(targets)

    def before_step(self) -> None:
        if self.objective.calibrates:
            inputs, targets, rank = self._held
            with torch.no_grad(), evaluating(self._stochastic):
                outputs = self(self.trainer.precision_plugin.convert_input(inputs))
                torch.clear_autocast_cache()  # or weights cast here under mixed precision would get no gradient
                self.margin = kth_smallest(
                    self.objective.scores(*self.objective.laid_out(outputs, targets)), rank
                ).clamp_(min=0)[0]
            self._terms["margin"].append(self.margin)

    def terms(self, outputs: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        return self.objective.terms(outputs, targets[0], self.margin)

    def score(self, outputs: Tensor, targets: Tensor) -> None:
        predicted, measured = self.objective.laid_out(outputs, targets)
        lower, upper, metrics = predicted[0] - self.margin, predicted[-1] + self.margin, self.val_metrics
        metrics["mse"].update(predicted.mean(0), measured)
        if "coverage" in metrics:
            metrics["coverage"].update(lower, upper, measured)
            metrics["width"].update(lower, upper)
        if "sensitivity" in metrics:
            sign, threshold = self.objective.risk.sign, self.objective.threshold
            skipped, failing = (
                lower > threshold if sign > 0 else upper < threshold,
                sign * (threshold - measured) > 0,
            )
            metrics["sensitivity"].update(skipped, failing)
            metrics["specificity"].update(skipped, failing)
