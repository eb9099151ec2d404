"""The terminal summary and the HTML report of a triage method, for `train` and `fit` alike."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from riskfit.clinic import breakdowns, report_plots
from riskfit.clinic.cohort import Cohort
from riskfit.models.certificate import Certificate
from riskfit.models.fitted import Networks
from riskfit.reports.intervals import headline
from riskfit.reports.page import render
from riskfit.reports.study import Study, paragraphs

_TEMPLATE = Path(__file__).with_name("templates") / "triage.html"


@dataclass(frozen=True)
class SavedModel:
    fingerprint: str
    date: str
    cutoff: float
    always_measure: list[str]
    failing_per_fold: int  # the fewest that a cross-validated model calibrated on


@dataclass(frozen=True)
class TriageReport:
    study: Study
    saved: SavedModel | None = None

    @property
    def cohort(self) -> Cohort:
        return self.study.evaluation.dataset

    @property
    def certificate(self) -> Certificate:
        """The saved model's, or else the weakest fold's."""
        return self.study.predictor.certificate if self.saved else self.study.certificate

    @property
    def verdict(self) -> str:
        return self.certificate.statement("plan") if self.saved else self.study.verdict

    def metrics(self) -> dict[str, float | bool | None]:
        promised = {"miss_bound": self.certificate.miss_bound, "certified": self.certificate.certified}
        return {**self.study.evaluation.figures, **promised}

    def text(self) -> str:
        table = tabulate(headline(self.study), "firstrow", disable_numparse=True)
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
                f"{paragraphs(self.cohort.describe())}\n{self.cohort.roles.describe()}",
                *([] if self.saved else [table]),
                paragraphs(*closing),
            ]
        )

    @cached_property
    def tradeoff(self) -> pd.DataFrame:
        return breakdowns.tradeoff(
            self.study.evaluation.tested, self.cohort.threshold, self.certificate.confidence
        )

    @property
    def folds_too_small(self) -> bool:
        """Whether the saved model is certified though some of the models that stand in for it are not."""
        certificate = self.certificate
        return bool(self.saved and certificate.certified and self.saved.failing_per_fold < certificate.needed)

    def savings(self) -> str:
        if self.saved and not self.certificate.certified:
            return "This model saves no measurements: it is not certified, so it sends every plan to measurement."
        saved = self.study.evaluation.figures["reduction"]
        if self.folds_too_small:
            saved = self.tradeoff["saved"][self.tradeoff["alpha"] <= self.certificate.alpha].max()
        subject = "This model" if self.saved else "This method"
        return f"{subject} saves about {100 * saved:.0f} of every 100 measurements, before spot checks."

    def html(self) -> str:
        cohort, plans = self.cohort, self.study.evaluation.tested
        predictor = self.study.predictor
        timeline = breakdowns.Timeline.of(cohort, plans)
        cutoff = self.saved.cutoff if self.saved else float(plans["cutoff"].median())
        return render(
            _TEMPLATE,
            report=self,
            cohort=cohort,
            figures=self.study.evaluation.figures,
            repeats=plans["repeat"].nunique(),
            cutoff=cutoff if math.isfinite(cutoff) else None,
            scores=report_plots.scores(plans, cohort.threshold, cutoff),
            tradeoff=report_plots.tradeoff(self.tradeoff, self.certificate.alpha)
            if len(self.tradeoff)
            else None,
            severity=breakdowns.severity(plans, cohort.threshold),
            worst_missed=breakdowns.worst_missed(plans),
            drivers=report_plots.drivers(breakdowns.drivers(cohort, predictor))
            if isinstance(predictor.scorer.model, Networks)
            else None,
            timeline=timeline,
            over_time=report_plots.over_time(timeline, cohort.threshold),
            periods=breakdowns.by(timeline.plans, timeline.periods()),
            places={name: breakdowns.by_column(cohort, plans, name) for name in cohort.roles.breakdown},
        )
