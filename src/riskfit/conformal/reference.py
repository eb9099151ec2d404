"""Calibration scores, as the reference that gives a new score its threshold and its p-value."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import as_numbers, beside
from riskfit.conformal.levels import Level, exact_level
from riskfit.conformal.mass import Tail, as_weights, by_budget
from riskfit.conformal.rank import threshold_of


@dataclass(frozen=True)
class Reference:
    """The p-value of s is (`spare` + the weight of the scores at or above s) / `total`."""

    scores: Tensor  # of any shape
    spare: float
    total: float
    weights: Tensor | None = None  # of the same shape; 1 each if None

    def _pooled(self) -> tuple[np.ndarray, np.ndarray | None]:
        weights = None if self.weights is None else as_numbers(self.weights, "weights").ravel()
        return as_numbers(self.scores, "scores").ravel(), weights

    def p_values(self, scores: Tensor) -> Tensor:
        mass = Tail(*self._pooled()).at_or_above(as_numbers(scores, "scores"))
        return beside(np.minimum((self.spare + mass) / self.total, 1), scores)

    def threshold(self, alpha: Level) -> Tensor:
        """The largest score whose p-value exceeds `alpha`; infinity if every score's does."""
        budget = exact_level(alpha) * Fraction(self.total) - Fraction(self.spare)
        return beside(by_budget(*self._pooled(), budget), self.scores)


@dataclass(frozen=True)
class Calibration:
    """A threshold, and the reference under which exactly the scores up to it have p-values above alpha.

    The methods take the test rows' weights, which only `Weighted` has a use for.
    """

    threshold: Tensor
    reference: Reference

    def thresholds(self, test_weights: np.ndarray) -> np.ndarray:
        return as_numbers(self.threshold, "threshold")

    def p_values(self, scores: np.ndarray, test_weights: np.ndarray) -> np.ndarray:
        return self.reference.p_values(beside(scores)).numpy()


@dataclass(frozen=True)
class Weighted(Calibration):
    """Calibration on weighted rows. `threshold` is that of a test row as heavy as the heaviest of them."""

    level: Fraction
    weights: np.ndarray

    def _steps(self) -> tuple[np.ndarray, np.ndarray | None]:
        sizes = self.reference.weights
        return as_numbers(self.reference.scores, "scores"), None if sizes is None else as_numbers(
            sizes, "sizes"
        )

    def thresholds(self, test_weights: np.ndarray) -> np.ndarray:
        return threshold_of(*self._steps(), self.level, Fraction(1), None, self.weights, test_weights)

    def p_values(self, scores: np.ndarray, test_weights: np.ndarray) -> np.ndarray:
        (positions, sizes), (known, own) = (
            self._steps(),
            as_weights(self.weights, test_weights, len(self.weights)),
        )
        masses = known[:, None] * (
            np.full(positions.shape, 1 / positions.shape[1]) if sizes is None else sizes
        )
        with np.errstate(invalid="ignore"):  # with no weight at all, `fmin` gives 1
            return np.fmin(
                (own + Tail(positions.ravel(), masses.ravel()).at_or_above(scores)) / (known.sum() + own), 1
            )


def by_rank(
    scores: Tensor,
    alpha: Level,
    sizes: Tensor | None = None,
    confidence: Level | None = None,
    weights: np.ndarray | None = None,
) -> Calibration:
    """The rank rule on (n, draws) scores, of `sizes` that sum to 1 in each row, or else of equal sizes."""
    (examples, draws), level = scores.shape, exact_level(alpha)
    masses = None if sizes is None else as_numbers(sizes, "sizes")
    found = threshold_of(as_numbers(scores, "scores"), masses, level, Fraction(1), confidence, weights)
    spare = draws if sizes is None else 1
    parts = beside(found, scores), Reference(scores, spare, spare * (examples + 1), sizes)
    return Calibration(*parts) if weights is None else Weighted(*parts, level, weights)
