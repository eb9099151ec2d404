"""The terminal summary and the HTML report of a run that predicts sets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from tabulate import tabulate

from riskfit.reports.intervals import cells, draw_curves, least_covered
from riskfit.reports.page import BLUE, GREY, MOST_NAMED, ORANGE, name_classes, plot, render
from riskfit.reports.study import Study, figure, paragraphs, with_sd

MOST_ANNOTATED = 10  # classes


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
            report=self,
            study=self.study,
            headline=self._headline(),
            class_groups=self._class_groups() if self.study.evaluation.class_groups else [],
            sizes=self._draw_sizes(),
            confusion=self._draw_confusion()
            if "confusion" in self.details and not self.study.evaluation.multilabel
            else None,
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
        return [["metric", "mean", "sd"], *([name, *with_sd(metrics, key, 4)] for key, name in shown.items())]

    @property
    def breakdowns(self) -> list[tuple[str, str, list[list[str]]]]:
        """A heading, a note and a table: by group and by class. Coverage is of the kind that is promised."""
        evaluation, by, found = self.study.evaluation, self.study.predictor.by, []
        kind = (
            "aggregated coverage"
            if self.ambiguous
            else "labels held"
            if evaluation.multilabel
            else "coverage"
        )
        columns = {"rows": "rows", "coverage": kind, "size": "set size", "empty": "empty sets"}

        def add(heading: str | None, figures: pd.DataFrame, note: str = "") -> None:
            figures = figures.sort_values(["coverage", "rows"], ascending=[True, False])
            table = cells(heading, figures[list(columns)].rename(columns=columns))
            found.append((f"By {heading}", f"{least_covered(len(figures))} {note}", table))

        if "group" in evaluation.tested:
            groups = evaluation.tested.groupby("group")
            means = groups[["aggregated_coverage", "size", "empty"]].mean()
            add(by, means.assign(rows=groups["row"].nunique(), coverage=means["aggregated_coverage"]))
        classes = evaluation.by_class.set_axis(self.names)
        note = "A row counts towards each class by its plausibility. " * self.ambiguous
        if untested := int((classes["rows"] == 0).sum()):
            note += f"No tested row has any of the other {untested:,}."
        add("class", classes[classes["rows"] > 0], note)
        return found

    def _class_groups(self) -> list[list[str]]:
        groups = list(self.study.evaluation.class_groups)
        figures = np.column_stack(
            [self.details[key] for key in ("group_coverage", "group_size", "miscoverage")]
        )
        header = [
            "group",
            "voted " * self.ambiguous + "coverage",
            "set size",
            *(f"holds {name}" for name in groups),
        ]
        return [
            header,
            *(
                [name, *(figure(value, 4) for value in row)]
                for name, row in zip(groups, figures, strict=True)
            ),
        ]

    def _draw_sizes(self) -> str:
        with plot() as drawing:
            axes, sizes = drawing.axes, self.study.evaluation.by_class["size"]
            if len(sizes) <= MOST_NAMED:
                axes.bar(range(len(sizes)), sizes, color=BLUE)
            else:
                axes.plot(sizes, ".", color=BLUE, markersize=3, rasterized=True)
            axes.axhline(self.study.metrics["size"], color=ORANGE, linestyle="--", label="all classes")
            name_classes(axes.xaxis, self.names)
            axes.set(xlabel="true class", ylabel="mean set size")
            axes.legend()
        return drawing.uri

    def _draw_confusion(self) -> str:
        percent = 100 * self.details["confusion"]
        with plot(height=4.2) as drawing:
            axes = drawing.axes
            # A square-root scale, or the diagonal would wash out the rest.
            image = axes.imshow(percent, cmap="Blues", norm=PowerNorm(0.5, vmin=0))
            axes.figure.colorbar(image, label="% of all tested examples", shrink=0.8)
            name_classes(axes.xaxis, self.names)
            name_classes(axes.yaxis, self.names)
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
            axes.legend()
        return drawing.uri
