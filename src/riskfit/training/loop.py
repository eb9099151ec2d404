"""The one training loop of the interval networks. An objective adds only its loss and calibration step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import pytorch_lightning as pl
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from riskfit.component import Component
from riskfit.models.calibrators import Goal, RankCalibrator, Samples
from riskfit.models.stack import Activation, Weights, backward, forward, initial_weights, with_ones
from riskfit.training.batches import Problem, Shuffles


class Network(Component):
    units: PositiveInt
    activation: Activation


class Optimiser(Component):
    """Adam."""

    learning_rate: PositiveFloat
    anneal: bool  # lower the rate linearly to 0
    rows_per_epoch: PositiveInt | None  # an epoch over more rows visits a random sample of this size


@dataclass(frozen=True)
class Recipe:
    """What all the folds of a stack share."""

    network: Network
    optimiser: Optimiser
    goal: Goal
    members: int
    epochs: int
    batch_size: int


class StackModule(pl.LightningModule):
    """Trains all members of all folds at once.

    Lightning costs more per call than a minibatch of these networks does, so one `training_step` is an epoch.
    """

    outputs: ClassVar[int] = 1  # networks a member
    calibration_step: ClassVar[RankCalibrator | None] = None  # run on the watched rows at every minibatch

    table: Tensor
    shares: Tensor
    center: Tensor
    scale: Tensor
    decay: Tensor
    watched_inputs: Tensor
    scratch: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False

    def loss(self, predicted: Tensor, measured: Tensor, margin: Tensor) -> Tensor:
        """Each row's loss, in GPR points. All broadcast to (folds, members, outputs, rows).

        The margin is a constant: a gradient through it would reward worse calibration predictions.
        """
        raise NotImplementedError

    def attach(self, problems: Sequence[Problem], shuffles: Shuffles, recipe: Recipe) -> None:
        """Lay the problems out as one stack. Inputs that a fold lacks are zero, and so learn nothing."""
        self.recipe, self.goal = recipe, recipe.goal
        self.widths = [problem.inputs.shape[1] for problem in problems]
        width, networks = max(self.widths), recipe.members * self.outputs
        starts = [
            initial_weights(networks, recipe.network.units, p.inputs.shape[1], p.seed) for p in problems
        ]
        hidden = torch.cat([with_ones(start.hidden[..., :-1], width) for start in starts])
        hidden[..., -1] = torch.cat([start.hidden[..., -1] for start in starts])
        others = (torch.cat([start[part] for start in starts]) for part in (1, 2))
        self.layout = Weights(hidden, *others)
        self.flat = torch.nn.Parameter(self.layout.flat())

        def each(values: Sequence[float]) -> Tensor:
            return torch.tensor(values).view(-1, 1, 1, 1)

        rows = [torch.column_stack([with_ones(p.inputs.float(), width), p.target.float()]) for p in problems]
        buffers = {
            "table": torch.cat(rows),
            "shares": shuffles.shares()[:, :, None, None],
            "center": each([p.center for p in problems]),
            "scale": each([p.scale for p in problems]),
            "decay": each([2 * p.penalty * p.scale**2 for p in problems]),
        }
        if self.calibration_step:
            watched = [
                with_ones(p.watched_inputs.float(), width) for p in problems if p.watched_inputs is not None
            ]
            buffers["watched_inputs"] = pad_sequence(watched, batch_first=True)
            self.samples = Samples([p.watched for p in problems if p.watched]).float()
        most = max(shuffles.batch, buffers["watched_inputs"].shape[1] if self.calibration_step else 0)
        buffers["scratch"] = torch.empty(self.layout.output.numel() * most)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)
        self.penalised = any(problem.penalty for problem in problems)
        self.losses: list[Tensor] = []  # for each epoch, the mean over its steps: (folds, members)
        self.margins: list[Tensor] = []  # likewise: (folds, members, sides)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.adam = torch.optim.Adam(self.parameters(), self.recipe.optimiser.learning_rate, fused=True)
        return self.adam

    def _predict(self, weights: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs, hidden = forward(weights, self.recipe.network.activation, inputs, self.scratch)
        outputs = outputs.view(len(inputs), self.recipe.members, self.outputs, -1)
        return torch.addcmul(self.center, outputs, self.scale), hidden

    def training_step(self, rows: Tensor, _: int) -> None:
        recipe, weights = self.recipe, self.layout.within(self.flat.detach())
        self.flat.grad = torch.empty_like(self.flat)
        gradients = self.layout.within(self.flat.grad)
        if recipe.optimiser.anneal:
            left = 1 - self.current_epoch / recipe.epochs
            self.adam.param_groups[0]["lr"] = recipe.optimiser.learning_rate * left
        epoch = self.table.index_select(0, rows.flatten()).view(*rows.shape, -1)
        margin = self.center.new_zeros(len(self.center), 1, 1)
        losses, margins = [], []
        for inputs, measured, share in zip(
            epoch[..., :-1], epoch[:, :, None, None, :, -1], self.shares, strict=True
        ):
            if self.calibration_step:
                watched, _hidden = self._predict(weights, self.watched_inputs)
                margin = self.calibration_step.margins(watched, self.samples, self.goal)
            predicted, hidden = self._predict(weights, inputs)
            loss = self.loss(predicted.requires_grad_(), measured, margin[..., None])
            (slope,) = torch.autograd.grad(loss, predicted, share.expand_as(loss))
            backward(weights, recipe.network.activation, inputs, hidden, slope * self.scale, gradients)
            if self.penalised:
                gradients.hidden[..., :-1].addcmul_(weights.hidden[..., :-1], self.decay)
                gradients.output.addcmul_(weights.output, self.decay[..., 0])
            self.adam.step()
            losses.append(loss.detach())
            margins.append(margin)
        self.losses.append((torch.stack(losses) * self.shares).sum((3, 4)).mean(0))
        self.margins.append(torch.stack(margins).mean(0))

    def weights_of(self, fold: int) -> Weights:
        """One fold's networks on the CPU, without the padding."""
        hidden, output, bias = (part[fold, None] for part in self.layout.within(self.flat.detach().cpu()))
        return Weights(torch.cat([hidden[..., : self.widths[fold]], hidden[..., -1:]], -1), output, bias)
