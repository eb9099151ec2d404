"""Calibration when new rows differ from the old: weights for a shift, and a level that adapts to any drift."""

import math
from fractions import Fraction

import numpy as np
from torch import Tensor

from riskfit.conformal.arrays import Values, as_array, as_codes, as_flags, as_numbers, beside, vectors
from riskfit.conformal.levels import Level, exact, exact_level
from riskfit.conformal.mass import EPSILON, as_weights
from riskfit.errors import InputError


def shift_weights(probabilities: Values) -> Tensor:
    """The odds of a classifier's chance that each row is a test row, as weights for `conformal_quantile`.

    They estimate the density ratio up to a factor, and an estimate guarantees nothing. Fit the classifier to
    training and test inputs, never to calibration rows. A chance of 1 gives a huge weight, not an infinite one.

    >>> shift_weights([0.5, 0.75]).tolist()
    [1.0, 3.0]
    """
    chances = as_array(probabilities, "probabilities").astype(float, copy=False)
    if chances.min(initial=0) < 0 or chances.max(initial=0) > 1:
        raise InputError("probabilities must lie between 0 and 1. Convert logits with a sigmoid.")
    return beside(chances / np.maximum(1 - chances, EPSILON / 2), probabilities)


def effective_size(weights: Values) -> float:
    """How many equal rows (n,) weights are worth: `sum(w) ** 2 / sum(w ** 2)`.

    >>> effective_size([2, 2, 0])
    2.0
    """
    (given,) = vectors(weights=weights)
    known, _ = as_weights(given, None, len(given))
    return float(known.sum() ** 2 / (known @ known)) if known.any() else 0.0


def label_shift_weights(predicted: Values, labels: Values, test_predicted: Values, classes: int) -> Tensor:
    """(classes,) estimates of each class's share among test rows over its share among labelled rows.

    If only the shares change, the confusion matrix times these weights is the distribution of the test
    predictions (Lipton et al. 2018). That is solved by maximum likelihood, which is the matrix's inverse where
    that is not negative, and stays at 1 where the predictions tell nothing. A class with no labelled row gets
    the largest weight. Weigh each calibration row by its label, and each candidate class by itself (Podkopaev
    and Ramdas 2021). An estimate guarantees nothing.

    Args:
        predicted, labels: (n,) predicted and true classes of rows that the model did not train on.
        test_predicted: (m,) predicted classes. Either prediction may be probabilities, whose largest counts.

    >>> label_shift_weights([0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 1, 1], classes=2).tolist()
    [0.5, 1.5]
    """

    def decided(values: Values, name: str) -> np.ndarray:
        given = np.atleast_1d(as_numbers(values, name))
        given = as_array(given, name).argmax(1) if given.shape[1:] == (classes,) else given
        return as_codes(given, name, len(given), classes)[0]

    said, new = decided(predicted, "predicted"), decided(test_predicted, "test_predicted")
    true, _ = as_codes(labels, "labels", len(said), classes)
    cells, counts = np.unique(said * classes + true, return_counts=True)  # the confusion matrix, sparse
    (said, true), joint = np.divmod(cells, classes), counts / counts.sum()
    shares, seen = (
        np.bincount(true, joint, classes),
        np.bincount(new, minlength=classes) * np.isin(range(classes), said),
    )
    weights = np.ones(classes)
    for _ in range(5000 if seen.any() else 0):  # expectation-maximisation
        mass = joint * weights[true]
        mass *= (seen / seen.sum() / np.maximum(np.bincount(said, mass, classes), 1e-300))[said]
        weights, before = np.bincount(true, mass, classes) / np.maximum(shares, 1e-300), weights
        if abs(weights - before).max() < 1e-10:
            break
    return beside(np.where(shares > 0, weights, weights.max()), predicted, labels, test_predicted)


def adaptive_thresholds(
    scores: Values, test_scores: Values, alpha: Level, gamma: Level, updates: Values = None
) -> Tensor:
    """(T,) thresholds in time order, whose mean miss is within `adaptive_bound` of `alpha` under any drift.

    Each is the rank rule on `scores` at a level that moves by `gamma * (alpha - missed)` after each result
    (Gibbs and Candes 2021), so it is fixed before its own score is seen. Below level 0 the threshold is infinite
    and nothing is missed; above 1 it is minus infinity and everything is. The level therefore stays within
    [-gamma, 1 + gamma], and its total move, `gamma * T * (alpha - mean miss)`, is bounded.

    Args:
        scores: (n,) calibration scores.
        test_scores: (T,) finite scores, in time order.
        gamma: the step, above 0, such as 0.01.
        updates: (T,) booleans. Only these rows move the level, and the bound is on them. All if None.

    >>> adaptive_thresholds(range(1, 10), [20, 20, 0], alpha=0.2, gamma=0.125).tolist()
    [8.0, 9.0, inf]
    """
    level, step = exact_level(alpha), _step(gamma)
    (known,), (new,) = vectors(scores=scores, infinite=True), vectors(test_scores=test_scores, infinite=True)
    moves = np.ones(len(new), bool) if updates is None else as_flags(updates, "updates", new.shape)
    if (new[moves] == -math.inf).any():
        raise InputError(
            "test_scores holds minus infinity, which no threshold misses. Mask it with `updates`."
        )
    falling = [math.inf, *np.sort(known)[::-1].tolist(), -math.inf]
    # The level times n + 1, in whole units of 1 / `unit`, so that it never gathers rounding error.
    slots, unit = len(known) + 1, level.denominator * step.denominator
    place, up, down = (int(value * slots * unit) for value in (level, step * level, step))
    found = []
    for score, moving in zip(new.tolist(), moves.tolist(), strict=True):
        threshold = falling[0 if place < 0 else min(place // unit, slots)]
        found.append(threshold)
        if moving:
            place += up - down if score > threshold else up
    return beside(np.array(found, known.dtype), scores, test_scores)


def adaptive_bound(alpha: Level, gamma: Level, T: int) -> float:
    """How far from `alpha` the mean miss over `T` updates can be; infinity with none.

    >>> adaptive_bound(0.1, 0.1, 100)
    0.1
    """
    level, step = exact_level(alpha), _step(gamma)
    return float((max(level, 1 - level) + step) / (step * int(T))) if T > 0 else math.inf


def _step(gamma: Level) -> Fraction:
    if (step := exact(gamma, "gamma")) <= 0:
        raise InputError(f"gamma must be above 0, such as 0.01; got {gamma}.")
    return step
