"""Simulated DICOM RT Plans, built with pydicom.

`write_vmat(path, seed=3, modulation=0.8)` writes a random plan. `beam`, `plan` and `write` build any other.
"""

from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmwrite
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, RTPlanStorage, generate_uid

MILLENNIUM = np.concatenate([np.arange(-200, -100, 10), np.arange(-100, 100, 5), np.arange(100, 201, 10)])


def item(**values):
    """A data set of the given elements; one that is None is left out."""
    dataset = Dataset()
    for keyword, value in values.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def set_raw(dataset, keyword, text):
    """Store decimal strings as they are, valid or not. Far quicker than an object for each number."""
    raw = text.encode() + b" " * (len(text) % 2)
    dataset[keyword] = RawDataElement(Tag(keyword), "DS", len(raw), raw, 0, True, True)
    dataset.set_original_encoding(True, True, "iso8859")  # so that pydicom writes the bytes back unparsed


def _position(kind, values):
    position = item(RTBeamLimitingDeviceType=kind)
    set_raw(position, "LeafJawPositions", "\\".join(f"{value:g}" for value in np.ravel(values).tolist()))
    return position


def beam(
    points, devices, *, number=1, weights=None, gantry=(0,), machine="Linac1", energy=6, dose_rate=600, **tags
):
    """A treatment beam.

    points: for each control point, (device type, positions) pairs or a dict of them
    devices: likewise, with each MLC's leaf boundaries and None for jaws
    gantry: angles for the first control points; tags: any other elements of the beam
    """

    def pairs(given):
        return given.items() if isinstance(given, dict) else given

    weights = np.linspace(0, 1, len(points)) if weights is None else weights
    control_points = [
        item(
            ControlPointIndex=index,
            CumulativeMetersetWeight=f"{weights[index]:.10g}",
            GantryAngle=f"{gantry[index]:g}" if index < len(gantry) else None,
            BeamLimitingDevicePositionSequence=[_position(*pair) for pair in pairs(point)] or None,
        )
        for index, point in enumerate(points)
    ]
    control_points[0].update(item(NominalBeamEnergy=energy, DoseRateSet=dose_rate))
    listed = [
        item(
            RTBeamLimitingDeviceType=kind,
            NumberOfLeafJawPairs=1 if edges is None else len(edges) - 1,
            LeafPositionBoundaries=None if edges is None else [f"{edge:g}" for edge in edges],
        )
        for kind, edges in pairs(devices)
    ]
    standard = {
        "BeamNumber": number,
        "BeamName": f"Field {number}",
        "BeamType": "DYNAMIC",
        "RadiationType": "PHOTON",
        "TreatmentDeliveryType": "TREATMENT",
        "TreatmentMachineName": machine,
        "PrimaryDosimeterUnit": "MU",
        "BeamLimitingDeviceSequence": listed,
        "FinalCumulativeMetersetWeight": f"{weights[-1]:.10g}",
        "NumberOfControlPoints": len(points),
        "ControlPointSequence": control_points,
    }
    return item(**standard | tags)


def plan(
    beams,
    *groups,
    label="Prostate",
    uid=None,
    patient_name="Quillfeather^Zenobia",
    patient_id="MRN7304918",
    birth_date="19570314",
    **tags,
):
    """A plan. Each of `groups` maps beam numbers to MU; without any, every beam gives 100 MU."""
    fraction_groups = [
        item(
            FractionGroupNumber=number,
            NumberOfBeams=len(group),
            ReferencedBeamSequence=[
                item(ReferencedBeamNumber=n, BeamMeterset=None if mu is None else f"{mu:.10g}")
                for n, mu in group.items()
            ],
        )
        for number, group in enumerate(groups or [{int(each.BeamNumber): 100 for each in beams}], 1)
    ]
    standard = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": RTPlanStorage,
        "SOPInstanceUID": uid or generate_uid(),
        "Modality": "RTPLAN",
        "PatientName": patient_name,
        "PatientID": patient_id,
        "PatientBirthDate": birth_date,
        "RTPlanLabel": label,
        "FractionGroupSequence": fraction_groups,
        "BeamSequence": beams,
    }
    return item(**standard | tags)


def write(dataset, path, syntax=ImplicitVRLittleEndian):
    """Write a DICOM file, making its folder, and return its path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
    dcmwrite(path, dataset, enforce_file_format=True)
    return path


def random_arc(rng, modulation, control_points, **options):
    """An arc over a round target, whose gaps narrow and scatter as `modulation` goes from 0 to 1."""
    radius = rng.uniform(35, 55)
    centres = (MILLENNIUM[1:] + MILLENNIUM[:-1]) / 2
    half = np.sqrt(np.maximum(radius**2 - centres**2, 0))
    shape = (control_points, len(centres))
    gaps = half * (1 - modulation * rng.uniform(0.5, 1, shape))
    middles = (half - gaps) * np.sin(np.cumsum(rng.normal(0, 0.5, shape), axis=0))
    points = [{"MLCX": tips} for tips in np.hstack([middles - gaps, middles + gaps]).round(2)]
    jaws = np.array([-1, 1]) * round(radius + 3)
    points[0] = {"ASYMX": jaws, "ASYMY": jaws} | points[0]
    steps = np.cumsum(1 + modulation * rng.uniform(-0.8, 0.8, control_points - 1))
    return beam(
        points,
        {"ASYMX": None, "ASYMY": None, "MLCX": MILLENNIUM},
        weights=np.append(0, steps / steps[-1]),
        gantry=np.linspace(181, 539, control_points).round(1) % 360,
        **options,
    )


def random_vmat(seed=0, *, modulation=0.5, arcs=1, control_points=12, machine="Linac1", energy=6, **fields):
    """A plan that depends only on its arguments. `fields` go to `plan`, such as label or patient_id."""
    rng = np.random.default_rng(seed)
    beams = [
        random_arc(rng, modulation, control_points, number=number, machine=machine, energy=energy)
        for number in range(1, arcs + 1)
    ]
    mu = {number: round(rng.uniform(230, 270) * (1 + 2 * modulation), 1) for number in range(1, arcs + 1)}
    uid = generate_uid(entropy_srcs=[repr((seed, modulation, arcs, control_points, machine, energy, fields))])
    return plan(beams, mu, **{"uid": uid} | fields)


def write_vmat(path, seed=0, **options):
    """Write `random_vmat(seed, **options)` and return its SOPInstanceUID."""
    dataset = random_vmat(seed, **options)
    write(dataset, path)
    return str(dataset.SOPInstanceUID)
