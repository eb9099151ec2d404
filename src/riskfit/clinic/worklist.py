"""The daily list: a decision and a reason for every plan given, from tables or DICOM."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic import clock
from riskfit.clinic.holds import InForce, hold_reasons, holds_in_force
from riskfit.clinic.judge import Verdicts, id_column
from riskfit.clinic.ledger import Audited, Ledger, Listed, among, digests, id_keys
from riskfit.clinic.model import Model
from riskfit.clinic.plan_ids import plan_labels
from riskfit.clinic.sampling import spot_checks
from riskfit.data.features import folded
from riskfit.errors import InputError
from riskfit.plans import is_plan_input
from riskfit.plans.discovery import NONE_FOUND
from riskfit.plans.table import definitions_of, feature_frame
from riskfit.tables import Table, find_patient_id, read_table

SAME_PLAN = timedelta(days=7)  # for this long, a spot check stays one though its features are corrected


@dataclass(frozen=True)
class Worklist:
    plans: pd.DataFrame  # the CSV's columns, in the order given
    machines: np.ndarray
    holds: list[InForce]
    entry: Listed | None  # to be recorded before the list is issued; None for a dry run

    def summary(self) -> str:
        skipped, spotted = (
            (self.plans["decision"] == "skip").sum(),
            (self.plans["spot_check"] == "true").sum(),
        )
        return f"Measure: {len(self.plans) - skipped} (spot checks: {spotted}). Skip: {skipped}."


@dataclass(frozen=True)
class Triage:
    model: Model
    spot_check: float
    id: str | None
    with_patient_id: bool
    encoding: str | None = None

    def judge(self, paths: Sequence[Path]) -> pd.DataFrame:
        """The model's own verdicts, a row for each plan."""
        parts = []
        for dicom, group in itertools.groupby(paths, is_plan_input):
            alike = list(group)
            parts += [self._from_dicom(alike)] if dicom else [self._from_table(path) for path in alike]
        plans = pd.concat(parts, ignore_index=True)
        elsewhere = plans["skip"] & plans["label_key"].isin(plans["label_key"][~plans["skip"]])
        plans.loc[elsewhere, ["skip", "reason"]] = [
            False,
            "a plan with this ID in another file must be measured",
        ]
        return plans

    def worklist(self, plans: pd.DataFrame, ledger: Ledger, dry_run: bool = False) -> Worklist:
        """From `judge`'s verdicts to decisions. Holds, spot checks and a dry run only turn skip into measure."""
        machines, cleared = plans["machine"].to_numpy(object), plans["skip"].to_numpy(bool)
        scores = score_keys(plans["score"])
        # With the score, since a name or number that comes up every day would always or never be drawn.
        drawn = spot_checks(map("{} {}".format, plans["label_key"], scores), self.spot_check)
        spotted = _as_first_listed(ledger.listings, plans["key"].to_numpy(object), scores, drawn) & (
            not dry_run
        )
        holds = holds_in_force(self.model, ledger)
        failed = (plan for audit in ledger.of_kind(Audited) for plan in audit.failed)
        overruled = [
            np.where(among(plans["key"] + " " + scores, failed), "an audit saw this plan fail", ""),
            np.full(len(plans), "dry run" * dry_run),
            np.where(spotted, "spot check", ""),
            np.where(drawn & ~spotted & (not dry_run), "drawn now, but no spot check when first listed", ""),
            hold_reasons(holds, machines),
        ]
        why = pd.Series(["; ".join(filter(None, reasons)) for reasons in zip(*overruled, strict=True)])
        verdict = pd.Series(np.where(cleared, "skip", "measure"))
        skipped = cleared & (why == "")
        frame = pd.DataFrame(
            {
                "id": plans["id"],
                "decision": np.where(skipped, "skip", "measure"),
                "reason": plans["reason"].mask(
                    why != "", why + "; the model's own verdict is " + verdict + ", as " + plans["reason"]
                ),
                "score": plans["score"].round(4),
                "cutoff": plans["cutoff"].round(4).where(np.isfinite(plans["cutoff"])),
                "spot_check": np.where(spotted, "true", "false"),
                "model": self.model.fingerprint,
                "date": clock.today().isoformat(),
            }
        )
        entry = Listed(
            id=plans["id"].tolist(),
            key=plans["key"].tolist(),
            score=scores.tolist(),
            machine=machines.tolist(),
            cleared=cleared.tolist(),
            spot_check=spotted.tolist(),
            skipped=skipped.tolist(),
        )
        shown = ["label", "file", *(["patient_id"] if self.with_patient_id else [])]
        return Worklist(frame.join(plans.filter(shown)), machines, holds, None if dry_run else entry)

    def _from_table(self, path: Path) -> pd.DataFrame:
        table = read_table(
            path, expect=[name for names in self.model.features for name in names], encoding=self.encoding
        )
        verdicts = Verdicts.of(self.model, table, id_column(self.model, table, self.id))
        firsts = table.take(verdicts.first)
        plans = _judged(verdicts).assign(
            id=verdicts.ids, label_key=_labels(verdicts), key=plan_keys(verdicts)
        )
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
                "machine": "",
                "score": np.nan,
                "cutoff": np.nan,
                "skip": False,
                "reason": [f"the plan cannot be read: {plan.refusal}" for plan in found],
            }
        )
        if read := [place for place, plan in enumerate(found) if not plan.refusal]:
            sizes = [len(found[place].rows(definitions.per_beam)) for place in read]
            table = Table.from_frame(feature_frame(found, definitions.per_beam), Path("A DICOM plan"))
            verdicts = Verdicts.of(self.model, table, "id", np.repeat(np.arange(len(read)), sizes))
            plans.update(_judged(verdicts).set_axis(read))
        ids = plans["id"].to_numpy(object)
        return plans.assign(label_key=folded(ids), key=id_keys(ids))


