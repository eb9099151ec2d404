"""Measured plans, ready to be split."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.clinic.plan_ids import case_codes, may_continue, plan_ids, plan_labels, row_ids
from riskfit.clinic.screening import screened
from riskfit.data.dataset import Dataset
from riskfit.data.dates import readable_dates
from riskfit.data.features import Features, check_size, folded
from riskfit.data.grouping import codes_of, linked, lowest
from riskfit.errors import InputError
from riskfit.plans.measurement import one_measurement
from riskfit.plans.verdicts import check_blank_rates
from riskfit.tables import Roles, Table, is_personal
from riskfit.tables.table import listed

SIMULATED_ID = "SIMULATED-"


@dataclass(frozen=True, kw_only=True)
class Cohort(Dataset):
    """A plan may have several rows, such as one a beam.

    `cases` are the rows that triage is sure to meet together, `units` also join plans with identical features,
    and the `eligible` plans were measured whatever a model thought.
    """

    table: Table
    inputs: Features
    roles: Roles
    threshold: float
    plans: np.ndarray  # codes: a plan fails if any of its rows does
    unmeasured: int  # rows of the file that had no result

    @classmethod
    def from_table(
        cls,
        table: Table,
        roles: Roles,
        threshold: float,
        *,
        unbiased: np.ndarray | bool = True,
        always_measured: np.ndarray | bool = False,
        given: bool = False,
        day_first: bool | None = None,
    ) -> "Cohort":
        """The rows of `table` that have a result, and the features that pass `screened`."""
        check_size(table, roles.numeric, roles.categorical)
        measured = table.rates(roles.target)
        kept = np.isfinite(measured)
        if not kept.any():
            raise InputError(
                f"{table.path}: column '{roles.target}' is empty. Name the measured passing rate."
            )
        one_measurement(table.without(roles.vouched), roles.target)
        check_blank_rates(table.without(roles.vouched), roles.target, measured)
        roles = screened(table, roles, measured, threshold)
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
        codings = [codes_of(each) for each in labels] or [np.arange(len(table))]
        plans = codings[0]
        # Counting too few plans is the safe error.
        column = roles.id or roles.group
        runs = np.cumsum(~may_continue(plan_ids(table, column))) if column else plans
        shown = roles.group if roles.group and not is_personal(roles.group) else roles.id
        ids = row_ids(table, shown, plans)
        cases = plans if roles.group else case_codes(table, roles, plans, day_first)
        return cls(
            title=table.path.name,
            table=table,
            roles=roles,
            inputs=features,
            targets=measured[kept],
            threshold=threshold,
            excess=threshold - measured[kept],
            ids=ids,
            plans=plans,
            cases=cases,
            case_column=roles.group or roles.id if cases.max() + 1 < len(cases) else None,
            units=linked(*codings, runs, runs if given else digests),
            eligible=lowest(np.broadcast_to(unbiased, kept.shape)[kept], plans),
            withheld=np.broadcast_to(always_measured, kept.shape)[kept],
            unmeasured=int((~kept).sum()),
            given=given,
            id_column=roles.id,
            date_column=roles.date,
            day_first=day_first,
            notes=roles.describe(),
            # Told by the IDs, so that riskfit's example files stay labelled after a trip through a spreadsheet.
            simulated=ids[0].startswith(SIMULATED_ID),
        )

    @cached_property
    def dates(self) -> np.ndarray | None:
        """Each row's day; None unless they can be read with certainty."""
        return readable_dates(self.table, self.roles.date, self.day_first)

    @property
    def noun(self) -> str:
        """What one of the `cases` is, and so what a report counts."""
        return "row" if self.cases.max() > self.plans.max() else "plan"

    def describe(self) -> str:
        count, failing, biased = (
            len(np.unique(self.cases[rows])) for rows in (slice(None), self.failing, ~self.eligible)
        )
        text = f"{count:,} {'simulated ' * self.simulated}{self.noun}s"
        if self.noun == "row":
            text += f" under {self.plans.max() + 1:,} IDs"
        elif count < len(self):
            text += f" in {len(self):,} rows"
        text += f", of which {failing:,} fail ({self.roles.target} < {self.threshold:g})."
        if self.noun == "row":
            text += (
                " Rows that share an ID and are not shown to be beams of one plan calibrate and are scored one "
                "by one, but a bound counts each ID once."
            )
        if self.unmeasured:
            text += f" Rows left out for having no result: {self.unmeasured:,}."
        if biased:
            text += f" {biased:,} {self.noun}s are no unbiased sample, so they only train."
        return text
