"""Run folders as the rows of a comparison."""

import logging
from collections import defaultdict
from pathlib import Path

from riskfit.errors import InputError
from riskfit.jobs import naming, runs
from riskfit.jobs.runs import Record
from riskfit.reports.comparison import Row

log = logging.getLogger(__name__)


def compare(records: dict[Path, Record]) -> list[Row]:
    """Pool the finished runs that differ only in seed. Of a run that was repeated, the last one counts."""
    metrics = {}
    for folder, record in records.items():
        if record.status != "finished":
            log.warning("warning: %s is left out: its status is %s.", runs.shown(folder), record.status)
            continue
        try:
            metrics[folder] = runs.read_values(folder / runs.METRICS)
        except runs.Damaged as error:
            log.warning("warning: %s", error)
    if not metrics:
        raise InputError("None of the runs has finished, so there is nothing to compare.")

    labels = naming.label([records[folder] for folder in metrics])
    short = naming.short_keys(list(labels[0]))
    groups: dict[tuple[str, ...], dict[int, Path]] = defaultdict(dict)
    for folder, label in zip(metrics, labels, strict=True):
        groups[tuple(label.values())][records[folder].config["seed"]] = folder
    return [
        Row(
            labels=dict(zip(short.values(), values, strict=True)),
            runs=[metrics[seeds[seed]] for seed in sorted(seeds)],
            simulated=any(records[folder].simulated for folder in seeds.values()),
        )
        for values, seeds in groups.items()
    ]
