"""Train all members of all folds together, in as few stacks as memory allows.

These networks are so small that a loop over one of them spends its time on overhead. Each still learns what it
would alone: nothing passes between them, but that every fold takes the same number of steps an epoch.
"""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import joblib
import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.optim.adam import adam
from tqdm import tqdm

from riskfit.component import offer, unwrapped
from riskfit.conformal.rank import kth_smallest
from riskfit.models.fitted import Networks
from riskfit.models.networks import Towers
from riskfit.progress import listening, progress_bar, report_epoch
from riskfit.training import schedules
from riskfit.training.learner import TrainingSet
from riskfit.training.network import NetworkLearner, diverged, epoch_order
from riskfit.training.objectives import MeanSquaredError
from riskfit.training.stacked_layers import StackedLayers, with_ones

_REPORT_S = 0.5  # between reports of the curves, each of which waits for the device
_DIVERGED = 1e3  # a final loss this many times the target's variance

# base, cp and crc differ only in calibration, so one process trains their networks once. Only that objective's
# are kept: nothing can tell whether a loss of the user's own has changed.
recent: LRUCache[Any, tuple[list[Networks], list[Any]]] = LRUCache(maxsize=16)


def stacks_alike(learner: NetworkLearner, data: TrainingSet) -> bool:
    """Whether the objective has the slope in a stack that it has alone, on a trial minibatch.

    In a stack it meets other networks' outputs and rows of padding. A loss that takes a mean or a quantile over
    the batch may be moved by either, and then trains the plain way.
    """
    objective, generator = learner.new_objective(data), torch.Generator().manual_seed(0)
    targets = learner.loss_units(data).of(torch.from_numpy(data.drawn[1]))
    measured = targets[torch.randperm(len(targets), generator=generator)[: learner.batch_size]]
    padded = torch.cat([measured, targets[(data.risk.sign * targets).argmax()].expand(len(measured))])
    noise = torch.randn(2, 2, objective.outputs, len(padded), generator=generator)
    stacked = (padded + learner.loss_units(data).stretch * noise).requires_grad_()
    alone = stacked[0, 0, :, : len(measured)].detach().requires_grad_()
    try:
        (expected,) = torch.autograd.grad(
            objective.terms(alone.T, measured, torch.tensor(0.1))["loss"], alone
        )
        losses = objective.row_terms(stacked, padded.expand(2, 1, 1, -1), torch.full((2, 2, 1, 1), 0.1))[
            "loss"
        ]
        (slope,) = torch.autograd.grad(losses[0, 0, :, : len(measured)].sum() / len(measured), stacked)
    except Exception:  # anything, from a user's own loss. If it fails alone too, the plain way says where
        return False
    slope[0, 0, :, : len(measured)] -= expected
    return bool(slope.abs().max() <= 1e-4 * expected.abs().max())


def train_stacks(learner: NetworkLearner, sets: Sequence[TrainingSet]) -> Iterator[Networks]:
    if type(sets[0].objective) is not MeanSquaredError:
        return _train(learner, sets)
    sources = [(data.dataset.fingerprint, data.drawn, data.encoder, data.seed, data.first) for data in sets]
    settings = learner.model_copy(update={"folder": None, "resume": False})
    key = (
        joblib.hash((sources, repr(settings))),
        MeanSquaredError.loss,
        MeanSquaredError.row_terms,
        unwrapped(learner.scheduler).func,
    )
    if key in recent:
        for point in recent[key][1]:
            report_epoch(*point)
    else:
        points: list[Any] = []
        with listening(lambda *point: points.append(point)):
            recent[key] = list(_train(learner, sets)), points
    return iter(recent[key][0])


