"""Calibration for a stack of networks. The same code serves a step inside training and the final margin."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from riskfit.component import Component
from riskfit.conformal.intervals import cqr_scores, residual_scores
from riskfit.conformal.risk import Guarantee, Risk, allowed_misses
from riskfit.data.cohort import Cohort
from riskfit.data.grouping import first_rows


@dataclass(frozen=True)
class Goal:
    alpha: float
    threshold: float
    risk: Risk
    confidence: float | None


@dataclass(frozen=True)
class Sample:
    """The rows that one fold's calibration scores."""

    rows: np.ndarray
    measured: np.ndarray
    plans: np.ndarray  # any codes; a plan gives one score
    misses: int  # the margin is the (misses + 1)-th largest score, or infinite if that is -1
    failing: int | None = None  # how many failing plans it rests on, where it controls risk
    guarantee: Guarantee | None = None
    recounted: "Sample | None" = None  # another way to count them, which the final margin must satisfy too


class Samples(torch.nn.Module):
    """The samples of a stack's folds, padded to one size. Rows are the last dimension."""

    measured: Tensor
    slots: Tensor
    misses: Tensor
    unbounded: Tensor
    without_failing: Tensor

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        codes = [torch.from_numpy(np.unique(s.plans, return_inverse=True)[1]) for s in samples]
        self.plans = max(len(code.unique()) for code in codes) + 1  # a spare one, for a rank past the last
        misses = torch.tensor([s.misses for s in samples])[:, None]
        self.deepest = int(misses.max().clamp(0, self.plans - 1))
        tensors = {
            "measured": pad_sequence([torch.from_numpy(s.measured) for s in samples], batch_first=True),
            "slots": pad_sequence(codes, batch_first=True, padding_value=self.plans),
            "misses": misses.clamp(0, self.deepest),
            "unbounded": misses < 0,
            "without_failing": torch.tensor([s.failing == 0 for s in samples])[:, None],
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor[:, None, None])

    def rank(self, scores: Tensor, by: Literal["amin", "amax"]) -> Tensor:
        """The rank rule on (folds, members, sides, rows) scores, after reducing each plan's rows `by`."""
        plans = scores.new_full((*scores.shape[:-1], self.plans + 1), -math.inf)
        plans.scatter_reduce_(-1, self.slots.expand_as(scores), scores, by, include_self=False)
        largest = plans[..., :-1].topk(self.deepest + 1).values
        return largest.take_along_dim(self.misses, -1).masked_fill_(self.unbounded, math.inf)[..., 0]


@dataclass(frozen=True)
class Evidence:
    """What a trained fold offers for its final calibration."""

    sample: Callable[["RankCalibrator"], Sample]
    predict: Callable[[np.ndarray], Tensor]  # from row numbers to (members, outputs, rows)
    training_margins: Tensor | None  # (members, sides), the mean over all steps


class Calibrator(Component, ABC):
    gives_interval: ClassVar[bool] = True

    @abstractmethod
    def calibrate(self, evidence: Evidence, goal: Goal) -> tuple[Tensor, Sample | None]:
        """The margins (members, sides), and the sample that they rest on."""


class Uncalibrated(Calibrator):
    """Decide on the prediction itself."""

    gives_interval = False

    def calibrate(self, evidence: Evidence, goal: Goal) -> tuple[Tensor, None]:
        return torch.zeros(1, 1), None


class TrainingMean(Calibrator):
    """The mean of the margins found at every minibatch, as in He et al. It guarantees nothing."""

    def calibrate(self, evidence: Evidence, goal: Goal) -> tuple[Tensor, None]:
        assert evidence.training_margins is not None  # the method checks its objective
        return evidence.training_margins, None


class RankCalibrator(Calibrator):
    """The rank rule on some score of held-out rows."""

    def sample(
        self, cohort: Cohort, rows: np.ndarray, failing: np.ndarray, population: int, goal: Goal
    ) -> Sample:
        """Choose what to score among `rows`, of which `failing` marks the failing plans'."""
        units = cohort.units[rows]
        return Sample(rows, cohort.measured[rows], units, allowed_misses(len(np.unique(units)), goal.alpha))

    @abstractmethod
    def margins(self, predicted: Tensor, samples: Samples, goal: Goal) -> Tensor:
        """From predictions (folds, members, outputs, rows) to margins (folds, members, sides)."""

    def calibrate(self, evidence: Evidence, goal: Goal) -> tuple[Tensor, Sample]:
        sample = evidence.sample(self)
        if sample.misses < 0 or not len(sample.rows):
            return torch.full((1, 1), math.inf), sample
        both = filter(None, [sample, sample.recounted])
        margins = [self.margins(evidence.predict(each.rows)[None], Samples([each]), goal)[0] for each in both]
        return torch.stack(margins).amax(0), sample


class Residuals(RankCalibrator):
    """Split conformal prediction. On two quantile outputs it is He et al.'s variant of CQR."""

    def margins(self, predicted: Tensor, samples: Samples, goal: Goal) -> Tensor:
        return samples.rank(residual_scores(predicted, samples.measured), "amax")


class Quantiles(RankCalibrator):
    """Conformalised quantile regression (Romano et al. 2019)."""

    def margins(self, predicted: Tensor, samples: Samples, goal: Goal) -> Tensor:
        return samples.rank(cqr_scores(predicted[:, :, :1], predicted[:, :, -1:], samples.measured), "amax")


class RiskControl(RankCalibrator):
    """Conformal risk control for the loss "failing and skipped": He et al.'s Eq. 7, solved by a rank.

    Their lambda is this margin over the largest absolute residual. With too few failing plans nothing is
    skipped, unless `lenient`: then the largest score serves, and with none the largest residual.
    """

    lenient: bool

    def sample(
        self, cohort: Cohort, rows: np.ndarray, failing: np.ndarray, population: int, goal: Goal
    ) -> Sample:
        if self.lenient and not failing.any():
            return Sample(rows, cohort.measured[rows], rows, misses=0, failing=0)
        rows = rows[failing]
        cases = cohort.cases[rows]
        once = np.isin(cases, cases[first_rows(cohort.units[rows])])  # identical plans may be copies
        count, everyone = len(np.unique(cases[once])), len(np.unique(cases))
        among_failing = goal.risk == "among_failing"
        misses = allowed_misses(count if among_failing else population, goal.alpha, goal.confidence)
        misses = max(misses, 0) if self.lenient else misses
        guarantee = Guarantee(count, misses) if among_failing and misses >= 0 else None
        recounted = None
        if guarantee and everyone > count:  # or they may be a template that will be as common in future
            within_bound = allowed_misses(everyone, Fraction(misses + 1, count + 1))
            recounted = Sample(rows, cohort.measured[rows], cases, within_bound, everyone)
        return Sample(
            rows[once], cohort.measured[rows[once]], cases[once], misses, count, guarantee, recounted
        )

    def margins(self, predicted: Tensor, samples: Samples, goal: Goal) -> Tensor:
        residuals = residual_scores(predicted, samples.measured)
        scores = torch.where(samples.without_failing, residuals, predicted - goal.threshold)
        return samples.rank(scores, "amin").clamp_(min=0)
