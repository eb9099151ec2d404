"""A model's ledger: its lists, audits, holds and releases. docs/file-formats.md describes the entries."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from riskfit.clinic import clock
from riskfit.clinic.journal import Journal
from riskfit.clinic.model import CARD
from riskfit.data.features import folded
from riskfit.errors import InputError
from riskfit.files import WriteError

FOLDER = "ledger"
PASSED = ["result", "machine", "band", "rate"]  # what is kept of a result for later audits


class Entry(BaseModel, extra="forbid"):
    """`Ledger.record` fills in the model and the day."""

    format: Literal[1] = 1
    kind: str
    model: str = ""
    day: date = date.min


class Start(Entry):
    """Written by `fit`, so that the loss of a whole ledger shows."""

    kind: Literal["start"] = "start"
    triage_began: date | None  # with an earlier model
    earlier_holds: list[str]  # that were on the earlier models


class Listed(Entry):
    """One worklist, by column."""

    kind: Literal["list"] = "list"
    id: list[str]
    key: list[str]
    score: list[str]
    machine: list[str]
    cleared: list[bool]  # the model's own verdict
    spot_check: list[bool]
    skipped: list[bool]


class Hold(BaseModel, extra="forbid"):
    machine: str | None  # None for the whole model
    reason: str
    check: str = "person"  # or the audit's check that alarmed
    covers: list[str] = []  # the results behind an alarm, which a release takes out of that check


class Held(Entry):
    kind: Literal["hold"] = "hold"
    holds: list[Hold]


class Audited(Entry):
    """An audit's verdict and its holds are one file, so that neither is ever there without the other."""

    kind: Literal["audit"] = "audit"
    holds: list[Hold]  # none if it passed
    results: list[str]  # that no earlier audit saw
    passed: list[tuple[str, str, int, float]]  # if it passed, each of those as (result, machine, band, rate)
    failed: list[str]  # each of those that failed, as its key and its score
    evidence: date | None  # the latest result, if it passed with enough new ones


class Released(Entry):
    """It names what it lifts, so a hold placed at the same moment on another computer stays."""

    kind: Literal["release"] = "release"
    reason: str
    lifts: list[str]
    accepts: dict[str, str]  # damage


_ENTRY: TypeAdapter[Entry] = TypeAdapter(
    Annotated[Start | Listed | Held | Audited | Released, Field(discriminator="kind")]
)
_COLUMNS = [name for name in Listed.model_fields if name not in Entry.model_fields]
E = TypeVar("E", bound=Entry)


