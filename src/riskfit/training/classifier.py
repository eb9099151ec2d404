"""The LightningModule that trains any classifier on any loss, ConfTr's included."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from riskfit.errors import InputError


@dataclass
class Epoch:
    """The training set as Lightning's only batch. Each `training_step` costs as much as an update."""

    inputs: Tensor
    targets: Tensor  # (n,) classes or (n, K) plausibilities
    batch_size: int

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator["Epoch"]:
        yield self

    def minibatches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled and all of one size. An ambiguous example gets a newly drawn label each epoch."""
        labels = self.targets if self.targets.ndim == 1 else self.targets.multinomial(1)[:, 0]
        size = min(self.batch_size, len(labels))
        order = torch.randperm(len(labels), device=labels.device)[: len(labels) // size * size]
        for rows, batch_labels in zip(order.split(size), labels[order].split(size), strict=True):
            yield self.inputs.index_select(0, rows), batch_labels


class ClassifierModule(pl.LightningModule):
    """Fit it on an `Epoch`. `losses` then holds each epoch's mean loss.

    The learning rate falls tenfold after each share of the epochs in `rate_drops`, or along a cosine if None.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer],
        rate_drops: Sequence[float] | None = None,
        augmentation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.loss, self.augmentation = network, loss, augmentation or nn.Identity()
        self.make_optimizer, self.rate_drops = optimizer, rate_drops
        self.losses: list[float] = []

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        try:
            self.optimizer = self.make_optimizer([p for p in self.network.parameters() if p.requires_grad])
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot build the optimizer: {error}. Check method.optimizer.") from error
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self._rate)
        return self.optimizer

    def _rate(self, epoch: int) -> float:
        done = epoch / (self.trainer.max_epochs or 1)
        if self.rate_drops is None:
            return (1 + math.cos(math.pi * done)) / 2
        return 0.1 ** sum(done >= drop for drop in self.rate_drops)

    def on_train_start(self) -> None:
        # A frozen backbone keeps its BatchNorm statistics too.
        self.network.train(all(p.requires_grad for p in self.network.parameters()))

    def transfer_batch_to_device(self, batch: Epoch, device: torch.device, dataloader_idx: int) -> Epoch:
        batch.inputs, batch.targets = batch.inputs.to(device), batch.targets.to(device)  # copied only once
        return batch

    def training_step(self, epoch: Epoch, *_: Any) -> None:
        losses = []
        for inputs, labels in epoch.minibatches():
            loss = self.loss(self.network(self.augmentation(inputs)), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            losses.append(loss.detach())
        self.schedule.step()
        self.losses.append(torch.stack(losses).mean().item())
        if not math.isfinite(self.losses[-1]):
            raise InputError(f"Training diverged in epoch {len(self.losses)}. Lower method.optimizer.lr.")
