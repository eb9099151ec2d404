"""Which plans are an unbiased sample: choosing spot checks, and recognising them later.

Once triage is in use a QA log holds mostly flagged plans. Calibrating on it would hide the very failures
that the model misses, and no table shows that bias by itself.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.data.features import folded
from riskfit.data.grouping import plan_codes, plan_labels, shared_ids
from riskfit.errors import InputError
from riskfit.plans.columns import SPOT_CHECK_COLUMN
from riskfit.tables import Table, read_table


def spot_checks(keys: Iterable[str], share: float) -> np.ndarray:
    """Mark about `share` of the plans. A plan's mark depends on its key alone, so a rerun repeats it."""
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=4).digest() for key in keys)
    return np.frombuffer(digests, "<u4") < share * 2**32


@dataclass(frozen=True)
class History:
    """What the user said of how a log's plans came to be measured."""

    all_measured: bool
    triage_since: date | None
    worklists: list[Path]
    day_first: bool | None

    def unbiased(self, table: Table, id: str | None, dated: str | None) -> np.ndarray | None:
        """Which rows were measured whatever a model thought; None if nothing says."""
        marks = table.flags(SPOT_CHECK_COLUMN) if table.has(SPOT_CHECK_COLUMN) else None
        if self.all_measured:
            if marks is not None and (marks == 0).any():
                raise InputError(
                    f"{table.path}, line {table.lines[marks == 0][0]}: the {SPOT_CHECK_COLUMN} column says that "
                    "triage chose this plan, which contradicts --all-measured. Leave the flag out or, if every "
                    "plan really was measured, delete the column."
                )
            return np.ones(len(table), bool)
        if self.triage_since is None and not self.worklists:
            return None if marks is None else marks != 0
        unbiased = self._before_triage(table, dated) | self._spot_checked(table, id)
        return unbiased if marks is None else np.where(np.isnan(marks), unbiased, marks == 1)

    def _before_triage(self, table: Table, dated: str | None) -> np.ndarray:
        if self.triage_since is None:
            return np.zeros(len(table), bool)
        if dated is None:
            raise InputError(
                f"--triage-since needs the date of each measurement, and {table.path} has no date column. "
                f"Add one headed 'date', or mark the plans in a {SPOT_CHECK_COLUMN} column."
            )
        return table.dates(dated, self.day_first) < np.datetime64(self.triage_since)  # a blank date is not

    def _spot_checked(self, table: Table, id: str | None) -> np.ndarray:
        if not self.worklists:
            return np.zeros(len(table), bool)
        if id is None:
            raise InputError(f"Worklists are matched by ID, and {table.path} has none. Name it with --id.")
        files = [file for path in self.worklists for file in _worklist_files(path)]
        lists = [read_table(file, expect=["id", SPOT_CHECK_COLUMN]) for file in files]
        listed = np.concatenate([folded(worklist.text("id")) for worklist in lists])
        marked = np.concatenate([worklist.flags(SPOT_CHECK_COLUMN) == 1 for worklist in lists])
        ids = pd.Index(folded(table.text(id)))
        if not ids.isin(listed).any():
            raise InputError(f"No ID on the worklists is in column '{id}' of {table.path}. Check --id.")
        certain = ~ids.isin(listed[~marked]) & ~shared_ids(table.text(id), plan_codes(plan_labels(table, id)))
        return ids.isin(listed[marked]) & certain


def _worklist_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.rglob("*") if file.suffix.lower() == ".csv"):
        return files
    raise InputError(f"{path} holds no CSV file. Give the worklists that riskfit triage wrote.")
