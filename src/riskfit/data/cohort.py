"""Measured plans, ready to be split."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.data.dates import times
from riskfit.data.features import Features, folded
from riskfit.data.grouping import (
    case_codes,
    linked,
    lowest,
    may_continue,
    plan_codes,
    plan_ids,
    plan_labels,
    row_ids,
)
from riskfit.data.screening import screened
from riskfit.errors import InputError
from riskfit.plans.measurement import one_measurement
from riskfit.tables import Roles, Table, is_personal
from riskfit.tables.table import listed

SIMULATED_ID = "SIMULATED-"
MAX_ROWS, MAX_FEATURES = 500_000, 1_000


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
    cases: np.ndarray  # codes of the rows that triage is sure to meet together: calibration scores these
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
        """The rows of `table` that have a result, and the features that pass `screened`."""
        inputs = len(roles.numeric) + sum(len(set(folded(table.text(name)))) for name in roles.categorical)
        if len(table) > MAX_ROWS or inputs > MAX_FEATURES:
            raise InputError(
                f"{table.path} has {len(table):,} rows and {inputs:,} features, counting each value of a text "
                f"column as one; the limits are {MAX_ROWS:,} and {MAX_FEATURES:,}. Keep the latest plans, or "
                "name the features to use."
            )
        measured = table.rates(roles.target)
        kept = np.isfinite(measured)
        if not kept.any():
            raise InputError(
                f"{table.path}: column '{roles.target}' is empty. Name the measured passing rate."
            )
        one_measurement(table, roles.target)
        roles = screened(table, roles, measured, threshold, keep_patchy)
        table = table.take(kept)
        features = Features.read(table, roles.numeric, roles.categorical, strict=True)
        digests = features.digests()
        if len(table) > 1 and (digests == digests[0]).all():
            raise InputError(
                f"{table.path}: every plan has the same {listed(roles.numeric + roles.categorical, 5)}, so "
                "nothing tells plans apart. Add features that vary, such as those from riskfit features."
            )

        labels = [folded(plan_ids(table, roles.group))] if roles.group else []
        labels += [plan_labels(table, roles.id)] if roles.id else []
        codings = [plan_codes(each) for each in labels] or [np.arange(len(table))]
        plans = codings[0]
        # Counting too few plans is the safe error.
        column = roles.id or roles.group
        runs = np.cumsum(~may_continue(plan_ids(table, column))) if column else plans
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
            units=linked(*codings, runs, digests),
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
        if self.cases.max() > self.plans.max():
            text += " Rows that share an ID and are not shown to be beams of one plan calibrate one by one."
        if self.unmeasured:
            text += f" Rows left out for having no result: {self.unmeasured:,}."
        if biased := self.count_plans(~self.unbiased):
            text += f" {biased:,} plans are no unbiased sample, so they only train."
        return text
