"""Score training recipes on simulated problems. The defaults of method=crt were chosen this way.

    python scripts/simulate_training.py method=certified method=crt "method=crt method.objective.anchor=0.1"

Each argument holds one recipe's overrides. A figure is the specificity on 20,000 fresh rows, at the margin that
gives them a sensitivity of 0.9, so no calibration noise is in it. With task=qa the problems are simulated clinics.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from riskfit.clinic.simulation import Clinic
from riskfit.data.dataset import Dataset
from riskfit.data.features import Features
from riskfit.data.task import Columns
from riskfit.experiment import parts
from riskfit.experiment.settings import compose_settings
from riskfit.experiment.task import Regression
from riskfit.models.scorer import Scorer
from riskfit.tables import Table
from riskfit.training.learner import TrainingSet

FRESH = 20_000
KINDS = ("precise", "rough", "noisy", "uneven", "two_modes", "counts")
SIZES = {"small": 700, "large": 8000}  # training rows
SEEDS = {"small": (0, 1), "large": (0,), "clinic": (0,)}


def problem(kind: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Ten correlated features and a target `y`, which fails below 0 in 5% to 15% of the rows."""
    x = rng.normal(size=(rows, 10)) @ (np.eye(10) + rng.normal(0, 0.2, (10, 10)))

    def surface(roughness: float) -> np.ndarray:
        """A random smooth function of six of the features, with variance 1."""
        waves = np.cos(
            x[:, rng.permutation(10)[:6]] @ rng.normal(0, roughness, (6, 30)) + rng.uniform(0, 7, 30)
        )
        values = waves @ rng.normal(size=30)
        return (values - values.mean()) / values.std()

    mean, other, noise = surface(0.3), surface(0.3), rng.normal(size=rows)
    if kind == "precise":
        y = mean + 0.25 * noise
    elif kind == "rough":
        y = 0.6 * mean + surface(0.7) + 0.2 * noise
    elif kind == "noisy":
        y = mean + 1.2 * noise
    elif kind == "uneven":
        y = mean + 0.6 * np.exp(0.5 * other) * noise
    elif kind == "two_modes":
        y = 0.5 * mean + 0.4 * noise - 3 * (rng.random(rows) < expit(2.5 * surface(0.45) - 1))
    else:
        y = -rng.poisson(50 * np.exp(0.8 * mean + 0.3 * noise))
    return pd.DataFrame(x).add_prefix("x").assign(y=y - np.quantile(y, rng.uniform(0.05, 0.15)))


@cache
def problems(size: str, seed: int) -> dict[str, Dataset]:
    rng = np.random.default_rng(seed)
    if size == "clinic":
        frames = {
            str(n): Clinic.random(rng).plans(600 + FRESH, rng).rename(columns={"gpr": "y"}) for n in range(24)
        }
    else:
        rng = rng.spawn(2)[size == "large"]
        frames = {kind: problem(kind, SIZES[size] + FRESH, rng) for kind in KINDS}
    task = Regression(threshold=95 if size == "clinic" else 0, fails="below")
    return {
        name: task.completed(task.from_table(Table.from_frame(frame, Path(name)), Columns(target="y")))
        for name, frame in frames.items()
    }


def specificities(overrides: Sequence[str], size: str, seeds: Sequence[int]) -> Iterator[tuple[str, float]]:
    base = [] if size == "clinic" else ["task=regression", "threshold=0"]
    settings = compose_settings([*base, "learner=network", *overrides])
    risk, learner = parts.risk_of(settings, parts.task_of(settings)), parts.learner_of(settings)
    names, sets, method = [], [], settings.method
    for seed in seeds:
        for name, dataset in problems(size, seed).items():
            rows = np.arange(len(dataset) - FRESH)
            if size == "clinic":  # the reserve takes a small clinic's failing plans
                rows = np.setdiff1d(rows, rows[dataset.failing[rows]][: method.partition.reserve])
            assert isinstance(dataset.inputs, Features)
            encoder = method.preprocessing.fit(dataset.inputs[rows], dataset.failing[rows])
            objective = partial(parts.objective_of, settings, risk, dataset)
            names.append("clinic" if size == "clinic" else f"{size} {name}")
            sets.append(
                TrainingSet(
                    dataset,
                    rows,
                    encoder,
                    method.preprocessing,
                    objective,
                    risk,
                    seed,
                    floor=method.target_floor,
                )
            )
    with settings.trainer.running():
        for name, data, model in zip(names, sets, learner.fit(sets), strict=True):
            scorer = Scorer(data.encoder, model, *learner.units(data), average=True)
            with torch.no_grad():
                predicted = scorer.outputs(scorer.encode(data.dataset.inputs[np.arange(-FRESH, 0)]))[
                    0, 0
                ].numpy()
            failing = data.dataset.failing[-FRESH:]
            cutoff = max(np.quantile(predicted[failing], 0.9), risk.threshold)  # a margin is never negative
            yield name, (predicted[~failing] > cutoff).mean()


def scores(recipe: str) -> pd.Series:
    sizes = ["clinic"] if "task=qa" in recipe else SIZES
    found = pd.DataFrame(line for size in sizes for line in specificities(recipe.split(), size, SEEDS[size]))
    means = found.groupby(0, sort=False)[1].mean()
    return pd.concat([means, pd.Series({"mean": means.mean()})])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(pd.DataFrame({recipe: scores(recipe) for recipe in sys.argv[1:]}).round(3).to_string())
