"""The schema of a saved model, and the migrations to it. To change it, raise `FORMAT` and add a migration."""

import hashlib
import json
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from riskfit.clinic.bounds import Bounds
from riskfit.clinic.guards import ColumnGuard
from riskfit.clinic.units import scales_of
from riskfit.component import Component
from riskfit.data.preprocessing import Encoder
from riskfit.models.certificate import Certificate
from riskfit.models.fitted import Networks
from riskfit.models.guard import Guard
from riskfit.models.networks import mlp
from riskfit.models.predictor import Predictor
from riskfit.models.risks import Risk
from riskfit.models.rules import Fixed
from riskfit.models.saving import Archive
from riskfit.models.scorer import Scorer
from riskfit.models.scores import Interval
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


class _Policy(Component):
    action_limit: float | None
    pool_machines: bool
    missed_per_1000: float | None


class _Rank(Component):
    count: int
    misses: int


class _Bounds(Component):
    policy: _Policy
    below_limit: _Rank
    all_plans: _Rank
    machines: dict[str, _Rank]
    measured: dict[str, int]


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
    bounds: _Bounds
    always_measure: list[_Rule]
    guards: list[_Guard]
    machines: _Machines | None
    measurement: _Measurement | None
    vouched: list[str] = []  # noqa: RUF012
    scales: dict[str, tuple[float, float]]
    definitions: _Definitions | None
    data_fingerprint: str
    predictor: dict[str, Any]
    reference: dict[str, Any]


def fingerprint(contents: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:12]


def packed(predictor: Predictor) -> dict[str, Any]:
    """The threshold and margins for a reader, and the whole predictor with its tensors as lists."""
    archive = Archive()
    card = archive.pack(predictor)
    tensors = {name: _listed(tensor) for name, tensor in archive.tensors.items()}
    margins = {
        name: _listed(rule.values) for name, rule in predictor.rules.items() if isinstance(rule, Fixed)
    }
    return {
        "threshold": predictor.risk.threshold,
        "margins": margins,
        "scorer": {"card": card, "tensors": tensors},
    }


def _listed(tensor: torch.Tensor) -> Any:
    """Strict JSON has no infinity, so that is text."""
    return json.loads(json.dumps(tensor.tolist()), parse_constant=str)


def unpacked(contents: dict[str, Any]) -> Predictor:
    tensors = {
        name: torch.from_numpy(np.array(values, float))
        for name, values in contents["scorer"]["tensors"].items()
    }
    return Archive(tensors).unpack(contents["scorer"]["card"])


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
        "predictor": packed(_predictor_of_format_1(old["predictor"], old["certificate"])),
        "bounds": Bounds().model_dump(),
        "guards": guards,
        "machines": machines,
        "measurement": None,
        "scales": scales_of({name: np.array(parts[-1]["quantiles"]) for name, parts in sketches.items()}),
    }


def _predictor_of_format_1(old: dict[str, Any], certificate: dict[str, Any]) -> Predictor:
    """Format 1 held networks of one hidden layer as three arrays, with the bias as the last input's weight."""
    scorer, figures = old["scorer"], {key: value for key, value in certificate.items() if key != "failing"}
    hidden, output, bias = (
        torch.tensor(scorer[key], dtype=torch.float64)[:, 0] for key in ("hidden", "output", "bias")
    )
    options = {"units": hidden.shape[1], "layers": 1, "hidden": None, "activation": scorer["activation"]}
    factory = partial(
        mlp, shape=[hidden.shape[2] - 1], outputs=1, batch_norm=False, dropout=0, shared=False, **options
    )
    members = [factory().double() for _ in hidden]
    for network, first, last, offset in zip(members, hidden, output, bias, strict=True):
        network.load_state_dict(
            {
                "1.weight": first[:, :-1],
                "1.bias": first[:, -1],
                "3.weight": last[None],
                "3.bias": offset[None],
            }
        )
    encoder, guard = Encoder(**scorer["encoder"]), Guard(**scorer["guard"])
    return Predictor(
        scorers=[
            Scorer(
                encoder,
                Networks(members, "identity", factory),
                scorer["center"],
                scorer["scale"],
                True,
                guard,
                scorer["scale"],
            )
        ],
        score=Interval(),
        risk=Risk(alpha=figures["alpha"], confidence=figures["confidence"], threshold=old["threshold"]),
        rules={"": Fixed(torch.from_numpy(np.array(old["margins"], float)))},
        certificate=Certificate(**figures, count=certificate["failing"], bound=figures["miss_bound"]),
        shape=(len(encoder.numeric),),
        slack=1e-9,
        tabular=True,
    )
