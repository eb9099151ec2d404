"""The daily list: a decision and a reason for every plan given, from tables or DICOM."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic.judge import Verdicts, id_column
from riskfit.clinic.model import Model
from riskfit.clinic.sampling import spot_checks
from riskfit.data.features import folded
from riskfit.data.grouping import plan_labels
from riskfit.errors import InputError
from riskfit.plans import is_plan_input
from riskfit.plans.discovery import NONE_FOUND
from riskfit.plans.table import definitions_of, feature_frame
from riskfit.tables import Table, find_patient_id, read_table


@dataclass(frozen=True)
class Triage:
    model: Model
    spot_check: float
    id: str | None
    with_patient_id: bool

    def worklist(self, paths: Sequence[Path]) -> pd.DataFrame:
        parts = []
        for dicom, group in itertools.groupby(paths, is_plan_input):
            alike = list(group)
            parts += [self._from_dicom(alike)] if dicom else [self._from_table(path) for path in alike]
        plans = pd.concat(parts, ignore_index=True)
        elsewhere = plans["skip"] & plans["key"].isin(plans["key"][~plans["skip"]])
        plans.loc[elsewhere, ["skip", "reason"]] = [
            False,
            "a plan with this ID in another file must be measured",
        ]
        # With the score, since a name or number that comes up every day would always or never be drawn.
        spotted = spot_checks(map("{} {:.2f}".format, plans["key"], plans["score"]), self.spot_check)
        verdict = pd.Series(np.where(plans["skip"], "skip", "measure"))
        explained = "spot check; the model's own verdict is " + verdict + ", as " + plans["reason"]
        worklist = pd.DataFrame(
            {
                "id": plans["id"],
                "decision": verdict.mask(spotted, "measure"),
                "reason": plans["reason"].mask(spotted, explained),
                "score": plans["score"].round(4),
                "cutoff": round(self.model.predictor.cutoff, 4)
                if self.model.certificate.certified
                else np.nan,
                "spot_check": np.where(spotted, "true", "false"),
                "model": self.model.fingerprint,
                "date": date.today().isoformat(),
            }
        )
        shown = ["label", "file", *(["patient_id"] if self.with_patient_id else [])]
        return worklist.join(plans.filter(shown))

    def _from_table(self, path: Path) -> pd.DataFrame:
        table = read_table(path, expect=[name for names in self.model.features for name in names])
        verdicts = Verdicts.of(self.model, table, id_column(self.model, table, self.id))
        firsts = table.take(verdicts.first)
        plans = _judged(verdicts).assign(id=verdicts.ids, key=_keys(verdicts, firsts))
        if definitions_of(table):  # riskfit wrote these two, with the patient's details masked
            plans = plans.assign(**{name: firsts.text(name) for name in ("label", "file") if table.has(name)})
        if self.with_patient_id and (patient := find_patient_id(table)):
            plans["patient_id"] = firsts.text(patient)
        return plans

    def _from_dicom(self, paths: list[Path]) -> pd.DataFrame:
        from riskfit.plans.reader import read_plans  # pydicom is slow to import, and tables need none of it

        definitions = self.model.definitions
        if definitions is None:
            raise InputError(
                "This model was not fitted to a table from riskfit features, so its features cannot be computed "
                f"from DICOM in {paths[0]}. Name the tables themselves, or fit to one that keeps its "
                "feature_version column."
            )
        definitions.check_current()
        found = read_plans(paths, definitions.profile)
        if not found:
            raise InputError(NONE_FOUND)
        plans = pd.DataFrame(
            {
                "id": [plan.id or plan.file for plan in found],
                "label": [plan.label for plan in found],
                "file": [plan.file for plan in found],
                "patient_id": [plan.private.patient_id for plan in found],
                "score": np.nan,
                "skip": False,
                "reason": [f"the plan cannot be read: {plan.refusal}" for plan in found],
            }
        )
        if read := [place for place, plan in enumerate(found) if not plan.refusal]:
            sizes = [len(found[place].rows(definitions.per_beam)) for place in read]
            table = Table.from_frame(feature_frame(found, definitions.per_beam), Path("A DICOM plan"))
            verdicts = Verdicts.of(self.model, table, "id", np.repeat(np.arange(len(read)), sizes))
            plans.update(_judged(verdicts).set_axis(read))
        return plans.assign(key=folded(plans["id"].to_numpy(object)))


def _judged(verdicts: Verdicts) -> pd.DataFrame:
    return pd.DataFrame({"score": verdicts.scores, "skip": verdicts.skips, "reason": verdicts.reasons()})


def _keys(verdicts: Verdicts, firsts: Table) -> np.ndarray:
    """The ID, or the features where there is none, so that row order has no say in spot checks."""
    keys = plan_labels(firsts, verdicts.id_column) if verdicts.id_column else np.full(len(firsts), "", object)
    keys[keys == ""] = verdicts.features[verdicts.first[keys == ""]].digests().astype(str)
    return keys
