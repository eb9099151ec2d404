"""The plots of the triage report. Each function returns an image for `<img src>`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from riskfit.clinic.breakdowns import Timeline
from riskfit.reports.page import BLUE, GREY, ORANGE, RED, plot

_OUTCOMES = [  # label, failing, skipped, style
    ("passed, skipped", False, True, {"color": BLUE, "marker": "o", "markersize": 3, "alpha": 0.5}),
    ("passed, measured", False, False, {"color": GREY, "marker": "o", "markersize": 3, "alpha": 0.6}),
    ("failed, caught", True, False, {"color": ORANGE, "marker": "s", "markersize": 4.5}),
    ("failed, missed", True, True, {"color": RED, "marker": "X", "markersize": 8}),
]


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, columnspacing=1, handletextpad=0.4)


def _outcomes(axes: Axes, plans: pd.DataFrame, across: str, threshold: float) -> None:
    """Measured results of the first repeat, by what became of the plan."""
    plans = plans[plans["repeat"] == plans["repeat"].min()]
    for label, failing, skipped, style in _OUTCOMES:
        part = plans[(plans["failing"] == failing) & (plans["skipped"] == skipped)]
        options: dict = {"label": label, "rasterized": len(plans) > 2000, "markeredgewidth": 0, **style}
        axes.plot(part[across], part["measured"], linestyle="", **options)
    axes.axhline(threshold, color="black", linewidth=0.8, linestyle=":")
    axes.set_ylabel("measured passing rate (%)")


def scores(plans: pd.DataFrame, threshold: float, cutoffs: list[float]) -> str:
    with plot(height=4.2) as drawing:
        # A few very unusual plans would squeeze the rest into a corner.
        floor = plans["score"].quantile(0.02) - 2 * (plans["score"].median() - plans["score"].quantile(0.02))
        _outcomes(drawing.axes, plans.assign(score=plans["score"].clip(lower=floor)), "score", threshold)
        for place, cutoff in enumerate(cutoffs):
            drawing.axes.axvline(cutoff, color="black", linewidth=1, label=None if place else "cut-off")
        drawing.axes.set_xlabel("score (higher is safer)")
        _legend(drawing.axes)
    return drawing.uri


def over_time(timeline: Timeline, threshold: float) -> str:
    with plot(height=3.4) as drawing:
        axes = drawing.axes
        _outcomes(axes, timeline.plans, "when", threshold)
        if timeline.column:
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set_xlabel(timeline.column or "row of the table")
        _legend(axes)
    return drawing.uri


def tradeoff(curve: pd.DataFrame, alpha: float) -> str:
    with plot() as drawing:
        axes, steps = drawing.axes, curve.drop_duplicates(["miss_bound", "saved"])
        axes.plot(steps["miss_bound"], steps["saved"], "o-", color=BLUE, markersize=4, label="expected")
        axes.plot(steps["upper_limit"], steps["saved"], ".--", color=ORANGE, label="95% upper limit")
        axes.axvline(alpha, color=GREY, linewidth=1, label=f"alpha = {alpha:g}")
        axes.set(xlabel="failing plans missed, at most", ylabel="measurements saved", ylim=(0, 1))
        axes.set_xlim(left=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        _legend(axes)
    return drawing.uri


def _shortened(name: str) -> str:
    """Long names of one family often differ only at the end."""
    return name if len(name) <= 28 else f"{name[:14]}…{name[-13:]}"


def drivers(features: pd.DataFrame) -> str:
    kinds = {-1: ("higher is riskier", ORANGE), 1: ("lower is riskier", BLUE), 0: ("a category", GREY)}
    with plot(height=1.2 + 0.24 * len(features)) as drawing:
        axes, places = drawing.axes, np.arange(len(features))
        for sign, (label, colour) in kinds.items():
            if (chosen := np.sign(features["slope"]) == sign).any():
                axes.barh(places[chosen], features["size"][chosen], color=colour, label=label)
        axes.set_yticks(places, [_shortened(name) for name in features.index])
        axes.invert_yaxis()
        axes.set_xlabel("typical effect (points)")
        _legend(axes)
    return drawing.uri
