"""The terminal summary and the HTML report of a triage method. `model_report.py` adds to them for `fit`."""

import math
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from riskfit.clinic import breakdowns, report_plots
from riskfit.clinic.bounds import ACTION_GAP
from riskfit.clinic.cohort import Cohort
from riskfit.models.fitted import Networks
from riskfit.reports.intervals import headline
from riskfit.reports.page import render
from riskfit.reports.study import Study, paragraphs

_TEMPLATE = Path(__file__).with_name("templates") / "triage.html"


@dataclass(frozen=True)
class TriageReport:
    study: Study

    @property
    def cohort(self) -> Cohort:
        return self.study.evaluation.dataset

    @property
    def plans(self) -> pd.DataFrame:
        """A line for each tested plan and repeat."""
        return self.study.evaluation.tested

    def savings(self, subject: str = "This method") -> str:
        share = self.study.evaluation.figures["reduction"]
        if not share:
            return f"{subject} saves no measurements."
        return f"{subject} saves about {100 * share:.0f} of every 100 measurements, before spot checks."

    @cached_property
    def tradeoff(self) -> pd.DataFrame:
        certificate = self.study.certificate
        plans = self.plans if certificate.miss_bound and self.study.predictor.by is None else None
        return (
            pd.DataFrame()
            if plans is None
            else breakdowns.tradeoff(plans, self.cohort.threshold, certificate.confidence)
        )

    def text(self) -> str:
        study = self.study
        limits = (
            "Not guaranteed: how badly a missed plan fails, "
            + "any one machine's share, " * (study.predictor.by is None)
            + "or anything once plans or machines change."
        )
        return "\n\n".join(
            [
                f"{paragraphs(f'{study.name}: {self.cohort.describe()}')}\n{self.cohort.roles.describe()}",
                tabulate(headline(study), "firstrow", disable_numparse=True),
                paragraphs(study.verdict, limits if study.certificate.miss_bound else ""),
            ]
        )

    def particulars(self) -> dict[str, Any]:
        """What the page says otherwise of a saved model."""
        plans, certificate = self.plans, self.study.certificate
        return {
            "model": None,
            "lead": [self.study.verdict],
            "certified": certificate.certified,
            "bounded": bool(certificate.miss_bound),
            "action_limit": self.cohort.threshold - ACTION_GAP,
            "cutoffs": [float(plans["cutoff"].median())],
            "groups": self.study.evaluation.breakdown(plans, plans["group"]) if "group" in plans else None,
        }

    def html(self) -> str:
        cohort, plans, predictor, values = self.cohort, self.plans, self.study.predictor, self.particulars()
        timeline = breakdowns.Timeline.of(cohort, plans)
        values["cutoffs"] = sorted(set(filter(math.isfinite, values["cutoffs"])))
        shown = cohort.roles.machine if values["model"] else []  # in the table of their bounds
        return render(
            _TEMPLATE,
            **values,
            report=self,
            study=self.study,
            cohort=cohort,
            version=version("riskfit"),
            figures=self.study.evaluation.figures,
            repeats=plans["repeat"].nunique(),
            scores=report_plots.scores(plans, cohort.threshold, values["cutoffs"]),
            tradeoff=report_plots.tradeoff(self.tradeoff, predictor.risk.alpha)
            if len(self.tradeoff) and self.tradeoff["miss_bound"].nunique() > 1
            else None,
            severity=breakdowns.severity(plans, cohort.threshold, values["action_limit"]),
            worst_missed=breakdowns.worst_missed(plans),
            drivers=report_plots.drivers(breakdowns.drivers(cohort, predictor))
            if isinstance(predictor.scorer.model, Networks)
            else None,
            timeline=timeline,
            over_time=report_plots.over_time(timeline, cohort.threshold),
            periods=breakdowns.by(timeline.plans, timeline.periods()),
            places={
                name: breakdowns.by_column(cohort, plans, name)
                for name in cohort.roles.breakdown
                if name not in shown
            },
        )
