"""What the LightningModules share: one minibatch a step, logging, and resuming exactly."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric, MetricCollection

from riskfit.component import offer, unwrapped


class ConformalModule(pl.LightningModule):
    """An ordinary LightningModule around a network and an objective. Batches are (inputs, targets).

    It logs each term of the loss as `train_<term>` and `val_<term>` once an epoch, and keeps them in `history`.
    On several devices the objective sees the joined batch, so all must have batches of one size.

    Args:
        network: any module.
        objective: an `Objective`, or any module from outputs and targets to a loss. Its own parameters train too.
        optimizer: makes an optimizer from parameters. Adam, if left out.
        scheduler: makes a schedule from the optimizer. It steps once an epoch.
        penalty: the weight of the network's squared weights, without biases, in the loss.
        augmentation: changes each training batch's inputs.
    """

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
        self.network, self.penalty, self.augmentation = network, penalty, augmentation
        self.objective: Any = objective
        self.make_optimizer, self.make_scheduler = optimizer, scheduler
        self.val_loss, self.val_metrics = (
            MeanMetric(nan_strategy="disable"),
            MetricCollection([], prefix="val_"),
        )
        self.history: list[dict[str, float]] = []
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._validated: dict[str, float] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    @property
    def forward_parts(self) -> tuple[nn.Module, float, float]:
        """The network, and the shift and stretch of its outputs."""
        return self.network, 0, 1

    def terms(self, outputs: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        if hasattr(self.objective, "terms"):
            return self.objective.terms(outputs, *targets)
        return {"loss": self.objective(outputs, *targets)}

    def before_step(self) -> None:
        """Runs before each minibatch's forward pass."""

    def score(self, outputs: Tensor, targets: Tensor) -> None:
        """Update `val_metrics`."""

    def training_step(self, batch: Any, _: int = 0) -> Tensor:
        inputs, *targets = batch
        self.before_step()
        outputs = self(self.augmentation(inputs) if self.augmentation else inputs)
        if self._trainer and self.trainer.world_size > 1:
            outputs, *targets = (
                part.flatten(0, 1) for part in self.all_gather([outputs, *targets], sync_grads=True)
            )
        terms = self.terms(outputs, *targets)
        for name, value in terms.items():  # `self.log` would cost a small network a quarter of its step
            self._terms[name].append(value.detach())
        if not self.penalty:
            return terms["loss"]
        return terms["loss"] + self.penalty * sum(
            weight.square().sum() for weight in self.network.parameters() if weight.ndim > 1
        )

    def on_train_start(self) -> None:
        for module in self.network.modules():  # a frozen BatchNorm keeps its statistics too
            own = list(module.parameters(recurse=False))
            if (
                getattr(module, "track_running_stats", False)
                and own
                and not any(each.requires_grad for each in own)
            ):
                module.eval()

    def on_train_epoch_end(self) -> None:
        means = {name: torch.stack(values).float().mean().item() for name, values in self._terms.items()}
        self.log_dict({f"train_{name}": value for name, value in means.items()}, sync_dist=True)
        self.history.append(means | self._validated)
        self._terms.clear()
        self._validated = {}

    def validation_step(self, batch: Any, _: int = 0) -> None:
        inputs, *targets = batch
        outputs = self(inputs)
        self.val_loss.update(
            self.terms(outputs, *targets)["loss"], torch.full((), len(outputs), device=self.device)
        )
        self.score(outputs, targets[0])

    def on_validation_epoch_end(self) -> None:
        values = {"val_loss": self.val_loss.compute(), **self.val_metrics.compute()}
        self.val_loss.reset()
        self.val_metrics.reset()
        if not self.trainer.sanity_checking:
            self._validated = {name: value.item() for name, value in values.items()}
            self.log_dict(self._validated, prog_bar=True, sync_dist=True)

    def predict_step(self, batch: Any, _: int = 0) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> Any:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning cannot clip the gradients of a fused optimizer under mixed precision.
        unfused = (
            {"fused": None}
            if self.trainer.precision != "32-true" and unwrapped(self.make_optimizer).keywords.get("fused")
            else {}
        )
        optimizer = offer(partial(self.make_optimizer, parameters, **unfused), "method.optimizer")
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
        checkpoint["random_state"] = [torch.get_rng_state(), *gpu]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """With the random state, a run that resumes from the end of an epoch equals an unbroken one."""
        if self._trainer and self.trainer.state.fn == "fit" and "random_state" in checkpoint:
            cpu, *gpu = (state.cpu() for state in checkpoint["random_state"])
            torch.set_rng_state(cpu)
            if gpu and self.trainer.strategy.root_device.type == "cuda":
                torch.cuda.set_rng_state(gpu[0], self.trainer.strategy.root_device)
