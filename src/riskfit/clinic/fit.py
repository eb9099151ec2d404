"""`riskfit fit`: the interval pipeline, with one more predictor that is fitted on every plan and saved."""

from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

import numpy as np

from riskfit.clinic.cohort import Cohort
from riskfit.clinic.guards import column_guards
from riskfit.clinic.machines import Machines
from riskfit.clinic.model import Model, cutoff_of
from riskfit.clinic.reference import Reference
from riskfit.clinic.report import SavedModel, TriageReport
from riskfit.clinic.rules import Rule
from riskfit.clinic.units import scales_of
from riskfit.data.dates import last_day, readable_dates
from riskfit.data.grouping import lowest, lowest_rows
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import Settings
from riskfit.files import staged, write_json, write_text
from riskfit.plans.measurement import one_measurement
from riskfit.plans.table import definitions_of
from riskfit.reports.study import Study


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
    found = study(cohort, settings.model_copy(update={"refit": True}))
    machines = Machines.found(cohort.table, cohort.roles.machine)
    model = Model(
        target=cohort.roles.target,
        id_column=cohort.roles.id,
        several_rows=bool(np.bincount(cohort.plans).max() > 1),
        always_measure=rules,
        guards=column_guards(cohort.table, cohort.roles, rules, cohort.fingerprint),
        machines=machines,
        measurement=asdict(one_measurement(cohort.table, cohort.roles.target)),
        scales=scales_of(dict(zip(cohort.inputs.numeric, cohort.inputs.numbers.T, strict=True))),
        fitted_on=date.today(),
        definitions=definitions,
        data_fingerprint=cohort.fingerprint,
        predictor=found.predictor,
        reference=_reference(cohort, found, machines),
    )
    fewest = min(test.certificate.count for test in found.evaluation.tests)
    saved = SavedModel(
        model.fingerprint,
        model.fitted_on.isoformat(),
        model.cutoff,
        [str(rule) for rule in rules if cohort.table.has(rule.column)],
        fewest,
    )
    return Fit(
        model,
        TriageReport(found, saved),
    )


def _reference(cohort: Cohort, found: Study, machines: Machines | None) -> Reference:
    tested, predictor = found.evaluation.tested, found.predictor
    lines = (
        tested["score"]
        .where(tested["free"], -np.inf)
        .groupby([cohort.plans[tested["row"]], tested["repeat"]])
    )
    unseen = lines.min().groupby(level=0).median()
    own = predictor.assess(cohort.inputs)
    scores = np.where(own.doubted | cohort.withheld, -np.inf, own.predicted)
    rows = lowest_rows(own.predicted, cohort.plans)[unseen.index]
    dates = readable_dates(cohort.table, cohort.roles.date, cohort.day_first)
    return Reference.of(
        scores=lowest(scores, cohort.plans)[rows],
        unseen_scores=unseen.to_numpy(),
        cutoff=cutoff_of(predictor),
        measured=lowest(cohort.targets, cohort.plans)[rows],
        features=dict(zip(cohort.inputs.numeric, cohort.inputs.numbers[rows].T, strict=True)),
        last_date=None if dates is None else last_day(dates),
        machines=machines.of(cohort.table)[rows] if machines else None,
    )
