"""Measured plans, ready to be split."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskfit.data.dates import times
from riskfit.data.features import Features, folded
from riskfit.data.grouping import case_codes, linked, lowest, plan_codes, plan_labels, row_ids
from riskfit.errors import InputError
from riskfit.plans import DELIVERY_FEATURES
from riskfit.plans.table import definitions_of
from riskfit.tables import Roles, Table, is_personal

SIMULATED_ID = "SIMULATED-"
MAX_ROWS, MAX_FEATURES = 500_000, 1_000
# A plan with a blank feature is always measured, so a patchier column costs more than it gives.
_MOST_BLANK = 0.2


@dataclass(frozen=True)
class Cohort:
    """Arrays have one entry a row. A plan may have several rows, such as one a beam."""

    table: Table
    roles: Roles
    features: Features
    measured: np.ndarray
    threshold: float
    ids: np.ndarray
    plans: np.ndarray  # codes: a plan fails if any of its rows does, and is skipped whole
    cases: (
        np.ndarray
    )  # codes of the parts of plans that triage is sure to see whole: calibration scores these
    units: np.ndarray  # codes that also join plans with identical features: these are never parted
    unbiased: np.ndarray  # measured whatever a model thought. Only these may calibrate or be tested
    always_measured: np.ndarray
    unmeasured: int  # rows of the file that had no result
    day_first: bool | None

    @classmethod
    def from_table(
        cls,
        table: Table,
        roles: Roles,
        threshold: float,
        *,
        unbiased: np.ndarray | bool = True,
        always_measured: np.ndarray | bool = False,
        keep_patchy: bool = False,
        day_first: bool | None = None,
    ) -> "Cohort":
        """The rows of `table` that have a result."""
        if len(table) > MAX_ROWS or len(roles.numeric) > MAX_FEATURES:
            raise InputError(
                f"{table.path} has {len(table):,} rows and {len(roles.numeric):,} numeric features; the limits "
                f"are {MAX_ROWS:,} and {MAX_FEATURES:,}. Keep the latest plans, or name the features to use."
            )
        measured = table.rates(roles.target)
        kept = np.isfinite(measured)
        if not kept.any():
            raise InputError(
                f"{table.path}: column '{roles.target}' is empty. Name the measured passing rate."
            )
        table = table.take(kept)
        roles = roles if keep_patchy else _without_patchy(table, roles)
        features = Features.read(table, roles.numeric, roles.categorical, strict=True)

        labels = [folded(table.text(roles.group))] if roles.group else []
        labels += [plan_labels(table, roles.id)] if roles.id else []
        codings = [plan_codes(each) for each in labels] or [np.arange(len(table))]
        plans = codings[0]
        # A blank ID may mean "as above", as under a merged cell. Counting too few plans is the safe error.
        runs = np.cumsum(labels[-1] != "") if labels else plans
        shown = roles.group if roles.group and not is_personal(roles.group) else roles.id
        return cls(
            table=table,
            roles=roles,
            features=features,
            measured=measured[kept],
            threshold=threshold,
            ids=row_ids(table, shown, plans),
            plans=plans,
            cases=plans if roles.group else case_codes(table, roles, plans, day_first),
            units=linked(*codings, runs, features.digests()),
            unbiased=lowest(np.broadcast_to(unbiased, kept.shape)[kept], plans),
            always_measured=np.broadcast_to(always_measured, kept.shape)[kept],
            unmeasured=int((~kept).sum()),
            day_first=day_first,
        )

    @cached_property
    def failing(self) -> np.ndarray:
        """Whether the row's plan fails."""
        return lowest(self.measured, self.plans) < self.threshold

    @cached_property
    def failing_case(self) -> np.ndarray:
        return lowest(self.measured, self.cases) < self.threshold

    @property
    def simulated(self) -> bool:
        """Told by the IDs, so that riskfit's example files stay labelled after a trip through a spreadsheet."""
        return self.ids[0].startswith(SIMULATED_ID)

    @property
    def strata(self) -> np.ndarray:
        return 2 * self.unbiased + self.failing

    @cached_property
    def fingerprint(self) -> str:
        parts = (self.features.digests(), self.measured, self.plans, self.unbiased)
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    def count_plans(self, rows: np.ndarray) -> int:
        return len(np.unique(self.plans[rows]))

    def text(self, column: str) -> np.ndarray:
        return self.table.text(column)

    def times(self, column: str | None) -> np.ndarray:
        return times(self.table, column or self.roles.date, self.day_first)

    def describe(self) -> str:
        everything = np.ones(len(self.measured), dtype=bool)
        plans = self.count_plans(everything)
        text = f"{plans:,} {'simulated ' * self.simulated}plans"
        text += f" in {len(everything):,} rows" * (plans < len(everything))
        text += (
            f", of which {self.count_plans(self.failing):,} fail ({self.roles.target} < {self.threshold:g})."
        )
        if self.unmeasured:
            text += f" Rows left out for having no result: {self.unmeasured:,}."
        if biased := self.count_plans(~self.unbiased):
            text += f" {biased:,} plans are no unbiased sample, so they only train."
        return text


def _without_patchy(table: Table, roles: Roles) -> Roles:
    blank = {name: np.isnan(table.numbers(name)).mean() for name in roles.numeric}
    blank |= {name: (table.text(name) == "").mean() for name in roles.categorical}
    patchy = {name: f"blank in over {_MOST_BLANK:.0%} of rows" for name in blank if blank[name] > _MOST_BLANK}
    if definitions_of(
        table
    ):  # these are blank for whole techniques, such as every arc, without a machine profile
        patchy |= {
            name: "blank for lack of a machine profile" for name in DELIVERY_FEATURES if blank.get(name)
        }
    if len(patchy) == len(blank):
        raise InputError(
            f"{table.path}: every feature is {patchy.popitem()[1]}. Fill them in, or drop those rows."
        )
    return replace(
        roles,
        numeric=[name for name in roles.numeric if name not in patchy],
        categorical=[name for name in roles.categorical if name not in patchy],
        set_aside=roles.set_aside | patchy,
    )
