"""A clinic's model, and its folder of JSON files: opening one runs no code."""

import json
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from riskfit.clinic import saved
from riskfit.clinic.bounds import Bounds
from riskfit.clinic.guards import ColumnGuard
from riskfit.clinic.machines import Machines
from riskfit.clinic.reference import Reference
from riskfit.clinic.rules import Rule
from riskfit.clinic.units import Scale
from riskfit.conformal.levels import failing_needed
from riskfit.errors import InputError
from riskfit.files import write_json, write_text
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.models.rules import Fixed
from riskfit.plans.profile import MachineProfile
from riskfit.plans.table import Definitions

CARD, WEIGHTS = "model.json", "weights.json"


@dataclass(frozen=True, kw_only=True)
class Model:
    """What `riskfit fit` saves, and `triage` and `audit` open with `Model.load(folder)`."""

    target: str
    id_column: str | None
    several_rows: bool  # some plans had more than one
    always_measure: list[Rule]
    guards: list[ColumnGuard]
    machines: Machines | None
    measurement: dict[str, str | None] | None  # the detector and criterion; None in a model of format 1
    vouched: list[str]  # columns that the user showed to say nothing of the measurement
    scales: dict[str, Scale]  # by feature
    definitions: Definitions | None  # where `riskfit features` made the table
    data_fingerprint: str
    predictor: Predictor
    bounds: Bounds
    reference: Reference
    fitted_on: date
    saved_as: str | None = None  # the fingerprint in its folder, which worklists cite, whatever the format

    @cached_property
    def fingerprint(self) -> str:
        return self.saved_as or saved.fingerprint(self._contents())

    @property
    def certificate(self) -> Certificate:
        return self.predictor.certificate

    @property
    def threshold(self) -> float:
        assert self.predictor.risk.threshold is not None
        return self.predictor.risk.threshold

    @property
    def cutoffs(self) -> dict[str, float]:
        """The score to exceed, by machine. Under "" is the one that none is below."""
        rules = self.predictor.rules
        return {
            name: self.threshold + float(rule.values.max())
            for name, rule in rules.items()
            if isinstance(rule, Fixed)
        }

    @property
    def action_limit(self) -> float:
        return self.bounds.policy.limit(self.threshold)

    @property
    def shortfall(self) -> str | None:
        """Why the model skips nothing, as in "it needs ..."; None if it has a proven bound."""
        policy, plans = self.bounds.policy, self.bounds.all_plans
        if policy.rate is None:
            return None if self.certificate.certified else self.certificate.shortfall("plan")
        if plans.law:
            return None
        needed = failing_needed(policy.rate, self.certificate.confidence)
        return f"needs {needed:,} plans to bound misses at {policy.missed_per_1000:g} in 1,000 (it has {plans.count:,})"

    @property
    def features(self) -> tuple[list[str], list[str]]:
        """The numeric and the categorical ones."""
        encoder = self.predictor.scorer.encoder
        assert encoder is not None
        return encoder.numeric, list(encoder.levels)

    def _contents(self) -> dict[str, Any]:
        definitions = self.definitions and vars(self.definitions) | {
            "profile": vars(self.definitions.profile)
        }
        contents = saved.Contents.model_validate(
            {name: getattr(self, name) for name in saved.Contents.model_fields}
            | {
                "definitions": definitions,
                "predictor": saved.packed(self.predictor),
                "certificate": SimpleNamespace(**dict(self.certificate), failing=self.certificate.count),
                "reference": json.loads(self.reference.model_dump_json()),
            },
            from_attributes=True,
        )
        return contents.model_dump(mode="json")

    @classmethod
    def _of(cls, contents: saved.Contents, fitted_on: date, fingerprint: str) -> "Model":
        made, definitions = contents.definitions, None
        if made:
            definitions = Definitions(made.version, MachineProfile(**made.profile), made.per_beam)
        return cls(
            target=contents.target,
            id_column=contents.id_column,
            several_rows=contents.several_rows,
            always_measure=[Rule(**dict(rule)) for rule in contents.always_measure],
            guards=[ColumnGuard(**dict(guard)) for guard in contents.guards],
            machines=Machines(**dict(contents.machines)) if contents.machines else None,
            measurement=dict(contents.measurement) if contents.measurement else None,
            vouched=contents.vouched,
            scales=contents.scales,
            definitions=definitions,
            data_fingerprint=contents.data_fingerprint,
            predictor=saved.unpacked(contents.predictor),
            bounds=Bounds.model_validate(contents.bounds.model_dump()),
            reference=Reference.model_validate(contents.reference),
            fitted_on=fitted_on,
            saved_as=fingerprint,
        )

    def save(self, folder: Path) -> None:
        card = self._contents()
        heading = {
            "format": saved.FORMAT,
            "fingerprint": saved.fingerprint(card),
            "fitted_on": self.fitted_on.isoformat(),
        }
        weights = {"scorer": card["predictor"].pop("scorer"), "reference": card.pop("reference")}
        features = [name for names in self.features for name in names]
        write_json(folder / CARD, heading | {"model": card, "features": features})
        write_text(folder / WEIGHTS, json.dumps(weights, allow_nan=False))

    @classmethod
    def load(cls, folder: Path) -> "Model":
        if not (folder / CARD).is_file():
            raise InputError(
                f"{folder} is not a model: it has no {CARD}. Give the folder that riskfit fit wrote."
            )
        try:
            card = json.loads((folder / CARD).read_bytes())
            if card["format"] > saved.FORMAT:
                raise InputError(
                    f"The model in {folder} has format {card['format']}, and this riskfit reads up to "
                    f"{saved.FORMAT}. Upgrade riskfit to a newer version."
                )
            contents, weights = card["model"], json.loads((folder / WEIGHTS).read_bytes())
            contents["predictor"]["scorer"], contents["reference"] = weights["scorer"], weights["reference"]
            if saved.fingerprint(contents) == card["fingerprint"]:
                current = saved.migrated(contents, card["format"])
                return cls._of(current, date.fromisoformat(card["fitted_on"]), card["fingerprint"])
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, FileNotFoundError):
            pass
        raise InputError(
            f"The model in {folder} is damaged or was edited. Restore it from a copy, or fit again."
        )
