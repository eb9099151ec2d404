"""What `fit` says of the model that it saves: the report that a committee signs, and the files beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskfit.clinic import breakdowns
from riskfit.clinic.bounds import LEAST_MEASURED, Rank
from riskfit.clinic.cutoffs import Cutoffs, sole_machines
from riskfit.clinic.ledger import Hold
from riskfit.clinic.model import Model
from riskfit.clinic.report import TriageReport
from riskfit.clinic.trials import Replay, other_routes
from riskfit.data.dates import last_day
from riskfit.experiment.settings import Settings
from riskfit.models.risks import in_hundred
from riskfit.reports.study import paragraphs

NOT_CURED = "Fitting again removes no cause, and plans from before a change give no bound for those after it."
_UNTIL_REVIEW = timedelta(days=365)
_LEAST_DAYS = 28  # of plans, to tell how many a year has


@dataclass(frozen=True)
class ModelReport(TriageReport):
    model: Model
    settings: Settings  # as they were before `with_bounds`
    cutoffs: Cutoffs
    machines: np.ndarray | None  # each row's
    latest: pd.DataFrame | None  # the latest plans, judged by a model of the earlier ones
    holds: Sequence[Hold] = ()  # inherited

    def metrics(self) -> dict[str, float | bool | None]:
        certificate, bounds = self.model.certificate, self.model.bounds
        figures = dict(self.study.evaluation.figures)
        if self.model.shortfall:  # measuring every plan is no merit of the model's
            figures |= dict.fromkeys((name for name in figures if "sensitivity" in name), np.nan)
        own, overall = [_bound(rank) for rank in bounds.machines.values()], _bound(bounds.all_plans)
        return figures | {
            "miss_bound": certificate.miss_bound,
            "certified": certificate.certified,
            "worst_machine_bound": max((bound or 1 for bound in own), default=None),
            "action_limit_bound": _bound(bounds.below_limit),
            "per_1000_bound": overall and 1000 * overall,
        }

    def savings(self, subject: str = "This model") -> str:
        if self.model.shortfall:
            return f"{subject} saves no measurements: it is not certified, so it sends every plan to measurement."
        return super().savings(subject)

    @cached_property
    def tradeoff(self) -> pd.DataFrame:
        if self.model.bounds.policy.rate:
            return pd.DataFrame()
        return Replay(self.study.evaluation, self.cutoffs).tradeoff(self.model.certificate.count)

    @cached_property
    def lead(self) -> list[str]:
        """The bounds, or else what is lacking and what other options would save."""
        model = self.model
        if not model.shortfall:
            said = [self._promise(), self._misses_a_year(), self._action_limit(), self._machines()]
            return list(filter(None, said))
        routes = other_routes(self.cohort, self.settings, model.bounds.policy, self.machines)
        return [
            f"It {model.shortfall}." if model.bounds.policy.rate else model.certificate.statement("plan"),
            *(
                f"{option} would save about {100 * share:.0f} in 100: {what}."
                for option, what, share in routes
                if share >= 0.005
            ),
        ]

    def _promise(self) -> str:
        certificate, law = self.model.certificate, self.model.bounds.all_plans.law
        if law is None:
            return certificate.statement("plan")
        text = (
            f"Of every 1,000 plans, at most {in_hundred(10 * law.miss_bound)} are expected to fail and be "
            f"skipped, and up to {in_hundred(10 * law.upper_limit())} could be (95% confidence). That rests on "
            f"{law.failing:,} plans, and on their going on failing as seldom. "
        )
        if certificate.miss_bound:
            return text + certificate.statement("plan")
        return text + "It may still miss most failing plans: too few have failed to bound that share."

    def _misses_a_year(self) -> str:
        plans, among_failing = self.plans, self.model.certificate.miss_bound
        most = _bound(self.model.bounds.all_plans) or 1
        if among_failing and self.model.certificate.certified:
            most = min(most, among_failing * plans["failing"].mean())
        yearly, missed = self._plans_a_year(), (plans["failing"] & plans["skipped"]).mean()
        count, noun = yearly or 1000, self.cohort.noun
        size = f"At {yearly:,.0f} {noun}s a year" if yearly else f"If there are 1,000 {noun}s a year"
        tests = f" The tests below point to {count * missed:.1f}." if plans["failing"].any() else ""
        return f"{size}, the bound allows {count * most:.1f} missed {noun}s a year on average.{tests}"

    def _plans_a_year(self) -> float | None:
        """From the time before triage, since the log then had every plan."""
        cohort, dates = self.cohort, self.cohort.dates
        if dates is None:
            return None
        dated = dates <= np.datetime64(last_day(dates))
        if (biased := dated & ~cohort.eligible).any():
            dated &= dates < dates[biased].min()
        days = dates[dated][np.unique(cohort.cases[dated], return_index=True)[1]].astype(int)
        # The inner nine tenths, so that a mistyped year does not stretch the period.
        span = np.ptp(np.quantile(days, [0.05, 0.95])) / 0.9 if len(days) else 0
        return float(f"{365 * len(days) / span:.2g}") if span >= _LEAST_DAYS else None

    def _action_limit(self) -> str:
        limit, law = self.model.action_limit, self.model.bounds.below_limit.law
        bad = self.plans[self.plans["measured"] < limit]
        count, missed = bad["case"].nunique(), bad["case"][bad["skipped"]].nunique()
        text = f"Below the action limit of {limit:g}: {count:,} {self.cohort.noun}{'s' * (count != 1)}"
        text += (
            f", of which {missed} {'was' if missed == 1 else 'were'} missed in any test." if count else "."
        )
        if law:
            return f"{text} At most {in_hundred(law.miss_bound)} in 100 such plans are expected to be missed."
        return f"{text} A bound of their own takes {self.model.certificate.needed} distinct ones."

    def _machines(self) -> str:
        bounds = self.model.bounds
        if not bounds.measured:
            why = (
                "they were declared matched"
                if self.model.machines
                else "the table names none (see --machine)"
            )
            return f"The bound is pooled over all machines, as {why}. One machine's share of misses may be far higher."
        if not bounds.small_machines:
            return ""
        return (
            f"A machine with under {LEAST_MEASURED} measured plans skips nothing. If the machines are matched, "
            "--pool-machines gives them all one cut-off."
        )

    @cached_property
    def by_machine(self) -> pd.DataFrame | None:
        """The tested plans' counts, with each machine's `bound` in words and its `cutoff`."""
        if self.machines is None:
            return None
        names = pd.Series(
            sole_machines(self.machines, self.cohort.cases)[self.plans["row"]], self.plans.index
        )
        bounds, cutoffs = self.model.bounds, self.model.cutoffs
        rows = breakdowns.by(self.plans, names)
        rows = rows.reindex(rows.index.union(list(bounds.measured)), fill_value=0)

        def bound(name: str) -> str:
            if self.model.shortfall or not name or name in bounds.small_machines:
                return "skips nothing"
            if law := bounds.machines.get(name, Rank()).law:
                return f"{in_hundred(law.miss_bound)}% (up to {in_hundred(law.upper_limit())}%)"
            return "none of its own" if bounds.measured else "pooled"

        own = [cutoffs.get(name, cutoffs[""]) if name else np.inf for name in rows.index]
        return rows.assign(bound=rows.index.map(bound), cutoff=own).rename({"": "(none, or several)"})

    def missed(self) -> pd.DataFrame:
        """The plans that any test missed, the worst first."""
        tests = pd.concat([self.plans.assign(latest=False), self.latest], ignore_index=True)
        tests = tests[tests["failing"] & tests["skipped"]]
        latest = tests["latest"].isna().groupby(tests["case"])
        plans = tests.groupby("case")[["id", "row", "measured"]].first()
        rows, dates = plans["row"].to_numpy(), self.cohort.dates
        plans = plans.assign(
            machine="" if self.machines is None else self.machines[rows],
            date="" if dates is None else np.where(np.isnat(dates[rows]), "", dates[rows].astype(str)),
            repeats_missed=latest.size() - latest.sum(),
            missed_among_latest=latest.any().map({True: "true", False: "false"}),
        )
        return plans.drop(columns="row").sort_values("measured", kind="stable")

    def text(self) -> str:
        rows = [] if self.by_machine is None or self.model.shortfall else self.by_machine.itertuples()
        machines = [
            f"  {row.Index}: missed {round(row.missed, 1):g} of {row.failing:g} failing in tests; bound: {row.bound}."
            for row in rows
        ]
        described = f"{paragraphs(self.cohort.describe())}\n{self.cohort.roles.describe()}"
        return f"{described}\n\n{paragraphs(self.savings(), *self.lead, *machines)}"

    def particulars(self) -> dict[str, Any]:
        model, latest, dates = self.model, self.latest, self.cohort.dates
        replay, bounded = Replay(self.study.evaluation, self.cutoffs), not model.shortfall
        since = None
        if latest is not None and dates is not None:
            since = pd.Series(dates[latest["row"]]).min().date()
        return {
            "model": model,
            "lead": [
                *(
                    f"It starts on hold for {hold.machine or 'all machines'}: {hold.reason}."
                    for hold in self.holds
                ),
                *[NOT_CURED] * bool(self.holds),
                *self.lead,
            ],
            "certified": bounded,
            "bounded": bounded,
            "action_limit": model.action_limit,
            "cutoffs": model.cutoffs.values()
            if not model.bounds.machines
            else [model.cutoffs[name] for name in model.bounds.machines],
            "rules": [str(rule) for rule in model.always_measure if self.cohort.table.has(rule.column)],
            "plain_limits": replay.plain_limits() if bounded else {},
            "latest": None
            if latest is None
            else breakdowns.by(latest, pd.Series("the latest", latest.index)),
            "since": since,
            "review": model.fitted_on + _UNTIL_REVIEW,
        }


def _bound(rank: Rank) -> float | None:
    return rank.law.miss_bound if rank.law else None
