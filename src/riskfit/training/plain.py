"""Train networks one at a time, each as an ordinary LightningModule under Lightning's Trainer."""

import logging
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor, nn
from tqdm import tqdm

from riskfit import conformal
from riskfit.data.splits import draw_share
from riskfit.errors import InputError
from riskfit.models.fitted import Networks
from riskfit.models.networks import renew_last_layer
from riskfit.progress import progress_bar, report_epoch
from riskfit.training import checkpoints
from riskfit.training.classifier import ClassifierModule
from riskfit.training.learner import TrainingSet
from riskfit.training.module import ConformalModule
from riskfit.training.network import NetworkLearner, diverged, epoch_order
from riskfit.training.regressor import RegressorModule
from riskfit.training.set_objectives import CrossEntropy

_VALIDATION_SHARE = 0.15  # where a callback needs validation rows and method.validation_share is not set


class _Minibatches:
    """Shuffled by the seed and the epoch alone. Each process takes an equal piece of every minibatch."""

    def __init__(
        self, data: "_Data", tensors: Sequence[Tensor], visited: int, steps: int, training: bool
    ) -> None:
        trainer: Any = data.trainer
        fits = sum(tensor.nbytes for tensor in tensors) < data.learner.trainer.memory_mb * 2**20
        self.tensors = [tensor.to(trainer.strategy.root_device) if fits else tensor for tensor in tensors]
        self.trainer, self.data, self.visited, self.steps, self.training = (
            trainer,
            data,
            visited,
            steps,
            training,
        )

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[Tensor]]:
        epoch, seed = self.trainer.current_epoch * self.training, self.data.seed
        rank, processes = (self.trainer.global_rank, self.trainer.world_size) if self.training else (0, 1)
        inputs, targets, *groups = self.tensors
        if self.data.ambiguous:  # such a row gets a newly drawn label each epoch
            targets = conformal.draw_labels(targets, 1, np.random.default_rng([seed, 5, epoch]))[:, 0]
        order = torch.from_numpy(epoch_order(seed, epoch, len(inputs), self.visited)).to(inputs.device)
        for step in range(self.steps):
            rows = order[step :: self.steps]
            size = len(rows) // processes
            yield [
                tensor.index_select(0, rows[rank * size : (rank + 1) * size])
                for tensor in (inputs, targets, *groups)
            ]


class _Data(pl.LightningDataModule):
    def __init__(self, learner: NetworkLearner, data: TrainingSet) -> None:
        super().__init__()
        self.learner, self.seed, self.batch_size, self.validation = (
            learner,
            data.seed,
            learner.batch_size,
            None,
        )
        self.ambiguous = bool(data.dataset.classes) and data.dataset.targets.ndim == 2 and not data.multilabel
        training = data
        if learner.validates:
            share, dataset = learner.validation_share or _VALIDATION_SHARE, data.dataset
            held = draw_share(
                dataset.units[data.rows],
                dataset.strata[data.rows],
                share,
                np.random.default_rng([data.seed, 6]),
            )
            if held.sum() < 2 or held.all():
                raise InputError(
                    "Too few rows are left to validate or to train on. Change method.validation_share."
                )
            training = replace(data, rows=data.rows[~held])
            self.validation = self._tensors(data, data.rows[held], *data.examples(data.rows[held]))
        self.training = self._tensors(data, training.drawn[0], *training.examples())

    def _tensors(self, data: TrainingSet, rows: np.ndarray, inputs: Tensor, targets: Tensor) -> list[Tensor]:
        if data.dataset.classes is None:
            return [inputs.float(), self.learner.loss_units(data).of(targets)]
        groups = data.dataset.groups if data.objective.takes_groups else None
        return [
            inputs.float(),
            targets,
            *([] if groups is None else [torch.from_numpy(pd.factorize(groups)[0][rows])]),
        ]

    def train_dataloader(self) -> _Minibatches:
        return _Minibatches(
            self, self.training, *self.learner.steps(len(self.training[0]), self.batch_size), True
        )

    def val_dataloader(self) -> Any:
        if self.validation is None:
            return []
        rows = len(self.validation[0])
        return _Minibatches(self, self.validation, rows, math.ceil(rows / max(self.batch_size, 4)), False)


class _Follow(pl.Callback):
    """Reports each epoch once the module has recorded it. A copy in another process only checks it."""

    def __init__(self, bar: tqdm | None, reports: bool) -> None:
        self.bar, self.reports, self.seen = bar, reports, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Follow, (None, False)

    def on_train_epoch_start(self, _: Any, module: Any) -> None:
        for values in module.history[self.seen :]:
            self.seen += 1
            if not math.isfinite(values["loss"]):
                raise diverged(self.seen)
            if self.reports:
                report_epoch(self.seen, values)
            if self.bar is not None:
                self.bar.update()


