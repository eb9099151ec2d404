"""Telling runs apart, by whatever differs between them."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from riskfit.jobs.overrides import key_of
from riskfit.jobs.runs import Record, flatten

_MAIN = ("method", "dataset", "split", "experiment")


def digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _typed(record: Record) -> list[str]:
    return [key_of(word) for word in record.overrides]


def _traits(record: Record) -> dict[str, str]:
    """All that can set a run apart."""
    settings = {key: _text(value) for key, value in flatten(record.config)}
    data = {key: value for key, value in record.inputs.items() if key.startswith("dataset.")}
    files = {f"{key}_file": value[:6] for key, value in record.inputs.items() if key not in data}
    return record.choices | settings | record.choices | {"data": digest(data)[:6] if data else ""} | files


def _without_seeds(traits: list[dict[str, str]]) -> list[dict[str, str]]:
    """Drop `seed`, and any setting such as `dataset.seed` that follows it in all runs on a dataset."""
    independent = {
        (trait.get("dataset"), key)
        for trait in traits
        for key, value in trait.items()
        if key.rpartition(".")[2] != "seed" or value != trait.get("seed")
    }
    return [
        {key: value for key, value in trait.items() if (trait.get("dataset"), key) in independent}
        for trait in traits
    ]


def label(records: Sequence[Record]) -> list[dict[str, str]]:
    """For each run, its method and what else sets it apart. Runs that differ only in seed get one label.

    A choice such as `method=cqr` changes many settings; those are left out, as they tell nothing more.
    """
    traits = _without_seeds([_traits(record) for record in records])
    wanted = dict.fromkeys([*_MAIN, *(key for record in records for key in _typed(record))])
    keys = dict.fromkeys([*wanted, *(key for trait in traits for key in trait)])

    def kinds(keys: list[str]) -> int:
        return len({tuple(trait.get(key) for key in keys) for trait in traits})

    # The data comes first: a method must never stand in for "and the file had changed, too".
    candidates = sorted(keys, key=lambda key: (not key.startswith("data"), key == "data"))
    chosen: list[str] = []
    for key in candidates:
        if kinds([key]) > 1 and (key in wanted or kinds([*chosen, key]) > kinds(chosen)):
            chosen.append(key)
    shown = [key for key in keys if key in chosen or key == "method"]
    return [{key: trait.get(key, "") for key in shown} for trait in traits]


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """`method.network.hidden` as `hidden`, unless another key ends alike."""
    ends = [key.rpartition(".")[2] for key in keys]
    return {key: end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)}


def _name(labels: dict[str, str]) -> str:
    short = short_keys(list(labels))
    return " ".join(
        value if key in _MAIN else f"{short[key]}={value}" for key, value in labels.items() if value
    )


def name_jobs(records: Sequence[Record]) -> list[str]:
    """Names such as `crc pooled hidden=50 seed=1`."""
    several_seeds = len({_text(record.config.get("seed")) for record in records}) > 1
    return [
        _name(labels | ({"seed": _text(record.config.get("seed"))} if several_seeds else {}))
        for record, labels in zip(records, label(records), strict=True)
    ]


def name_single(record: Record) -> str:
    """The method, the dataset and whatever else was typed."""
    traits = _traits(record)
    labels = {key: traits.get(key, "") for key in ("method", "dataset", *_typed(record))}
    return _name(labels | {key: PurePath(labels[key]).name for key in record.inputs if key in labels})


def name_trial(record: Record, number: int, keys: Sequence[str]) -> str:
    """Such as `trial 07 certified penalty=3.2`."""
    traits = _traits(record)
    return f"trial {number:02} {_name({key: traits.get(key, '') for key in ('method', *keys)})}"


def name_folder(record: Record) -> str:
    """A name that depends on the job alone, not on its place in a sweep."""
    words = [record.choices.get("method"), record.choices.get("split"), f"seed{record.config.get('seed')}"]
    readable = re.sub(r"[^\w-]", "_", "-".join(filter(None, words)))
    return f"{readable}-{digest([record.config, record.inputs])}"
