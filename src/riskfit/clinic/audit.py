"""Check a saved model against plans measured since it was fitted. docs/audit.md gives the reasoning."""

from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from riskfit.clinic import clock
from riskfit.clinic.holds import FRESH, LEAST_RESULTS, released
from riskfit.clinic.ledger import PASSED, Audited, Hold, Ledger, Listed, among
from riskfit.clinic.model import Model
from riskfit.clinic.reference import Comparison, Sketch
from riskfit.clinic.results import Results
from riskfit.clinic.sampling import too_many_missing
from riskfit.conformal.levels import failing_needed
from riskfit.data.features import folded
from riskfit.plans.measurement import one_measurement
from riskfit.tables import Table
from riskfit.tables.table import listed

# Each of the three statistical checks alarms by chance at most this often: 3.6% in a year of monthly audits.
_LEVEL = 0.001
# A long log makes any slight difference significant, so drift must also be large enough to matter.
_LEAST_DROP = 0.5  # GPR points
_TYPICAL_DROP = 2.0  # the drop that the test of results is best at finding
_LEAST_GAP = 1.0  # the least drop for a machine that can be compared only with all machines' past
_LEAST_SHIFT = 0.15  # in the chance that a new value exceeds a past one; about half a standard deviation
_LATEST = (100, 30)  # plans that are also checked alone, or a long good spell would hide a recent drop
_GRACE = timedelta(days=7)  # for a spot check's result to reach the log
MOST_UNSEEN = 200  # skipped plans; spot checks of 5% all but surely measure a cleared one among so many
_ON_RESULTS = ("results", "misses", "action limit", "features", "measurement")  # the checks of measured plans


@dataclass(frozen=True)
class Misses:
    alarm: bool
    unbiased_plans: int | None  # None if nothing says which plans are an unbiased sample
    failing: int  # among those, or else among all
    missed: int
    interval: tuple[float, float] | None  # exact, 95%; None with too few to judge
    missed_in_log: int


@dataclass(frozen=True)
class Missed:
    id: str
    rate: float
    machine: str
    date: str | None


@dataclass(frozen=True)
class ActionLimit:
    alarm: bool
    limit: float
    plans: list[str]  # cleared, below the limit, and not released


@dataclass(frozen=True)
class Errors:
    alarm: bool
    plans: int
    change: float  # in GPR points, against past plans of like score
    latest_change: float


@dataclass(frozen=True)
class Drift:
    alarm: bool
    drifted: dict[str, str]  # feature: "higher" or "lower"
    held: int  # plans that a rule sends to measurement


@dataclass(frozen=True)
class SpotChecks:
    alarm: bool
    due: int  # cleared by the model, and old enough to have a result
    missing: list[str]
    every_plan: bool  # on the latest list was one, as in a trial period
    skipped_unseen: (
        int  # in the latest 60 days, if the lists had no cleared spot check and the log no cleared plan
    )


@dataclass(frozen=True)
class Setup:
    alarm: bool
    differences: list[str]


@dataclass(frozen=True)
class Audit:
    status: str
    model: str
    plans: int
    miss_bound: float | None
    missed_per_1000: float | None  # the level of a model that was fitted to one, and may skip
    misses: Misses
    missed_plans: list[Missed]  # the worst first
    action_limit: ActionLimit
    errors: Errors  # of all the machines together; it alarms if any of them does
    machines: dict[str, Errors]
    new_machines: list[str]
    features: Drift
    spot_checks: SpotChecks
    measurement: Setup
    released: int  # results that a release took out of some check
    new_results: int
    evidence: str | None  # the day up to which this audit vouches for the model


