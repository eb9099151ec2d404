"""Choose each fold's weight penalty by cross-validation inside its training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat

from riskfit.component import Component
from riskfit.data.splits import shuffled_units
from riskfit.models.stack import forward, with_ones
from riskfit.training.batches import Problem
from riskfit.training.loop import Recipe
from riskfit.training.objectives import MeanSquaredError
from riskfit.training.stacking import train
from riskfit.training.trainer import Trainer

_MOST_ROWS = 3000  # enough to choose among a few values


class Penalty(Component):
    candidates: list[NonNegativeFloat] = Field(min_length=1)
    inner_folds: int = Field(ge=2, le=5)

    def choose(
        self, problems: Sequence[Problem], units: Sequence[np.ndarray], recipe: Recipe, trainer: Trainer
    ) -> list[Problem]:
        """The problems, each with the candidate that has the least squared error on held-out rows."""
        if len(self.candidates) == 1:
            return [replace(problem, penalties=self.candidates * recipe.members) for problem in problems]
        trials, held_out = [], []
        for problem, codes in zip(problems, units, strict=True):
            rng = np.random.default_rng([problem.seed, 2])
            rows = rng.permutation(len(codes))[:_MOST_ROWS]
            fold = shuffled_units(codes[rows], np.zeros(len(rows)), rng) % self.inner_folds
            for index in range(self.inner_folds):
                kept = rows[fold != index]
                inputs, target = problem.inputs[kept], problem.target[kept]
                trials.append(
                    Problem(inputs, target, problem.center, problem.scale, self.candidates, problem.seed)
                )
                held_out.append((problem, rows[fold == index]))

        one_each = replace(recipe, members=len(self.candidates))
        trained = train(MeanSquaredError(), trials, one_each, trainer, "Choosing the penalty")
        errors = []
        for trial, (problem, rows) in zip(trained, held_out, strict=True):
            outputs, _ = forward(
                trial.weights, recipe.network.activation, with_ones(problem.inputs[rows])[None]
            )
            errors.append(
                (problem.center + problem.scale * outputs[0] - problem.target[rows]).square().sum(-1)
            )
        best = torch.stack(errors).view(len(problems), self.inner_folds, -1).sum(1).argmin(1).tolist()
        return [
            replace(problem, penalties=[self.candidates[index]] * recipe.members)
            for problem, index in zip(problems, best, strict=True)
        ]
