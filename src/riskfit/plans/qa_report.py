"""What a join used and left out, in words. Rows are named by line, never by patient."""

import math
import statistics
from collections import defaultdict

import pandas as pd

from riskfit.plans.columns import LOG_ROLES, RATE_COLUMN
from riskfit.plans.qa_join import Joined, LeftOut
from riskfit.plans.qa_log import VERISOFT_PLAN, QaLog
from riskfit.tables.table import line_list

_LISTED = 50  # of each kind


def describe_join(joined: Joined, log: QaLog) -> list[str]:
    used = {role: ", ".join(map(log.table.find, log.columns[role])) for role in LOG_ROLES}
    lines = [
        f"Columns of the log: {'; '.join(f'{role} = {names}' for role, names in used.items() if names)}.",
        f"{RATE_COLUMN} is the worst of each plan's valid measurements, over beams and repeats alike.",
        *(f"warning: {warning}" for warning in joined.warnings),
    ]
    if log.other_rates:
        lines.append(f"Not used, though they look like lower passing rates: {', '.join(log.other_rates)}.")
    by_reason = defaultdict(list)
    for row in joined.left_out:
        by_reason[row.reason].append(row)
    for reason, rows in by_reason.items():
        lines.append(f"Left out {len(rows)} of {len(log.table)} log rows, {reason}:\n  {_listed(rows)}")
    if log.continued:
        lines.append(f"Taken to continue the row above, where they are blank: {line_list(log.continued)}.")
    if joined.left_out and log.columns["plan"] == VERISOFT_PLAN:
        lines.append(
            "VeriSoft's reports name no plan. Add a column with each plan's label (--plan-column) or its "
            "SOPInstanceUID (--uid-column), or type the label alone as the report's comment."
        )
    if any(len(rows) > _LISTED for rows in by_reason.values()):
        lines.append(f"Each list stops at {_LISTED}. --left-out FILE saves them whole.")
    if joined.unmeasured:
        lines.append(
            f"Plans with no result in the log: {len(joined.unmeasured)}. --left-out FILE lists them."
        )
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
