"""A model, and beside it an estimate of its error's size, for normalised intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from riskfit.models.fitted import Estimators, Model, WithDifficulty
from riskfit.training.auto import Auto, Judged
from riskfit.training.estimators import Boosting
from riskfit.training.learner import Learner, TrainingSet
from riskfit.training.loop import Objective

_FOLDS = 3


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
        learner = self.learner
        trees = Boosting(threads=1, rounds=100, learning_rate=0.05, num_leaves=8, min_data_in_leaf=30)
        # A blend holds rows out anyway.
        judged = learner.judged if isinstance(learner, Auto) and learner.blends(sets[0]) else self._judged
        for data, (model, inputs, predicted, targets) in zip(sets, judged(sets), strict=True):
            sizes = (predicted[0] - targets).abs().numpy()
            typical = float(sizes.mean()) or 1.0
            seen = torch.column_stack([inputs.flatten(1), predicted[0]]).numpy()
            # The gamma loss fits the logarithm of the mean, so that an estimate is never negative.
            booster = trees.boost([(seen, sizes / typical + 0.01)], data.seed, {"objective": "gamma"})
            yield WithDifficulty(model, Estimators([booster]), typical)

    def _judged(self, sets: Sequence[TrainingSet]) -> Iterator[Judged]:
        inner = [replace(data, first=False).parts(_FOLDS) for data in sets]
        models = self.learner.fit(
            [own for data, parts in zip(sets, inner, strict=True) for own in (data, *(p for p, _ in parts))]
        )
        for data, parts in zip(sets, inner, strict=True):
            model, (center, scale) = next(models), self.units(data)
            inputs, targets = zip(*(data.examples(held.rows) for _, held in parts), strict=True)
            predicted = torch.cat([next(models)(own).mean(0) for own in inputs], 1)
            yield Judged(model, torch.cat(inputs), predicted, (torch.cat(targets) - center) / scale)
