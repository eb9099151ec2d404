"""`riskfit fit`: the interval pipeline, with one more predictor that is fitted on every plan and saved."""

from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

import numpy as np

from riskfit.clinic.guards import column_guards
from riskfit.clinic.machines import Machines
from riskfit.clinic.model import Model
from riskfit.clinic.reference import Reference
from riskfit.clinic.rules import Rule
from riskfit.clinic.units import scales_of
from riskfit.data.cohort import Cohort
from riskfit.data.dates import last_day, readable_dates
from riskfit.data.grouping import lowest, lowest_rows
from riskfit.experiment.intervals import Study, goal_of, study
from riskfit.experiment.settings import Settings
from riskfit.files import staged, write_json, write_text
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.plans.measurement import one_measurement
from riskfit.plans.table import definitions_of
from riskfit.reports.triage import SavedModel, TriageReport


@dataclass(frozen=True)
class Fit:
    model: Model
    report: TriageReport

    def save(self, folder: Path) -> None:
        """Whole or not at all. The rename fails if another model got there first."""
        with staged(folder) as scratch:
            self.model.save(scratch)
            write_json(scratch / "metrics.json", self.report.metrics())
            write_text(scratch / "report.html", self.report.html())


def fit_model(cohort: Cohort, settings: Settings, rules: list[Rule]) -> Fit:
    definitions = definitions_of(cohort.table)
    found = study(cohort, settings, extra=[np.arange(len(cohort.measured))])
    (final,) = found.extra
    certificate = Certificate.of(goal_of(settings), final.failing or 0, final.guarantee)
    machines = Machines.found(cohort.table, cohort.roles.machine)
    model = Model(
        target=cohort.roles.target,
        id_column=cohort.roles.id,
        several_rows=bool(np.bincount(cohort.plans).max() > 1),
        certificate=certificate,
        always_measure=rules,
        guards=column_guards(cohort.table, cohort.roles, rules, cohort.fingerprint),
        machines=machines,
        measurement=asdict(one_measurement(cohort.table, cohort.roles.target)),
        scales=scales_of(dict(zip(cohort.features.numeric, cohort.features.numbers.T, strict=True))),
        fitted_on=date.today(),
        definitions=definitions,
        data_fingerprint=cohort.fingerprint,
        predictor=final.predictor,
        reference=_reference(cohort, final.predictor, found, machines),
    )
    fewest = min(fold.failing or 0 for fold in found.folds)
    saved = SavedModel(
        model.fingerprint,
        model.fitted_on.isoformat(),
        [str(rule) for rule in rules if cohort.table.has(rule.column)],
        fewest,
    )
    return Fit(
        model,
        TriageReport(cohort, found.evaluation, final.predictor, certificate, certificate.statement(), saved),
    )


def _reference(cohort: Cohort, predictor: Predictor, found: Study, machines: Machines | None) -> Reference:
    tested = found.evaluation.plans
    unseen = tested["score"].where(tested["free"], -np.inf).groupby(tested["plan"]).median()
    own = predictor.assess(cohort.features)
    scores = np.where(own.doubted | cohort.always_measured, -np.inf, own.predicted)
    rows = lowest_rows(own.predicted, cohort.plans)[unseen.index]
    dates = readable_dates(cohort.table, cohort.roles.date, cohort.day_first)
    return Reference.of(
        scores=lowest(scores, cohort.plans)[rows],
        unseen_scores=unseen.to_numpy(),
        cutoff=predictor.cutoff,
        measured=lowest(cohort.measured, cohort.plans)[rows],
        features=dict(zip(cohort.features.numeric, cohort.features.numbers[rows].T, strict=True)),
        last_date=None if dates is None else last_day(dates),
        machines=machines.of(cohort.table)[rows] if machines else None,
    )