@dataclass
class Ledger:
    """The entries of a model's ledger as they were when it was opened.

    Example:
        Ledger.open(Path("model")).record(Held(holds=[Hold(machine=None, reason="new beam model")]))
    """

    journal: Journal
    model: str  # the fingerprint
    fitted_on: date
    entries: dict[str, Entry]

    @classmethod
    def open(cls, folder: Path) -> "Ledger":
        """`folder` is the model's. Damage is noted, not raised."""
        journal = Journal.read(folder / FOLDER)
        try:
            card = json.loads((folder / CARD).read_bytes())
            model, fitted_on = card["fingerprint"], date.fromisoformat(card["fitted_on"])
            started = card["format"] > 1  # earlier models start theirs with their first entry
        except (OSError, ValueError, LookupError, TypeError):
            if not journal.entries:
                raise InputError(f"{folder} is not a model. Give a folder that riskfit fit wrote.") from None
            # The fit that replaces a damaged model still needs its lists.
            model, fitted_on, started = next(iter(journal.entries.values())).get("model"), date.min, False
        ledger = cls(journal, model, fitted_on, {})
        for name, content in ledger.journal.entries.items():
            try:
                entry = _ENTRY.validate_python(content)
            except ValidationError:
                ledger.journal.damage[name] = "from a newer riskfit"
                continue
            if entry.model == model:
                ledger.entries[name] = entry
            else:
                ledger.journal.damage[name] = "from another model"
        if started and not ledger.of_kind(Start):
            ledger.journal.damage["the first entry"] = "missing"
        return ledger

    def record(self, entry: Entry) -> None:
        entry = entry.model_copy(update={"model": self.model, "day": clock.today()})
        urgent = isinstance(entry, Held | Audited) and bool(entry.holds)
        try:
            name = self.journal.add(f"{entry.day}_{entry.kind}", entry.model_dump(mode="json"), urgent)
        except OSError as error:
            cause = error.cause if isinstance(error, WriteError) else error
            outcome = "Measure every plan until it is." if urgent or entry.kind == "list" else ""
            raise InputError(
                f"The {entry.kind} could not be recorded in {self.journal.folder}: {cause.strerror or cause}. "
                f"Make room or get the right to write there, and run this again. {outcome}".strip()
            ) from None
        self.entries[name] = entry
        vars(self).pop("listings", None)

    def of_kind(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries.values() if isinstance(entry, kind)]

    @property
    def damage(self) -> dict[str, str]:
        """What is wrong with which file, unless a release has accepted just that."""
        accepted = {item for release in self.of_kind(Released) for item in release.accepts.items()}
        return dict(sorted(self.journal.damage.items() - accepted))

    @cached_property
    def listings(self) -> pd.DataFrame:
        """A row for each plan on each list, oldest first, with its list's `number` and `day`.

        `first` marks a plan's first listing. A plan is its key and its score together, since a name or a
        number may come up again for another plan.
        """
        lists = self.of_kind(Listed)
        sizes = [len(entry.id) for entry in lists]
        frame = pd.DataFrame(
            {name: [cell for entry in lists for cell in getattr(entry, name)] for name in _COLUMNS},
            dtype=object,
        ).astype(dict.fromkeys(["cleared", "spot_check", "skipped"], bool))
        return frame.assign(
            number=np.repeat(np.arange(len(lists)), sizes),
            day=np.repeat(np.array([entry.day for entry in lists], "datetime64[D]"), sizes),
            first=~frame.duplicated(["key", "score"]),
        )

    @property
    def triage_began(self) -> date | None:
        """The earliest day on which this model, or one before it, may have let a plan skip."""
        starts = self.of_kind(Start)
        days = [entry.day for entry in self.of_kind(Listed)] + [start.triage_began for start in starts]
        if self.journal.damage or not starts:  # there may be lists that it does not have
            days.append(self.fitted_on)
        return min(filter(None, days), default=None)

    def results(self, as_evidence: bool = False) -> set[str]:
        """The results that audits saw; `as_evidence`, only up to the last audit that counted as evidence."""
        audits = self.of_kind(Audited)
        while as_evidence and audits and not audits[-1].evidence:
            audits.pop()
        return {result for audit in audits for result in audit.results}

    def passed(self) -> pd.DataFrame:
        """The results of the audits that passed, oldest first."""
        rows = [row for audit in self.of_kind(Audited) for row in audit.passed]
        return pd.DataFrame(rows, columns=PASSED).astype({"band": int, "rate": float})

    def measured(self) -> set[str]:
        """The keys of the plans whose results an audit saw."""
        return {result.partition(" ")[0] for result in self.results()}

    def spot_checks(self) -> pd.DataFrame:
        """The listings of the spot checks that the model had cleared, one for each plan."""
        listings = self.listings
        return listings[listings["spot_check"] & listings["cleared"]].drop_duplicates("key")


def id_keys(ids: np.ndarray) -> np.ndarray:
    """Digests by which a log's IDs are matched with a list's; blank for a blank ID.

    An ID may hold a name, which the list masks. A spreadsheet may save 007 as 7 or 7.0.
    """
    return digests(re.sub(r"^0*(\d+)(\.0+)?$", r"\1", cell) for cell in folded(ids))


def digests(texts: Iterable[str]) -> np.ndarray:
    return np.array(
        [text and hashlib.blake2b(text.encode("utf-8"), digest_size=8).hexdigest() for text in texts], object
    )


def among(values: np.ndarray | pd.Series, known: Iterable[str]) -> np.ndarray:
    """`np.isin` for text, in linear time."""
    members = set(known)
    return np.fromiter((value in members for value in values), bool, len(values))
