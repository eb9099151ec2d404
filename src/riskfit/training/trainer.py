"""A quiet, bare Lightning Trainer on one device."""

import logging
import warnings
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from pydantic import PositiveFloat, PositiveInt
from pytorch_lightning.plugins.environments import LightningEnvironment
from tqdm import tqdm

from riskfit.component import Component
from riskfit.errors import InputError


class _Advance(pl.Callback):
    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_train_epoch_end(self, *_: Any) -> None:
        self.bar.update()


class Trainer(Component):
    """The `trainer` config group."""

    device: Literal["cpu", "cuda"]
    threads: PositiveInt | None  # None leaves PyTorch's choice
    memory_mb: PositiveFloat  # a stack of networks is cut into pieces that fit

    def model_post_init(self, _: Any) -> None:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise InputError("trainer=gpu needs a CUDA GPU, and PyTorch sees none here. Use trainer=cpu.")

    def fit(self, module: pl.LightningModule, batches: Any, epochs: int, bar: tqdm) -> None:
        """Train on `batches`, an object with `__iter__` and `__len__`; `bar` advances once an epoch."""
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        threads = torch.get_num_threads()
        torch.set_num_threads(self.threads or threads)
        try:
            with warnings.catch_warnings():
                pl.disable_possible_user_warnings()
                warnings.filterwarnings("ignore", ".*(LeafSpec|GPU available but not used).*")
                pl.Trainer(
                    accelerator=self.device,
                    devices=1,
                    plugins=[LightningEnvironment()],  # or Lightning would adopt Slurm's, and fight submitit
                    max_epochs=epochs,
                    callbacks=[_Advance(bar)],
                    logger=False,
                    enable_checkpointing=False,
                    enable_progress_bar=False,
                    enable_model_summary=False,
                    num_sanity_val_steps=0,
                    limit_val_batches=0,
                ).fit(module, batches)
        finally:
            torch.set_num_threads(threads)
