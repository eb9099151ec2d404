"""Lightning's Trainer as the settings ask for it, with its refusals as messages."""

import copy
import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar
from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment

from riskfit.errors import InputError
from riskfit.training.network import NetworkLearner
from riskfit.training.trainer import listed

_CHATTY = (  # a profiler's report and the model's summary come through other loggers
    "pytorch_lightning.utilities.rank_zero",
    "pytorch_lightning.accelerators",
    "lightning_fabric.utilities",
)


def hush() -> None:
    """Lightning's tips and banners would come once for every model."""
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
    pl.disable_possible_user_warnings()
    warnings.filterwarnings(
        "ignore", ".*(LeafSpec|GPU available but not used|exists and is not empty|dirpath has changed)"
    )


def new_trainer(
    learner: NetworkLearner, root: Path, name: str, alone: bool, more: list[pl.Callback], **changes: Any
) -> pl.Trainer:
    """The Trainer of the model `name`, whose files go in a folder of that name. `alone`: the run has no other."""
    given = learner.trainer.arguments | changes
    # Each model gets parts of its own, since they keep state. A logger's client may not survive a deep copy.
    logger = given.pop("logger", False)
    given, callbacks = copy.deepcopy((given, learner.all_callbacks))
    if given.get("enable_checkpointing") and not any(isinstance(each, ModelCheckpoint) for each in callbacks):
        callbacks.append(ModelCheckpoint())
    root = Path(given.get("default_root_dir", root))
    for each in callbacks:
        if not isinstance(each, pl.Callback):
            raise InputError(
                f"callbacks holds a {type(each).__name__}. Give each a name and a Callback's _target_."
            )
        if isinstance(each, ModelCheckpoint) and not (alone and each.dirpath):
            each.dirpath = str(Path(each.dirpath or root, name).resolve())
    plugins = listed(given.get("plugins"))
    if not any(isinstance(each, ClusterEnvironment) for each in plugins):
        plugins.append(LightningEnvironment())  # or Lightning would adopt Slurm's, and fight submitit
    on_gpu = learner.trainer.device == "cuda"
    arguments: dict[str, Any] = {
        "accelerator": learner.trainer.device,
        "devices": 1,
        "max_epochs": learner.epochs,
        "enable_checkpointing": any(isinstance(each, ModelCheckpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "limit_val_batches": None if learner.held_share else 0,
        "deterministic": "warn" if on_gpu else None,
        **given,
        "logger": logger if isinstance(logger, bool) else [copy.copy(each) for each in listed(logger)],
        "callbacks": [*callbacks, *more],
        "plugins": plugins,
        "default_root_dir": root / name,  # under Slurm, Lightning loads any hpc_ckpt file in this folder
    }
    if not (isinstance(logger, bool) or all(isinstance(each, pl.loggers.Logger) for each in listed(logger))):
        raise InputError("trainer.logger must be true, or a logger with a _target_.")
    if stranger := next((root / name).glob("*hpc_ckpt_*"), None):
        raise InputError(f"riskfit did not write {stranger}, and Lightning would load it. Move it away.")
    trainer = pl.Trainer(**arguments)
    if trainer.world_size > 1 and given.get("strategy", "auto") == "auto":
        arguments |= {"strategy": "ddp_spawn", "callbacks": [*callbacks, *more]}
        arguments.setdefault("sync_batchnorm", on_gpu)
        trainer = pl.Trainer(**arguments)
    if trainer.num_nodes > 1 or "Subprocess" in type(trainer.strategy.launcher).__name__:
        raise InputError(
            "This trainer.strategy or trainer.num_nodes would run the whole command again in each process. "
            "Leave them out: several devices of one machine train by ddp_spawn."
        )
    return trainer


@contextmanager
def explained() -> Iterator[None]:
    """A failure as one message. One in a user's own network or loss says where."""
    try:
        with warnings.catch_warnings():
            hush()
            yield
    except InputError:
        raise
    except torch.multiprocessing.ProcessRaisedException as error:
        last = str(error).strip().splitlines()[-1]
        raise InputError(last.removeprefix("riskfit.errors.InputError: ")) from error
    except Exception as error:  # Lightning refuses settings with errors of every kind, some in mid-training
        frames = traceback.walk_tb(error.__traceback__)
        ours = (
            "riskfit",
            "torch",
            "pytorch_lightning",
            "lightning_",
            "contextlib",
            "multiprocessing",
            "copy",
        )
        places = [
            f" at {frame.f_code.co_filename}, line {line}"
            for frame, line in frames
            if not frame.f_globals.get("__name__", "").startswith(ours)
        ]
        cure = "" if places else " Check the settings under trainer and callbacks."
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(f"Lightning cannot train{places[-1] if places else ''}: {cause}.{cure}") from error
