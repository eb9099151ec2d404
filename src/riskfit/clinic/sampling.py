"""Which plans are an unbiased sample: choosing spot checks, and recognising them later.

Once triage is in use a QA log holds mostly flagged plans. Calibrating on it would hide the very failures
that the model misses, and no table shows that bias by itself. The ledgers do.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic import clock
from riskfit.clinic.holds import recorded_holds
from riskfit.clinic.journal import RECEIPT
from riskfit.clinic.ledger import FOLDER, Held, Hold, Ledger, Start, among, id_keys
from riskfit.clinic.marks import spot_check_marks
from riskfit.clinic.plan_ids import plan_labels, shared_ids
from riskfit.data.dates import readable_dates
from riskfit.data.features import folded
from riskfit.data.grouping import codes_of, first_rows
from riskfit.errors import InputError
from riskfit.plans.columns import SPOT_CHECK_COLUMN
from riskfit.tables import Roles, Table, read_table

log = logging.getLogger(__name__)

_UNSAID = """Say which plans are an unbiased sample. Once triage is in use a log holds mostly flagged plans,
and a model calibrated on it misses more than it claims. Give one of:
  --all-measured       every plan was measured, whatever it looked like
  --ledger OLD_MODEL   the model that triaged them, if it is not beside the new one
  --triage-since DATE  triage began then; add --worklists with the old worklists, to count their spot checks
  a spot_check column  yes or no for each plan since triage began, and blank before"""


def spot_checks(keys: Iterable[str], share: float) -> np.ndarray:
    """Mark about `share` of the plans. A plan's mark depends on its key alone, so a rerun repeats it."""
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=4).digest() for key in keys)
    return np.frombuffer(digests, "<u4") < share * 2**32


def too_many_missing(missing: np.ndarray) -> bool:
    """Of the cleared spot checks' results: three or more, and over a fifth."""
    return bool(missing.sum() >= 3 and 5 * missing.sum() > len(missing))


def earlier_ledgers(output: Path, named: Sequence[Path]) -> list[Ledger]:
    """The ledgers that a fit reads: those of the models beside its output, and of the `named` ones."""
    ledgers = sorted(output.absolute().parent.glob(f"*/{FOLDER}"))
    beside = [ledger.parent for ledger in ledgers if any(ledger.glob(f"*{RECEIPT}"))]
    return [Ledger.open(folder) for folder in {each.resolve(): each for each in [*beside, *named]}.values()]


