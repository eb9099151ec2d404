"""Networks, losses and callbacks as a user would write them, and small runs to try them in."""

import math
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from riskfit.experiment import fitting, folds, parts
from riskfit.experiment.settings import compose_settings
from riskfit.training import stack
from riskfit.training.loop import StackModule
from riskfit.training.network import NetworkLearner

ONE = ["split=pooled", "split.repeats=1", "members=1"]
TOY = [*ONE, "dataset.training_rows=301", "dataset.pool=200", "batch_size=100"]
PLAIN = "+trainer.enable_model_summary=false"  # changes nothing, and selects Lightning


def run(*overrides, folder=None, resume=False):
    stack.recent.clear()
    settings = compose_settings(overrides).model_copy(update={"folder": folder, "resume": resume})
    return settings.pipeline(settings)


def training_sets(settings):
    """The learner of a run, and what it would be given for each fold."""
    task, found = parts.task_of(settings), []
    dataset = task.load(settings.dataset, settings.by)
    divided = folds.folds_of(dataset, settings, parts.risk_of(settings, task), np.arange(0))

    def keep(_, sets):
        found.extend(sets)
        raise InterruptedError

    with patch.object(NetworkLearner, "fit", keep), suppress(InterruptedError):
        next(fitting.fit(dataset, divided, settings))
    return parts.network_of(settings), found


def networks(result):
    return result.predictor.scorer.model.members


def weights(result):
    """All that the kept networks hold, BatchNorm's statistics included, as one vector."""
    states = [network.state_dict().values() for network in networks(result)]
    return torch.cat([tensor.flatten().double() for state in states for tensor in state])


def arrays(folder, inputs, targets):
    np.save(folder / "x.npy", inputs)
    np.save(folder / "y.npy", targets)
    files = [f"dataset.inputs='{folder / 'x.npy'}'", f"dataset.labels='{folder / 'y.npy'}'"]
    return ["task=regression", "dataset=arrays", *files]


def custom(name):
    return ["network=custom", f"method.network._target_=own_parts.{name}"]


class Net(nn.Sequential):
    def __init__(self, shape, outputs):
        hidden = [nn.Linear(math.prod(shape), 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2)]
        super().__init__(nn.Flatten(), *hidden, nn.Linear(8, outputs))


class TwoLayers(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(*shape, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))


class Lazy(nn.Sequential):
    def __init__(self, outputs):
        super().__init__(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.Linear(8, outputs))


class Flat(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(*shape, 1), nn.Flatten(0))


class ByClasses(nn.Linear):
    def __init__(self, shape, classes):
        super().__init__(*shape, classes)


class Tokens(nn.EmbeddingBag):
    def __init__(self, outputs):
        super().__init__(10, outputs)

    def forward(self, inputs):
        return super().forward(inputs.flatten(1).long())


class Faulty(Net):
    def forward(self, inputs):
        return inputs.misspelt if self.training else super().forward(inputs)


class Absolute(StackModule):
    def loss(self, predicted, measured, margin):
        return (predicted - measured).abs()


class Centred(StackModule):
    """A row's loss depends on the batch's other rows."""

    def loss(self, predicted, measured, margin):
        error = predicted - measured
        return (error - 0.5 * error.mean(-1, keepdim=True)).square()


class Gaussian(StackModule):
    def __init__(self):
        super().__init__()
        self.log_spread = nn.Parameter(torch.zeros(()))

    def loss(self, predicted, measured, margin):
        squared = (predicted - measured).square()
        return {
            "fit": squared / (2 * self.log_spread).exp() / 2,
            "spread": self.log_spread.expand_as(squared),
        }
