"""An interval method: a partition, preprocessing, an objective and a calibrator, composed by a config."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, model_validator

from riskfit.component import Component
from riskfit.conformal.risk import Guarantee, failing_needed
from riskfit.data.cohort import Cohort
from riskfit.data.partitions import Partition, Parts
from riskfit.data.preprocessing import Encoder, Preprocessing
from riskfit.errors import InputError
from riskfit.models.calibrators import Calibrator, Evidence, Goal, RankCalibrator, Sample, TrainingMean
from riskfit.models.guard import Guard, Guarding
from riskfit.models.predictor import Ensemble, Predictor, Scorer
from riskfit.training.batches import Problem
from riskfit.training.loop import Network, Optimiser, Recipe, StackModule
from riskfit.training.stacking import Trained, train
from riskfit.training.trainer import Trainer

_FEWEST_ROWS = 5


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    parts: Parts
    trained: Trained
    failing: int | None  # calibration plans behind the margin, where the method controls risk
    guarantee: Guarantee | None  # for new plans that are drawn like the fitted ones


@dataclass(frozen=True)
class Prepared:
    parts: Parts
    encoder: Encoder
    guard: Guard | None
    problem: Problem


class IntervalMethod(Component):
    partition: Partition
    preprocessing: Preprocessing
    target_floor: NonNegativeFloat | None  # train as if no plan failed by more than this many points
    network: Network
    objective: StackModule
    optimiser: Optimiser
    penalty: NonNegativeFloat
    ensemble: Ensemble
    guard: Guarding | None
    calibrator: Calibrator

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if isinstance(self.calibrator, TrainingMean) and not self.objective.calibration_step:
            raise ValueError(
                "TrainingMean needs an objective with a calibration step. Choose another calibrator"
            )
        return self

    def fit(
        self, cohort: Cohort, row_sets: Sequence[np.ndarray], recipe: Recipe, trainer: Trainer, seed: int
    ) -> list[Fitted]:
        """One predictor for each set of rows, all trained together. Each sees its own rows alone."""
        rngs = np.random.default_rng([seed, 2**32]).spawn(len(row_sets))
        folds = [
            self.prepare(cohort, rows, recipe.goal, rng) for rows, rng in zip(row_sets, rngs, strict=True)
        ]
        trained = train(self.objective, [fold.problem for fold in folds], recipe, trainer)
        return [self._calibrate(cohort, *pair, recipe.goal) for pair in zip(folds, trained, strict=True)]

    def prepare(self, cohort: Cohort, rows: np.ndarray, goal: Goal, rng: np.random.Generator) -> Prepared:
        parts = self.partition.divide(cohort, rows, failing_needed(goal.alpha, goal.confidence), rng)
        if len(np.unique(cohort.units[parts.train])) < _FEWEST_ROWS:
            raise InputError(
                f"Too few distinct plans are left to train on: {cohort.describe()} Give more plans, and check the "
                "threshold and that the features and IDs tell plans apart."
            )
        features, failing = cohort.features[parts.train], cohort.measured[parts.train] < goal.threshold
        encoder = self.preprocessing.fit(features, failing)
        inputs = torch.from_numpy(encoder.encode(features))
        sample = self.preprocessing.sample(failing)
        target = cohort.measured[parts.train[sample]]
        if self.target_floor is not None:
            target = target.clip(min=goal.threshold - self.target_floor)
        problem = Problem(
            inputs=inputs[sample].float(),
            target=torch.from_numpy(target).float(),
            center=float(target.mean()),
            scale=max(float(target.std()), 1e-3),
            penalty=self.penalty / len(target),
            seed=int(rng.integers(2**62)),
        )
        if step := self.objective.calibration_step:
            watched = _sample(cohort, parts, parts.watched, goal, step)
            if not len(watched.rows):
                raise InputError("No row is left for the calibration step in training. Give more plans.")
            watched_inputs = torch.from_numpy(encoder.encode(cohort.features[watched.rows]))
            problem = replace(problem, watched=watched, watched_inputs=watched_inputs)
        guard = self.guard.fit(features, encoder, inputs) if self.guard else None
        return Prepared(parts, encoder, guard, problem)

    def _calibrate(self, cohort: Cohort, fold: Prepared, trained: Trained, goal: Goal) -> Fitted:
        hidden, output, bias = (
            part[0].unflatten(0, (-1, self.objective.outputs)) for part in trained.weights
        )
        scorer = Scorer(
            encoder=fold.encoder,
            activation=self.network.activation,
            hidden=hidden.numpy(),
            output=output.numpy(),
            bias=bias[..., 0].numpy(),
            center=fold.problem.center,
            scale=fold.problem.scale,
            ensemble=self.ensemble,
            guard=fold.guard,
        )
        evidence = Evidence(
            sample=partial(_sample, cohort, fold.parts, fold.parts.calibration, goal),
            predict=lambda rows: scorer.scores(scorer.encode(cohort.features[rows])),
            training_margins=None if trained.margins is None else trained.margins.mean(0),
        )
        margins, sample = self.calibrator.calibrate(evidence, goal)
        predictor = Predictor(scorer=scorer, margins=margins.numpy(), threshold=goal.threshold)
        seen = fold.problem.watched and np.isin(fold.problem.watched.rows, fold.parts.calibration).any()
        if sample is None or seen:  # a network that saw its calibration rows has no guarantee
            return Fitted(predictor, fold.parts, trained, None, None)
        return Fitted(predictor, fold.parts, trained, sample.failing, sample.guarantee)


def _sample(cohort: Cohort, parts: Parts, rows: np.ndarray, goal: Goal, calibrator: RankCalibrator) -> Sample:
    failing = cohort.failing_case[rows] | np.isin(rows, parts.standing_in)
    return calibrator.sample(cohort, rows, failing, parts.population, goal)
