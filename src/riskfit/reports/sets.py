"""The terminal summary and the HTML report of a run that predicts sets."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import PowerNorm
from tabulate import tabulate

from riskfit.reports.intervals import draw_curves
from riskfit.reports.page import BLUE, GREY, ORANGE, plot, render
from riskfit.reports.study import Study, figure, paragraphs

MOST_NAMED = 30  # past this many classes, the plots number them and the table lists the least covered
MOST_ANNOTATED = 12


def _figure(value: float) -> str:
    return figure(value, 4)


@dataclass(frozen=True)
class SetReport:
    study: Study

    @property
    def names(self) -> list[str]:
        return self.study.evaluation.names

    @property
    def details(self) -> dict[str, np.ndarray]:
        return self.study.evaluation.details

    @property
    def ambiguous(self) -> bool:
        return self.study.dataset.targets.ndim == 2 and not self.study.evaluation.multilabel

    def text(self) -> str:
        study = self.study
        tables = [self._headline(), *([self._class_groups()] if study.evaluation.class_groups else [])]
        return "\n\n".join(
            [
                f"{study.name}: prediction sets at alpha={study.certificate.alpha} on {study.dataset.title}",
                *(tabulate(rows, "firstrow", disable_numparse=True) for rows in tables),
                f"{study.dataset.notes}\n{paragraphs(study.protocol, study.verdict)}".strip(),
            ]
        )

    def html(self) -> str:
        return render(
            "sets.html",
            study=self.study,
            headline=self._headline(),
            by_group=self._by_group(),
            by_class=self._by_class(),
            class_groups=self._class_groups() if self.study.evaluation.class_groups else [],
            sizes=self._draw_sizes(),
            confusion=self._draw_confusion() if "confusion" in self.details else None,
            coverages=self._draw_coverages() if self.ambiguous else None,
            curves=draw_curves(self.study.curves),
        )

    def _headline(self) -> list[list[str]]:
        metrics, coverages = self.study.metrics, {"coverage": "coverage"}
        if self.ambiguous:
            coverages = {"coverage": "voted coverage", "aggregated_coverage": "aggregated coverage"}
        elif self.study.evaluation.multilabel:
            coverages = {"false_negatives": "false negatives", "coverage": "sets with every true label"}
        shown = {"accuracy": "accuracy", **coverages, "size": "set size", "empty": "empty sets"}
        shown |= {
            key: key for key in ("worst_group_coverage", "tuning_accuracy", "tuning_size") if key in metrics
        }
        rows = [
            [name, _figure(metrics[key]), figure(metrics.get(f"{key}_sd"), 4)] for key, name in shown.items()
        ]
        return [["metric", "mean", "sd"], *rows]

    def _by_group(self) -> list[list[str]] | None:
        lines = self.study.evaluation.tested
        if "group" not in lines:
            return None
        groups = lines.groupby("group").agg(
            rows=("row", "nunique"), coverage=("aggregated_coverage", "mean"), size=("size", "mean")
        )
        cells = (
            [str(name) or "(blank)", f"{rows:,}", *map(_figure, rest)]
            for name, rows, *rest in groups.nsmallest(MOST_NAMED, "coverage").itertuples()
        )
        return [[self.study.predictor.by or "", "rows", "coverage", "set size"], *cells]

    def _by_class(self) -> list[list[str]]:
        coverage, size = self.details["class_coverage"], self.details["class_size"]
        shown = np.argsort(coverage, kind="stable")[:MOST_NAMED]
        return [
            ["class", "coverage", "set size"],
            *([self.names[k], _figure(coverage[k]), _figure(size[k])] for k in shown),
        ]

    def _class_groups(self) -> list[list[str]]:
        groups = list(self.study.evaluation.class_groups)
        figures = np.column_stack(
            [self.details[key] for key in ("group_coverage", "group_size", "miscoverage")]
        )
        header = ["group", "coverage", "set size", *(f"holds {name}" for name in groups)]
        return [header, *([name, *map(_figure, row)] for name, row in zip(groups, figures, strict=True))]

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
            axes.axhline(self.study.metrics["size"], color=ORANGE, linestyle="--", label="all classes")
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
            trials = self.study.evaluation.trials
            axes.scatter(
                trials["coverage"], trials["aggregated_coverage"], c=BLUE, alpha=0.7, label="this run"
            )
            axes.axhline(1 - self.study.certificate.alpha, color=GREY, linestyle="--", label="1 − α")
            axes.axvline(1 - self.study.certificate.alpha, color=GREY, linestyle="--")
            axes.set(xlabel="voted coverage", ylabel="aggregated coverage")
            axes.margins(0.1)
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return drawing.uri