def _train(learner: NetworkLearner, sets: Sequence[TrainingSet]) -> Iterator[Networks]:
    rows, data = max(len(data.drawn[0]) for data in sets), sets[0]
    visited = learner.visited(rows)
    steps = math.ceil(visited / learner.batch_size)
    shape = data.examples(data.rows[:1])[0].shape[1:]
    sample = learner.build(learner.factory(data, shape), data, 0)
    weights = sum(parameter.numel() for parameter in sample.parameters())
    units = sum(layer.out_features for layer in sample.modules() if isinstance(layer, nn.Linear))
    watched = data.objective.calibrates * (learner.watch if data.watched is None else len(data.watched))
    floats = (rows + visited) * (shape.numel() + 2) + learner.members * (
        4 * weights + 2 * units * max(visited / steps, watched)
    )
    stacks = math.ceil(len(sets) / max(1, learner.trainer.memory_mb * 2**20 // (4 * floats)))
    size = math.ceil(len(sets) / stacks)
    with progress_bar("Training", stacks * learner.epochs, "epoch") as bar:
        for start in range(0, len(sets), size):
            yield from _Stack(learner, sets[start : start + size], steps).fit(bar)


class _Stack:
    def __init__(self, learner: NetworkLearner, sets: Sequence[TrainingSet], steps: int) -> None:
        self.learner, self.sets, self.steps, self.device = learner, sets, steps, learner.trainer.device
        examples, units = [data.examples() for data in sets], [learner.loss_units(data) for data in sets]
        self.counts = [len(targets) for _, targets in examples]
        self.visited = [learner.visited(count) for count in self.counts]
        # Products are a fifth quicker on a multiple of 8.
        self.batch = 8 * math.ceil(max(self.visited) / steps / 8)
        self.factories = [
            learner.factory(data, inputs.shape[1:]) for data, (inputs, _) in zip(sets, examples, strict=True)
        ]
        self.members = [
            [learner.build(factory, data, member) for member in range(learner.members)]
            for data, factory in zip(sets, self.factories, strict=True)
        ]
        width = max(inputs.shape[1:].numel() for inputs, _ in examples)

        # Each fold's rows, then one that pads its minibatches. That one passes, and has no share of the loss.
        tables, risk = [], sets[0].risk
        for (inputs, targets), unit in zip(examples, units, strict=True):
            rows = torch.column_stack([with_ones(inputs.flatten(1).float(), width), unit.of(targets)])
            tables += [rows, rows[(risk.sign * targets).argmax(), None]]
        self.table = torch.cat(tables).to(self.device)
        real = self._deal([np.ones(count, np.float32) for count in self.visited], [0] * len(sets))
        self.shares = (real / real.sum(-1, keepdim=True).clamp(min=1))[:, :, None, None].to(self.device)

        def each(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, dtype=torch.float64).view(-1, 1, 1, 1)

        self.objective = learner.new_objective(sets[0])
        most = self._watch(width) if self.objective.calibrates else 0
        self.objective.set_units(each([unit.origin for unit in units]), each([unit.unit for unit in units]))
        self.objective.to(self.device)
        self.shift, self.stretch = (
            each([getattr(unit, name) for unit in units]).float().to(self.device)
            for name in ("shift", "stretch")
        )
        towers = [
            [
                _layers(tower)
                for member in fold
                for tower in (member if isinstance(member, Towers) else [member])
            ]
            for fold in self.members
        ]
        activation = unwrapped(learner.network).keywords["activation"]
        self.layers = StackedLayers(towers, activation, max(self.batch, most), self.device)
        rates = each([2 * learner.decay(data) for data in sets]).float().repeat_interleave(len(towers[0]), 0)
        self.rates = rates[..., 0].to(self.device)

    def _deal(self, values: Sequence[np.ndarray], padding: Sequence[int]) -> Tensor:
        """Each fold's values as (steps, folds, batch)."""
        slots = np.repeat(np.array(padding, values[0].dtype)[:, None], self.batch * self.steps, axis=1)
        for fold, value in enumerate(values):
            slots[fold, : len(value)] = value
        return torch.from_numpy(slots).view(len(values), -1, self.steps).permute(2, 0, 1).contiguous()

    def _watch(self, width: int) -> int:
        """Lay out the rows of the calibration step, and say how many a fold has at most."""
        inputs, targets, misses = [], [], []
        for data in self.sets:
            own_inputs, own_targets = self.learner.watched(data)
            unit = self.learner.loss_units(data)
            self.objective.set_units(*torch.tensor([unit.origin, unit.unit], dtype=torch.float64))
            rows, allowed = self.objective.watch(own_targets)
            inputs.append(with_ones(own_inputs[rows].flatten(1), width))
            targets.append(own_targets[rows])
            misses.append(allowed)
        most = max(map(len, targets))
        self.watched_inputs = pad_sequence(inputs, batch_first=True).to(self.device)
        self.watched_targets = pad_sequence(targets, batch_first=True)[:, None, None].to(self.device)
        self.padding = (torch.arange(most) >= torch.tensor(list(map(len, targets))).view(-1, 1, 1, 1)).to(
            self.device
        )
        self.ranks, self.deepest = (
            (most - torch.tensor(misses)).view(-1, 1, 1).to(self.device),
            max(max(misses), 0) + 1,
        )
        return most

    def _predict(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs, hidden = self.layers.forward(inputs)
        outputs = outputs.view(len(inputs), self.learner.members, self.objective.outputs, -1)
        return torch.addcmul(self.shift, outputs, self.stretch), hidden

    def _epoch(self, epoch: int, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        """Each term's mean over the steps, and the margin's: (folds, members)."""
        ends = np.cumsum(np.add(self.counts, 1)) - 1
        folds = zip(self.sets, self.counts, self.visited, ends, strict=True)
        rows = self._deal(
            [
                end - count + epoch_order(data.seed, epoch, count, visited)
                for data, count, visited, end in folds
            ],
            ends,
        )
        table = self.table.index_select(0, rows.flatten().to(self.device)).view(*rows.shape, -1)
        objective, margin = self.objective, self.shift.new_zeros(len(self.sets), 1, 1)
        terms, margins = [], []
        for inputs, measured, share in zip(
            table[..., :-1], table[:, :, None, None, :, -1], self.shares, strict=True
        ):
            if objective.calibrates:
                scores = objective.scores(self._predict(self.watched_inputs)[0], self.watched_targets)
                margin = kth_smallest(
                    scores.masked_fill_(self.padding, -math.inf), self.ranks, deepest=self.deepest
                ).clamp_(min=0)
                margins.append(margin)
            predicted, hidden = self._predict(inputs)
            terms.append(objective.row_terms(predicted.requires_grad_(), measured, margin[..., None]))
            (slope,) = torch.autograd.grad(terms[-1]["loss"], predicted, share.expand_as(terms[-1]["loss"]))
            self.layers.backward(inputs, hidden, slope * self.stretch)
            if self.learner.penalty:
                self.layers.decay(self.rates)
            optimizer.step()
        with torch.no_grad():
            means = {
                name: (torch.stack([step[name] for step in terms]) * self.shares).sum((3, 4)).mean(0)
                for name in terms[0]
            }
        return means | ({"margin": torch.stack(margins).mean(0)[..., 0]} if margins else {})

    def fit(self, bar: tqdm) -> Iterator[Networks]:
        learner = self.learner
        optimizer = _optimizer(learner, self.layers.flat)
        schedule = offer(partial(learner.schedule(learner.epochs), optimizer), "method.scheduler")
        margins, unreported, due = [], [], time.monotonic() + _REPORT_S
        for epoch in range(1, learner.epochs + 1):
            means = self._epoch(epoch - 1, optimizer)
            schedule.step()
            margins += [means["margin"]] if "margin" in means else []
            unreported += [mean[0] for mean in means.values()] if self.sets[0].first else []
            if unreported and (epoch == learner.epochs or time.monotonic() > due):
                points = torch.stack(unreported).mean(1).view(-1, len(means)).tolist()
                for past, values in enumerate(points, epoch + 1 - len(points)):
                    report_epoch(past, dict(zip(means, values, strict=True)))
                unreported, due = [], time.monotonic() + _REPORT_S
            bar.update()
        settled = means["loss"] < _DIVERGED * self.stretch[..., 0, 0].clamp(min=1) ** 2
        if not (settled.all() and self.layers.flat.isfinite().all()):
            raise diverged(learner.epochs)
        self.layers.write_back()
        mean_margins = torch.stack(margins).mean(0).cpu() if margins else [None] * len(self.sets)
        return map(learner.model, self.sets, self.members, self.factories, mean_margins)


class _Adam(torch.optim.Optimizer):
    """PyTorch's fused Adam without its class, which imports the compiler: longer than a default run trains."""

    def __init__(self, weights: Tensor, lr: float, weight_decay: float, fused: bool) -> None:
        self.param_groups = [{"lr": lr, "weight_decay": weight_decay, "fused": fused}]
        moments = [torch.zeros_like(weights)], [torch.zeros_like(weights)]
        self.tensors: Any = [weights.detach()], [weights.grad], *moments, [], [weights.new_zeros(())]

    def step(self, closure: Any = None) -> Any:
        settings = {key: self.param_groups[0][key] for key in ("lr", "weight_decay", "fused")}
        adam(*self.tensors, **settings, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False)


def _optimizer(learner: NetworkLearner, weights: Tensor) -> torch.optim.Optimizer:
    given = unwrapped(learner.optimizer)
    if (
        given.func is torch.optim.Adam
        and given.keywords.keys() == {"lr", "weight_decay", "fused"}
        and given.keywords["fused"]
        and all(isinstance(value, int | float) and value >= 0 for value in given.keywords.values())
        and unwrapped(learner.scheduler).func.__module__ == schedules.__name__
    ):
        return _Adam(weights, **given.keywords)
    return offer(partial(learner.optimizer, [weights]), "method.optimizer")


def _layers(tower: nn.Module) -> list[nn.Linear]:
    return [layer for layer in tower.children() if isinstance(layer, nn.Linear)]
