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
from riskfit.training.loop import StackModule
from riskfit.training.module import ConformalModule


class RegressorModule(ConformalModule):
    """Trains a network with (batch,) or (batch, outputs) outputs on any `StackModule`.

    Validation logs `val_mse`; with an interval, `val_coverage` and `val_width`; and with a threshold,
    `val_sensitivity` and `val_specificity`. Testing logs the same. They use the last step's margin, and guarantee
    nothing.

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
        objective: StackModule,
        *arguments: Any,
        calibration: tuple[Tensor, Tensor] | Dataset | Iterable | None = None,
        shift: float = 0,
        stretch: float = 1,
        **options: Any,
    ) -> None:
        if not isinstance(objective, StackModule):
            raise InputError("RegressorModule takes a StackModule. For any other loss, use ConformalModule.")
        super().__init__(network, objective, *arguments, **options)
        self.calibration, self.shift, self.stretch = calibration, float(shift), float(stretch)
        self.hparams.update(shift=self.shift, stretch=self.stretch)
        self.register_buffer("margin", torch.zeros(()))
        metrics: dict[str, Any] = {"mse": MeanSquaredError()}
        if objective.calibrates or objective.outputs > 1:
            metrics |= {"coverage": Coverage(), "width": Width()}
        if objective.risk and objective.risk.threshold is not None:
            metrics |= {"sensitivity": Sensitivity(), "specificity": Specificity()}
        self.metrics.update(metrics)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.network(inputs)
        if (self.shift, self.stretch) == (0, 1):
            return outputs
        return self.shift + self.stretch * outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    @property
    def forward_parts(self) -> tuple[nn.Module, float, float]:
        return (
            (self.network, self.shift, self.stretch)
            if type(self).forward is RegressorModule.forward
            else (self, 0, 1)
        )

    @property
    def mean_margin(self) -> float:
        """Over all of training, which He et al. take for the final margin."""
        return sum(epoch["margin"] for epoch in self.history) / len(self.history)

    def on_train_start(self) -> None:
        super().on_train_start()
        if not self.objective.calibrates:
            return
        # A DataLoader draws a seed, and a resumed run would then differ.
        with torch.random.fork_rng(devices=[]):
            inputs, targets = self._calibration_rows()
        if len(inputs) != targets.numel() or not len(inputs):
            raise InputError(
                f"The calibration step needs rows, with one target each; got {len(inputs)} inputs and "
                f"{targets.numel()} targets."
            )
        targets = targets.flatten().float().to(self.device)
        rows, misses = self.objective.watch(targets)
        dtype: Any = self.dtype if inputs.is_floating_point() else inputs.dtype
        self._held = inputs[rows.to(inputs.device)].to(self.device, dtype), targets[rows], len(rows) - misses
        # Changing the mode of these would take time, and change nothing.
        modeless = (nn.Linear, nn.Conv2d, nn.Sequential, nn.Flatten, nn.ReLU, nn.Sigmoid, nn.Tanh)
        self._moded = [module for module in self.network.modules() if type(module) not in modeless]

    def _calibration_rows(self) -> tuple[Tensor, Tensor]:
        given: Any = self.calibration
        source: Any = getattr(self.trainer, "datamodule", None)
        if given is None and hasattr(source, "calibration_dataloader"):
            given = source.calibration_dataloader()
        if given is None:
            raise InputError(
                "This objective calibrates at every minibatch. Give the module calibration=(inputs, targets), or "
                "your DataModule a calibration_dataloader()."
            )
        if isinstance(given, tuple | list):
            return torch.as_tensor(given[0]), torch.as_tensor(given[1])
        batches = DataLoader(given, 256) if isinstance(given, Dataset) else given
        inputs, targets = zip(*(batch[:2] for batch in batches), strict=True)
        return torch.cat(inputs), torch.cat(targets)

    def before_step(self) -> None:
        if self.objective.calibrates:
            inputs, targets, rank = self._held
            with torch.no_grad(), evaluating(self._moded):
                scores = self.objective.scores(*self.objective.laid_out(self(inputs), targets))
                torch.clear_autocast_cache()  # or weights cast here under mixed precision would get no gradient
                margin = kth_smallest(scores, rank).clamp_(min=0)[0]
                self.margin.copy_(margin)
            self.pending["margin"].append(margin)

    def terms(self, outputs: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        return self.objective.terms(outputs, targets[0], self.margin)

    def score(self, outputs: Tensor, targets: Tensor) -> None:
        predicted, measured = self.objective.laid_out(outputs, targets)
        lower, upper, metrics = predicted[0] - self.margin, predicted[-1] + self.margin, self.metrics
        metrics["mse"].update(predicted.mean(0), measured.contiguous())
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
