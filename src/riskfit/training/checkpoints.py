"""Checkpoints that know which model of a run they are of.

One fold's training rows are another's calibration rows, so resuming from the wrong one would void the guarantee.
"""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import pytorch_lightning as pl
import torch

from riskfit.component import unwrapped
from riskfit.errors import InputError
from riskfit.training.learner import TrainingSet
from riskfit.training.network import NetworkLearner

_ROWS, _SETTINGS = "riskfit_rows", "riskfit_settings"
# A checkpoint holds what these decided, so a new value would be ignored, or would not fit the weights.
_FIXED = (
    "network",
    "optimizer",
    "scheduler",
    "rate_drops",
    "weights",
    "pretraining",
    "last_layer",
    "standardize",
)


@dataclass(frozen=True)
class Saved:
    step: int
    file: Path
    settings: dict[str, str]


class Stamp(pl.Callback):
    """Marks the checkpoints of one member's phase of training."""

    def __init__(self, learner: NetworkLearner, data: TrainingSet, member: int, phase: str) -> None:
        # The watched rows count: a network that learnt from their margin must not be calibrated as if it had not.
        seen = data.rows, data.watched if data.objective.calibrates else None
        self.rows = joblib.hash((data.dataset.fingerprint, seen, data.seed, member, phase))
        settings = {f"method.{key}": getattr(learner, key) for key in _FIXED} | {
            "method.objective": type(data.objective),
            "method.preprocessing": data.preprocessing,
            "the share of validation rows": learner.held_share,
            "the callbacks' patience": [
                each.patience for each in learner.all_callbacks if hasattr(each, "patience")
            ],
        }
        self.settings = {key: _described(value) for key, value in settings.items()}

    def differences(self, saved: Saved) -> list[str]:
        return [key for key, value in self.settings.items() if saved.settings.get(key) != value]

    def on_save_checkpoint(self, _: Any, __: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update({_ROWS: self.rows, _SETTINGS: self.settings})

    def on_fit_start(self, trainer: pl.Trainer, _: Any) -> None:
        """A model that had stopped early stays stopped."""
        trainer.should_stop = any(each.stopped_epoch for each in trainer.early_stopping_callbacks)


def _described(value: Any) -> str:
    if callable(value):
        factory = unwrapped(value)
        value = (
            getattr(factory.func, "__qualname__", factory.func),
            factory.args,
            sorted(factory.keywords.items()),
        )
    return re.sub(r" at 0x\w+", "", repr(value))


def latest(path: Path, skip_damaged: bool = False) -> dict[str, Saved]:
    """By `Stamp.rows`, each model's latest checkpoint: in a file, or anywhere under a folder."""
    found: dict[str, Saved] = {}
    for file in sorted(path.rglob("*.ckpt")) if path.is_dir() else [path]:
        try:
            checkpoint = torch.load(file, "cpu", weights_only=True)
            key, step = checkpoint.get(_ROWS, ""), checkpoint["global_step"]
        except (
            OSError,
            RuntimeError,
            EOFError,
            LookupError,
            AttributeError,
            pickle.UnpicklingError,
        ) as error:
            if skip_damaged:
                continue
            unreadable = isinstance(error, FileNotFoundError | PermissionError)
            cause = (
                getattr(error, "strerror", "") if unreadable else "it is damaged, or holds more than tensors"
            )
            raise InputError(
                f"Cannot resume from {file}: {cause}. Give a checkpoint of riskfit train."
            ) from error
        if key not in found or step >= found[key].step:
            found[key] = Saved(step, file, checkpoint.get(_SETTINGS, {}))
    return found
