"""The terminal summary and the HTML report of a triage method, for `train` and `fit` alike."""

import math
import textwrap
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from tabulate import tabulate

from riskfit.data.cohort import Cohort
from riskfit.metrics.evaluation import Evaluation
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.reports import breakdowns, triage_plots
from riskfit.reports.page import render

_SHOWN = ("sensitivity", "specificity", "reduction", "coverage", "coverage_failing", "width")


@dataclass(frozen=True)
class SavedModel:
    fingerprint: str
    date: str
    always_measure: list[str]
    failing_per_fold: int  # the fewest that a cross-validated model calibrated on


@dataclass(frozen=True)
class TriageReport:
    cohort: Cohort
    evaluation: Evaluation
    predictor: Predictor  # the saved one, or else one fold's
    certificate: Certificate
    verdict: str
    saved: SavedModel | None = None

    def metrics(self) -> dict[str, float | bool | None]:
        promised = {"miss_bound": self.certificate.miss_bound, "certified": self.certificate.certified}
        return {**self.evaluation.figures, **promised}

    def text(self) -> str:
        figures = self.evaluation.figures
        rows = [
            [name, *(_figure(figures.get(key)) for key in (name, f"{name}_sd", f"retrospective_{name}"))]
            for name in _SHOWN
        ]
        table = tabulate(rows, ["metric", "mean", "sd", "retrospective"], disable_numparse=True)
        limits = (
            "Not guaranteed: how badly a missed plan fails, any one machine's share, or anything once plans or "
            "machines change."
        )
        if self.saved:  # a physicist is shown no interval: the score is a ranking, not an estimate
            closing = [self.savings(), self.verdict]
        else:
            closing = [self.verdict, limits] if self.certificate.miss_bound else [self.verdict]
        return "\n\n".join(
            [
                f"{textwrap.fill(self.cohort.describe(), 110)}\n{self.cohort.roles.describe()}",
                *([] if self.saved else [table]),
                "\n".join(textwrap.fill(line, 110) for line in closing),
            ]
        )

    @cached_property
    def tradeoff(self) -> pd.DataFrame:
        return breakdowns.tradeoff(self.evaluation.plans, self.cohort.threshold, self.certificate.confidence)

    @property
    def folds_too_small(self) -> bool:
        """Whether the saved model is certified though some of the models that stand in for it are not."""
        certificate = self.certificate
        return bool(self.saved and certificate.certified and self.saved.failing_per_fold < certificate.needed)

    def savings(self) -> str:
        if self.saved and not self.certificate.certified:
            return "This model saves no measurements: it is not certified, so it sends every plan to measurement."
        saved = self.evaluation.figures["reduction"]
        if self.folds_too_small:
            saved = self.tradeoff["saved"][self.tradeoff["alpha"] <= self.certificate.alpha].max()
        subject = "This model" if self.saved else "This method"
        return f"{subject} saves about {100 * saved:.0f} of every 100 measurements, before spot checks."

    def html(self) -> str:
        cohort, plans = self.cohort, self.evaluation.plans
        timeline = breakdowns.Timeline.of(cohort, plans)
        cutoff = self.predictor.cutoff if self.saved else float(plans["cutoff"].median())
        return render(
            "triage.html",
            report=self,
            cohort=cohort,
            figures=self.evaluation.figures,
            repeats=plans["repeat"].nunique(),
            cutoff=cutoff if math.isfinite(cutoff) else None,
            scores=triage_plots.scores(plans, cohort.threshold, cutoff),
            tradeoff=triage_plots.tradeoff(self.tradeoff, self.certificate.alpha)
            if len(self.tradeoff)
            else None,
            severity=breakdowns.severity(plans, cohort.threshold),
            worst_missed=breakdowns.worst_missed(plans),
            drivers=triage_plots.drivers(breakdowns.drivers(cohort, self.predictor)),
            timeline=timeline,
            over_time=triage_plots.over_time(timeline, cohort.threshold),
            periods=breakdowns.by(timeline.plans, timeline.periods()),
            places={name: breakdowns.by_column(cohort, plans, name) for name in cohort.roles.breakdown},
        )


def _figure(value: float | None) -> str:
    return "" if value is None else "n/a" if math.isnan(value) else f"{value:.3f}"
