"""A model, and beside it an estimate of its error's size, for normalised intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from riskfit.data.splits import shuffled_units
from riskfit.models.fitted import Estimators, Model, WithDifficulty
from riskfit.training.estimators import Boosting
from riskfit.training.learner import Learner, TrainingSet
from riskfit.training.objectives import Objective

_FOLDS = 3
_TREES = Boosting(threads=1, rounds=100, learning_rate=0.05, num_leaves=8, min_data_in_leaf=30)


class Difficulty(Learner):
    """Boosted trees learn the size of `learner`'s errors on training rows that it did not see."""

    learner: Learner

    @property
    def raw(self) -> bool:
        return self.learner.raw

    def units(self, data: TrainingSet) -> tuple[float, float]:
        return self.learner.units(data)

    def check(self, objective: Objective) -> None:
        self.learner.check(objective)

    def fit(self, sets: Sequence[TrainingSet]) -> Iterator[Model]:
        inner = [self._inner(data) for data in sets]
        models = self.learner.fit(
            [part for data, parts in zip(sets, inner, strict=True) for part in (data, *parts)]
        )
        for data, parts in zip(sets, inner, strict=True):
            model, (center, scale) = next(models), self.units(data)
            seen, errors = [], []
            for part in parts:
                inputs, targets = data.examples(np.setdiff1d(data.rows, part.rows))
                own_center, own_scale = self.units(part)
                predicted = own_center + own_scale * next(models)(inputs).mean((0, 1))
                seen.append(torch.column_stack([inputs.flatten(1), (predicted - center) / scale]))
                errors.append((predicted - targets).abs() / scale)
            sizes = torch.cat(errors).numpy()
            typical = float(sizes.mean()) or 1.0
            # The gamma loss fits the logarithm of the mean, so that an estimate is never negative.
            trees = _TREES.boost(
                torch.cat(seen).numpy(), sizes / typical + 0.01, data.seed, {"objective": "gamma"}
            )
            yield WithDifficulty(model, Estimators([trees]), typical)

    def _inner(self, data: TrainingSet) -> list[TrainingSet]:
        units = data.dataset.units[data.rows]
        part = shuffled_units(units, np.zeros(len(units)), np.random.default_rng([data.seed, 4])) % _FOLDS
        return [
            replace(data, rows=data.rows[part != k], name=f"{data.name}-part{k}", first=False)
            for k in range(_FOLDS)
        ]
