"""The audit as a page, with a control chart for each machine and each site."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from riskfit.clinic import audit_text, clock
from riskfit.clinic.audit import Audit
from riskfit.clinic.cohort import SIMULATED_ID
from riskfit.clinic.holds import InForce
from riskfit.clinic.results import Results
from riskfit.data.features import folded
from riskfit.reports.page import BLUE, GREY, ORANGE, RED, plot, render

_BASELINE = 20  # the fewest results from which TG-218 sets limits
_MOST_CHARTS = 12  # of each kind


@dataclass(frozen=True)
class Limits:
    """An individuals chart's limits, by AAPM TG-218 (Miften et al. 2018), with a target of 100 and beta 6."""

    baseline: int  # results
    centre: float
    control: float
    action: float

    @classmethod
    def of(cls, rates: np.ndarray) -> "Limits | None":
        """From the earlier half of the results, so that a later drop does not widen its own limits."""
        if len(rates) < _BASELINE:
            return None
        first = rates[: max(_BASELINE, len(rates) // 2)]
        centre, moving_range = first.mean(), np.abs(np.diff(first)).mean()
        spread = 6 * np.sqrt(first.var(ddof=1) + (centre - 100) ** 2)
        return cls(len(first), centre, centre - 2.66 * moving_range, 100 - spread / 2)


@dataclass(frozen=True)
class Chart:
    name: str
    plans: int
    limits: Limits | None
    below: int  # the control limit
    uri: str


def audit_page(audit: Audit, results: Results, holds: list[InForce]) -> str:
    plans, threshold = results.plans, results.model.threshold
    sections = {}
    for column in ("machine", "site"):
        groups = [group for _, group in plans.groupby(folded(plans[column].to_numpy(object)))]
        if (plans[column] != "").any():
            shown = sorted(groups, key=len, reverse=True)[:_MOST_CHARTS]
            charts = [_chart(group[column].iloc[0] or "(blank)", group, threshold) for group in shown]
            sections[f"By {column}"] = sorted(charts, key=lambda chart: chart.name), len(groups) - len(shown)
    return render(
        Path(__file__).parent / "templates/audit.html",
        audit=audit,
        headline=audit_text.headline(audit),
        checks=audit_text.checks(audit),
        consequences=audit_text.consequences(audit, holds),
        held=bool(holds),
        sections=sections or {"All plans": ([_chart("", plans, threshold)], 0)},
        simulated=plans["id"].iloc[0].startswith(SIMULATED_ID),
        today=clock.today(),
    )


def _chart(name: str, plans: pd.DataFrame, threshold: float) -> Chart:
    rates, missed = plans["rate"].to_numpy(), plans["missed"].to_numpy()
    limits, dated = Limits.of(rates), plans["day"].notna().all() and plans["day"].nunique() > 2
    across = plans["day"].to_numpy() if dated else np.arange(1, len(rates) + 1)
    with plot(height=2.7) as drawing:
        axes = drawing.axes
        axes.plot(across[~missed], rates[~missed], ".", color=GREY, ms=4, rasterized=len(rates) > 2000)
        if missed.any():
            axes.plot(across[missed], rates[missed], "X", color=RED, ms=8, mew=0, label="missed")
        axes.axhline(threshold, color="black", linewidth=0.8, linestyle=":", label="threshold")
        if limits:
            axes.axhline(limits.centre, color=BLUE, linewidth=1, label="mean")
            axes.axhline(limits.control, color=ORANGE, linestyle="--", label="control")
            axes.axhline(limits.action, color=RED, linewidth=1, linestyle="-.", label="action")
        if dated:
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            axes.set_xlabel("measurement, in order")
        axes.set_ylabel("passing rate (%)")
        axes.legend()
    return Chart(name, len(rates), limits, int((rates < limits.control).sum()) if limits else 0, drawing.uri)