def audit(results: Results, ledger: Ledger) -> tuple[Audit, Audited]:
    """The findings, and the entry that records them with their holds."""
    checks, plans = _Checks(results, ledger), results.plans
    machines = checks.machines()
    errors = checks.errors(machines)
    misses, limit, features = checks.misses(), checks.action_limit(), checks.features()
    spot_checks, measurement = checks.spot_checks(), checks.measurement()

    new = checks.tested("results") & ~among(plans["result"], ledger.results(as_evidence=True)) & ~plans["old"]
    new &= ~np.isnat(results.days)
    evidence = None
    blind = spot_checks.skipped_unseen >= MOST_UNSEEN
    if not (checks.holds or blind) and new.sum() >= LEAST_RESULTS and not plans["held"][new].all():
        evidence = results.latest_day(new)
    missed = plans[plans["missed"]].sort_values("rate", kind="stable")
    found = Audit(
        status="alarm" if checks.holds else "ok",
        model=results.model.fingerprint,
        plans=len(plans),
        miss_bound=results.model.certificate.miss_bound,
        missed_per_1000=None if results.model.shortfall else results.model.bounds.policy.missed_per_1000,
        misses=misses,
        missed_plans=[
            Missed(plan.id, plan.rate, plan.machine, None if pd.isna(plan.day) else f"{plan.day:%Y-%m-%d}")
            for plan in missed.itertuples()
        ],
        action_limit=limit,
        errors=errors,
        machines=machines,
        new_machines=sorted(set(plans["machine"][~plans["known"]])),
        features=features,
        spot_checks=spot_checks,
        measurement=measurement,
        released=int(among(plans["result"], released(ledger, *_ON_RESULTS)).sum()),
        new_results=int(new.sum()),
        evidence=evidence.isoformat() if evidence else None,
    )
    unseen = plans[~among(plans["result"], ledger.results())]
    kept = unseen[PASSED][unseen["known"] & ~unseen["old"] & (not checks.holds)]
    passed = list(kept.itertuples(index=False, name=None))
    return found, Audited(
        holds=checks.holds,
        results=unseen["result"].tolist(),
        passed=passed,
        evidence=evidence,
        failed=sorted(set(unseen[["plan", "listed_as"]][unseen["failing"]].to_numpy().flat)),
    )


def _too_many_misses(model: Model, plans: int, failing: int, missed: int, level: float) -> bool:
    """The miss test, against each bound that the model has.

    Among failing plans its miss rate has a Beta law, which higher cut-offs only make conservative.
    """
    allowed, calibrated, chances = model.certificate.allowed_misses, model.certificate.count, []
    if allowed is not None:
        chances.append(stats.betabinom.sf(missed - 1, failing, allowed + 1, calibrated - allowed))
    if rate := model.bounds.policy.rate:
        chances.append(stats.binom.sf(missed - 1, plans, float(rate)))
    return any(chance < level / len(chances) for chance in chances)


