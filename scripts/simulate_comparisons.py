"""How often `riskfit report --baseline` calls two methods different, on simulated tables.

Targets are normal, and each method predicts them with independent normal errors. Three methods are equally good,
and each of their three pairs is tested alone. A fourth has errors of half the size.

    python scripts/simulate_comparisons.py [TABLES]
"""

import logging
import sys
from itertools import combinations

import numpy as np
from tabulate import tabulate

from riskfit.data.dataset import Dataset, as_inputs
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import Settings, compose_settings
from riskfit.metrics.differences import Sample, holm
from riskfit.metrics.resampling import resample

GIVEN = ["task=regression", "learner=given", "dataset=table", "dataset.path=x", "dataset.target=y"]
METRICS = ["sensitivity", "specificity", "coverage", "width", "mse"]
# The rows, the failing rows, and the settings.
SCENARIOS = [
    (1000, 19, ["method=crc", "split.repeats=1"]),
    (1000, 150, ["method=crc", "split.repeats=1"]),
    (1000, 19, ["method=cp", "split=pooled", "split.repeats=1"]),
]


def calls(settings: Settings, rng: np.random.Generator, rows: int, failing: int, errors: list[float]) -> dict:
    """For each pair of methods on one table, and each of METRICS: the sign of a clear difference, or else 0."""
    targets = rng.normal(size=rows)
    targets -= np.sort(targets)[failing - 1 : failing + 1].mean()
    predicted = (as_inputs(targets + error * rng.normal(size=rows), "x") for error in errors)
    studies = [
        study(Dataset(title="x", inputs=own, targets=targets, excess=-targets, given=True), settings)
        for own in predicted
    ]
    scores = [each.evaluation.scores(own_rule=True) for each in studies]
    samples = [
        [Sample.of(name, {0: run}) for name in METRICS] for run in zip(scores, resample(scores), strict=True)
    ]
    found = {}
    for first, second in combinations(range(len(errors)), 2):
        differences = [studies[second].metrics[name] - studies[first].metrics[name] for name in METRICS]
        bounds = [holm([test])[0] for test in zip(differences, samples[second], samples[first], strict=True)]
        found[first, second] = [int(low > 0) - int(high < 0) for low, high in bounds]
    return found


def main(tables: int) -> None:
    logging.disable(logging.WARNING)
    lines = []
    for rows, failing, words in SCENARIOS:
        settings, rng = compose_settings([*GIVEN, "threshold=0", *words]), np.random.default_rng(0)
        found = [calls(settings, rng, rows, failing, [1, 1, 1, 0.5]) for _ in range(tables)]
        equal = np.mean([np.abs(own[pair]) for own in found for pair in combinations(range(3), 2)], 0)
        better = np.mean(
            [np.equal(own[first, 3], [1, 1, 1, -1, -1]) for own in found for first in range(3)], 0
        )
        lines.append([" ".join(words), failing, *equal, better[1], better[3]])
    print(tabulate(lines, ["settings", "failing", *METRICS, "found: specificity", "width"], floatfmt=".1%"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 250)
