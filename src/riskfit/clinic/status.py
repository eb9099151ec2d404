"""Where a model stands today."""

from dataclasses import dataclass
from datetime import date, timedelta

from riskfit.clinic import clock
from riskfit.clinic.holds import FRESH, InForce, holds_in_force, latest_evidence
from riskfit.clinic.ledger import Audited, Ledger, Listed, Start, among
from riskfit.clinic.model import Model
from riskfit.tables.table import listed

_BETWEEN_AUDITS = timedelta(days=30)


@dataclass(frozen=True)
class Status:
    model: str
    certified: bool
    may_skip: bool  # also with a bound per 1,000
    holds: list[InForce]
    earlier_holds: list[str]  # on the models before it, when it was fitted
    last_audit: date | None
    next_audit: date
    evidence_lasts_until: date | None
    lists: int
    plans: int
    measurements_saved: int
    spot_checks_without_result: list[str]

    @classmethod
    def of(cls, model: Model, ledger: Ledger) -> "Status":
        evidence, measured = latest_evidence(model, ledger), ledger.measured()
        expiry = evidence and evidence + FRESH
        last = max((audit.day for audit in ledger.of_kind(Audited)), default=None)
        plans = ledger.listings.drop_duplicates(["key", "score"], keep="last")
        spots = ledger.listings[ledger.listings["spot_check"]].drop_duplicates("key")
        return cls(
            model=model.fingerprint,
            certified=model.certificate.certified,
            may_skip=not model.shortfall,
            holds=holds_in_force(model, ledger),
            earlier_holds=[hold for start in ledger.of_kind(Start) for hold in start.earlier_holds],
            last_audit=last,
            next_audit=min((last or model.fitted_on) + _BETWEEN_AUDITS, expiry or clock.today()),
            evidence_lasts_until=expiry,
            lists=len(ledger.of_kind(Listed)),
            plans=len(plans),
            measurements_saved=int((plans["skipped"] & ~among(plans["key"], measured)).sum()),
            spot_checks_without_result=spots["id"][~among(spots["key"], measured)].tolist(),
        )

    def describe(self) -> str:
        waiting, today = self.spot_checks_without_result, clock.today()
        lines = [f"Model {self.model}{'' if self.may_skip else ' is not certified, and skips nothing'}."]
        lines += [f"HOLD: {hold}." for hold in self.holds] or ["No holds."]
        lines += [f"When it was fitted, in {hold}." for hold in self.earlier_holds]
        lines.append(
            f"Last audit: {self.last_audit or 'none'}. "
            f"Next audit: {self.next_audit}{' (overdue)' * (self.next_audit < today)}."
        )
        if self.evidence_lasts_until and self.evidence_lasts_until >= today:
            lines.append(f"Unless an audit passes, it goes on hold after {self.evidence_lasts_until}.")
        lines.append(
            f"Spot checks whose result no audit has seen: {len(waiting)}"
            + (f" ({listed(waiting, 20)})." if waiting else ".")
        )
        lines.append(
            f"Measurements saved: {self.measurements_saved:,} of {self.plans:,} plans. Lists: {self.lists:,}."
        )
        return "\n".join(lines)
