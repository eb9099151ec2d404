"""The columns that say which machine a plan is on."""

from collections.abc import Sequence

import numpy as np

from riskfit.tables import kinds
from riskfit.tables.kinds import is_kind
from riskfit.tables.table import Table


def machine_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Among `names`: one column of machines, or a 0/1 column for each machine, or none.

    Columns of which every row has exactly one set may be machines under any name. Taking other kinds of plan
    for machines only sends more plans to measurement.
    """
    named = [name for name in names if is_kind(name, kinds.MACHINE) and (table.text(name) != "").any()]
    if named:  # "Machine ID" tells twins apart, and "Machine type" does not
        return [max(named, key=lambda name: len(set(table.text(name))))]
    flags = {name: table.flags(name, strict=False) for name in names if _is_flag(table, name)}
    named = [name for name in flags if is_kind(name, kinds.MACHINE_WORD)]
    if len(named) > 1 and np.mean(np.nansum([flags[name] for name in named], axis=0) > 1) < 0.05:
        return named
    unnamed = {name: np.nan_to_num(flags[name]) for name in flags if not is_kind(name, kinds.OTHER_KIND)}
    return max(_one_hot_runs(unnamed), key=len, default=[])


def _is_flag(table: Table, name: str) -> bool:
    if len(set(table.take(slice(50)).text(name))) > 5:  # spares reading every long column
        return False
    values = table.flags(name, strict=False)
    return bool((values == 1).any() and (np.isnan(values) == (table.text(name) == "")).all())


def _one_hot_runs(flags: dict[str, np.ndarray]) -> list[list[str]]:
    """Neighbouring columns of which no row has two set, and nearly every row has one."""
    names, runs = list(flags), []
    for start, first in enumerate(names):
        total = flags[first]
        run = [first]
        for name in names[start + 1 :]:
            if (total + flags[name]).max() > 1:
                break
            total, run = total + flags[name], [*run, name]
        if len(run) > 1 and total.mean() >= 0.98:
            runs.append(run)
    return runs
