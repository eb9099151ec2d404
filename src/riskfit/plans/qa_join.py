"""One measured passing rate for each plan: its first valid measurement, and its worst beam."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from riskfit.plans.columns import DATE_COLUMN, RATE_COLUMN, SPOT_CHECK_COLUMN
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
    unmeasured: list[Plan]  # readable plans without a measurement
    warnings: list[str]


def join_log(plans: Sequence[Plan], log: QaLog, per_beam: bool = False) -> Joined:
    """With `per_beam`, each beam's row holds the rate of its plan."""
    index = PlanIndex(plans)
    matched, left_out = _match(index, log.entries())
    entries = {
        entry.row: entry for groups in matched.values() for found in groups.values() for entry in found
    }
    rows = sorted(entries)
    log.check_one_criterion(rows)
    dates, spot_checks = log.dates(rows), log.spot_checks(rows)

    measured, results, warnings = [], [], []
    counted: set[int] = set()
    for place in sorted(matched):
        plan, groups = plans[place], matched[place]
        measured.append(replace(plan, groups={n: beams for n, beams in plan.groups.items() if n in groups}))
        warnings += _gaps(plan, groups)
        for number, beams in measured[-1].groups.items():
            firsts = _first_measurements(number, groups, dates)
            counted.update(entry.row for entry in firsts)
            rate = min(entry.rate for entry in firsts)
            result: dict[str, float | str] = {RATE_COLUMN: rate}
            if dates:
                result[DATE_COLUMN] = _earliest([dates[entry.row] for entry in firsts])
            elif min(entry.rate for entry in groups[number]) < rate:
                warnings.append(f"{plan}: a later row is lower; if it is another beam, give --beam-column")
            if spot_checks:
                result[SPOT_CHECK_COLUMN] = _any([spot_checks[entry.row] for entry in groups[number]])
            results += [result] * (len(beams) if per_beam else 1)
    left_out += [_left_out(entries[row], "a repeat of a measurement") for row in rows if row not in counted]
    return Joined(
        frame=feature_frame(measured, per_beam).join(pd.DataFrame(results)),
        left_out=sorted(left_out, key=lambda row: row.line),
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
            if entry.summary and "gamma" not in entry.summary:
                raise Unmatched("its summary is not a gamma analysis")
            if math.isnan(entry.rate):
                raise Unmatched("no valid rate: blank, text, 0, an error code, or not on the others' scale")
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


def _first_measurements(
    number: int, groups: dict[int, list[Entry]], dates: dict[int, np.datetime64]
) -> list[Entry]:
    """The rows that count for a fraction group. Where the first can't be told, the worst does."""
    by_beam = defaultdict(list)
    for entry in groups[number]:
        by_beam[entry.beam].append(entry)
    firsts = []
    for beam, found in by_beam.items():
        shared = any(entry in groups[other] for other in groups if other != number for entry in found)
        if shared and not beam:  # a later row may be of another fraction group, and no repeat
            candidates = found
        elif dates:
            moments = np.array([dates[entry.row] for entry in found])
            later = moments > np.fmin.reduce(moments)  # never true of a blank date
            candidates = [entry for entry, is_later in zip(found, later, strict=True) if not is_later]
        else:
            candidates = found[:1]
        firsts.append(min(candidates, key=lambda entry: entry.rate))
    return firsts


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