@dataclass(frozen=True)
class History:
    """What the user and the ledgers say of how a log's plans came to be measured."""

    all_measured: bool = False
    triage_since: date | None = None
    worklists: Sequence[Path] = ()
    day_first: bool | None = None
    ledgers: Sequence[Ledger] = ()

    def unbiased(self, table: Table, target: str, id: str | None, dated: str | None) -> np.ndarray | None:
        """Which rows were measured whatever a model thought; None if nothing says.

        Where sources differ on a row, it is biased. Such a row still trains, so that costs little.
        """
        marks = column = spot_check_marks(table, dated, self.day_first)
        if self.worklists:
            listed = self._worklist_marks(table, id)
            marks = listed if marks is None else np.where(np.isnan(marks), listed, marks)
        days = readable_dates(table, dated, self.day_first)
        if self.all_measured:
            _check_all_measured(table, target, marks)
            self._check_none_skipped(table, target, id, days)
            return np.ones(len(table), bool)

        lists = [ledger.listings[ledger.listings["first"]] for ledger in self.ledgers]
        if id and lists:
            first = pd.concat(lists)
            listed = _marks(table, id, first["key"].to_numpy(), first["spot_check"].to_numpy())
            if not np.isnan(listed).all():  # else nothing ties this log to those lists
                marks = listed if marks is None else np.fmin(marks, listed)
        if self.triage_since:
            before = self._before_triage(table, dated, self.triage_since)
            self._check_none_skipped(table, target, id, days)
        elif marks is None:
            return None
        elif self.worklists:
            before = np.zeros(len(table), bool)
        elif days is not None and any(map(len, lists)):
            before = days < np.datetime64(self._began())  # a blank date is not
        else:  # a blank in the column is the user's word that the plan came before triage
            before = np.full(len(table), column is not None)
        return before if marks is None else np.where(np.isnan(marks), before, marks == 1)

    def for_fit(self, table: Table, roles: Roles, ask: Callable[[], bool]) -> np.ndarray:
        """`unbiased`, but if nothing says, `ask` whether all were measured. A yes is checked as the flag is."""
        columns = roles.target, roles.id, roles.date
        unbiased = self.unbiased(table, *columns)
        lists = sum(len(ledger.listings) for ledger in self.ledgers)
        if unbiased is None and ask():
            unbiased = replace(self, all_measured=True).unbiased(table, *columns)
        if unbiased is None:
            unmatched = f"No ID of {table.path} is on the earlier models' lists; check --id. "
            raise InputError(unmatched * bool(lists) + _UNSAID)
        if roles.id and not self.all_measured:
            unbiased = unbiased & ~self._unkept_spot_checks(table, roles.id, roles.target)
        if lists and not unbiased.all():
            undated = readable_dates(table, roles.date, self.day_first) is None
            log.info(
                "By the ledgers, %d of %d rows were measured whatever their score.%s",
                unbiased.sum(),
                len(table),
                " With a readable date column, those from before the first list would count too." * undated,
            )
        return unbiased

    def _unkept_spot_checks(self, table: Table, id: str, target: str) -> np.ndarray:
        """The listed rows, if staff measured the flagged spot checks and not the cleared ones."""
        keys, biased = id_keys(table.text(id)), np.zeros(len(table), bool)
        measured = set(keys[np.isfinite(table.rates(target))])
        for ledger in self.ledgers:
            spots, numbers = (
                ledger.spot_checks(),
                ledger.listings["number"][among(ledger.listings["key"], measured)],
            )
            spots = spots[spots["number"].between(numbers.min(), numbers.max())]
            missing = ~among(spots["key"], measured | ledger.measured())
            if too_many_missing(missing):
                log.warning(
                    "warning: %d of %d spot checks that %s cleared have no result, so its lists' plans are no "
                    "unbiased sample, and only train. Add those results if they were measured.",
                    *(missing.sum(), len(spots), ledger.journal.folder.parent.name),
                )
                biased |= among(keys, ledger.listings["key"])
        return biased

    def inherited(self) -> list[Hold]:
        """The holds on the latest of the earlier models. Fitting again removes no cause, so they pass on."""
        latest = max((ledger.fitted_on for ledger in self.ledgers), default=None)
        return [
            Hold(machine=hold.machine, reason=f"{hold.reason} (from {ledger.journal.folder.parent.name})")
            for ledger in self.ledgers
            for hold in recorded_holds(ledger)
            if ledger.fitted_on == latest
        ]

    def start_ledger(self, folder: Path, table: Table, roles: Roles, unbiased: np.ndarray) -> None:
        """Give a new model its ledger, with what later fits must know even if the earlier models are gone."""
        began = [self._began(), self.triage_since]
        days = readable_dates(table, roles.date, self.day_first)
        if days is not None and not np.isnat(days[~unbiased]).all():
            began.append(np.nanmin(days[~unbiased]).item())
        start = Start(triage_began=min(filter(None, began), default=None), earlier_holds=self.holds())
        ledger = Ledger.open(folder)
        if holds := self.inherited():  # first, since a ledger without its start skips nothing
            ledger.record(Held(holds=holds))
        ledger.record(start)

    def holds(self) -> list[str]:
        return [
            f"{ledger.journal.folder.parent.name}, {hold}"
            for ledger in self.ledgers
            for hold in recorded_holds(ledger)
        ]

    def _began(self) -> date | None:
        return min(filter(None, (ledger.triage_began for ledger in self.ledgers)), default=None)

    def _before_triage(self, table: Table, dated: str | None, since: date) -> np.ndarray:
        if since > clock.today():
            raise InputError(
                f"--triage-since {since} is in the future. Give the day of the first list or, if no plan was "
                "ever skipped, --all-measured."
            )
        if dated is None:
            raise InputError(
                f"--triage-since needs the date of each measurement, and {table.path} has no date column. "
                f"Add one headed 'date', or mark the plans in a {SPOT_CHECK_COLUMN} column."
            )
        return table.dates(dated, self.day_first) < np.datetime64(since)  # a blank date is not

    def _check_none_skipped(self, table: Table, target: str, id: str | None, days: np.ndarray | None) -> None:
        """Refuse the claim that a period was fully measured if a plan skipped in it has no result.

        The period of --all-measured is the log's: its dates, and the span of the lists that its plans are on.
        """
        since = self.triage_since
        claim = f"--triage-since {since}" if since else "that every plan was measured (--all-measured)"
        measured = id_keys(table.text(id))[np.isfinite(table.rates(target))] if id else []
        for ledger in self.ledgers:
            where, listings = ledger.journal.folder, ledger.listings
            if ledger.damage:
                raise InputError(
                    f"{where} is damaged, so it cannot confirm {claim}. Leave that out, or restore the ledger; "
                    "riskfit status says more."
                )
            found = among(listings["key"], measured)
            if since:
                within = listings["day"] < np.datetime64(since)
            else:
                numbers = listings["number"][found & ~listings["spot_check"]]
                within = listings["number"].between(numbers.min(), numbers.max())
                if days is not None:
                    within |= listings["day"].between(np.nanmin(days), np.nanmax(days), inclusive="left")
            lost = listings[within & listings["skipped"] & ~found].drop_duplicates("key")
            if len(lost):
                raise InputError(
                    f"{where} contradicts {claim}: plans were skipped that have no result in {table.path} "
                    f"({len(lost):,}; the first is {lost['id'].iloc[0]}, on {lost['day'].iloc[0]:%Y-%m-%d}). "
                    "Leave that out: the ledger says which plans are an unbiased sample, if the log has the "
                    "lists' IDs."
                )

    def _worklist_marks(self, table: Table, id: str | None) -> np.ndarray:
        if id is None:
            raise InputError(f"Worklists are matched by ID, and {table.path} has none. Name it with --id.")
        files = [file for path in self.worklists for file in _worklist_files(path)]
        lists = [read_table(file, expect=["id", SPOT_CHECK_COLUMN]) for file in files]
        keys = np.concatenate([id_keys(worklist.text("id")) for worklist in lists])
        marks = _marks(
            table, id, keys, np.concatenate([each.flags(SPOT_CHECK_COLUMN) == 1 for each in lists])
        )
        if np.isnan(marks).all():
            raise InputError(f"No ID on the worklists is in column '{id}' of {table.path}. Check --id.")
        return marks


def _marks(table: Table, id: str, listed: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each row: 1 where the lists leave no doubt of a spot check, 0 for their other plans, and else NaN."""
    plans = codes_of(plan_labels(table, id))
    keys = id_keys(table.text(id))[first_rows(plans)][plans]  # a later row may have a ditto mark
    certain = ~among(keys, listed[~marked]) & ~shared_ids(keys, plans)
    return np.where(among(keys, listed) & (keys != ""), certain, np.nan)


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
    if files := sorted(file for file in path.rglob("*") if file.suffix.lower() in (".csv", ".xlsx")):
        return files
    raise InputError(f"{path} holds no CSV or .xlsx file. Give the worklists that riskfit triage wrote.")
