"""A failure that a table records by a verdict alone, beside a blank rate."""

import math
import re

import numpy as np
import pandas as pd

from riskfit.errors import InputError
from riskfit.tables import Table, kinds
from riskfit.tables.table import line_list

_FAILED = r"fail(ed|ure)?|n(ot )?ok"
_HARMLESS = r"|pass(ed)?|ok|none|pending|planned|scheduled|waiting|open|skip(ped)?|not (measured|done).*"
_MOST_VERDICTS = 6
_LEAST_AUC, _CHANCE = 0.95, 0.001


def check_blank_rates(table: Table, target: str, rates: np.ndarray) -> None:
    """Raise InputError if a row whose rate is NaN may have failed: leaving it out would hide that.

    A column holds verdicts if one of its few words goes with the lowest rates, or if it says pass or fail.
    In such a column every word is doubted but those that go with good rates, or are known to mean no result.
    """
    blank = np.isnan(rates)
    if not blank.any():
        return
    for name in table.columns:
        if name == table.find(target) or kinds.is_kind(name, kinds.ALWAYS_CATEGORY):
            continue
        doubted = _doubted(table, name, rates) if table.take(blank).counts(name) else set()
        if doubted and (rows := blank & pd.Index(table.text(name)).isin(doubted)).any():
            raise InputError(
                f"{table.path}, {line_list(table.lines[rows])}: '{table.find(target)}' has no rate, but "
                f"'{name}' may say that the plan failed. Write the measured rate. If nothing was measured, "
                f"leave '{name}' empty too."
            )


def _doubted(table: Table, name: str, rates: np.ndarray) -> set[str]:
    words = set(table.counts(name))
    failed = {word for word in words if re.fullmatch(_FAILED, word, re.IGNORECASE)}
    rated = table.take(np.isfinite(rates))
    if len(words) > 2 * _MOST_VERDICTS or len(seen := set(rated.counts(name))) > _MOST_VERDICTS:
        return failed
    cells, ranks = rated.text(name), pd.Series(rates).dropna().rank().to_numpy()
    low = {word for word in seen if _are_lowest(ranks, cells == word)}
    if not (low or failed or any(word.lower() in ("pass", "passed") for word in words)):
        return set()
    return failed | low | {word for word in words - seen if not re.fullmatch(_HARMLESS, word, re.IGNORECASE)}


def _are_lowest(ranks: np.ndarray, rows: np.ndarray) -> bool:
    count, others = int(rows.sum()), int((~rows).sum())
    if math.comb(count + others, min(count, others, 10)) < 1 / _CHANCE or count < 3:
        return False
    return bool(0.5 + (ranks[~rows].mean() - ranks[rows].mean()) / len(ranks) >= _LEAST_AUC)
