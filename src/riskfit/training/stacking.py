"""Train many problems in as few stacks as memory allows."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import joblib
import torch
from cachetools import LRUCache
from torch import Tensor

from riskfit.errors import InputError
from riskfit.models.stack import Weights
from riskfit.progress import progress_bar
from riskfit.training.batches import Problem, Shuffles
from riskfit.training.loop import Recipe, StackModule
from riskfit.training.trainer import Trainer

_DIVERGED = 1e3  # a final loss this many times the target's variance


@dataclass(frozen=True)
class Trained:
    weights: Weights  # a stack of one fold
    losses: Tensor  # (epochs, members)
    margins: Tensor | None  # (epochs, members, sides), for an objective with a calibration step


# Methods that differ only in calibration ask for the same networks, so one process trains them once.
recent: LRUCache[str, list[Trained]] = LRUCache(maxsize=32)


def train(
    objective: StackModule, problems: Sequence[Problem], recipe: Recipe, trainer: Trainer
) -> list[Trained]:
    key = joblib.hash((objective, [_contents(problem) for problem in problems], recipe, trainer.device))
    if key not in recent:
        recent[key] = list(_train(objective, problems, recipe, trainer))
    return recent[key]


def _contents(problem: Problem) -> list[object]:
    """Tensors pickle with their address, so they are hashed as arrays."""
    return [value.numpy() if isinstance(value, Tensor) else value for value in vars(problem).values()]


def _train(
    objective: StackModule, problems: Sequence[Problem], recipe: Recipe, trainer: Trainer
) -> Iterator[Trained]:
    most = max(len(problem.target) for problem in problems)
    visited = min(most, recipe.optimiser.rows_per_epoch or most)
    steps = math.ceil(visited / recipe.batch_size)

    width = max(problem.inputs.shape[1] for problem in problems) + 2
    watched = max(len(problem.watched.rows) if problem.watched else 0 for problem in problems)
    units = recipe.members * objective.outputs * recipe.network.units
    floats = (most + visited) * width + units * (4 * width + visited / steps + watched)
    stacks = math.ceil(len(problems) / max(1, trainer.memory_mb * 2**20 // (4 * floats)))
    size = math.ceil(len(problems) / stacks)

    with progress_bar("Training", stacks * recipe.epochs, "epoch") as bar:
        for start in range(0, len(problems), size):
            piece = problems[start : start + size]
            shuffles = Shuffles.of(piece, steps, visited)
            module = copy.deepcopy(objective)
            module.attach(piece, shuffles, recipe)
            trainer.fit(module, shuffles, recipe.epochs, bar)
            losses, margins = torch.stack(module.losses, 1).cpu(), torch.stack(module.margins, 1).cpu()
            for fold, problem in enumerate(piece):
                weights = module.weights_of(fold)
                settled = (losses[fold, -1] < _DIVERGED * max(problem.scale, 1) ** 2).all()
                if not (settled and all(part.isfinite().all() for part in weights)):
                    raise InputError(
                        f"Training diverged at a learning rate of {recipe.optimiser.learning_rate:g}. "
                        "Lower method.optimiser.learning_rate."
                    )
                yield Trained(weights, losses[fold], margins[fold] if objective.calibration_step else None)
