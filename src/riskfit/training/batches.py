"""What a stack trains on: every fold's rows on the device, dealt into minibatches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskfit.models.calibrators import Sample


@dataclass(frozen=True)
class Problem:
    """One fold's training job. Its networks depend on nothing else but the number of steps."""

    inputs: Tensor  # (rows, inputs), encoded
    target: Tensor  # (rows,), in GPR points
    center: float  # the networks' outputs are in standard deviations from this
    scale: float
    penalty: float  # times the sum of squared weights, beside a mean loss in those units
    seed: int
    watched_inputs: Tensor | None = None  # for the calibration step at every minibatch
    watched: Sample | None = None


@dataclass(frozen=True)
class Shuffles:
    """Lightning's loader. Its one batch an epoch holds the row numbers of all that epoch's minibatches.

    A fold's rows are spread evenly over the steps, so folds of any size take the same number of them.
    """

    counts: list[int]  # each fold's rows
    used: list[int]  # how many of them an epoch visits
    steps: int
    rngs: list[np.random.Generator]

    @classmethod
    def of(cls, problems: Sequence[Problem], steps: int, rows_per_epoch: int) -> "Shuffles":
        counts = [len(problem.target) for problem in problems]
        rngs = [np.random.default_rng([problem.seed, 1]) for problem in problems]
        return cls(counts, [min(count, rows_per_epoch) for count in counts], steps, rngs)

    @property
    def batch(self) -> int:
        """Slots a minibatch. Matrix products are a fifth quicker on a multiple of 8."""
        return 8 * math.ceil(max(self.used) / self.steps / 8)

    def _deal(self, values: Sequence[np.ndarray]) -> Tensor:
        """Each fold's values as (steps, folds, batch), padded with zeros."""
        slots = np.zeros((len(values), self.batch * self.steps), values[0].dtype)
        for fold, value in enumerate(values):
            slots[fold, : len(value)] = value
        return torch.from_numpy(slots).view(len(values), -1, self.steps).permute(2, 0, 1).contiguous()

    def shares(self) -> Tensor:
        """Each slot's share of its minibatch's mean loss: 0 for padding."""
        real = self._deal([np.ones(used, np.float32) for used in self.used])
        return real / real.sum(-1, keepdim=True).clamp(min=1)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Tensor]:
        starts = np.cumsum([0, *self.counts[:-1]])
        folds = zip(self.rngs, self.counts, self.used, starts, strict=True)
        yield self._deal(
            [start + rng.choice(count, used, replace=False) for rng, count, used, start in folds]
        )
