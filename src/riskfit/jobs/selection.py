"""Choosing the best job of a sweep, in a way that keeps its bound.

A bound needs calibration rows that had no part in making the model, and choosing among models is part of
making it. So jobs are compared by a `tuning_*` metric alone, on rows set aside before any split. They must also
share their rows. Were the seed or the split to differ, one job would train or be scored on another's
calibration rows, and which of them wins would depend on those rows after all.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

from riskfit.errors import InputError
from riskfit.jobs import naming, runs
from riskfit.jobs.command import Command
from riskfit.jobs.overrides import covers, key_of
from riskfit.jobs.runs import Record

Direction = Literal["maximize", "minimize"]

METRIC = "optimized_metric"
# What decides which rows tune, train, calibrate and test. The risk and its level set how many are reserved.
# The calibrator counts too: under `training_mean` the networks learn from the calibration rows, so to choose
# between such a job and another is to choose by those rows.
ROWS = (
    *("seed", "split", "tuning_share", "dataset", "method.partition", "method.calibration_share"),
    *("calibration", "method.calibrator"),
    *("task", "threshold", "fails", "by", "risk", "alpha", "confidence", METRIC),
)
DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys(("tuning_specificity", "tuning_reduction", "tuning_accuracy"), "maximize"),
    **dict.fromkeys(("tuning_width", "tuning_mse", "tuning_size"), "minimize"),
}


def direction(metric: Any, given: Direction | None = None) -> Direction:
    choices = f"Set {METRIC} to one of {', '.join(DIRECTIONS)}"
    if metric is None:
        raise InputError(f"A search needs something to optimise. {choices}.")
    if not str(metric).startswith("tuning_"):
        raise InputError(
            f"Choosing by {metric} would use test or calibration rows, and void the bound. {choices}."
        )
    if not (found := given or DIRECTIONS.get(metric)):
        raise InputError(
            f"Should {metric} be high or low? {choices}, or search with hydra.sweeper.direction."
        )
    return found


def rows_of(record: Record) -> dict[str, Any]:
    """The settings that jobs must share for one to be chosen over another."""
    settings = runs.flatten(record.config)
    return {key: value for key, value in settings if any(covers(name, key) for name in ROWS)}


def score(folder: Path, record: Record) -> float | None:
    """The job's optimised metric; None if it failed, or the metric is undefined."""
    if record.status != "finished":
        return None
    metric, metrics = record.config[METRIC], runs.read_values(folder / runs.METRICS)
    if metric not in metrics:
        own = ", ".join(name for name in metrics if name.startswith("tuning_")) or "none"
        raise InputError(f"{record.name} has no {metric}. Set {METRIC} to one of its tuning metrics: {own}.")
    return metrics[metric]


def print_best(command: Command, records: dict[Path, Record], given: Direction | None = None) -> None:
    """Print the command of the best job: one for each set of jobs that share their rows."""
    tuned = {folder: record for folder, record in records.items() if record.config.get(METRIC)}
    rivals = defaultdict(list)
    for folder, record in tuned.items():
        if (value := score(folder, record)) is not None:
            rivals[naming.digest(rows_of(record))].append((value, record))
    if not rivals and any(record.status == "finished" for record in tuned.values()):
        raise InputError(f"The {METRIC} is undefined in every job. Choose another, or raise tuning_share.")
    for scored in rivals.values():
        metric = scored[0][1].config[METRIC]
        choose = max if direction(metric, given) == "maximize" else min
        value, best = choose(scored, key=lambda pair: pair[0])
        kept = {key: best.config[key] for key in ("seed", "tuning_share") if best.config.get(key) is not None}
        words = [word for word in best.overrides if key_of(word) not in kept]
        print(f"\nBest of {len(scored)} on the same rows, with {metric} {value:.4g}: {best.name}")
        print(command.alone([*words, *(f"{key}={setting}" for key, setting in kept.items())]), flush=True)
