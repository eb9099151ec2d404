"""One measured passing rate for each plan: the worst of its valid measurements.

Measuring again until a plan passes hides failures, and so does a mean over beams. Taking the worst needs
neither a beam column nor a date column to be recognised.
"""

import math
import re
from bisect import bisect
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

Matched = dict[int, dict[int, list[Entry]]]  # by plan and fraction group

_USUAL_THRESHOLD = 95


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
    matched, left_out, suspects = _match(index, log.entries(), log.totals())
    rows = sorted({entry.row for groups in matched.values() for entry in _entries(groups)})
    rate = log.columns["rate"][0]
    headings = np.flatnonzero(log.table.text(rate) == "").tolist()
    measurement = one_measurement(log.table.take(sorted({*rows, *headings})), rate, where=True)
    settings = {DETECTOR_COLUMN: measurement.detector, CRITERION_COLUMN: measurement.criterion}
    dates, spot_checks = log.dates(rows), log.spot_checks(rows)

    measured, results, warnings = [], [], []
    for place in sorted(matched):
        plan, groups = plans[place], matched[place]
        rates, doubt = _rates(groups, suspects.get(place, []))
        if doubt:
            warnings.append(f"{plan}: {doubt}. Correct or delete that row, or add the plan that it measured.")
        if any(map(math.isnan, rates.values())):
            plan = replace(plan, warnings=[*plan.warnings, doubt])
        measured.append(replace(plan, groups={n: beams for n, beams in plan.groups.items() if n in groups}))
        warnings += _gaps(plan, groups)
        for number, beams in measured[-1].groups.items():
            found = groups[number]
            result: dict[str, float | str] = {RATE_COLUMN: rates[number]}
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


def _entries(groups: dict[int, list[Entry]]) -> set[Entry]:
    return {entry for found in groups.values() for entry in found}


def _match(
    index: PlanIndex, entries: list[Entry], totals: dict[int, float]
) -> tuple[Matched, list[LeftOut], dict[int, list[LeftOut]]]:
    """The valid rows, the others, and for each plan those of the others that may yet be its own."""
    matched: Matched = defaultdict(dict)
    left_out: list[LeftOut] = []
    suspects: dict[int, list[LeftOut]] = defaultdict(list)
    owners: list[set[int]] = [set()]  # the plans that each row may be of, after a blank for the header

    def leave_out(line: int, rate: float, reason: str, places: set[int]) -> None:
        left_out.append(LeftOut(line, rate, reason))
        for place in places:
            suspects[place].append(left_out[-1])

    above = None
    for entry in entries:
        numbered = re.search(r"\d", entry.uid + entry.patient)
        places = index.related(entry) or (set() if numbered else owners[-1])
        # One word for both patient and plan, which is nobody's ID, says "ditto" in some language.
        cells = [*filter(None, (entry.uid, entry.patient)), *entry.plan_names]
        if above and len(cells) > 1 and len(set(cells)) == 1 and not (numbered or index.related(entry)):
            entry = replace(entry, uid=above.uid, patient=above.patient, plan_names=above.plan_names)
        above = entry
        try:
            if not entry.gamma:
                raise Unmatched("its summary is not a gamma analysis")
            if math.isnan(entry.rate):
                raise Unmatched("no valid rate: blank, or an error code")
            place, groups = index.match(entry)
        except Unmatched as reason:
            leave_out(entry.line, entry.rate, str(reason), places if entry.gamma else set())
        else:
            places = {place}
            for number in groups:
                matched[place].setdefault(number, []).append(entry)
        owners.append(places)
    lines = [entry.line for entry in entries]
    for line, rate in totals.items():
        leave_out(line, rate, "a summary row", owners[bisect(lines, line)])
    for place in list(matched):  # a label is unique only within a course
        if len({entry.course for entry in _entries(matched[place]) if entry.course and not entry.uid}) > 1:
            for entry in _entries(matched.pop(place)):
                leave_out(entry.line, entry.rate, "ambiguous: rows of two courses match one plan", set())
    return dict(matched), left_out, suspects


def _rates(groups: dict[int, list[Entry]], suspects: list[LeftOut]) -> tuple[dict[int, float], str]:
    """A plan's rate for each fraction group, never above that of a row which may be its own, and any doubt.

    Such a rate is withheld. Where the plan fails anyway that would lose a failure, so the lower rate counts.
    """
    rates = {number: min(entry.rate for entry in found) for number, found in groups.items()}
    if not (lower := [row for row in suspects if row.rate < max(rates.values())]):
        return rates, ""
    worst = min(lower, key=lambda row: row.rate)
    doubt = f"the log's line {worst.line} is lower ({worst.rate:g}) and may be this plan's, so"
    if min(rates.values()) < _USUAL_THRESHOLD:
        return {number: min(rate, worst.rate) for number, rate in rates.items()}, f"{doubt} it counts"
    return dict.fromkeys(rates, math.nan), f"{doubt} its rate is left blank"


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
