"""What a plan file says beside its apertures. None of it is a feature unless the user asks."""

import re
from typing import Any

import numpy as np

from riskfit.plans import columns
from riskfit.plans.beam import Beam
from riskfit.plans.elements import Item

_SAME_PLACE = 0.5  # mm


def group_facts(plan: Item, group: Item, beams: list[Beam]) -> dict[str, Any]:
    """A value for each of FACT_COLUMNS. A number that the file does not give is None."""
    places: list[np.ndarray] = []
    for beam in beams:
        if all(np.abs(beam.isocentre - place).max() > _SAME_PLACE for place in places):
            places.append(beam.isocentre)
    return {
        columns.FRACTIONS_COLUMN: _fractions(group) or None,
        columns.DOSE_COLUMN: _dose_per_fraction(plan, group, {beam.number for beam in beams}),
        columns.COUCH_COLUMN: len(set().union(*(beam.couch_angles for beam in beams))),
        columns.ISOCENTRES_COLUMN: len(places),
        columns.SYSTEM_COLUMN: _system(plan),
        columns.APPROVAL_COLUMN: plan.code("ApprovalStatus")[:16] or "unstated",
    }


def _fractions(group: Item) -> int:
    count = group.number("NumberOfFractionsPlanned")
    return int(count) if count > 0 else 0


def _dose_per_fraction(plan: Item, group: Item, beams: set[int]) -> float | None:
    """In Gy. Exports fill the beams' doses and the prescription unevenly, so the largest reading counts."""
    references = [
        r for r in group.items("ReferencedBeamSequence") if r.number("ReferencedBeamNumber") in beams
    ]
    doses = [float(np.nansum([reference.number("BeamDose") for reference in references]))]
    for prescriptions, fractions in (
        (plan.items("DoseReferenceSequence"), sum(map(_fractions, plan.items("FractionGroupSequence")))),
        (group.items("ReferencedDoseReferenceSequence"), _fractions(group)),
    ):
        doses += [item.number("TargetPrescriptionDose") / fractions for item in prescriptions if fractions]
    # Rounded, so that beams which add up to 4.99999 Gy meet a rule for 5.
    return max((round(dose, 3) for dose in doses if dose > 0), default=None)


def _system(plan: Item) -> str:
    name = plan.text("ManufacturerModelName") or plan.text("Manufacturer") or "unstated"
    major = re.search(r"\d+", plan.text("SoftwareVersions"))
    return f"{name} {major[0]}" if major else name
