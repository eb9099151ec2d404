"""Simulated regression problems of varied size, noise and shape, and two tables that come with scikit-learn.

The learners' defaults are chosen on these. `compare_tables.py --simulated` runs them.
"""

import numpy as np
from sklearn import datasets


def _smooth(x, rng):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def friedman(rows, rng, noise=1.0):
    x = rng.random((rows, 10))
    return x, _smooth(x, rng) + noise * rng.normal(size=rows)


def linear(rows, rng):
    x = rng.normal(size=(rows, 30)) + rng.normal(size=(rows, 1))
    return x, x @ (rng.normal(size=30) / np.arange(1, 31)) + rng.normal(size=rows)


def steps(rows, rng):
    """Counts that follow rules on whole-numbered features."""
    x = rng.integers(0, [20, 7, 4, 2, 10, 30, 30, 5], (rows, 8)).astype(float)
    effect = rng.normal(size=(20, 2))[x[:, 0].astype(int), (x[:, 1] > 4).astype(int)]
    mean = np.exp(2 + 0.7 * effect + 0.4 * x[:, 3] - 0.5 * (x[:, 2] == 3) + 0.03 * x[:, 5])
    return x, rng.poisson(mean * rng.gamma(12, 1 / 12, rows)).astype(float)


def clusters(rows, rng):
    """Many small families of alike rows, each with a level of its own."""
    centers = rng.normal(size=(rows // 25, 4)) @ rng.normal(size=(4, 8))
    family = rng.integers(len(centers), size=rows)
    x = centers[family] + 0.25 * rng.normal(size=(rows, 8))
    level = np.sin(centers[:, 0]) + 0.3 * centers[:, 1] + rng.normal(size=len(centers))
    return x, level[family] + 0.5 * rng.normal(size=rows)


def spread(rows, rng):
    """Heavy tails whose size depends on the features, some of which are skewed."""
    x = rng.normal(size=(rows, 12))
    y = x[:, 0] + np.abs(x[:, 1]) + np.exp(0.6 * x[:, 2] - 0.3 * x[:, 3]) * rng.standard_t(4, rows)
    return np.where(np.arange(12) % 2, x, np.exp(x)), y


def grades(rows, rng):
    x = rng.random((rows, 10))
    return x, np.round((_smooth(x, rng) + 6 * rng.normal(size=rows)) / 8)


def problems(seed):
    """Each as its name, inputs, targets, the share that fails, and the side on which."""
    rng = np.random.default_rng(seed)
    yield "friedman_300", *friedman(300, rng), 0.25, "below"
    yield "friedman_1500", *friedman(1500, rng, 2), 0.1, "above"
    yield "linear_800", *linear(800, rng), 0.15, "below"
    yield "steps_1200", *steps(1200, rng), 0.15, "above"
    yield "steps_8000", *steps(8000, rng), 0.08, "above"
    yield "clusters_2000", *clusters(2000, rng), 0.12, "below"
    yield "clusters_20000", *clusters(20000, rng), 0.1, "above"
    yield "spread_4000", *spread(4000, rng), 0.06, "below"
    yield "grades_3000", *grades(3000, rng), 0.1, "below"
    yield "diabetes", *datasets.load_diabetes(return_X_y=True), 0.25, "above"
    digits = datasets.load_digits().data
    yield "digits", np.delete(digits, 36, 1), digits[:, 36], 0.2, "below"
