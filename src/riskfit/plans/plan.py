"""What is known of a plan once its file has been read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from riskfit.plans.columns import (
    FEATURE_VERSION,
    FEATURES,
    KIND_COLUMNS,
    PROFILE_COLUMN,
    VERSION_COLUMN,
    WARNINGS_COLUMN,
)
from riskfit.plans.profile import MachineProfile


@dataclass(slots=True)
class Private:
    """What can identify the patient. It is for matching, and reaches no output unless the user asks."""

    path: Path
    patient_id: str = ""
    names: tuple[str, ...] = ()  # RTPlanLabel and RTPlanName, unmasked
    identifiers: tuple[str, ...] = ()  # what was masked


@dataclass(slots=True)
class BeamFeatures:
    number: int
    name: str
    machine: str
    technique: str
    energy: str
    mu: float
    values: np.ndarray  # in the order of FEATURES


@dataclass(slots=True)
class Plan:
    """A plan with its features, or with the `refusal` that says why it has none."""

    file: str  # the base name; it and the labels have the patient's name, ID and birth date masked
    private: Private = field(repr=False)
    profile: MachineProfile = field(repr=False)
    id: str = ""  # the SOPInstanceUID; blank if the file is too damaged to give it
    label: str = ""
    groups: dict[int, list[BeamFeatures]] = field(default_factory=dict, repr=False)  # by fraction group
    facts: dict[int, dict[str, Any]] = field(default_factory=dict, repr=False)  # likewise, by column
    refusal: str = ""
    warnings: list[str] = field(default_factory=list)
    verifies: str = ""  # for a verification copy, the id of the plan that it was made from
    shares_id: bool = False  # another file has this id and different content; both are kept

    def __str__(self) -> str:
        known = ", ".join(part for part in (self.label, self.id) if part)
        return f"{self.file} ({known})" if known else self.file

    def row_count(self, per_beam: bool = False) -> int:
        return sum(len(beams) if per_beam else 1 for beams in self.groups.values())

    def rows(self, per_beam: bool = False) -> list[dict[str, Any]]:
        """A row for each fraction group, or for each of its beams. A refused plan has none."""
        rows = []
        for number, beams in self.groups.items():
            head = {"id": self.id, "file": self.file, "label": self.label, "fraction_group": number}
            head |= self.facts[number]
            if per_beam:
                rows += [head | {"beam": b.number, "beam_name": b.name} | _combined([b]) for b in beams]
            else:
                rows.append(head | _combined(beams))
        profile = "" if self.profile == MachineProfile() else self.profile.to_json()
        tail = {
            VERSION_COLUMN: FEATURE_VERSION,
            PROFILE_COLUMN: profile,
            WARNINGS_COLUMN: "; ".join(self.warnings),
        }
        return [row | tail for row in rows]


def _combined(beams: list[BeamFeatures]) -> dict[str, Any]:
    mu = np.array([beam.mu for beam in beams])
    values = np.array([beam.values for beam in beams])
    # Clipping removes only rounding: beams that agree give exactly their value, so a constant stays constant.
    means = np.clip(mu @ values / mu.sum(), values.min(axis=0), values.max(axis=0))
    kinds = {name: "+".join(sorted({getattr(beam, name) for beam in beams})) for name in KIND_COLUMNS}
    return (
        kinds
        | {"n_beams": len(beams), "MU": float(mu.sum())}
        | dict(zip(FEATURES, means.tolist(), strict=True))
    )
