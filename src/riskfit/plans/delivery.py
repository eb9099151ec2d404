"""What a beam does besides shaping its aperture: whether it treats at all, and what else moves."""

import math
from itertools import chain

import numpy as np

from riskfit.plans.beam import Refusal
from riskfit.plans.elements import Item, carried, given_in, position_rows

_IMAGING_TYPES = ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")
_MOST_IMAGING_MU = 15  # a megavoltage cone-beam CT
_STILL = 0.05  # mm or degrees
_MOTIONS = {
    "the collimator": ("BeamLimitingDeviceAngle",),
    "the gantry's pitch": ("GantryPitchAngle",),
    "the couch": (
        *("PatientSupportAngle", "TableTopEccentricAngle", "TableTopPitchAngle", "TableTopRollAngle"),
        *("TableTopVerticalPosition", "TableTopLongitudinalPosition", "TableTopLateralPosition"),
        "IsocenterPosition",
    ),
}
# Between equal angles, a direction means a full turn.
_DIRECTIONS = {
    "the collimator": "BeamLimitingDeviceRotationDirection",
    "the couch": "PatientSupportRotationDirection",
}
_UNSEEN = {
    "a wedge": ("NumberOfWedges", "WedgeSequence"),
    "a block": ("NumberOfBlocks", "BlockSequence"),
    "a compensator": ("NumberOfCompensators", "CompensatorSequence"),
}


def typed_as_treatment(beam: Item) -> bool:
    return beam.code("TreatmentDeliveryType") in ("", "TREATMENT")


def is_set_up(beam: Item, reference: Item | None) -> bool:
    """Whether a beam only positions or images the patient. Exports often type such a field TREATMENT."""
    mu, dose = (reference.number(key) if reference else math.nan for key in ("BeamMeterset", "BeamDose"))
    if beam.code("TreatmentDeliveryType") in _IMAGING_TYPES:  # its gantry may turn, and it may take a few MU
        return not mu > _MOST_IMAGING_MU and not _modulated(beam.items("ControlPointSequence"))
    if abs(mu) > 0 or dose > 0:
        return False
    points = beam.items("ControlPointSequence")
    return bool(points) and not _modulated(points) and not _moves(points, "GantryAngle").any()


def _modulated(points: list[Item]) -> bool:
    first: dict[tuple[str, int], np.ndarray] = {}
    for point in points:
        for device in point.items("BeamLimitingDevicePositionSequence"):
            if raw := device.raw("LeafJawPositions"):
                positions = position_rows([raw], "the leaf and jaw positions")
                key = (device.code("RTBeamLimitingDeviceType"), positions.size)
                if np.abs(first.setdefault(key, positions) - positions).max() > _STILL:
                    return True
    return False


def _moves(points: list[Item], keyword: str) -> np.ndarray:
    """For each interval, whether the value changes. A control point that omits it keeps the latest."""
    moves = np.zeros(len(points) - 1, bool)
    given = {index: raw for index, point in enumerate(points) if (raw := point.stored(keyword))}
    if first := next(iter(given), 0):  # it was not stated before, so perhaps 0
        moves[first - 1] = points[first].numbers(keyword).any()
    if len(set(given.values())) > 1:
        steps = np.abs(np.diff([points[index].numbers(keyword) for index in given], axis=0))
        if keyword.endswith("Angle"):
            steps = np.minimum(steps % 360, -steps % 360)
        # In small steps, a slow motion would pass for rounding.
        moved = steps.max(axis=1) > (0 if steps.sum() > _STILL else _STILL)
        moves[np.array(list(given)[1:])[moved] - 1] = True
    return moves


def unseen(beam: Item, points: list[Item], delivered: np.ndarray) -> list[str]:
    """What the beam has or does that no feature describes."""
    found = [f"has {name}" for name, (n, items) in _UNSEEN.items() if beam.number(n) > 0 or beam.items(items)]
    if beam.items("ApplicatorSequence"):
        found.append("has a cone or applicator")
    on = np.diff(delivered) > 0
    restated = given_in(points[1:], chain(*_MOTIONS.values()))  # mostly none
    for part, keywords in _MOTIONS.items():
        turns = part in _DIRECTIONS and on[0] and points[0].code(_DIRECTIONS[part]) in ("CW", "CC")
        if turns or any(_moves(points, keyword)[on].any() for keyword in restated.intersection(keywords)):
            found.append(f"moves {part} with the beam on")
    if _moves(points, "NominalBeamEnergy").any():
        found.append("changes its energy")
    return found


def couch_angles(points: list[Item]) -> frozenset[int]:
    """To the nearest degree. A beam that states none is taken to be at 0."""
    return frozenset(
        (np.rint(np.nan_to_num(carried(points, "PatientSupportAngle"))) % 360).astype(int).tolist()
    )


def isocentre(points: list[Item]) -> np.ndarray:
    """Where the beam starts, in mm; zeros if it does not say."""
    position = points[0].numbers("IsocenterPosition")
    if len(position) not in (0, 3):
        raise Refusal("its IsocenterPosition is not three numbers")
    return position if len(position) else np.zeros(3)
