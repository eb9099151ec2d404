"""Calibration scores, as the reference that gives a new score its p-value."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from riskfit.conformal.rank import Level, conformal_quantile, exact_level


@dataclass(frozen=True)
class Reference:
    """The p-value of s is (`spare` + the weight of the scores at or above s) / `total`."""

    scores: Tensor  # (m,)
    spare: float
    total: float
    weights: Tensor | None = None  # (m,); 1 each if None

    def p_values(self, scores: Tensor) -> Tensor:
        ordered, order = self.scores.to(scores.device).sort()
        weights = torch.ones_like(ordered) if self.weights is None else self.weights.to(scores.device)[order]
        at_or_above = torch.cat([weights.flip(0).cumsum(0).flip(0), weights.new_zeros(1)])
        place = torch.searchsorted(ordered, scores.contiguous())
        return ((self.spare + at_or_above[place]) / self.total).clamp(max=1)

    def threshold(self, alpha: Level) -> Tensor:
        """The largest score whose p-value exceeds `alpha`; infinity if every score's does."""
        level = float(exact_level(alpha))
        if self.spare / self.total > level:
            return self.scores.new_tensor(math.inf)
        return self.scores[self.p_values(self.scores) > level].max()


@dataclass(frozen=True)
class Calibration:
    """A threshold, and the reference under which exactly the scores up to it have p-values above alpha."""

    threshold: Tensor
    reference: Reference


def by_rank(scores: Tensor, alpha: Level) -> Calibration:
    """The rank rule on (n, draws) scores."""
    examples, draws = scores.shape
    reference = Reference(scores.flatten(), spare=draws, total=draws * (examples + 1))
    return Calibration(conformal_quantile(scores, alpha), reference)
