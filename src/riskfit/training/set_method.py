"""A method that predicts sets: how its classifier is trained, and the score that it is calibrated with."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn
from tqdm import tqdm

from riskfit.component import Component, Share
from riskfit.conformal.classes import from_logits
from riskfit.conformal.scores import Score
from riskfit.data.augmentation import Augmentation
from riskfit.data.examples import Examples
from riskfit.errors import InputError
from riskfit.models.classifiers import renew_last_layer
from riskfit.training.classifier import ClassifierModule, Epoch
from riskfit.training.set_objectives import SetObjective
from riskfit.training.trainer import Trainer


class ClassGroup(Component):
    name: str
    classes: list[str]


class Pretraining(Component):
    """Cross-entropy training of the whole network, before the method's own."""

    epochs: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat


class SetMethod(Component):
    score: Score
    per_class: bool
    groups: list[ClassGroup]
    calibration_share: Share
    objective: SetObjective
    network: Callable[..., nn.Module]
    weights: Path | None
    pretraining: Pretraining | None
    last_layer: bool
    optimizer: Callable[..., torch.optim.Optimizer]
    rate_drops: list[Share] | None
    augmentation: Augmentation

    @field_validator("network")
    @classmethod
    def _is_a_factory(cls, network: Any) -> Any:
        if isinstance(network, nn.Module):
            raise ValueError("add `_partial_: true`, so that each member is built anew from its own seed")
        return network

    def model_post_init(self, _: Any) -> None:
        if self.last_layer and not (self.weights or self.pretraining):
            raise ValueError("last_layer needs a trained network: give method.weights or method.pretraining")

    def total_epochs(self, epochs: int) -> int:
        return epochs + (self.pretraining.epochs if self.pretraining else 0)

    def probabilities(
        self, examples: Examples, rows: np.ndarray, trainer: Trainer, batch_size: int, epochs: int, bar: tqdm
    ) -> tuple[Tensor, list[float]]:
        """Train a new network on `rows`. Returns its probabilities past `training_rows`, and its losses."""
        # Given weights expect the inputs that they were trained on.
        inputs = examples.inputs if self.weights else _standardised(examples.inputs, rows)
        labels = examples.labels.take(rows)
        network, loss = self._build(inputs[:2], len(labels.names)), self.objective.loss(labels)

        def fit(loss: nn.Module, optimizer: Callable[..., Any], batch_size: int, epochs: int) -> list[float]:
            if min(batch_size, len(rows)) < 2:
                raise InputError("Training needs batches of 2 or more. Raise batch_size, or give more data.")
            module = ClassifierModule(network, loss, optimizer, self.rate_drops, self.augmentation)
            trainer.fit(module, Epoch(inputs[rows], labels.targets, batch_size), epochs, bar)
            return module.losses

        if first := self.pretraining:
            fit(nn.CrossEntropyLoss(), partial(self.optimizer, lr=first.lr), first.batch_size, first.epochs)
        if self.last_layer:
            renew_last_layer(network)
        losses = fit(loss, self.optimizer, batch_size, epochs)

        network.to(trainer.device).eval()
        with torch.no_grad():
            batches = inputs[examples.training_rows :].split(max(batch_size, 512))
            logits = torch.cat([network(batch.to(trainer.device)).cpu() for batch in batches])
        return from_logits(logits), losses

    def _build(self, sample: Tensor, classes: int) -> nn.Module:
        """The network, given whichever of `shape` and `classes` it asks for, and tried on a sample."""
        offered = {"shape": tuple(sample.shape[1:]), "classes": classes}
        asked = inspect.signature(self.network).parameters
        try:
            network = self.network(**{name: value for name, value in offered.items() if name in asked})
            with torch.no_grad():
                output = network.eval()(sample)
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"method.network fails on inputs of shape {offered['shape']}: {error}"
            ) from error
        if not isinstance(output, Tensor) or output.shape != (len(sample), classes):
            raise InputError(f"method.network must return logits of shape (batch, {classes}), one a class.")
        if self.weights:
            try:
                safetensors.torch.load_model(network, self.weights.expanduser())
            except (OSError, RuntimeError, safetensors.SafetensorError) as error:
                raise InputError(
                    f"Cannot load {self.weights}: {error}\nGive this network's weights as a safetensors file."
                ) from error
        return network.train()


def _standardised(inputs: Tensor, rows: np.ndarray) -> Tensor:
    """Features on the scale of the training rows, a missing one at their mean. Images stay as they are."""
    if inputs.ndim != 2:
        return inputs
    centred = (inputs - inputs[rows].nanmean(0)).nan_to_num(0)
    spread = centred[rows].square().mean(0).sqrt()
    constant = (centred[rows] == centred[rows[0]]).all(0)
    return (centred / spread).masked_fill(constant, 0).float()
