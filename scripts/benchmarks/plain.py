"""The interval networks as one would first write them: one member at a time, with autograd and stock Adam."""

import math
import warnings

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from riskfit.training import objectives


class Plain(pl.LightningModule):
    def __init__(self, method, problem, goal):
        super().__init__()
        self.problem, self.goal, self.kind = problem, goal, type(method.objective)
        self.rate = method.optimiser.learning_rate
        activation = {"sigmoid": torch.nn.Sigmoid, "relu": torch.nn.ReLU}[method.network.activation]
        inputs, units = problem.inputs.shape[1], method.network.units
        self.networks = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Linear(inputs, units), activation(), torch.nn.Linear(units, 1))
            for _ in range(method.objective.outputs)
        )
        if problem.watched:
            self.held = problem.watched_inputs.float(), torch.tensor(problem.watched.measured).float()

    def forward(self, inputs, network=0):
        return self.problem.center + self.problem.scale * self.networks[network](inputs)[:, 0]

    @torch.no_grad()
    def margin(self):
        predicted, measured = self(self.held[0]), self.held[1]
        residuals, alpha = (predicted - measured).abs(), self.goal.alpha
        if self.kind is objectives.ConformalTraining:
            return residuals.kthvalue(math.ceil((len(residuals) + 1) * (1 - alpha))).values
        margins = torch.linspace(0, 1, 101) * residuals.max()  # the search over lambda
        missed = (predicted - margins[:, None] > self.goal.threshold).sum(1)
        within = (missed + 1) / (len(predicted) + 1) <= alpha
        return margins[within][0] if within.any() else margins[-1]

    def training_step(self, batch, _):
        inputs, measured = batch
        if self.kind is objectives.Pinball:
            levels = (self.goal.alpha / 2, 1 - self.goal.alpha / 2)
            errors = [(level, measured - self(inputs, index)) for index, level in enumerate(levels)]
            return sum(torch.maximum(level * error, (level - 1) * error).mean() for level, error in errors)
        predicted = self(inputs)
        loss = torch.nn.functional.mse_loss(predicted, measured)
        if self.problem.watched:
            margin = self.margin()
            loss = loss + (predicted - margin - measured).relu().mean()
            if self.kind is objectives.ConformalTraining:
                loss = loss + (measured - predicted - margin).relu().mean()
        return loss

    def configure_optimizers(self):
        decay = 2 * self.problem.penalty * self.problem.scale**2
        return torch.optim.Adam(self.parameters(), self.rate, weight_decay=decay)


def with_lightning(module, epochs, batch_size):
    loader = DataLoader(TensorDataset(module.problem.inputs, module.problem.target), batch_size, shuffle=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with warnings.catch_warnings(action="ignore"):
        pl.Trainer(accelerator="cpu", max_epochs=epochs, enable_model_summary=False, **quiet).fit(
            module, loader
        )


def with_pytorch(module, epochs, batch_size):
    adam, problem = module.configure_optimizers(), module.problem
    for _ in range(epochs):
        for rows in torch.randperm(len(problem.target)).split(batch_size):
            adam.zero_grad()
            module.training_step((problem.inputs[rows], problem.target[rows]), 0).backward()
            adam.step()