class _Checks:
    """Each check returns its findings, and adds the holds that they call for."""

    def __init__(self, results: Results, ledger: Ledger) -> None:
        self.results, self.ledger = results, ledger
        self.model, self.plans = results.model, results.plans
        self.holds: list[Hold] = []

    def tested(self, *checks: str) -> np.ndarray:
        """The plans that a statistical check may use: on no new machine, and behind no released alarm."""
        return self.plans["known"].to_numpy() & ~among(self.plans["result"], released(self.ledger, *checks))

    def _hold(self, check: str, reason: str, plans: pd.DataFrame, machine: str | None = None) -> None:
        covers = plans["result"].tolist()
        self.holds.append(
            Hold(machine=machine, reason=f"an audit found {reason}", check=check, covers=covers)
        )

    def _on_running_machines(self, plans: pd.DataFrame) -> np.ndarray:
        """A machine's own alarm explains its plans, so they need not stop the other machines too."""
        return ~among(plans["machine"], (hold.machine for hold in self.holds if hold.machine))

    @cached_property
    def _rates(self) -> pd.DataFrame:
        """This log's results, after those that only `earlier` audits saw: one month alone may be too few."""
        earlier = self.ledger.passed()
        keys = pd.Series([result.partition(" ")[0] for result in earlier["result"]], dtype=object)
        earlier = earlier[
            ~among(keys, self.results.measured)
        ]  # so that a corrected result replaces its old one
        rates = pd.concat(
            [earlier.assign(earlier=True), self.plans[PASSED][self.plans["known"]].assign(earlier=False)]
        )
        return rates[~among(rates["result"], released(self.ledger, "results"))]

    def _drop(
        self, past: list[Sketch], rates: pd.DataFrame, level: float, least: float = _LEAST_DROP
    ) -> Errors:
        own = rates[~rates["earlier"]]
        windows = [
            Comparison.of(past, part["rate"].to_numpy(), part["band"].to_numpy(), _TYPICAL_DROP)
            for part in (own, *map(rates.tail, _LATEST))
        ]
        alarms = [w.z < stats.norm.ppf(level / len(windows)) and w.difference <= -least for w in windows]
        latest = windows[2] if alarms[2] else windows[1]
        return Errors(any(alarms), len(own), *(round(float(w.difference), 2) for w in (windows[0], latest)))

    def _hold_for_drop(self, drop: Errors, rates: pd.DataFrame, machine: str | None = None) -> None:
        points = -min(drop.change, drop.latest_change)
        self._hold("results", f"passing rates {points:.1f} points lower than in the past", rates, machine)

    def _several_machines(self) -> list[str]:
        seen = self.model.machines.seen if self.model.machines else []
        return seen if len(seen) > 1 else []

    def machines(self) -> dict[str, Errors]:
        """Each against its own past. Together they have half of the results' budget of false alarms."""
        reference, names, found = self.model.reference, self._several_machines(), {}
        for name, key in zip(names, folded(np.array(names, object)), strict=True):
            plans = self._rates[self._rates["machine"] == name]
            own = reference.machines.get(key, [])
            enough = sum(sketch.count for sketch in own) >= LEAST_RESULTS
            past, least = (own, _LEAST_DROP) if enough else (reference.results, _LEAST_GAP)
            if not plans["earlier"].all():
                found[name] = self._drop(past, plans, _LEVEL / 2 / len(names), least)
                if found[name].alarm:
                    self._hold_for_drop(found[name], plans, name)
        return found

    def errors(self, machines: dict[str, Errors]) -> Errors:
        past, tested = self.model.reference.results, self._rates
        level = _LEVEL / 2 if self._several_machines() else _LEVEL
        together, alarmed = self._drop(past, tested, level), sum(found.alarm for found in machines.values())
        # One machine's drop holds that machine. Two at once point to a cause that they all share.
        rest = (
            self._drop(past, tested[self._on_running_machines(tested)], level) if alarmed == 1 else together
        )
        if rest.alarm:
            self._hold_for_drop(rest, tested)
        return Errors(**asdict(together) | {"alarm": rest.alarm or alarmed > 0})

    def misses(self) -> Misses:
        """A biased log shows too few misses, never too many. So it may raise the alarm, but gives no estimate."""
        failing, missed = (self.plans[name].to_numpy() for name in ("failing", "missed"))
        unbiased, known = self.results.unbiased, self.plans["known"].to_numpy()
        samples = [known] if unbiased is None or unbiased.all() else [known & unbiased, known]

        def alarms(plans: np.ndarray) -> bool:
            chosen = (plans & sample for sample in samples)
            counts = ((own.sum(), failing[own].sum(), missed[own].sum()) for own in chosen)
            return any(_too_many_misses(self.model, *count, _LEVEL / len(samples)) for count in counts)

        tested = self.tested("misses", "results")
        alarm, rest = alarms(tested), tested & self._on_running_machines(self.plans)
        if alarm and alarms(rest):
            self._hold(
                "misses",
                f"{missed[rest].sum()} of {failing[rest].sum()} failing plans cleared",
                self.plans[tested],
            )
        count, slipped = int(failing[samples[0]].sum()), int(missed[samples[0]].sum())
        enough = unbiased is not None and count >= failing_needed(self.model.certificate.alpha)
        interval = tuple(map(float, stats.binomtest(slipped, count).proportion_ci())) if enough else None
        plans = None if unbiased is None else int(samples[0].sum())
        return Misses(alarm, plans, count, slipped, interval, int(missed.sum()))  # type: ignore[arg-type]

    def action_limit(self) -> ActionLimit:
        limit, plans = self.model.action_limit, self.plans
        bad = (plans["cleared"] & (plans["rate"] < limit)).to_numpy()
        bad = bad & ~among(plans["result"], released(self.ledger, "action limit"))
        if bad.any():
            named = listed([f"{plan.id} at {plan.rate:g}" for plan in plans[bad].itertuples()], 2)
            self._hold(
                "action limit", f"cleared plans below the action limit of {limit:g} ({named})", plans[bad]
            )
        return ActionLimit(bool(bad.any()), limit, plans["id"][bad].tolist())

    def features(self) -> Drift:
        """Flagged plans against flagged ones, cleared against cleared, and an unbiased sample against all."""
        past, unbiased, tested = self.model.reference.features, self.results.unbiased, self.tested("features")
        kinds = [
            self.plans["cleared"].to_numpy(int),
            *([] if unbiased is None else [np.where(unbiased, 2, -1)]),
        ]
        limit = stats.norm.isf(_LEVEL / (2 * len(kinds) * max(len(past), 1)))
        drifted = {}
        for name, values in self.results.features.items():
            for strata in kinds:
                found = Comparison.of(past[name], values[tested], strata[tested])
                if abs(found.z) > limit and abs(found.rank) >= _LEAST_SHIFT:
                    drifted[name] = "higher" if found.z > 0 else "lower"
        if drifted:
            self._hold("features", f"drift in {listed(list(drifted), 3)}", self.plans[tested])
        return Drift(bool(drifted), drifted, int(self.plans["held"].sum()))

    def spot_checks(self) -> SpotChecks:
        """The latest ones are also counted alone, or good years would hide a month in which none was measured."""
        spots = self.ledger.spot_checks()
        spots = spots[~among(spots["key"], released(self.ledger, "spot checks"))]
        if self.plans["day"].notna().any():
            spots = spots[spots["day"] <= min(pd.Timestamp(clock.today() - _GRACE), self.plans["day"].max())]
        missing = ~among(spots["key"], self.ledger.measured() | self.results.measured)
        latest = (spots["day"] > spots["day"].max() - FRESH).to_numpy()
        alarm = too_many_missing(missing) or too_many_missing(missing[latest])
        if alarm:
            reason = f"an audit found no result for {missing.sum()} of {len(spots)} cleared spot checks"
            covers = spots["key"][missing].tolist()
            self.holds.append(Hold(machine=None, reason=reason, check="spot checks", covers=covers))
        every_plan = any(all(last.spot_check) for last in self.ledger.of_kind(Listed)[-1:])
        recent = self.ledger.listings[self.ledger.listings["day"] > pd.Timestamp(clock.today() - FRESH)]
        watched = (recent["spot_check"] & recent["cleared"]).any() or (
            self.plans["cleared"] & (pd.Series(self.results.days) >= recent["day"].min())
        ).any()
        unseen = 0 if watched else int((recent["skipped"] & recent["first"]).sum())
        return SpotChecks(alarm, len(spots), spots["id"][missing].tolist(), every_plan, unseen)

    def measurement(self) -> Setup:
        header = Table.from_frame(pd.DataFrame({self.model.target: [100]}), Path())  # all that format 1 kept
        ours = self.model.measurement or asdict(one_measurement(header, self.model.target))
        differences = [
            f"{name} {theirs}, where the model's is {ours[name]}"
            for name, theirs in asdict(self.results.measurement).items()
            if theirs and ours.get(name) and theirs != ours[name]
        ]
        plans = ~among(self.plans["result"], released(self.ledger, "measurement"))
        if alarm := bool(differences and plans.any()):
            self._hold("measurement", "; ".join(differences), self.plans[plans])
        return Setup(alarm, differences)
