"""The terminal summary and the HTML report of a run that predicts intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from tabulate import tabulate

from riskfit.reports.page import BLUE, GREY, RED, plot, render
from riskfit.reports.study import Study, figure, paragraphs

_SHOWN = ("sensitivity", "specificity", "reduction", "coverage", "coverage_failing", "width")
_MOST_DRAWN, _MOST_LISTED = 150, 50


def headline(study: Study, names: tuple[str, ...] = (*_SHOWN, "mse")) -> list[list[str]]:
    metrics = study.metrics
    kinds = {"mean": "{}", "sd": "{}_sd"} | (
        {"retrospective": "retrospective_{}"} if "sensitivity" in metrics else {}
    )
    names += tuple(
        name for name in metrics if name.startswith(("worst_group", "tuning_")) and not name.endswith("_sd")
    )
    names += ("mean_loss",) * (
        study.evaluation.risk.of_skips
        and study.certificate.bound is not None
        and not study.certificate.miss_bound
    )
    rows = [
        [name, *(figure(metrics.get(key.format(name))) for key in kinds.values())]
        for name in names
        if name in metrics
    ]
    return [["metric", *kinds], *rows]


def draw_curves(curves: dict[str, list[float]]) -> str | None:
    if "loss" not in curves:
        return None
    with plot(height=2.8) as drawing:
        for name, label, colour in (("loss", "training", BLUE), ("val_loss", "validation", RED)):
            if name in curves:
                drawing.axes.plot(
                    range(1, len(curves[name]) + 1),
                    curves[name],
                    color=colour,
                    label=label,
                    marker="." * (len(curves[name]) < 50),
                )
        drawing.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        drawing.axes.set(xlabel="epoch", ylabel="loss")
        drawing.axes.legend()
    return drawing.uri


@dataclass(frozen=True)
class IntervalReport:
    study: Study

    @property
    def title(self) -> str:
        dataset, risk = self.study.dataset, self.study.evaluation.risk
        text = f"{len(dataset):,} {'simulated ' * dataset.simulated}rows of {dataset.title}"
        return (
            text
            if risk.threshold is None
            else f"{text}, of which {dataset.failing.sum():,} fail ({risk.fails} {risk.threshold:g})"
        )

    def text(self) -> str:
        study = self.study
        table = tabulate(headline(study), "firstrow", disable_numparse=True)
        return "\n\n".join(
            [
                f"{study.name}: {self.title}.\n{study.dataset.notes}".strip(),
                table,
                paragraphs(study.protocol, study.verdict),
            ]
        )

    def html(self) -> str:
        evaluation = self.study.evaluation
        lines = evaluation.tested
        widths = evaluation.by_width(lines)
        widths.index = [f"{number} of {len(widths)}" for number in range(1, len(widths) + 1)]
        return render(
            "intervals.html",
            study=self.study,
            title=self.title,
            headline=headline(self.study),
            intervals=self._draw_intervals(),
            by_width=self._table("band", widths) if evaluation.gives_interval and len(widths) > 1 else None,
            by_group=self._table(self.study.predictor.by, evaluation.breakdown(lines, lines["group"]))
            if "group" in lines
            else None,
            curves=draw_curves(self.study.curves),
        )

    def _table(self, heading: str | None, figures: pd.DataFrame) -> list[list[str]]:
        if self.study.evaluation.risk.threshold is None:
            figures = figures[["rows", "coverage", "width"]]
        cells = [
            [
                str(label) or "(blank)",
                *(
                    f"{value:,.0f}" if name in ("rows", "failing") else figure(value)
                    for name, value in line.items()
                ),
            ]
            for label, line in figures[:_MOST_LISTED].iterrows()
        ]
        return [[heading or "", *figures], *cells]

    def _draw_intervals(self) -> str:
        lines, threshold = self.study.evaluation.tested, self.study.evaluation.risk.threshold
        lines = lines[lines["repeat"] == 0].sort_values("predicted")
        lines = lines.iloc[np.linspace(0, len(lines) - 1, min(len(lines), _MOST_DRAWN)).astype(int)]
        places, missed = (
            np.arange(1, len(lines) + 1),
            (lines["covered"] < 1) & self.study.evaluation.gives_interval,
        )
        with plot() as drawing:
            axes = drawing.axes
            finite = np.isfinite(lines["width"])
            axes.vlines(
                places[finite],
                lines["lower"][finite],
                lines["upper"][finite],
                color=BLUE,
                alpha=0.35,
                label="interval",
            )
            axes.plot(places, lines["predicted"], color=BLUE, linewidth=1, label="predicted")
            axes.plot(places[~missed], lines["measured"][~missed], ".", color=GREY, label="measured")
            axes.plot(places[missed], lines["measured"][missed], "x", color=RED, label="outside")
            if threshold is not None:
                axes.axhline(threshold, color="black", linewidth=0.8, linestyle=":")
            axes.set(xlabel="test rows, by prediction", ylabel="target")
            axes.legend(
                loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1, handletextpad=0.4
            )
        return drawing.uri
