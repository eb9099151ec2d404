"""Weights for candidates, from their outputs on training rows that they did not learn from.

Outputs are (columns, rows) in standard deviations of the target. No weight is negative, so one of 0 drops its
candidate, and a light prior keeps a few rows from deciding too much.
"""

from collections.abc import Callable

import numpy as np

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # a prediction to each row's loss and its slope
_KNOTS = 20


def _fit(columns: np.ndarray, loss: Loss, prior: float, strength: float) -> np.ndarray:
    """The weights, and last the offset, of least summed loss plus strength / 2 * (weights - prior)²."""
    from scipy.optimize import minimize

    count, rows = columns.shape

    def total(found: np.ndarray) -> tuple[float, np.ndarray]:
        (each, slopes), away = loss(found[:-1] @ columns + found[-1]), found[:-1] - prior
        slope = np.r_[columns @ slopes + strength * away, slopes.sum()]
        return (each.sum() + strength / 2 * away @ away) / rows, slope / rows

    bounds = [(0, None)] * count + [(None, None)]
    return minimize(total, np.r_[[prior] * count, 0], jac=True, bounds=bounds, tol=1e-10).x


def by_error(columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    best = ((columns - targets) ** 2).mean(1).min()
    return _fit(columns, lambda z: ((z - targets) ** 2 / 2, z - targets), 1 / len(columns), 4 * best)


def by_pinball(columns: np.ndarray, targets: np.ndarray, level: float) -> np.ndarray:
    size = np.abs(targets).mean() or 1.0
    corner = size / 20  # is rounded, so that the loss has a slope everywhere

    def loss(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        error = targets - z
        length = np.hypot(error, corner)
        return (length / 2 + (level - 0.5) * error) / size, (0.5 - level - error / length / 2) / size

    return _fit(columns, loss, 1 / len(columns), 5)


def by_likelihood(chances: np.ndarray) -> np.ndarray:
    """The shares of a mixture, from the chance that each candidate gave to the truth. Fitted by EM."""
    shares = np.ones(len(chances))
    for _ in range(100):
        credit = shares[:, None] * (chances + 1e-6)
        shares = (credit / credit.sum(0)).mean(1)
    shares[shares < 0.01] = 0
    return shares / shares.sum()


def by_specificity(columns: np.ndarray, passing: np.ndarray, alpha: float) -> np.ndarray:
    """For a score that is high where rows pass, from how surely each row does, between 0 and 1.

    Specificity itself turns on the few failing rows nearest to the cut-off, and weights chosen by it do worse on
    new rows. This is a logistic loss in which the failing rows together outweigh the passing ones, which puts its
    bend at a high sensitivity.
    """
    from scipy.special import expit

    failing = 1 - passing
    against, toward = failing * ((1 - alpha) / alpha) ** 0.5, passing * failing.sum() / max(passing.sum(), 1)
    center, scale = columns.mean(1), np.maximum(columns.std(1), 1e-6)

    def loss(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        each = toward * np.logaddexp(0, -z) + against * np.logaddexp(0, z)
        return each, against * expit(z) - toward * expit(-z)

    weights = _fit((columns - center[:, None]) / scale[:, None], loss, 0.1, 1)[:-1]
    return (weights if weights.any() else np.ones_like(weights)) / scale


def to_target_scale(
    scores: np.ndarray, targets: np.ndarray, failing: np.ndarray, threshold: float, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Knots and values of a strictly rising map from scores to the mean target. High ones of both are safe.

    A margin is never negative. Where scores tell rows apart so well that nearly all failing rows would be predicted
    to fail, a margin of 0 would measure more rows than alpha asks. So the map is raised until well over alpha of
    the failing rows are predicted to pass, and calibration takes back what it needs.
    """
    from scipy.optimize import isotonic_regression

    bands = np.array_split(np.argsort(scores), int(np.clip(len(scores) // 10, 2, _KNOTS)))
    knots, first = np.unique([scores[band].mean().round(9) for band in bands], return_index=True)
    means = isotonic_regression([targets[bands[k]].mean() for k in first]).x
    knots, means = np.r_[scores.min() - 1, knots, scores.max() + 1], np.r_[means[0], means, means[-1]]
    values = means + 0.01 * (knots - scores.mean()) / max(scores.std(), 1e-6)
    typical = np.quantile(scores[failing], (1 - alpha) * 2 / 3) if failing.any() else scores.min()
    return knots, values + max(0, threshold - np.interp(typical, knots, values))
