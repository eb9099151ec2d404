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
from riskfit.data.marks import spot_check_marks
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

    def unbiased(self, table: Table, target: str, id: str | None, dated: str | None) -> np.ndarray | None:
        """Which rows were measured whatever a model thought; None if nothing says."""
        marks = spot_check_marks(table, dated, self.day_first)
        if self.worklists:
            listed = self._listed_marks(table, id)
            marks = listed if marks is None else np.where(np.isnan(marks), listed, marks)
        if self.all_measured:
            _check_all_measured(table, target, marks)
            return np.ones(len(table), bool)
        if self.triage_since is None and not self.worklists:
            return None if marks is None else marks != 0
        before = self._before_triage(table, dated)
        return before if marks is None else np.where(np.isnan(marks), before, marks == 1)

    def _before_triage(self, table: Table, dated: str | None) -> np.ndarray:
        if self.triage_since is None:
            return np.zeros(len(table), bool)
        if dated is None:
            raise InputError(
                f"--triage-since needs the date of each measurement, and {table.path} has no date column. "
                f"Add one headed 'date', or mark the plans in a {SPOT_CHECK_COLUMN} column."
            )
        return table.dates(dated, self.day_first) < np.datetime64(self.triage_since)  # a blank date is not

    def _listed_marks(self, table: Table, id: str | None) -> np.ndarray:
        """1 where the worklists leave no doubt of a spot check, 0 for their other plans, and else NaN."""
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
        return np.where(ids.isin(listed), certain, np.nan)


def _check_all_measured(table: Table, target: str, marks: np.ndarray | None) -> None:
    triaged = np.zeros(len(table), bool) if marks is None else marks == 0
    if table.has("decision") and (skips := folded(table.text("decision")) == "skip").any():
        triaged = skips & np.isnan(table.rates(target))  # in a trial period they have results all the same
    if triaged.any():
        raise InputError(
            f"{table.path}, line {table.lines[triaged][0]}: this plan was triaged and was no spot check, which "
            "contradicts --all-measured. Leave the flag out or, if every plan really was measured, give no "
            f"worklists and delete the {SPOT_CHECK_COLUMN} column."
        )


def _worklist_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.rglob("*") if file.suffix.lower() == ".csv"):
        return files
    raise InputError(f"{path} holds no CSV file. Give the worklists that riskfit triage wrote.")
