"""One measured passing rate for each plan: the worst of its valid measurements.

Measuring again until a plan passes hides failures, and so does a mean over beams. Taking the worst needs
neither a beam column nor a date column to be recognised.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from riskfit.plans.columns import (
    CRITERION_COLUMN,
    DATE_COLUMN,
    DETECTOR_COLUMN,
    RATE_COLUMN,
    SITE_COLUMN,
    SPOT_CHECK_COLUMN,
)
from riskfit.plans.measurement import one_measurement
from riskfit.plans.plan import Plan
from riskfit.plans.qa_log import Entry, QaLog
from riskfit.plans.qa_match import PlanIndex, Unmatched
from riskfit.plans.table import feature_frame


@dataclass(frozen=True)
class LeftOut:
    """A row of the log that is not used."""

    line: int
    rate: float  # NaN if it has none
    reason: str


@dataclass
class Joined:
    frame: pd.DataFrame  # the feature rows that have a measurement, with its columns
    left_out: list[LeftOut]  # by line
    measured: list[Plan]  # those in `frame`
    unmeasured: list[Plan]  # readable plans without a measurement
    warnings: list[str]


def join_log(plans: Sequence[Plan], log: QaLog, per_beam: bool = False) -> Joined:
    """With `per_beam`, each beam's row holds the rate of its plan."""
    index = PlanIndex(plans)
    matched, left_out = _match(index, log.entries())
    rows = sorted({entry.row for groups in matched.values() for found in groups.values() for entry in found})
    measurement = one_measurement(log.table.take(rows), log.columns["rate"][0], where=True)
    settings = {DETECTOR_COLUMN: measurement.detector, CRITERION_COLUMN: measurement.criterion}
    dates, spot_checks = log.dates(rows), log.spot_checks(rows)

    measured, results, warnings = [], [], []
    for place in sorted(matched):
        plan, groups = plans[place], matched[place]
        measured.append(replace(plan, groups={n: beams for n, beams in plan.groups.items() if n in groups}))
        warnings += _gaps(plan, groups)
        for number, beams in measured[-1].groups.items():
            found = groups[number]
            result: dict[str, float | str] = {RATE_COLUMN: min(entry.rate for entry in found)}
            if dates:
                result[DATE_COLUMN] = _earliest([dates[entry.row] for entry in found])
            if spot_checks:
                result[SPOT_CHECK_COLUMN] = _any([spot_checks[entry.row] for entry in found])
            if log.columns["site"]:
                result[SITE_COLUMN] = next((entry.site for entry in found if entry.site), "")
            result |= {name: value for name, value in settings.items() if value}
            results += [result] * (len(beams) if per_beam else 1)
    return Joined(
        frame=feature_frame(measured, per_beam).join(pd.DataFrame(results)),
        left_out=sorted(left_out, key=lambda row: row.line),
        measured=measured,
        unmeasured=[
            plan for n, plan in enumerate(plans) if not (plan.refusal or n in matched or n in index.copies)
        ],
        warnings=warnings,
    )


def _left_out(entry: Entry, reason: str) -> LeftOut:
    return LeftOut(entry.line, entry.rate, reason)


def _match(index: PlanIndex, entries: list[Entry]) -> tuple[dict[int, dict[int, list[Entry]]], list[LeftOut]]:
    """The valid rows by plan and fraction group, and the others."""
    matched: dict[int, dict[int, list[Entry]]] = defaultdict(dict)
    left_out = []
    for entry in entries:
        try:
            if not entry.gamma:
                raise Unmatched("its summary is not a gamma analysis")
            if math.isnan(entry.rate):
                raise Unmatched("no valid rate: blank, or an error code")
            place, groups = index.match(entry)
        except Unmatched as reason:
            left_out.append(_left_out(entry, str(reason)))
        else:
            for number in groups:
                matched[place].setdefault(number, []).append(entry)
    for place in list(matched):  # a label is unique only within a course
        found = {entry for rows in matched[place].values() for entry in rows}
        if len({entry.course for entry in found if entry.course and not entry.uid}) > 1:
            left_out += [_left_out(entry, "ambiguous: rows of two courses match one plan") for entry in found]
            del matched[place]
    return dict(matched), left_out


def _earliest(dates: list[np.datetime64]) -> str:
    return min((str(date.astype("datetime64[D]")) for date in dates if not np.isnat(date)), default="")


def _any(flags: list[float]) -> str:
    return "yes" if 1 in flags else "no" if 0 in flags else ""


def _gaps(plan: Plan, groups: dict[int, list[Entry]]) -> list[str]:
    gaps = [f"fraction group {n} has no measurement and was left out" for n in plan.groups if n not in groups]
    for number, found in groups.items():
        beams, planned = {entry.beam for entry in found}, len(plan.groups[number])
        if "" not in beams and len(beams) < planned:
            gaps.append(
                f"only {len(beams)} of {planned} beams have a valid result; the worst of those is used"
            )
    return [f"{plan}: {gap}" for gap in gaps]
