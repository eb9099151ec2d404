"""The networks as one would first write them: one member at a time, with autograd and stock Adam."""

import math
import warnings

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from riskfit.component import unwrapped
from riskfit.training import objectives


class Plain(pl.LightningModule):
    """The first member of a fold, on the rows that riskfit gives it."""

    def __init__(self, learner, data):
        super().__init__()
        self.inputs, self.targets = (part.float()[: learner.rows_per_epoch] for part in data.examples())
        self.risk, self.kind, self.center, self.scale = (
            data.risk,
            type(data.objective),
            data.center,
            data.scale,
        )
        self.rate, self.decay = unwrapped(learner.optimizer).keywords["lr"], 2 * learner.decay(data)
        self.network = learner.build(learner.factory(data, self.inputs.shape[1:]), data, 0)
        self.held = learner.watched(data) if data.objective.calibrates else None
        if self.held and self.kind is objectives.TrainingAwareRiskControl:
            self.held = [part[self.held[1] < self.risk.threshold] for part in self.held]

    def forward(self, inputs):
        return self.center + self.scale * self.network(inputs).squeeze(1)

    @torch.no_grad()
    def margin(self):
        predicted, measured = self(self.held[0]), self.held[1]
        residuals, alpha = (predicted - measured).abs(), self.risk.alpha
        if self.kind is objectives.ConformalTraining:
            return residuals.kthvalue(math.ceil((len(residuals) + 1) * (1 - alpha))).values
        margins = torch.linspace(0, 1, 101) * residuals.max()  # the search over lambda
        missed = (predicted - margins[:, None] > self.risk.threshold).sum(1)
        within = (missed + 1) / (len(predicted) + 1) <= alpha
        return margins[within][0] if within.any() else margins[-1]

    def training_step(self, batch, _):
        inputs, measured = batch
        if self.kind is objectives.Pinball:
            levels = (self.risk.alpha / 2, 1 - self.risk.alpha / 2)
            errors = zip(levels, measured - self(inputs).T, strict=True)
            return sum(torch.maximum(level * error, (level - 1) * error).mean() for level, error in errors)
        predicted = self(inputs)
        loss = torch.nn.functional.mse_loss(predicted, measured)
        if self.held:
            margin = self.margin()
            loss = loss + (predicted - margin - measured).relu().mean()
            if self.kind is objectives.ConformalTraining:
                loss = loss + (measured - predicted - margin).relu().mean()
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate, weight_decay=self.decay)


class PlainClassifier(pl.LightningModule):
    def __init__(self, learner, data):
        super().__init__()
        (self.inputs, self.targets), self.objective = data.examples(), data.make_objective()
        self.network = learner.build(learner.factory(data, self.inputs.shape[1:]), data, 0)
        self.make_optimizer = learner.optimizer

    def training_step(self, batch, _):
        return self.objective(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return self.make_optimizer(self.parameters())


def with_lightning(module, epochs, batch_size):
    loader = DataLoader(TensorDataset(module.inputs, module.targets), batch_size, shuffle=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with warnings.catch_warnings(action="ignore"):
        pl.Trainer(accelerator="cpu", max_epochs=epochs, enable_model_summary=False, **quiet).fit(
            module, loader
        )


def with_pytorch(module, epochs, batch_size):
    optimizer = module.configure_optimizers()
    for _ in range(epochs):
        for rows in torch.randperm(len(module.targets)).split(batch_size):
            optimizer.zero_grad()
            module.training_step((module.inputs[rows], module.targets[rows]), 0).backward()
            optimizer.step()
