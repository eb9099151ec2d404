"""A fold between training and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.models.calibration_set import CalibrationSet
from riskfit.models.predictor import Predictor


@dataclass(frozen=True)
class Trained:
    """A fold after training: a predictor that has no rule yet, and the rows that each of its models may not see."""

    dataset: Dataset
    parts: Sequence[Fold]  # one for each of the predictor's scorers
    predictor: Predictor
    mean_margins: Tensor | None = None  # (members, 1), over the calibration steps of training

    @property
    def fold(self) -> Fold:
        return self.parts[0]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.fold.seed, 3])

    def outputs(self, rows: np.ndarray, model: int = 0) -> Tensor:
        scorer = self.predictor.scorers[model]
        return scorer.outputs(scorer.encode(self.dataset.inputs[rows]))

    def steps(self, rows: np.ndarray, outputs: Tensor) -> CalibrationSet:
        predictor = self.predictor
        draws = predictor.draws(self.dataset.inputs[rows]) if self.dataset.classes else None
        return CalibrationSet.of(
            self.dataset, rows, outputs, predictor.score, predictor.risk, self.rng, draws
        )

    @cached_property
    def held_outputs(self) -> list[Tensor]:
        return [
            self.outputs(part.calibration if len(part.calibration) else part.train[:1], model)[
                ..., : len(part.calibration)
            ]
            for model, part in enumerate(self.parts)
        ]

    @cached_property
    def held(self) -> CalibrationSet:
        return self.steps(self.fold.calibration, self.held_outputs[0])

    def in_group(self, rows: np.ndarray, group: str) -> np.ndarray:
        return np.ones(len(rows), bool) if self.dataset.groups is None else self.dataset.groups[rows] == group

    def held_in(self, group: str) -> CalibrationSet:
        return self.held[self.in_group(self.held.rows, group)]

    @property
    def pooled(self) -> CalibrationSet:
        """The entries that are a fair sample of all groups together."""
        return self.held[~np.isin(self.held.rows, self.fold.spare)]

    @property
    def leak(self) -> str | None:
        """Why the calibration rows are not like new ones to the model, if they are not."""
        units, eligible = self.dataset.units, self.dataset.eligible
        if any(np.isin(units[part.calibration], units[part.train]).any() for part in self.parts):
            return "the model was trained on its calibration rows"
        return (
            None if all(eligible[part.calibration].all() for part in self.parts) else "biased rows calibrate"
        )
