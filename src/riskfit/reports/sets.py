"""The terminal summary and the HTML report of a run that predicts sets."""

import math
import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator
from tabulate import tabulate

from riskfit.reports.page import BLUE, GREY, ORANGE, plot, render

MOST_NAMED = 30  # past this many classes, the plots number them and the table lists the least covered
MOST_ANNOTATED = 12


def _figure(value: float) -> str:
    return f"{value:.4f}" if math.isfinite(value) else "n/a"


@dataclass(frozen=True)
class SetReport:
    title: str
    notes: list[str]
    alpha: float
    promise: str
    warnings: list[str]
    names: list[str]
    groups: list[str]
    ambiguous: bool
    metrics: dict[str, float]
    details: dict[str, np.ndarray]  # `set_metrics` over all tested rows
    trials: pd.DataFrame  # coverage and aggregated_coverage for each member and repeat
    voted_trials: pd.DataFrame | None  # the same, had the voted labels calibrated
    losses: list[float]

    def text(self) -> str:
        tables = [self._headline(), *([self._by_group()] if self.groups else [])]
        remarks = [self.promise, *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n\n".join(
            [
                f"Prediction sets at alpha={self.alpha} on {self.title}",
                *(tabulate(rows, "firstrow", disable_numparse=True) for rows in tables),
                "\n".join(
                    textwrap.fill(line, 110)
                    for line in "\n".join([*self.notes, *remarks]).splitlines()
                    if line
                ),
            ]
        )

    def html(self) -> str:
        return render(
            "sets.html",
            report=self,
            headline=self._headline(),
            by_class=self._by_class(),
            by_group=self._by_group(),
            sizes=self._draw_sizes(),
            confusion=self._draw_confusion(),
            coverages=self._draw_coverages() if self.ambiguous else None,
            losses=self._draw_losses() if self.losses else None,
        )

    def _headline(self) -> list[list[str]]:
        coverages = {"coverage": "voted coverage", "aggregated_coverage": "aggregated coverage"}
        shown = {
            "accuracy": "accuracy",
            **(coverages if self.ambiguous else {"coverage": "coverage"}),
            "size": "set size",
        }
        rows = [
            [name, _figure(self.metrics[key]), _figure(self.metrics[f"{key}_sd"])]
            for key, name in shown.items()
        ]
        return [["metric", "mean", "sd"], *rows]

    def _by_class(self) -> list[list[str]]:
        coverage, size = self.details["class_coverage"], self.details["class_size"]
        shown = np.argsort(coverage, kind="stable")[:MOST_NAMED]
        return [
            ["class", "coverage", "set size"],
            *([self.names[k], _figure(coverage[k]), _figure(size[k])] for k in shown),
        ]

    def _by_group(self) -> list[list[str]]:
        figures = np.column_stack(
            [self.details[key] for key in ("group_coverage", "group_size", "miscoverage")]
        )
        header = ["group", "coverage", "set size", *(f"holds {name}" for name in self.groups)]
        return [header, *([name, *map(_figure, row)] for name, row in zip(self.groups, figures, strict=True))]

    def _ticks(self) -> tuple[range, list[str]]:
        step = 1 if len(self.names) <= MOST_NAMED else math.ceil(len(self.names) / 10)
        places = range(0, len(self.names), step)
        labels = [self.names[k] if step == 1 else str(k) for k in places]
        return places, [label if len(label) <= 20 else f"{label[:19]}…" for label in labels]

    def _slant(self) -> dict:
        crowded = max(map(len, self._ticks()[1])) * len(self._ticks()[1]) > 50
        return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}

    def _draw_sizes(self) -> str:
        with plot() as drawing:
            axes, sizes = drawing.axes, self.details["class_size"]
            if len(sizes) <= MOST_NAMED:
                axes.bar(range(len(sizes)), sizes, color=BLUE)
            else:
                axes.stairs(np.nan_to_num(sizes), np.arange(len(sizes) + 1) - 0.5, color=BLUE, fill=True)
            axes.axhline(self.metrics["size"], color=ORANGE, linestyle="--", label="all classes")
            axes.set_xticks(*self._ticks(), **self._slant())
            axes.set(xlabel="voted class" if self.ambiguous else "true class", ylabel="mean set size")
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1))
        return drawing.uri

    def _draw_confusion(self) -> str:
        percent = 100 * self.details["confusion"]
        with plot(7, 5.8) as drawing:
            axes = drawing.axes
            # A square-root scale, or the diagonal would wash out the rest.
            image = axes.imshow(percent, cmap="Blues", norm=PowerNorm(0.5, vmin=0))
            axes.figure.colorbar(image, label="% of all tested examples")
            axes.set_xticks(*self._ticks(), **self._slant())
            axes.set_yticks(*self._ticks())
            axes.set(xlabel="class in the set", ylabel="voted class" if self.ambiguous else "true class")
            if len(percent) <= MOST_ANNOTATED:
                for (row, column), value in np.ndenumerate(percent):
                    colour = "white" if value > 0.35 * percent.max() else "black"
                    axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, size=8)
        return drawing.uri

    def _draw_coverages(self) -> str:
        with plot() as drawing:
            axes = drawing.axes
            runs = [
                ("this run", self.trials, BLUE, "o"),
                ("calibrated on voted labels", self.voted_trials, ORANGE, "s"),
            ]
            for label, trials, colour, marker in runs:
                if trials is not None:
                    axes.scatter(
                        trials["coverage"],
                        trials["aggregated_coverage"],
                        c=colour,
                        marker=marker,
                        alpha=0.7,
                        label=label,
                    )
            axes.axhline(1 - self.alpha, color=GREY, linestyle="--", label="1 − α")
            axes.axvline(1 - self.alpha, color=GREY, linestyle="--")
            axes.set(xlabel="voted coverage", ylabel="aggregated coverage")
            axes.margins(0.1)
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return drawing.uri

    def _draw_losses(self) -> str:
        with plot(height=2.8) as drawing:
            drawing.axes.plot(range(1, len(self.losses) + 1), self.losses, color=BLUE, marker=".")
            drawing.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            drawing.axes.set(xlabel="epoch", ylabel="training loss")
        return drawing.uri