def _judged(verdicts: Verdicts) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "machine": verdicts.machines,
            "score": verdicts.scores,
            "cutoff": np.nan if verdicts.model.shortfall else verdicts.cutoffs,
            "skip": verdicts.skips,
            "reason": verdicts.reasons(),
        }
    )


def _as_first_listed(
    listings: pd.DataFrame, keys: np.ndarray, scores: np.ndarray, drawn: np.ndarray
) -> np.ndarray:
    """Which plans are spot checks. No rerun, with whatever share, changes that for a plan already listed."""
    earlier = listings[among(listings["key"], keys)]
    first = earlier[earlier["first"]]
    marks = dict(zip(first["key"] + " " + first["score"], first["spot_check"], strict=True))
    by_id = earlier.drop_duplicates("key")
    recent = by_id["key"][by_id["spot_check"] & (by_id["day"] >= np.datetime64(clock.today() - SAME_PLAN))]
    fresh = drawn | among(keys, recent)
    return np.array(list(map(marks.get, keys + " " + scores, fresh)), bool)


def _labels(verdicts: Verdicts) -> np.ndarray:
    """The ID, or the features where there is none, so that row order has no say in spot checks."""
    firsts, id = verdicts.table.take(verdicts.first), verdicts.id_column
    labels = plan_labels(firsts, id) if id else np.full(len(firsts), "", object)
    labels[labels == ""] = verdicts.features[verdicts.first[labels == ""]].digests().astype(str)
    return labels


def plan_keys(verdicts: Verdicts) -> np.ndarray:
    """What the ledger knows each plan by. The patient's ID is left out, as a list or a log may lack it."""
    if verdicts.id_column is None:
        return digests(_labels(verdicts))
    keys = id_keys(verdicts.table.text(verdicts.id_column)[verdicts.first])
    return keys if all(keys) else np.where(keys == "", digests(_labels(verdicts)), keys)


def score_keys(scores: Iterable[float]) -> np.ndarray:
    return np.array([f"{score:.2f}" for score in scores], object)
