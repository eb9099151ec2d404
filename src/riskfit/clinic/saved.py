"""The schema of a saved model, and the migrations to it. To change it, raise `FORMAT` and add a migration."""

import hashlib
import json
from dataclasses import asdict
from typing import Any, Literal

import numpy as np

from riskfit.clinic.guards import ColumnGuard
from riskfit.clinic.units import scales_of
from riskfit.component import Component
from riskfit.tables import kinds

FORMAT = 2


class _Certificate(Component):
    alpha: float
    confidence: float | None
    failing: int
    needed: int
    miss_bound: float | None
    upper_limit: float | None
    allowed_misses: int | None
    certified: bool


class _Rule(Component):
    column: str
    comparison: Literal["=", "!=", "~", "<", "<=", ">", ">="]
    value: str
    blank_matches: bool
    required: bool


class _Guard(Component):
    column: str
    salt: str
    hashes: list[str]
    required: bool


class _Machines(Component):
    columns: list[str]
    seen: list[str]


class _Measurement(Component):
    detector: str | None
    criterion: str | None


class _Definitions(Component):
    version: int
    profile: dict[str, Any]
    per_beam: bool


class Contents(Component):
    """Format 2: `model` in model.json, with the `scorer` and the `reference` of weights.json put back."""

    target: str
    id_column: str | None
    several_rows: bool
    certificate: _Certificate
    always_measure: list[_Rule]
    guards: list[_Guard]
    machines: _Machines | None
    measurement: _Measurement | None
    scales: dict[str, tuple[float, float]]
    definitions: _Definitions | None
    data_fingerprint: str
    predictor: dict[str, Any]
    reference: dict[str, Any]


def fingerprint(contents: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:12]


def migrated(contents: dict[str, Any], format: int) -> Contents:
    return Contents.model_validate(_from_format_1(contents) if format == 1 else contents)


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept `known` values in the clear and named no machine; its rules were all equalities."""
    encoder = old["predictor"]["scorer"]["encoder"]
    sketches = old["reference"]["features"]  # the last of each is of all plans
    seen = encoder["levels"] | old["known"]
    machine = next((name for name in seen if kinds.is_kind(name, kinds.MACHINE)), None)
    machines = machine and {"columns": [machine], "seen": [name for name in seen[machine] if name]}
    guards = [
        asdict(ColumnGuard.of(name, cells, old["data_fingerprint"]))
        for name, cells in old["known"].items()
        if name != machine
    ]
    return {name: value for name, value in old.items() if name != "known"} | {
        "always_measure": [
            rule | {"comparison": "=", "blank_matches": False, "required": True}
            for rule in old["always_measure"]
        ],
        "guards": guards,
        "machines": machines,
        "measurement": None,
        "scales": scales_of({name: np.array(parts[-1]["quantiles"]) for name, parts in sketches.items()}),
    }
