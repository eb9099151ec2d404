"""A saved model: a folder of JSON files, so that opening one runs no code."""

import hashlib
import json
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfit.clinic.reference import Reference
from riskfit.clinic.rules import Rule
from riskfit.component import Component
from riskfit.errors import InputError
from riskfit.files import write_json, write_text
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.plans.table import Definitions

# The format is the fields of `Model` and of all it holds. To change any, raise this and migrate in `load`.
FORMAT = 1
CARD, WEIGHTS = "model.json", "weights.json"


class Model(Component):
    target: str
    id_column: str | None
    several_rows: bool  # some plans had more than one
    certificate: Certificate
    always_measure: list[Rule]
    known: dict[str, list[str]]  # beside the categorical features: values of a column that the model has seen
    definitions: Definitions | None  # where `riskfit features` made the table
    data_fingerprint: str
    predictor: Predictor
    reference: Reference

    @cached_property
    def fingerprint(self) -> str:
        return _fingerprint(self._contents())

    @property
    def features(self) -> tuple[list[str], list[str]]:
        """The numeric and the categorical ones."""
        encoder = self.predictor.scorer.encoder
        return encoder.numeric, list(encoder.levels)

    def _contents(self) -> dict[str, Any]:
        return json.loads(self.model_dump_json())

    def save(self, folder: Path, fitted_on: date) -> None:
        card = self._contents()
        weights = {"scorer": card["predictor"].pop("scorer"), "reference": card.pop("reference")}
        heading = {"format": FORMAT, "fingerprint": self.fingerprint, "fitted_on": fitted_on.isoformat()}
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
            if card["format"] > FORMAT:
                raise InputError(
                    f"The model in {folder} has format {card['format']}, and this riskfit reads up to {FORMAT}. "
                    "Upgrade riskfit to a newer version."
                )
            contents, weights = card["model"], json.loads((folder / WEIGHTS).read_bytes())
            contents["predictor"]["scorer"], contents["reference"] = weights["scorer"], weights["reference"]
            if card["format"] == FORMAT and _fingerprint(contents) == card["fingerprint"]:
                return cls.model_validate(contents)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, FileNotFoundError):
            pass
        raise InputError(
            f"The model in {folder} is damaged or was edited. Restore it from a copy, or fit again."
        )


def _fingerprint(contents: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:12]
