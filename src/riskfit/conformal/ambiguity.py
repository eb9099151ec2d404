"""Calibration when each example has plausibilities over the classes in place of one label.

After Stutz et al., "Conformal prediction under ambiguous ground truth" (TMLR 2023).
"""

import logging
import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from riskfit.component import Component, Share
from riskfit.conformal.levels import Level
from riskfit.conformal.reference import Calibration, Reference, by_rank
from riskfit.errors import InputError

log = logging.getLogger(__name__)

_PLAIN_ONLY = (
    "The ECDF correction is not defined by class, by group, over augmentations, or with weights or a "
    "confidence. Use Monte Carlo labels."
)


def draw_labels(plausibilities: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
    """(n, draws) independent labels. A class of plausibility 0 is never drawn."""
    cumulative = plausibilities.double().cumsum(1)
    shares = torch.from_numpy(1 - rng.random((len(cumulative), draws))).to(cumulative)  # in (0, 1]
    return torch.searchsorted(cumulative, shares * cumulative[:, -1:])


class Ambiguity(Component, ABC):
    """The `labels` config group: how plausibilities calibrate."""

    @abstractmethod
    def steps(
        self, scores: Tensor, plausibilities: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor | None]:
        """Positions and sizes for `step_threshold`, from the (n, K) scores of every class."""

    def calibrate(
        self, scores: Tensor, plausibilities: Tensor, alpha: Level, rng: np.random.Generator
    ) -> Calibration:
        positions, sizes = self.steps(scores, plausibilities, rng)
        return by_rank(positions, alpha, sizes)

    def labels(self, plausibilities: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
        """(n, draws) labels that stand for the plausibilities under the plain rank rule."""
        return draw_labels(plausibilities, draws, rng)

    def promise(self, alpha: float) -> str:
        return f"Aggregated coverage is at least {100 * (1 - alpha):g}%, on average over calibration sets."


class Voted(Ambiguity):
    """Calibrate on the most plausible class, as if the annotators had agreed."""

    def steps(
        self, scores: Tensor, plausibilities: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor | None]:
        return scores.gather(1, self.labels(plausibilities, 1, rng)), None

    def labels(self, plausibilities: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
        return plausibilities.argmax(1, keepdim=True).expand(-1, draws)

    def promise(self, alpha: float) -> str:
        return (
            f"Coverage of the voted label is at least {100 * (1 - alpha):g}%, on average over calibration "
            "sets. Aggregated coverage is not guaranteed."
        )


class MonteCarlo(Ambiguity):
    """Pool the scores of several labels drawn for each example."""

    draws: PositiveInt

    def steps(
        self, scores: Tensor, plausibilities: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor | None]:
        return scores.gather(1, self.labels(plausibilities, self.draws, rng)), None


class Exact(Ambiguity):
    """The limit of `MonteCarlo` for many draws: weigh each class's score by its plausibility."""

    def steps(
        self, scores: Tensor, plausibilities: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor | None]:
        return scores, plausibilities


class ApproximateECDF(Ambiguity):
    """Correct one half's Monte Carlo p-values by their distribution on the other half, with no margin."""

    draws: PositiveInt

    def margin(self, examples: int) -> float:
        return 0.0

    def labels(self, plausibilities: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
        raise InputError(_PLAIN_ONLY)

    def steps(
        self, scores: Tensor, plausibilities: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor | None]:
        raise InputError(_PLAIN_ONLY)

    def calibrate(
        self, scores: Tensor, plausibilities: Tensor, alpha: Level, rng: np.random.Generator
    ) -> Calibration:
        if len(scores) < 2:
            raise InputError("The ECDF correction halves the calibration examples, so give at least two.")
        drawn = scores.gather(1, draw_labels(plausibilities, self.draws, rng))
        shuffled = drawn[torch.from_numpy(rng.permutation(len(drawn)))]  # a file may be sorted by class
        first, second = shuffled.tensor_split(2)
        # The first half's p-value is flat between its scores, so it ranks a score as the next one up.
        steps = torch.cat([first.flatten().sort().values, first.new_tensor([math.inf])])
        rounded_up = steps[torch.searchsorted(steps, second[:, 0].contiguous())]
        margin = self.margin(len(second))
        if margin > alpha:
            log.warning(
                f"Every set is full: the ECDF margin on {len(scores)} calibration examples is {margin:.4g}, "
                f"above alpha={alpha}. Give more examples, or calibrate by Monte Carlo."
            )
        reference = Reference(rounded_up, spare=margin * len(second), total=len(second))
        return Calibration(reference.threshold(alpha), reference)

    def promise(self, alpha: float) -> str:
        return f"Aggregated coverage is near {100 * (1 - alpha):g}%, but not guaranteed: there is no margin."


class ECDF(ApproximateECDF):
    """The ECDF correction with the Dvoretzky-Kiefer-Wolfowitz margin. It fails with probability `delta`."""

    delta: Share

    def margin(self, examples: int) -> float:
        return math.sqrt(math.log(2 / self.delta) / (2 * examples))

    def promise(self, alpha: float) -> str:
        return (
            f"Aggregated coverage is at least {100 * (1 - alpha):g}%, with probability "
            f"{100 * (1 - self.delta):g}% over calibration sets."
        )
