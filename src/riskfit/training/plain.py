"""Train networks one at a time, each as an ordinary LightningModule under Lightning's Trainer."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn
from tqdm import tqdm

from riskfit.errors import InputError
from riskfit.models.fitted import Networks
from riskfit.models.networks import renew_last_layer
from riskfit.progress import progress_bar, report_epoch
from riskfit.training.checkpoints import Saved, Stamp, latest
from riskfit.training.classifier import ClassifierModule
from riskfit.training.learner import TrainingSet
from riskfit.training.lightning import explained, hush, new_trainer
from riskfit.training.minibatches import Rows
from riskfit.training.module import ConformalModule
from riskfit.training.network import NetworkLearner, diverged, seed_torch
from riskfit.training.regressor import RegressorModule
from riskfit.training.set_objectives import CrossEntropy

_PHASES = _MAIN, _PRETRAINING = "", "-pretraining"


class _Follow(pl.Callback):
    """Seeds each epoch, in whichever process, and reports it once the module has recorded it."""

    def __init__(
        self, key: list[int], threads: int | None, bar: tqdm | None = None, reports: bool = False
    ) -> None:
        self.key, self.threads, self.bar, self.reports, self.seen = key, threads, bar, reports, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Follow, (self.key, self.threads)  # the first process reports, when the others have ended

    def setup(self, trainer: pl.Trainer, pl_module: Any, stage: str) -> None:
        if trainer.world_size > 1:
            hush()
            torch.set_num_threads(self.threads or torch.get_num_threads())

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.report(module)
        seed_torch([*self.key, trainer.current_epoch, trainer.global_rank], module.device.type)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Without validation rows, Lightning only warns of a metric that does not exist, and saves nothing."""
        known = {*trainer.callback_metrics, *(f"train_{name}" for name in module.pending), "step", "epoch"}
        for monitor in (getattr(each, "monitor", None) for each in trainer.checkpoint_callbacks):
            if monitor and monitor not in known and not trainer.enable_validation:
                raise InputError(
                    f"A checkpoint monitors '{monitor}', which is not logged. Try val_loss or train_loss."
                )

    def report(self, module: ConformalModule) -> None:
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

    def __init__(
        self, learner: NetworkLearner, sets: Sequence[TrainingSet], members: int, root: Path, bar: tqdm
    ) -> None:
        self.learner, self.root, self.bar, self.alone = learner, root, bar, len(sets) * members == 1
        self.stamps = {
            (data.name, member, phase): Stamp(learner, data, member, phase)
            for data in sets
            for member in range(members)
            for phase in _PHASES[: 1 + bool(learner.pretraining)]
        }
        self.saved = self._given(learner.ckpt_path.expanduser()) if learner.ckpt_path else {}
        if learner.resume:
            for folder in self._own_folders():
                self.saved |= latest(folder, skip_damaged=True)

    def _own_folders(self) -> list[Path]:
        named = [getattr(each, "dirpath", None) for each in self.learner.all_callbacks]
        folders = [self.root, self.learner.trainer.arguments.get("default_root_dir"), *named]
        return [Path(folder) for folder in folders if folder and Path(folder).is_dir()]

    def _given(self, path: Path) -> dict[str, Saved]:
        saved = latest(path)
        if not saved:
            raise InputError(f"{path} holds no .ckpt file. A run writes them with callbacks=checkpoint.")
        stamps = [stamp for stamp in self.stamps.values() if stamp.rows in saved]
        if not stamps:
            raise InputError(
                f"{path} holds no checkpoint of this run's training rows, and a network that saw other "
                "rows may have seen those that calibrate. Resume with the same data, split, method and seed."
            )
        for stamp in stamps:
            if keys := stamp.differences(saved[stamp.rows]):
                raise InputError(
                    f"{saved[stamp.rows].file} was trained with another value of {' and '.join(keys)}. "
                    "Resume with the same settings, or leave ckpt_path out."
                )
        return saved

    def checkpoint(self, data: TrainingSet, member: int, phase: str) -> Path | None:
        stamp = self.stamps[data.name, member, phase]
        saved = self.saved.get(stamp.rows)
        return saved.file if saved and not stamp.differences(saved) else None

    def member(self, data: TrainingSet, rows: Rows, network: nn.Module, member: int) -> Any:
        learner, objective = self.learner, self.learner.new_objective(data)
        common: dict[str, Any] = {"penalty": learner.decay(data), "augmentation": learner.augmentation}
        if data.dataset.classes is None:
            units, held = learner.loss_units(data), learner.watched(data) if objective.calibrates else None
            common |= {"calibration": held, "shift": units.shift, "stretch": units.stretch}
        if (first := learner.pretraining) and not self.checkpoint(data, member, _MAIN):
            plain = CrossEntropy(getattr(objective, "label_smoothing", 0))
            optimizer, rows.batch_size = partial(learner.optimizer, lr=first.lr), first.batch_size
            module = ClassifierModule(network, plain, optimizer, learner.schedule(first.epochs), **common)
            self.fit(module, data, rows, member, _PRETRAINING, max_epochs=first.epochs)
        if learner.last_layer:
            seed_torch([data.seed, 7, member], "cpu")
            renew_last_layer(network)
        kind = RegressorModule if data.dataset.classes is None else ClassifierModule
        # A smaller trainer.max_epochs interrupts the schedule, and a larger one stretches it.
        schedule = learner.schedule(max(learner.epochs, learner.trainer.arguments.get("max_epochs", 0)))
        trained, rows.batch_size = (
            kind(network, objective, learner.optimizer, schedule, **common),
            learner.batch_size,
        )
        self.fit(trained, data, rows, member, _MAIN)
        return trained

    def fit(
        self, module: ConformalModule, data: TrainingSet, rows: Rows, member: int, phase: str, **changes: Any
    ) -> None:
        if data.dataset.classes and min(rows.batch_size, rows.visited) < 2:
            raise InputError("Training needs batches of 2 or more. Raise batch_size, or give more data.")
        key, reports = (
            [data.seed, 8, member, _PHASES.index(phase)],
            data.first and not member and phase == _MAIN,
        )
        follow = _Follow(key, self.learner.trainer.threads, self.bar, reports)
        name, callbacks = (
            f"{data.name}-member{member}{phase}",
            [follow, self.stamps[data.name, member, phase]],
        )
        with explained():
            trainer = new_trainer(self.learner, self.root, name, self.alone, callbacks, **changes)
            trainer.fit(
                module, datamodule=rows, ckpt_path=self.checkpoint(data, member, phase), weights_only=True
            )
        follow.report(module)
        if trainer.ckpt_path and len(module.history) > (trainer.max_epochs or 0) >= 0:
            raise InputError(
                f"{trainer.ckpt_path} is past the last epoch. Raise epochs or trainer.max_epochs."
            )
        if not module.history:
            raise InputError("The settings under trainer leave no step to train. Raise the limit that is 0.")


def train_each(learner: NetworkLearner, sets: Sequence[TrainingSet]) -> Iterator[Networks]:
    numbers = sets[0].dataset.classes is None
    members = learner.members if numbers else 1  # those of sets are each a fold of their own
    most = max(len(data.drawn[0]) for data in sets) if numbers else None  # as in the stack
    epochs = learner.epochs + (learner.pretraining.epochs if learner.pretraining else 0)
    with (
        tempfile.TemporaryDirectory() as scratch,
        progress_bar("Training", len(sets) * members * epochs, "epoch") as bar,
    ):
        run = _Run(learner, sets, members, (learner.folder or Path(scratch)) / "checkpoints", bar)
        for data in sets:
            rows = Rows(learner, data, most)
            factory, modules = learner.factory(data, rows.training[0].shape[1:]), []
            for member in range(members):
                network = learner.build(factory, data, member)
                learner.try_out(network, data, rows.training[0][:2])
                modules.append(run.member(data, rows, network, member))
            margins = (
                torch.tensor([each.mean_margin for each in modules]) if data.objective.calibrates else None
            )
            yield learner.model(data, [module.network for module in modules], factory, margins)
