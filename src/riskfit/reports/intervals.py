"""The terminal summary and the HTML report of a run that predicts intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from tabulate import tabulate

from riskfit.reports.page import BLUE, GREY, MOST_NAMED, RED, plot, render
from riskfit.reports.study import Study, figure, paragraphs, with_sd

_SHOWN = ("sensitivity", "specificity", "reduction", "coverage", "coverage_failing", "width")
_MOST_DRAWN = 150


def headline(study: Study, names: tuple[str, ...] = (*_SHOWN, "mse")) -> list[list[str]]:
    metrics = study.metrics
    hindsight = ["retrospective"] * ("sensitivity" in metrics)
    names += tuple(
        name for name in metrics if name.startswith(("worst_group", "tuning_")) and not name.endswith("_sd")
    )
    names += ("mean_loss",) * (
        study.evaluation.risk.of_skips
        and study.certificate.bound is not None
        and not study.certificate.miss_bound
    )
    rows = [
        [name, *with_sd(metrics, name), *(figure(metrics.get(f"{kind}_{name}")) for kind in hindsight)]
        for name in names
        if name in metrics
    ]
    return [["metric", "mean", "sd", *hindsight], *rows]


def cells(heading: str | None, figures: pd.DataFrame) -> list[list[str]]:
    """A header and the first lines. A count may be a mean over repeats, or a sum of plausibilities."""

    def cell(name: object, value: float) -> str:
        return (
            f"{value:,.{int(value < 100)}f}".removesuffix(".0")
            if name in ("rows", "failing")
            else figure(value)
        )

    lines = figures[:MOST_NAMED].iterrows()
    body = ([str(label) or "(blank)", *(cell(*item) for item in line.items())] for label, line in lines)
    return [[heading or "", *figures], *body]


def least_covered(count: int) -> str:
    return (
        f"The {MOST_NAMED} least covered of {count:,}."
        if count > MOST_NAMED
        else "The least covered come first."
    )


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
        return render(
            "intervals.html",
            report=self,
            study=self.study,
            headline=headline(self.study),
            intervals=self._draw_intervals(),
            curves=draw_curves(self.study.curves),
        )

    @property
    def breakdowns(self) -> list[tuple[str, str, list[list[str]]]]:
        """A heading, a note and a table of coverage and width: by group, and by band of width."""
        evaluation, by, found = self.study.evaluation, self.study.predictor.by, []
        lines = evaluation.tested
        if "group" in lines:
            groups = evaluation.breakdown(lines, lines["group"]).sort_values("coverage")
            found.append((f"By {by}", least_covered(len(groups)), self._table(by, groups)))
        if evaluation.gives_interval and len(bands := evaluation.by_width(lines)) > 1:
            bands.index = [f"{number} of {len(bands)}" for number in range(1, len(bands) + 1)]
            note = "From the narrowest intervals to the widest. Coverage within a band is not guaranteed."
            found.append(("By width", note, self._table("band", bands)))
        return found

    def _table(self, heading: str | None, figures: pd.DataFrame) -> list[list[str]]:
        evaluation = self.study.evaluation
        if evaluation.risk.threshold is None:
            figures = figures[["rows", "coverage", "width"]]
        return cells(
            heading, figures if evaluation.gives_interval else figures.drop(columns=["coverage", "width"])
        )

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
            finite = np.isfinite(lines["width"]) & self.study.evaluation.gives_interval
            axes.vlines(
                places[finite],
                lines["lower"][finite],
                lines["upper"][finite],
                color=BLUE,
                alpha=0.35,
                label="interval" * int(finite.any()),
            )
            axes.plot(places, lines["predicted"], color=BLUE, linewidth=1, label="predicted")
            axes.plot(places[~missed], lines["measured"][~missed], ".", color=GREY, label="measured")
            axes.plot(
                places[missed], lines["measured"][missed], "x", color=RED, label="outside" * int(missed.any())
            )
            if threshold is not None:
                axes.axhline(threshold, color="black", linewidth=0.8, linestyle=":", label="threshold")
            axes.set(xlabel="test rows, by prediction", ylabel="target")
            axes.legend()
        return drawing.uri
