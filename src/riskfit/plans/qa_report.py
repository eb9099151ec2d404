"""What a join used and left out, in words. Rows are named by line, never by patient."""

import math
import statistics
from collections import defaultdict

import pandas as pd

from riskfit.plans.columns import LOG_ROLES, RATE_COLUMN
from riskfit.plans.qa_join import Joined, LeftOut
from riskfit.plans.qa_log import QaLog

_LISTED = 50  # of each kind


def describe_join(joined: Joined, log: QaLog) -> list[str]:
    used = {role: ", ".join(map(log.table.find, log.columns[role])) for role in LOG_ROLES}
    order = "by date" if used["date"] else "in the log's order, as it has no date of measurement"
    lines = [
        f"Columns of the log: {'; '.join(f'{role} = {names}' for role, names in used.items() if names)}.",
        f"{RATE_COLUMN} is each plan's first valid measurement ({order}), and its worst beam.",
        *(f"warning: {warning}" for warning in joined.warnings),
    ]
    by_reason = defaultdict(list)
    for row in joined.left_out:
        by_reason[row.reason].append(row)
    for reason, rows in by_reason.items():
        lines.append(f"Left out {len(rows)} of {len(log.table)} log rows, {reason}:\n  {_listed(rows)}")
    if joined.unmeasured:
        lines.append(f"Plans left out for want of a measurement: {len(joined.unmeasured)}.")
        lines += [f"  {plan}" for plan in joined.unmeasured[:_LISTED]]
    if len(joined.unmeasured) > _LISTED or any(len(rows) > _LISTED for rows in by_reason.values()):
        lines.append(f"Each list stops at {_LISTED}. --left-out FILE saves them whole.")
    return lines


def _listed(rows: list[LeftOut]) -> str:
    """Lowest rates first: failures that are lost matter most."""
    rated = sorted((row for row in rows if not math.isnan(row.rate)), key=lambda row: row.rate)
    names = [f"line {row.line} (rate {row.rate:g})" for row in rated]
    names += [f"line {row.line}" for row in rows if math.isnan(row.rate)]
    median = f"; median rate {statistics.median(row.rate for row in rated):g}" if len(rated) > 2 else ""
    return ", ".join(names[:_LISTED]) + median


def left_out_frame(joined: Joined) -> pd.DataFrame:
    """A row for each log row and each plan that was left out."""
    rows: list[tuple] = [(row.line, row.rate, "", "", "", row.reason) for row in joined.left_out]
    rows += [(None, None, plan.id, plan.file, plan.label, "no measurement") for plan in joined.unmeasured]
    frame = pd.DataFrame(rows, columns=["log_line", RATE_COLUMN, "id", "file", "label", "reason"])
    return frame.astype({"log_line": "Int64"})
