"""The `trainer` settings: where to train, and any argument of Lightning's Trainer."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from pydantic import ConfigDict, PositiveFloat, PositiveInt

from riskfit.component import Component
from riskfit.errors import InputError


def listed(given: Any) -> list[Any]:
    """Callbacks, loggers or plugins, from one, a list or a mapping of them. A null is one that was switched off."""
    parts = given.values() if isinstance(given, dict) else given if isinstance(given, list) else [given]
    return [part for part in parts if part is not None]


class Trainer(Component):
    model_config = ConfigDict(extra="allow")

    device: Literal["cpu", "cuda"]
    threads: PositiveInt | None  # None leaves PyTorch's choice
    memory_mb: PositiveFloat  # a stack of networks is cut into pieces that fit

    def model_post_init(self, _: Any) -> None:
        if not self.arguments:
            return
        import pytorch_lightning as pl

        if unknown := self.arguments.keys() - inspect.signature(pl.Trainer).parameters.keys():
            raise InputError(
                f"There is no setting 'trainer.{unknown.pop()}', here or in Lightning's Trainer."
            )
        if unused := self.arguments.keys() & {"limit_test_batches", "limit_predict_batches"}:
            raise InputError(
                f"trainer.{unused.pop()} would have no effect: the Trainer only fits. Leave it out."
            )
        if type(self.arguments.get("max_epochs", 0)) is not int:
            raise InputError("trainer.max_epochs must be a whole number.")

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that are set for Lightning."""
        given = {key: value for key, value in (self.model_extra or {}).items() if value is not None}
        return {key: value for key, value in given.items() if (key, value) != ("devices", 1)}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within the block, the same seed gives the same numbers."""
        if self.device == "cuda" and not torch.cuda.is_available():
            raise InputError("trainer=gpu needs a CUDA GPU, and PyTorch sees none here. Use trainer=cpu.")
        threads, repeatable = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        torch.set_num_threads(self.threads or threads)
        if self.device == "cuda":  # as PyTorch's notes on reproducibility ask
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            if repeatable != torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(repeatable)
