"""One file to one Plan: is it a plan at all, whose is it, and what are its features."""

import io
import re
import warnings
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.filereader import read_partial
from pydicom.uid import UID

from riskfit.plans.beam import Beam, Refusal
from riskfit.plans.discovery import named_as_dicom, starts_as_dicom
from riskfit.plans.elements import Item
from riskfit.plans.features import beam_features
from riskfit.plans.parsing import ION_CLASS, PHOTON_CLASSES, Groups, read_groups
from riskfit.plans.plan import BeamFeatures, Plan, Private
from riskfit.plans.privacy import identifiers, masked, masked_file_name
from riskfit.plans.profile import MachineProfile

MAX_MEGABYTES = 100  # real plans stay under 10
_RADIATION_SET_CLASS = "1.2.840.10008.5.1.4.1.1.481.12"  # second-generation DICOM RT's counterpart of a plan
_PLAN_CLASSES = {*PHOTON_CLASSES, ION_CLASS, _RADIATION_SET_CLASS}
_DAMAGED = "the file is damaged or cut short (truncated); export it again"


class _NotAPlan(Refusal):
    """A sound file of another kind, such as an image."""


def read_file(path: Path, profile: MachineProfile, named: bool) -> Plan | None:
    """The plan, refused or not. None for a file of another kind, unless the user `named` it."""
    plan = Plan(file="", private=Private(path), profile=profile)
    try:
        groups = _parse(path, plan)
        plan.groups = {
            n: [_measured(beam, mu, plan) for beam, mu in group.beams] for n, group in groups.items()
        }
        plan.facts = {number: group.facts for number, group in groups.items()}
    except Refusal as refusal:
        if isinstance(refusal, _NotAPlan) and not named:
            return None
        plan.refusal, plan.warnings = str(refusal), []
    plan.file = masked_file_name(path, plan.private.identifiers)
    return plan


def _measured(beam: Beam, mu: float, plan: Plan) -> BeamFeatures:
    name = masked(beam.name, plan.private.identifiers)
    values = beam_features(beam, mu, plan.profile)
    return BeamFeatures(beam.number, name, beam.machine, beam.technique(), beam.energy, mu, values)


def _parse(path: Path, plan: Plan) -> Groups:
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote the header's values
            return _parse_dicom(path, plan)
    except Refusal:
        raise
    except Exception as error:  # pydicom raises errors of many types on damaged bytes
        if isinstance(error, OSError) and error.strerror:
            raise Refusal(f"it can't be opened: {error.strerror}") from None
        raise Refusal(_DAMAGED) from None


def _parse_dicom(path: Path, plan: Plan) -> Groups:
    if not starts_as_dicom(path):
        if not named_as_dicom(path):
            raise _NotAPlan("it is not a DICOM file")
        raise Refusal("it is not a DICOM file" if path.stat().st_size else "the file is empty")
    with path.open("rb") as file:
        header = read_partial(file, stop_when=_past_header, force=True)
    item = Item.of(header)
    _identify(item, plan)
    sop_class = _plan_class(item, header.file_meta)
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise Refusal(f"the file is larger than the limit of {MAX_MEGABYTES} MB")

    item = Item.of(dcmread(io.BytesIO(path.read_bytes()), force=True))
    plan.private.names = (item.text("RTPlanLabel"), item.text("RTPlanName"))
    _label(plan)
    for reference in item.items("ReferencedRTPlanSequence"):
        if reference.code("RTPlanRelationship") == "VERIFIED_PLAN":
            plan.verifies = reference.code("ReferencedSOPInstanceUID")
    if item.is_cut_short():
        raise Refusal(_DAMAGED)
    return read_groups(item, sop_class, plan.warnings)


def _past_header(tag: int, vr: str | None, length: int) -> bool:
    """Stop after a plan's label, and before the bulk of an image, dose, structure set or directory."""
    return int(tag) > 0x300A0003 or tag >> 16 in (0x0004, 0x0028, 0x3006)


def _identify(header: Item, plan: Plan) -> None:
    plan.id = header.code("SOPInstanceUID")
    private = plan.private
    private.patient_id = header.text("PatientID")
    private.names = (header.text("RTPlanLabel"), header.text("RTPlanName"))
    private.identifiers = tuple(
        identifiers(
            [header.text(keyword) for keyword in ("PatientName", "OtherPatientNames", "PatientBirthName")],
            [private.patient_id, *header.text("OtherPatientIDs").split("\\")],
            header.code("PatientBirthDate"),
            system=header.text("ManufacturerModelName"),
        )
    )
    _label(plan)


def _label(plan: Plan) -> None:
    label, name = plan.private.names
    plan.label = masked(label or name, plan.private.identifiers)


def _plan_class(header: Item, meta: Dataset) -> str:
    """The SOP class of a plan of any kind. Other objects raise _NotAPlan."""
    # A class is trusted only if the element after it is there too: a cut UID can spell another class.
    own = header.code("SOPClassUID") if header.raw("SOPInstanceUID") else ""
    announced = str(meta.get("MediaStorageSOPClassUID") or "") if "TransferSyntaxUID" in meta else ""
    sop_class = own or announced
    if not re.fullmatch(r"[\d.]{1,64}", sop_class):
        raise Refusal(_DAMAGED)
    if {own, announced} & _PLAN_CLASSES or header.code("Modality") == "RTPLAN" or header.raw("RTPlanLabel"):
        return sop_class
    name = UID(sop_class).name
    if header.is_cut_short() or (name == sop_class and not header.raw("Modality")):  # it could be anything
        raise Refusal(_DAMAGED)
    raise _NotAPlan(f"it is not an RT Plan but {name}")
