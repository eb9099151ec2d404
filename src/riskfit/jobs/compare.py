"""Run folders as the rows of a comparison."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from riskfit.errors import InputError
from riskfit.jobs import naming, runs
from riskfit.jobs.overrides import key_of
from riskfit.jobs.runs import Record
from riskfit.reports.comparison import Row

log = logging.getLogger(__name__)


def compare(
    records: dict[Path, Record], left_out: list[str] | None = None, resampled: bool = False
) -> list[Row]:
    """Pool the finished runs that differ only in seed. Of a run that was repeated, the last one counts.

    Args:
        left_out: gets a sentence for each run that cannot be used. Each is also a warning.
        resampled: read the runs' scores, for intervals.
    """
    metrics, left_out = {}, [] if left_out is None else left_out
    for folder, record in records.items():
        try:
            if record.status != "finished":
                raise InputError(f"its status is {record.status}. {record.error or ''}".strip())
            metrics[folder] = runs.read_values(folder / runs.METRICS)
        except InputError as error:
            left_out.append(f"{record.name} in {runs.shown(folder)} is left out: {error}")
            log.warning("warning: %s", left_out[-1])
    if not metrics:
        raise InputError("None of the runs has finished whole, so there is nothing to compare.")

    labels = naming.label(_in_common([records[folder] for folder in metrics]))
    short = naming.short_keys(list(labels[0]))
    groups: dict[tuple[str, ...], dict[int, Path]] = defaultdict(dict)
    for folder, label in zip(metrics, labels, strict=True):
        groups[tuple(label.values())][records[folder].config["seed"]] = folder
    pooled = [dict(sorted(seeds.items())) for seeds in groups.values()]
    rows = [
        Row(
            labels=dict(zip(short.values(), values, strict=True)),
            runs=[metrics[folder] for folder in seeds.values()],
            simulated=any(records[folder].simulated for folder in seeds.values()),
            settings=dict(runs.flatten(records[seeds[min(seeds)]].config)),
        )
        for values, seeds in zip(groups, pooled, strict=True)
    ]
    return _resampled(rows, pooled) if resampled else rows


def _in_common(records: list[Record]) -> list[Record]:
    """Runs of several formats are told apart by that, and not by a dataset's keys that a release added or moved."""
    configs = [dict(runs.flatten(record.config)) for record in records]
    keys: dict[int, set[str]] = defaultdict(set)
    for record, config in zip(records, configs, strict=True):
        keys[record.format] |= {key for key in config if key.startswith("dataset.")}
    if len(keys) == 1:
        return records
    typed = {key_of(word) for record in records for word in record.overrides}
    moved = (set.union(*keys.values()) - set.intersection(*keys.values()) | {"dataset._target_"}) - typed
    kept = ({key: value for key, value in config.items() if key not in moved} for config in configs)
    return [
        record.model_copy(
            update={"choices": {"format": str(record.format)} | record.choices, "config": config}
        )
        for record, config in zip(records, kept, strict=True)
    ]


def _resampled(rows: list[Row], pooled: list[dict[int, Path]]) -> list[Row]:
    from riskfit.metrics.differences import Sample
    from riskfit.metrics.resampling import Scores, resample

    stored: dict[Path, Scores] = {}
    for path in (folder / runs.SCORES for seeds in pooled for folder in seeds.values()):
        try:
            stored |= {path.parent: Scores.load(path)} if path.exists() else {}
        except InputError as error:
            log.warning("warning: %s", error)
    drawn = dict(zip(stored, resample(list(stored.values())), strict=True))
    for place, seeds in enumerate(pooled):
        if all(folder in stored for folder in seeds.values()):
            own = {seed: (stored[folder], drawn[folder]) for seed, folder in seeds.items()}
            samples = {name: found for name in own[min(own)][1] if (found := Sample.of(name, own))}
            rows[place] = replace(rows[place], scores=[scores for scores, _ in own.values()], samples=samples)
    return rows
