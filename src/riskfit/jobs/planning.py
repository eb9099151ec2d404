"""From a sweep's overrides to its jobs' records, and what it refuses before anything runs."""

import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, read_write

from riskfit.errors import InputError
from riskfit.jobs import job, naming, runs
from riskfit.jobs.command import Command
from riskfit.jobs.overrides import MAX_JOBS, key_of, values_of
from riskfit.jobs.runs import Record

_ALWAYS_USED = {"method", "dataset", "experiment", "seed"}  # checking would cost the import of Lightning


def grid(space: dict[str, Override]) -> list[list[str]]:
    """The overrides of each job."""
    lists = []
    for key, item in space.items():
        if item.is_interval_sweep():
            raise InputError(
                f"A grid cannot run {item.input_line}. List values, or add hydra/sweeper=optuna."
            )
        swept = item.is_sweep_override()
        lists.append([f"{key}={value}" for value in values_of(item)] if swept else [str(item.input_line)])
    if math.prod(map(len, lists)) > MAX_JOBS:
        raise InputError(f"The sweep has more than {MAX_JOBS:,} jobs. Run it in parts.")
    return [list(words) for words in itertools.product(*lists)]


def plan(
    command: Command, config: DictConfig, overrides: list[str], number: int, hash_input: Callable[[Path], str]
) -> tuple[Path, Record]:
    """One job's folder and record. It runs without the overrides whose keys it lacks."""
    composed, absent = command.compose_job(config, overrides)
    with read_write(composed.hydra):
        composed.hydra.job.id = composed.hydra.job.num = number
    with command.explained(overrides):
        record = job.plan(composed, [word for word in overrides if key_of(word) not in absent], hash_input)
        record.unused = dict.fromkeys(absent, "there is no such setting")
        return Path(config.hydra.sweep.dir, composed.hydra.sweep.subdir or naming.name_folder(record)), record


def check_used(command: Command, records: Iterable[Record]) -> None:
    """Refuse a typed key that no job uses. The first job that is built usually settles it."""
    kinds = {}
    for record in records:  # jobs that differ only in the size of numbers use the same keys
        shape = {key: bool(x) if isinstance(x, int | float) else x for key, x in runs.flatten(record.config)}
        kinds[naming.digest([shape, list(record.unused)])] = record
    present = {key_of(word) for record in kinds.values() for word in record.overrides}
    for record in kinds.values():
        for key in sorted(record.unused.keys() - present):
            raise InputError(command.unknown_key(key, record.overrides))
    doubted = dict.fromkeys(sorted(present - _ALWAYS_USED), "")
    for record in kinds.values():
        if not doubted:
            return
        try:
            unused = record.unused | job.build(record)[1]
        except InputError:  # the job will say so itself; nothing is known of what it would use
            unused = record.unused
        doubted = {
            key: unused[key] if key not in record.unused else why
            for key, why in doubted.items()
            if key in unused
        }
    if doubted:
        raise job.refusal(*next(iter(doubted.items())))
