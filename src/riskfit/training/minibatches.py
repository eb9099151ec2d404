"""A training set as a DataModule, with the minibatches that the stack would take."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor

from riskfit import conformal
from riskfit.data.splits import draw_share
from riskfit.errors import InputError
from riskfit.training.learner import TrainingSet
from riskfit.training.network import NetworkLearner, epoch_order


class Rows(pl.LightningDataModule):
    """Validation rows come out of the training rows, so nothing that watches them sees calibration or test rows.

    Args:
        most: the rows that decide the number of steps an epoch, if not its own.
    """

    def __init__(self, learner: NetworkLearner, data: TrainingSet, most: int | None) -> None:
        super().__init__()
        self.seed, self.batch_size, self.room = (
            data.seed,
            learner.batch_size,
            learner.trainer.memory_mb * 2**20,
        )
        dataset, training, self.validation = data.dataset, data, None
        self.ambiguous = bool(dataset.classes) and dataset.targets.ndim == 2 and not data.multilabel
        if share := learner.held_share:
            rng = np.random.default_rng([data.seed, 6])
            held = draw_share(dataset.units[data.rows], dataset.strata[data.rows], share, rng)
            if held.sum() < 2 or held.all():
                raise InputError(
                    "Too few rows are left to validate or to train on. Change method.validation_share."
                )
            training, most = replace(data, rows=data.rows[~held]), None
            self.validation = _tensors(learner, data, data.rows[held], *data.examples(data.rows[held]))
        self.training = _tensors(learner, data, training.drawn[0], *training.examples())
        self.visited = learner.visited(len(self.training[0]))
        self.most = learner.visited(most or self.visited)

    def train_dataloader(self) -> "_Minibatches":
        steps = min(math.ceil(self.most / self.batch_size), self.visited)
        return _Minibatches(self, self.training, self.visited, steps, training=True)

    def val_dataloader(self) -> Any:
        if self.validation is None:
            return []
        rows = len(self.validation[0])
        return _Minibatches(self, self.validation, rows, math.ceil(rows / max(self.batch_size, 4)), False)


def _tensors(
    learner: NetworkLearner, data: TrainingSet, rows: np.ndarray, inputs: Tensor, targets: Tensor
) -> list[Tensor]:
    if data.dataset.classes is None:
        return [inputs.float(), learner.loss_units(data).of(targets)]
    groups = data.dataset.groups if data.objective.takes_groups else None
    return [
        inputs.float(),
        targets,
        *([] if groups is None else [torch.from_numpy(pd.factorize(groups)[0][rows])]),
    ]


class _Minibatches:
    """Shuffled by the seed and the epoch alone. Each process takes an equal piece of every training minibatch."""

    def __init__(
        self, data: Rows, tensors: Sequence[Tensor], visited: int, steps: int, training: bool
    ) -> None:
        assert data.trainer is not None
        self.trainer: Any = data.trainer
        self.data, self.visited, self.steps, self.training = data, visited, steps, training
        fits = sum(tensor.nbytes for tensor in tensors) < data.room
        self.tensors = [
            tensor.to(self.trainer.strategy.root_device) if fits else tensor for tensor in tensors
        ]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[Tensor]]:
        trainer, seed, (inputs, targets, *groups) = self.trainer, self.data.seed, self.tensors
        epoch = trainer.current_epoch if self.training and not trainer.overfit_batches else 0
        if self.data.ambiguous:  # such a row gets a newly drawn label each epoch
            targets = conformal.draw_labels(targets, 1, np.random.default_rng([seed, 5, epoch]))[:, 0]
        order = torch.from_numpy(epoch_order(seed, epoch, len(inputs), self.visited)).to(inputs.device)
        for step in range(self.steps):
            rows = order[step :: self.steps]
            if self.training and trainer.world_size > 1:  # pad the last piece with rows that the module drops
                trainer.lightning_module.joined_rows, size = (
                    len(rows),
                    math.ceil(len(rows) / trainer.world_size),
                )
                rows = rows.repeat(trainer.world_size)[trainer.global_rank * size :][:size]
            yield [tensor.index_select(0, rows) for tensor in (inputs, targets, *groups)]
