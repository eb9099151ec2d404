"""What calibration leaves behind: a way to give each new row its margin."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskfit import conformal
from riskfit.models.risks import Risk
from riskfit.models.scores import Interval, Sets


class Rule(ABC):
    @abstractmethod
    def margins(
        self, outputs: Tensor, inputs: Tensor, score: Interval | Sets, risk: Risk, rng: np.random.Generator
    ) -> Tensor:
        """Margins that broadcast to (members, sides, rows), for rows with these outputs and encoded inputs."""


@dataclass(frozen=True)
class Fixed(Rule):
    """The same margins for every row."""

    values: Tensor  # (members, sides); the sides of sets are the classes

    @classmethod
    def infinite(cls) -> "Fixed":
        return cls(torch.full((1, 1), math.inf, dtype=torch.float64))

    def margins(self, *_: object) -> Tensor:
        return self.values[..., None]


@dataclass(frozen=True)
class Weighted(Rule):
    """The weighted rank rule, where a row weighs the odds that a logistic model gives it of being a test row."""

    positions: Tensor  # (members, sides, n, steps)
    sizes: Tensor  # (n, steps)
    weights: Tensor  # (n,)
    slopes: Tensor  # of the log odds, in the flattened inputs; and last, their intercept

    @staticmethod
    def weigh(inputs: Tensor, slopes: Tensor) -> Tensor:
        return (inputs.flatten(1).double() @ slopes[:-1] + slopes[-1]).clamp(-200, 200).exp()

    def margins(
        self, outputs: Tensor, inputs: Tensor, score: Interval | Sets, risk: Risk, rng: np.random.Generator
    ) -> Tensor:
        own = self.weigh(inputs, self.slopes)
        each = [
            conformal.step_threshold(
                positions, self.sizes, risk.alpha, weights=self.weights, test_weights=own
            )
            for positions in self.positions.flatten(0, 1)
        ]
        return floored(torch.stack(each).unflatten(0, self.positions.shape[:2]), risk)


@dataclass(frozen=True)
class CrossValidated(Rule):
    """CV+. The members are the K models, and the margins are to be taken from the mean of their outputs."""

    positions: Tensor  # (n,) each under the model that did not train on it
    models: Tensor  # (n,) that model's number

    def margins(
        self, outputs: Tensor, inputs: Tensor, score: Interval | Sets, risk: Risk, rng: np.random.Generator
    ) -> Tensor:
        if isinstance(score, Sets):
            scores = torch.stack([score.of_classes(own, rng).T for own in outputs])
            inside = conformal.cross_p_values(scores, self.positions, self.models) > risk.alpha
            return torch.where(inside, math.inf, -math.inf)[None].double()
        low, high, _ = score.ends(outputs)
        lower, upper = conformal.cross_interval(
            low[:, 0], high[:, 0], floored(self.positions, risk), self.models, risk.alpha
        )
        return torch.cat([low.mean(0) - lower, upper - high.mean(0)])[None]


def floored(margins: Tensor, risk: Risk) -> Tensor:
    """A row whose own prediction fails is never skipped."""
    return margins.clamp(min=0) if risk.of_skips else margins
