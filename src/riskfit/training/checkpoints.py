"""Checkpoints that know which model of a run they are of.

One fold's training rows are another's calibration rows, so resuming from the wrong one would void the guarantee.
"""

import copy
import pickle
from pathlib import Path
from typing import Any

import joblib
import pytorch_lightning as pl
import torch

from riskfit.errors import InputError
from riskfit.training.learner import TrainingSet

_KEY = "riskfit_training_set"


def identity(data: TrainingSet, name: str) -> str:
    return joblib.hash((data.dataset.fingerprint, data.rows, data.seed, name.partition("-member")[2]))


class Stamp(pl.Callback):
    def __init__(self, identity: str) -> None:
        self.identity = identity

    def on_save_checkpoint(self, _: Any, __: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[_KEY] = self.identity


def latest(path: Path) -> dict[str, Path]:
    """For each model, its latest checkpoint: in a file, or anywhere under a folder."""
    found: dict[str, tuple[int, Path]] = {}
    for file in sorted(path.rglob("*.ckpt")) if path.is_dir() else [path]:
        try:
            checkpoint = torch.load(file, "cpu", weights_only=True)
            key, step = checkpoint.get(_KEY, ""), checkpoint["global_step"]
        except (OSError, RuntimeError, EOFError, KeyError, AttributeError, pickle.UnpicklingError) as error:
            cause = (
                error.strerror if isinstance(error, OSError) else "it is damaged, or holds more than tensors"
            )
            raise InputError(
                f"Cannot resume from {file}: {cause}. Give a checkpoint of riskfit train."
            ) from error
        found[key] = max(found.get(key, (-1, file)), (step, file))
    return {key: file for key, (_, file) in found.items()}


def own_copies(callbacks: list[Any], root: Path, name: str, alone: bool) -> list[Any]:
    """Callbacks for one model. Each keeps its checkpoints in a folder of its own."""
    copies = copy.deepcopy(callbacks)
    for callback in copies:
        if not isinstance(callback, pl.Callback):
            raise InputError(
                f"callbacks holds a {type(callback).__name__}. Give each a name and a Callback's _target_."
            )
        if isinstance(callback, pl.callbacks.ModelCheckpoint) and not (alone and callback.dirpath):
            callback.dirpath = str(Path(callback.dirpath or root, name))
    return copies
