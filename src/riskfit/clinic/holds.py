"""When a model, or one of its machines, may skip nothing."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from riskfit.clinic import clock
from riskfit.clinic.ledger import Audited, Held, Hold, Ledger, Released
from riskfit.clinic.machines import Machines
from riskfit.clinic.model import Model
from riskfit.errors import InputError
from riskfit.tables.table import listed

FRESH = timedelta(days=60)  # how long evidence lasts
LEAST_RESULTS = 20  # new ones, for an audit to be evidence
_CLOCK_SLACK = timedelta(days=1)  # two computers may be in different time zones


@dataclass(frozen=True)
class InForce:
    machine: str | None  # None for the whole model
    reason: str
    since: date | None
    cause: str  # person, audit, stale or damage

    def __str__(self) -> str:
        since = f" since {self.since}" if self.since else ""
        return f"{self.machine or 'the model'} is on hold{since}: {self.reason}"


def _placed(ledger: Ledger, lifted: bool = False) -> dict[str, tuple[date, Hold]]:
    """The holds that people and audits placed, by name: those still in force, or those `lifted`."""
    names = {name for release in ledger.of_kind(Released) for name in release.lifts}
    return {
        f"{file}#{place}": (entry.day, hold)
        for file, entry in ledger.entries.items()
        if isinstance(entry, Held | Audited)
        for place, hold in enumerate(entry.holds)
        if (f"{file}#{place}" in names) == lifted
    }


def released(ledger: Ledger, *checks: str) -> set[str]:
    """The results behind the released alarms of these checks."""
    return {key for _, hold in _placed(ledger, True).values() if hold.check in checks for key in hold.covers}


def recorded_holds(ledger: Ledger) -> list[InForce]:
    """Those that a release lifts. Audits that repeat an alarm make one hold, with the latest reason."""
    found: dict[tuple[str | None, str], InForce] = {}
    for day, hold in _placed(ledger).values():
        by_person = hold.check == "person"
        key = hold.machine, hold.reason if by_person else hold.check
        since = found[key].since if key in found else day
        found[key] = InForce(hold.machine, hold.reason, since, "person" if by_person else "audit")
    holds = list(found.values())
    if damage := ledger.damage:
        files = listed([f"{name} is {how.partition(' to ')[0]}" for name, how in damage.items()], 2)
        reason = f"its ledger is damaged, so a hold may be lost ({files}); restore it from a copy, or release"
        holds.insert(0, InForce(None, reason, None, "damage"))
    return holds


def latest_evidence(model: Model, ledger: Ledger) -> date | None:
    """The last day on which the model is known to have been right. A day in the future shows nothing."""
    own = min(date.fromisoformat(model.reference.last_date or "9999-12-31"), model.fitted_on)
    days = [own, *(audit.evidence for audit in ledger.of_kind(Audited))]
    return max((day for day in days if day and day <= clock.today() + _CLOCK_SLACK), default=None)


def holds_in_force(model: Model, ledger: Ledger) -> list[InForce]:
    holds, evidence = recorded_holds(ledger), latest_evidence(model, ledger)
    if evidence is None:
        reason = f"its results are dated after today, {clock.today()}; check this computer's clock"
        holds.append(InForce(None, reason, None, "stale"))
    elif clock.today() - evidence > FRESH:
        reason = (
            f"its latest evidence, of {evidence}, is over {FRESH.days} days old; it needs a passed audit with "
            f"{LEAST_RESULTS} new results"
        )
        since = max(evidence + FRESH + timedelta(days=1), model.fitted_on)
        holds.append(InForce(None, reason, since, "stale"))
    return holds


def hold_reasons(holds: list[InForce], machines: np.ndarray) -> np.ndarray:
    """For each plan, the holds on it in words, or "". A plan of unknown machine may be on the held one."""

    def applies(hold: InForce, machine: str) -> bool:
        return hold.machine is None or not machine or Machines.key(hold.machine) == Machines.key(machine)

    words = {name: "; ".join(str(hold) for hold in holds if applies(hold, name)) for name in set(machines)}
    return np.array([words[name] for name in machines], object)


def place_hold(model: Model, ledger: Ledger, machine: str | None, reason: str) -> None:
    ledger.record(Held(holds=[Hold(machine=_machine(model, machine), reason=_reason(reason))]))


def release(model: Model, ledger: Ledger, machine: str | None, reason: str) -> list[InForce]:
    """Lift a machine's holds, or all of them and accept any damage. Returns those that were lifted."""
    reason, before = _reason(reason), recorded_holds(ledger)
    machine = _machine(model, machine, *(hold.machine for hold in before if hold.machine))
    lifts = [
        name
        for name, (_, hold) in _placed(ledger).items()
        if machine is None or Machines.key(machine) == Machines.key(hold.machine or "")
    ]
    accepts = {} if machine else ledger.damage
    if lifts or accepts:
        ledger.record(Released(reason=reason, lifts=lifts, accepts=accepts))
    return [hold for hold in before if hold not in recorded_holds(ledger)]


def _machine(model: Model, name: str | None, *held: str) -> str | None:
    """As a hold or the model spells it. A hold on a misspelt machine would hold nothing."""
    if name is None:
        return None
    seen = model.machines.seen if model.machines else []
    for machine in (*held, *seen):
        if Machines.key(machine) == Machines.key(name):
            return machine
    known = f"Its machines are: {listed(seen, 20)}." if seen else "It knows no machines."
    raise InputError(
        f"The model never saw machine '{name}', so nothing was done. {known} Without --machine, this applies "
        "to the whole model."
    )


def _reason(text: str) -> str:
    if not text.strip():
        raise InputError("--reason is blank. Say why, for those who read the ledger later.")
    return " ".join(text.split())
