"""An RT Plan's fraction groups and treatment beams, checked (DICOM PS3.3 C.8.8.13 and C.8.8.14)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.plans import delivery
from riskfit.plans.beam import Beam, Refusal
from riskfit.plans.devices import read_devices
from riskfit.plans.elements import Item, carried
from riskfit.plans.facts import group_facts
from riskfit.plans.profile import energy_name

PHOTON_CLASSES = ("1.2.840.10008.5.1.4.1.1.481.5", "1.2.246.352.70.1.70")  # RT Plan; Varian's Halcyon/Ethos
ION_CLASS = "1.2.840.10008.5.1.4.1.1.481.8"
_WEIGHT_TOLERANCE = 1e-4  # of the final weight


@dataclass
class Group:
    beams: list[tuple[Beam, float]]  # each with its MU
    facts: dict[str, Any]


Groups = dict[int, Group]  # by fraction group number


def read_groups(plan: Item, sop_class: str, warnings: list[str]) -> Groups:
    """Raises Refusal if the features would misdescribe the plan. Adds lesser doubts to `warnings`."""
    _check_kind(plan, sop_class)
    items = _numbered(plan.items("BeamSequence"), "BeamNumber")
    groups: Groups = {}
    beams: dict[int, Beam] = {}
    referenced = set()
    for group_number, group in _numbered(plan.items("FractionGroupSequence"), "FractionGroupNumber").items():
        references = _numbered(group.items("ReferencedBeamSequence"), "ReferencedBeamNumber")
        if len(references) < (stated := group.number("NumberOfBeams")):
            raise Refusal(
                f"NumberOfBeams says {stated:g} beams, but fraction group {group_number} has {len(references)}; "
                "export the whole plan"
            )
        referenced |= set(references)
        kept = []
        for number, reference in references.items():
            if number not in items:
                raise Refusal(f"fraction group {group_number} refers to beam {number}, which is missing")
            try:
                if mu := _treatment_mu(items[number], reference, number, warnings):
                    if number not in beams:
                        beams[number] = _read_beam(items[number], number, warnings)
                    kept.append((beams[number], mu))
            except Refusal as refusal:
                raise Refusal(f"beam {number}: {refusal}") from None
        if kept:
            groups[group_number] = Group(kept, group_facts(plan, group, [beam for beam, _ in kept]))
    if not groups:
        cause = "no fraction group has one"
        if any(delivery.typed_as_treatment(items[number]) for number in referenced):
            cause = (
                "every treatment beam has 0 MU or no BeamMeterset; export the plan after calculating its dose"
            )
        raise Refusal(f"no treatment beam is left: {cause}")
    warnings += [
        f"beam {number} is in no fraction group and was left out"
        for number, item in items.items()
        if number not in referenced and not delivery.is_set_up(item, None)
    ]
    return groups


def _check_kind(plan: Item, sop_class: str) -> None:
    if sop_class == ION_CLASS or plan.items("IonBeamSequence"):
        raise Refusal("ion plans are not supported")
    if plan.items("ApplicationSetupSequence"):
        raise Refusal("brachytherapy plans are not supported")
    if sop_class not in PHOTON_CLASSES:
        raise Refusal(f"plans of SOP class {sop_class} are not supported")
    if not plan.raw("SOPInstanceUID"):
        raise Refusal("the plan has no SOPInstanceUID to identify it")


def _numbered(items: list[Item], keyword: str) -> dict[int, Item]:
    """Items in the order of their numbers, so that their order in the file changes nothing."""
    numbers = [item.number(keyword) for item in items]
    if any(math.isnan(number) for number in numbers):
        raise Refusal(f"a {keyword} is missing")
    numbered = {int(number): item for number, item in zip(numbers, items, strict=True)}
    if len(numbered) < len(items):
        raise Refusal(f"a {keyword} is used twice")
    return dict(sorted(numbered.items()))


def _treatment_mu(beam: Item, reference: Item, number: int, warnings: list[str]) -> float:
    """MU per fraction, or 0 for a beam to leave out."""
    if delivery.is_set_up(beam, reference):
        return 0
    if not delivery.typed_as_treatment(beam):
        kind = beam.code("TreatmentDeliveryType")[:16]
        warnings.append(f"beam {number}, of type {kind}, has MU or modulation and was left out")
        return 0
    unit = beam.code("PrimaryDosimeterUnit")
    if unit not in ("", "MU"):
        raise Refusal(f"its dosimeter unit is {unit[:16]}, not MU; tomotherapy and cobalt are not supported")
    mu = reference.number("BeamMeterset")
    if math.isnan(mu):
        raise Refusal("it has no BeamMeterset (MU); export the plan after calculating its dose")
    if mu < 0:
        raise Refusal("its BeamMeterset (MU) is negative")
    if mu == 0:
        warnings.append(f"beam {number} has 0 MU and was left out")
    return mu


def _read_beam(beam: Item, number: int, warnings: list[str]) -> Beam:
    if beam.code("EnhancedRTBeamLimitingDeviceDefinitionFlag") == "YES":
        raise Refusal("the Enhanced RT Beam Limiting Device form is not supported; export the classic form")
    if (radiation := beam.code("RadiationType")) != "PHOTON":
        raise Refusal(f"its radiation type is {radiation[:16] or 'not stated'}, not PHOTON")
    points = beam.items("ControlPointSequence")
    stated = beam.number("NumberOfControlPoints")
    if abs(len(points) - stated) > 0:  # a count that is absent is NaN
        raise Refusal(f"NumberOfControlPoints says {stated:g} control points, but it has {len(points)}")
    if len(points) < 2:
        raise Refusal("it has fewer than 2 control points")
    delivered = _delivered(beam, points)
    layers, x_jaws, y_jaws = read_devices(beam, points)
    warnings += [
        f"beam {number} {it}, which no feature sees" for it in delivery.unseen(beam, points, delivered)
    ]
    return Beam(
        number=number,
        name=beam.text("BeamName"),
        machine=beam.text("TreatmentMachineName") or "unnamed",
        energy=_energy(beam, points[0]),
        layers=layers,
        x_jaws=x_jaws,
        y_jaws=y_jaws,
        delivered=delivered,
        turns=_turns(beam, points),
        dose_rates=carried(points, "DoseRateSet")[:-1],
        couch_angles=delivery.couch_angles(points),
        isocentre=delivery.isocentre(points),
    )


def _delivered(beam: Item, points: list[Item]) -> np.ndarray:
    weights = np.array([point.number("CumulativeMetersetWeight") for point in points])
    final = beam.number("FinalCumulativeMetersetWeight")
    if np.isnan(weights).any() or not final > 0:
        raise Refusal("a cumulative meterset weight, or the final one, is missing")
    rising = np.maximum.accumulate(weights)
    if (rising - weights).max() > _WEIGHT_TOLERANCE * final:
        raise Refusal("its cumulative meterset weights fall")
    if max(abs(rising[0]), abs(rising[-1] - final)) > _WEIGHT_TOLERANCE * final:
        raise Refusal(
            f"its cumulative meterset weights run from {rising[0]:g} to {rising[-1]:g}, not 0 to {final:g}"
        )
    return (rising - rising[0]) / (rising[-1] - rising[0])


def _turns(beam: Item, points: list[Item]) -> np.ndarray:
    angles = carried(points, "GantryAngle")
    if np.isnan(angles[0]):
        raise Refusal("the first control point gives no GantryAngle")
    clockwise = np.diff(angles) % 360
    direction = points[0].code("GantryRotationDirection")
    if (
        len(points) == 2
        and direction in ("CW", "CC")
        and (clockwise[0] or beam.code("BeamType") == "DYNAMIC")
    ):
        # An arc given by its ends alone may go the long way, or a full circle.
        turn = clockwise if direction == "CW" else -clockwise % 360
        return np.where(turn > 0, turn, 360.0)
    return np.minimum(clockwise, 360 - clockwise)


def _energy(beam: Item, first_point: Item) -> str:
    megavolts = first_point.number("NominalBeamEnergy")
    if math.isnan(megavolts):
        return "unstated"
    for mode in beam.items("PrimaryFluenceModeSequence"):
        if mode.code("FluenceMode") == "NON_STANDARD":
            return energy_name(megavolts, mode.code("FluenceModeID") or "NONSTANDARD")
    return energy_name(megavolts)
