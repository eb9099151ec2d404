"""`riskfit fit`: the interval pipeline, with one more predictor that is fitted on every plan and saved."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from riskfit.clinic import clock
from riskfit.clinic.bounds import Policy
from riskfit.clinic.cohort import Cohort
from riskfit.clinic.cutoffs import Calibrated, with_bounds
from riskfit.clinic.guards import column_guards
from riskfit.clinic.ledger import Hold
from riskfit.clinic.machines import Machines
from riskfit.clinic.model import Model
from riskfit.clinic.model_report import ModelReport
from riskfit.clinic.reference import Reference
from riskfit.clinic.rounding import without_row_values
from riskfit.clinic.rules import Rule
from riskfit.clinic.trials import study_with_latest
from riskfit.clinic.units import scales_of
from riskfit.data.dates import last_day
from riskfit.data.grouping import lowest, lowest_rows
from riskfit.experiment.settings import Settings
from riskfit.files import staged, write_json, write_text
from riskfit.plans.measurement import one_measurement
from riskfit.plans.table import definitions_of
from riskfit.reports.study import Study
from riskfit.tables import write_csv


@dataclass(frozen=True)
class Fit:
    model: Model
    report: ModelReport

    def save(self, folder: Path) -> None:
        """Whole or not at all. The rename fails if another model got there first."""
        report = self.report.html()
        with staged(folder) as scratch:
            self.model.save(scratch)
            write_json(scratch / "metrics.json", self.report.metrics())
            write_text(scratch / "report.html", report)
            write_csv(self.report.missed(), scratch / "missed.csv")


def fit_model(
    cohort: Cohort,
    settings: Settings,
    rules: list[Rule],
    policy: Policy | None = None,
    holds: Sequence[Hold] = (),
) -> Fit:
    """Cross-validate the clinic's rule, and fit it to every plan. `policy` defaults to `riskfit fit`'s.

    The report tells of the `holds` that the model inherits.
    """
    definitions = definitions_of(cohort.table)
    machines = Machines.found(cohort.table, cohort.roles.machine)
    names = machines.of(cohort.table) if machines else None
    cohort, bounded = with_bounds(cohort, settings, policy or Policy(), names)
    found, latest = study_with_latest(cohort, bounded)
    certificate = found.predictor.certificate
    assert isinstance(certificate, Calibrated)
    model = Model(
        target=cohort.roles.target,
        id_column=cohort.roles.id,
        several_rows=bool(np.bincount(cohort.plans).max() > 1),
        always_measure=rules,
        guards=column_guards(cohort.table, cohort.roles, rules, cohort.fingerprint),
        machines=machines,
        measurement=asdict(one_measurement(cohort.table.without(cohort.roles.vouched), cohort.roles.target)),
        vouched=cohort.roles.vouched,
        scales=scales_of(dict(zip(cohort.inputs.numeric, cohort.inputs.numbers.T, strict=True))),
        fitted_on=clock.today(),
        definitions=definitions,
        data_fingerprint=cohort.fingerprint,
        predictor=replace(without_row_values(found.predictor), certificate=certificate.pooled()),
        bounds=certificate.bounds,
        reference=_reference(cohort, found, names),
    )
    return Fit(model, ModelReport(found, model, settings, bounded.method.calibrator, names, latest, holds))


def _reference(cohort: Cohort, found: Study, machines: np.ndarray | None) -> Reference:
    tested = found.evaluation.tested
    own = found.predictor.assess(cohort.inputs, cohort.groups)
    # An audit takes the plans of a machine that skips nothing as held back by a rule.
    held = cohort.withheld | (np.isinf(own.margin) & np.isfinite(own.margin).any())
    lines = (
        tested["score"]
        .where(tested["free"] & ~held[tested["row"]], -np.inf)
        .groupby([cohort.plans[tested["row"]], tested["repeat"]])
    )
    unseen = lines.min().groupby(level=0).median()
    scores = np.where(own.doubted | held, -np.inf, own.predicted)
    rows = lowest_rows(own.predicted, cohort.plans)[unseen.index]
    return Reference.of(
        scores=lowest(scores, cohort.plans)[rows],
        unseen_scores=unseen.to_numpy(),
        cutoff=cohort.threshold + np.where(held, own.margin.min(), own.margin)[rows],
        measured=lowest(cohort.targets, cohort.plans)[rows],
        features=dict(zip(cohort.inputs.numeric, cohort.inputs.numbers[rows].T, strict=True)),
        last_date=None if cohort.dates is None else last_day(cohort.dates),
        machines=None if machines is None else machines[rows],
    )