class _Run:
    """The fits of one call of the learner."""

    def __init__(self, learner: NetworkLearner, root: Path, bar: tqdm, alone: bool) -> None:
        self.learner, self.root, self.bar, self.alone = learner, root, bar, alone
        self.saved = checkpoints.latest(learner.ckpt_path.expanduser()) if learner.ckpt_path else {}
        self.given = set(self.saved)
        if learner.resume and root.is_dir():
            self.saved |= checkpoints.latest(root)

    def member(self, data: TrainingSet, rows: _Data, network: nn.Module, name: str, reports: bool) -> Any:
        learner = self.learner
        common: dict[str, Any] = {"penalty": learner.decay(data), "augmentation": learner.augmentation}
        objective, horizon = (
            learner.new_objective(data),
            max(learner.epochs, learner.trainer.arguments.get("max_epochs", 0)),
        )
        if data.dataset.classes is None:
            units, held = learner.loss_units(data), learner.watched(data) if objective.calibrates else None
            common |= {"calibration": held, "shift": units.shift, "stretch": units.stretch}
        if first := learner.pretraining:
            plain, optimizer = (
                CrossEntropy(getattr(objective, "label_smoothing", 0)),
                partial(learner.optimizer, lr=first.lr),
            )
            module = ClassifierModule(network, plain, optimizer, learner.schedule(first.epochs), **common)
            self.fit(
                module,
                data,
                rows,
                f"{name}-pretraining",
                first.batch_size,
                {"max_epochs": first.epochs},
                False,
            )
        if learner.last_layer:
            renew_last_layer(network)
        kind = RegressorModule if data.dataset.classes is None else ClassifierModule
        trained = kind(network, objective, learner.optimizer, learner.schedule(horizon), **common)
        self.fit(trained, data, rows, name, learner.batch_size, {}, reports)
        return trained

    def fit(
        self,
        module: ConformalModule,
        data: TrainingSet,
        rows: _Data,
        name: str,
        batch_size: int,
        changes: dict[str, Any],
        reports: bool,
    ) -> None:
        learner, follow, identity = self.learner, _Follow(self.bar, reports), checkpoints.identity(data, name)
        if data.dataset.classes and min(batch_size, len(rows.training[0])) < 2:
            raise InputError("Training needs batches of 2 or more. Raise batch_size, or give more data.")
        rows.batch_size, given = batch_size, learner.trainer.arguments | changes
        own = [*learner.callbacks.values(), *given.pop("callbacks", [])]
        if given.get("enable_checkpointing") and not any(
            isinstance(each, pl.callbacks.ModelCheckpoint) for each in own
        ):
            own.append(pl.callbacks.ModelCheckpoint())
        own = checkpoints.own_copies(own, self.root, name, self.alone)
        arguments: dict[str, Any] = {
            "accelerator": learner.trainer.device,
            "devices": 1,
            "plugins": [LightningEnvironment()],  # or Lightning would adopt Slurm's, and fight submitit
            "max_epochs": learner.epochs,
            "callbacks": [*own, follow, checkpoints.Stamp(identity)],
            "logger": False,
            "enable_checkpointing": any(isinstance(each, pl.callbacks.ModelCheckpoint) for each in own),
            "enable_progress_bar": any(isinstance(each, pl.callbacks.ProgressBar) for each in own),
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
            "limit_val_batches": None if rows.validation else 0,
            "deterministic": "warn" if learner.trainer.device == "cuda" else None,
        }
        if given.get("devices", 1) != 1:  # `ddp` would run the whole command again in each process
            arguments |= {"strategy": "ddp_spawn", "sync_batchnorm": learner.trainer.device == "cuda"}
        if given.get("strategy") == "ddp":
            raise InputError(
                "trainer.strategy=ddp would run the whole command again. Leave it out: ddp_spawn is used."
            )
        # Under Slurm, Lightning loads any hpc_ckpt file in this folder, so it must be this model's own.
        given["default_root_dir"] = Path(given.get("default_root_dir", self.root), name)
        try:
            trainer = pl.Trainer(**arguments | given)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
        try:
            trainer.fit(module, datamodule=rows, ckpt_path=self.saved.get(identity), weights_only=True)
        except (MisconfigurationException, torch.multiprocessing.ProcessRaisedException) as error:
            raise InputError(f"Lightning cannot train: {str(error).strip().splitlines()[-1]}") from error
        except RuntimeError as error:
            if not any(words in str(error) for words in ("Early stopping conditioned", "loading state_dict")):
                raise
            raise InputError(f"Lightning cannot train: {error}") from error
        follow.on_train_epoch_start(None, module)


def train_each(learner: NetworkLearner, sets: Sequence[TrainingSet]) -> Iterator[Networks]:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    members = 1 if sets[0].dataset.classes else learner.members  # those of sets are each a fold of their own
    epochs = (
        len(sets) * members * (learner.epochs + (learner.pretraining.epochs if learner.pretraining else 0))
    )
    with tempfile.TemporaryDirectory() as scratch, progress_bar("Training", epochs, "epoch") as bar:
        run = _Run(learner, (learner.folder or Path(scratch)) / "checkpoints", bar, len(sets) * members == 1)
        names = [f"-member{member}{phase}" for member in range(members) for phase in ("", "-pretraining")]
        if learner.ckpt_path and not any(
            checkpoints.identity(data, name) in run.given for data in sets for name in names
        ):
            raise InputError(
                f"{learner.ckpt_path} holds no checkpoint of this run's training rows, and a network that saw other "
                "rows may have seen those that calibrate. Resume with the same data, split, method and seed."
            )
        for data in sets:
            rows = _Data(learner, data)
            factory, modules = learner.factory(data, rows.training[0].shape[1:]), []
            for member in range(members):
                network = learner.build(factory, data, member)
                learner.try_out(network, data, rows.training[0][:2])
                with warnings.catch_warnings():
                    pl.disable_possible_user_warnings()
                    warnings.filterwarnings(
                        "ignore",
                        ".*(LeafSpec|GPU available but not used|exists and is not empty|dirpath has changed).*",
                    )
                    modules.append(
                        run.member(
                            data, rows, network, f"{data.name}-member{member}", data.first and not member
                        )
                    )
            margins = None
            if data.objective.calibrates and all(module.history for module in modules):
                margins = torch.tensor([module.mean_margin for module in modules])
            yield learner.model(data, [module.network for module in modules], factory, margins)
