"""What the LightningModules share: one minibatch a step, logging, and resuming exactly."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.lr_scheduler import ReduceLROnPlateau

from riskfit.component import offer, unwrapped


class ConformalModule(pl.LightningModule):
    """An ordinary LightningModule around a network and an objective. Batches are (inputs, targets).

    It logs each term of the loss as `train_<term>`, `val_<term>` and `test_<term>` once an epoch, and keeps those
    of fitting in `history`. On several devices the objective sees the joined batch, so the devices' batches must
    be of one size.

    Args:
        network: any module.
        objective: an `Objective`, or any module from outputs and targets to a loss. Its own parameters train too.
        optimizer: makes an optimizer from parameters. Adam, if left out.
        scheduler: makes a schedule from the optimizer. It steps once an epoch.
        penalty: the weight of the network's squared weights, without biases, in the loss.
        augmentation: changes each training batch's inputs.

    >>> module = ConformalModule(nn.Linear(4, 1), nn.HuberLoss(), partial(torch.optim.SGD, lr=0.1))
    """

    joined_rows: int | None = (
        None  # set by a loader that pads the last device's batch: the rows that are real
    )

    def __init__(
        self,
        network: nn.Module,
        objective: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam,
        scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
        *,
        penalty: float = 0,
        augmentation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.penalty, self.augmentation = network, float(penalty), augmentation
        self.objective: Any = objective
        self.make_optimizer, self.make_scheduler = optimizer, scheduler
        self.hparams.update(
            penalty=self.penalty
        )  # plain numbers alone, or `weights_only` could not open them
        self.metrics: Any = nn.ModuleDict()
        self.history: list[dict[str, float]] = []
        self.pending: dict[str, list[Tensor]] = defaultdict(list)  # this epoch's terms, a value a step
        self._validated = False
        self._hooks: list[Any] = []

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    @property
    def forward_parts(self) -> tuple[nn.Module, float, float]:
        """The least that gives this module's outputs: a network, and their shift and stretch."""
        return self.network if type(self).forward is ConformalModule.forward else self, 0, 1

    def terms(self, outputs: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        if hasattr(self.objective, "terms"):
            return self.objective.terms(outputs, *targets)
        return {"loss": self.objective(outputs, *targets)}

    def before_step(self) -> None:
        """Runs before each minibatch's forward pass."""

    def score(self, outputs: Tensor, targets: Tensor) -> None:
        """Update `metrics` with a batch of validation or test rows."""

    def training_step(self, batch: Any, _: int = 0) -> Tensor:
        inputs, *targets = batch
        self.before_step()
        outputs, trainer = self(self.augmentation(inputs) if self.augmentation else inputs), self._trainer
        if trainer and trainer.world_size > 1:
            outputs, *targets = map(self._joined, [outputs, *targets])
        terms = self.terms(outputs, *targets)
        for name, value in terms.items():  # `self.log` would cost a small network a quarter of its step
            self.pending[name].append(value.detach())
        if trainer and trainer.loggers and (self.global_step + 1) % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.log_dict({f"train_{name}_step": value for name, value in terms.items()})
        if not self.penalty:
            return terms["loss"]
        weights = (weight.square().sum() for weight in self.network.parameters() if weight.ndim > 1)
        return terms["loss"] + self.penalty * sum(weights)

    def _joined(self, part: Tensor) -> Tensor:
        joined: Any = self.all_gather(part.contiguous(), sync_grads=part.requires_grad)
        return joined.flatten(0, 1)[: self.joined_rows]

    def _before_norm(self, norm: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        return self._joined(inputs[0]) if norm.training else None

    def _after_norm(self, norm: nn.Module, _: Any, joined: Tensor) -> Tensor | None:
        if not norm.training:
            return None
        size = -(-len(joined) // self.trainer.world_size)
        return joined[(torch.arange(size) + size * self.global_rank) % len(joined)]

    def on_train_start(self) -> None:
        self.pending.clear()
        self._validated = False
        for norm in (module for module in self.network.modules() if isinstance(module, _BatchNorm)):
            if norm.affine and not (norm.weight.requires_grad or norm.bias.requires_grad):
                norm.eval()  # a frozen one keeps its statistics too
            elif self.trainer.world_size > 1 and self.device.type == "cpu":  # SyncBatchNorm needs GPUs
                self._hooks.append(norm.register_forward_pre_hook(self._before_norm))
                self._hooks.append(norm.register_forward_hook(self._after_norm))
        # Lightning writes a checkpoint before this kind of schedule has seen the epoch.
        schedule, last = self.lr_schedulers(), self.history[-1] if self.history else {}
        resumed = self.trainer.ckpt_path and "val_loss" in last
        if resumed and isinstance(schedule, ReduceLROnPlateau) and schedule.last_epoch < self.current_epoch:
            schedule.step(last["val_loss"])

    def on_train_end(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def on_train_epoch_end(self) -> None:
        if not self.pending:  # resumed after the epoch's last step
            return
        means = {name: torch.stack(values).float().mean() for name, values in self.pending.items()}
        self.log_dict({f"train_{name}": value for name, value in means.items()}, sync_dist=True)
        if self._validated:
            logged = self.trainer.callback_metrics
            means |= {name: value for name, value in logged.items() if name.startswith("val_")}
        self.history.append({name: value.item() for name, value in means.items()})
        self.pending.clear()
        self._validated = False

    def _evaluate(self, batch: Any, stage: str) -> None:
        inputs, *targets = batch
        outputs = self(inputs)
        self.score(outputs, targets[0])
        for name, value in {**self.terms(outputs, *targets), **self.metrics}.items():
            self.log(
                f"{stage}_{name}", value, prog_bar=name == "loss", batch_size=len(outputs), sync_dist=True
            )

    def validation_step(self, batch: Any, _: int = 0) -> None:
        self._evaluate(batch, "val")
        self._validated = True

    def test_step(self, batch: Any, _: int = 0) -> None:
        self._evaluate(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> Any:
        make = partial(self.make_optimizer, [each for each in self.parameters() if each.requires_grad])
        # Lightning cannot clip the gradients of a fused optimizer under mixed precision.
        if self._trainer and self.trainer.precision != "32-true" and unwrapped(make).keywords.get("fused"):
            make = partial(make, fused=None)
        optimizer = offer(make, "method.optimizer")
        if self.make_scheduler is None:
            return optimizer
        schedule = offer(partial(self.make_scheduler, optimizer), "method.scheduler")
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "monitor": "val_loss"}}

    # The history is part of the state, so that it returns from a checkpoint and from another process.

    def get_extra_state(self) -> list[dict[str, float]]:
        return list(self.history)

    def set_extra_state(self, state: list[dict[str, float]]) -> None:
        self.history = list(state)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        if self.trainer.world_size == 1:  # several processes must not all take the first one's
            checkpoint["random_state"] = [torch.get_rng_state(), *gpu]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With the random state, a run that resumes from the end of an epoch equals an unbroken one."""
        if self._trainer and self.trainer.state.fn == "fit" and "random_state" in checkpoint:
            cpu, *gpu = (state.cpu() for state in checkpoint["random_state"])
            torch.set_rng_state(cpu)
            if gpu and self.trainer.strategy.root_device.type == "cuda":
                torch.cuda.set_rng_state(gpu[0], self.trainer.strategy.root_device)
