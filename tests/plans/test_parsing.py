"""What the standard allows is read alike, and what can't be described is refused for its own reason."""

import pytest
from plan_builder import beam, item, plan, random_vmat, set_raw, write
from pydicom import dcmread, uid

from riskfit.plans import FEATURES
from riskfit.plans.columns import FACT_COLUMNS
from riskfit.plans.reader import read_plans


@pytest.fixture
def read(tmp_path):
    return lambda dataset, **options: read_plans([write(dataset, tmp_path / "plan.dcm", **options)])[0]


def square(number, side, **tags):
    jaws = {"X": [0, side], "Y": [0, side]}
    return beam([jaws, {}], {"X": None, "Y": None}, number=number, **tags)


def window(number, **tags):
    return beam([{"MLCX": [-5, 0]}, {"MLCX": [0, 5]}], {"MLCX": [-5, 5]}, number=number, **tags)


def test_mu_follow_beam_numbers_past_a_setup_beam(read):
    setup = item(BeamNumber=17, TreatmentDeliveryType="SETUP")
    result = read(plan([setup, square(18, 20), square(1, 10)], {1: 300, 17: None, 18: 100}))
    (row,) = result.rows()
    assert (row["n_beams"], row["MU"], row["BA"]) == (2, 400, 0.75 * 100 + 0.25 * 400)
    assert [(row["beam"], row["MU"]) for row in result.rows(per_beam=True)] == [(1, 300), (18, 100)]
    assert not result.warnings


def test_fraction_groups_are_never_summed(read):
    rows = read(plan([square(1, 10), square(2, 20, energy=10)], {1: 50}, {1: 10, 2: 30})).rows()
    assert [(row["fraction_group"], row["MU"], row["energy"]) for row in rows] == [
        (1, 50, "6X"),
        (2, 40, "10X+6X"),
    ]


def test_optional_elements_may_be_absent(read):
    absent = dict.fromkeys(["TreatmentDeliveryType", "PrimaryDosimeterUnit", "BeamName", "BeamType"])
    bare = square(1, 10, machine=None, energy=None, dose_rate=None, **absent)
    header = dict.fromkeys(["patient_name", "patient_id", "birth_date", "label", "SpecificCharacterSet"])
    (row,) = read(plan([bare], **header)).rows()
    assert (row["BA"], row["machine"], row["energy"], row["label"]) == (100, "unnamed", "unstated", "")


def test_halcyon_class_and_fluence_mode(read):
    fff = [item(FluenceMode="NON_STANDARD", FluenceModeID="FFF")]
    result = read(plan([square(1, 10, PrimaryFluenceModeSequence=fff)], SOPClassUID="1.2.246.352.70.1.70"))
    assert result.rows()[0]["energy"] == "6FFF"


def test_what_is_left_out_or_unseen_is_warned_of(read):
    beams = [square(1, 10, NumberOfWedges=1, BlockSequence=[item(BlockNumber=1)]), window(2), window(3)]
    assert read(plan(beams, {1: 100, 2: 0})).warnings == [
        "beam 1 has a wedge, which no feature sees",
        "beam 1 has a block, which no feature sees",
        "beam 2 has 0 MU and was left out",
        "beam 3 is in no fraction group and was left out",
    ]


@pytest.mark.parametrize(
    ("kind", "mu", "gantry"),
    [
        *((kind, mu, [0]) for kind in ("TREATMENT", None, "KV_IMAGE") for mu in (None, 0)),
        ("SETUP", None, [0, 200]),
        ("OPEN_PORTFILM", 2, [0]),
    ],
)
def test_a_set_up_field_is_known_whatever_its_type(read, kind, mu, gantry):
    beams = [window(1), square(2, 10, TreatmentDeliveryType=kind, gantry=gantry), square(3, 10)]
    result = read(plan(beams, {1: 100, 2: mu}))
    (row,) = result.rows()
    assert (row["n_beams"], row["MU"], result.warnings) == (1, 100, [])


@pytest.mark.parametrize("kind", ["BOOST", "CONTINUATION", "SETUP"])
def test_a_dropped_beam_with_mu_is_warned_of(read, kind):
    result = read(plan([window(1), square(2, 10, TreatmentDeliveryType=kind)]))
    assert result.warnings == [f"beam 2, of type {kind}, has MU or modulation and was left out"]


def test_an_arc_or_a_field_with_dose_is_no_set_up_field(read):
    assert "no BeamMeterset" in read(plan([window(1), square(2, 9, gantry=[0, 90])], {1: 9, 2: None})).refusal
    dataset = plan([window(1), square(2, 10)], {1: 100, 2: None})
    dataset.FractionGroupSequence[0].ReferencedBeamSequence[1].BeamDose = 1
    assert "no BeamMeterset" in read(dataset).refusal


def test_fewer_beams_than_stated_are_refused(read):
    dataset = plan([window(1)])
    dataset.FractionGroupSequence[0].NumberOfBeams = 2
    assert "NumberOfBeams says 2 beams" in read(dataset).refusal


@pytest.mark.parametrize(
    ("keyword", "given", "warning"),
    [
        ("PatientSupportAngle", [0, None, None, 10], "moves the couch"),
        ("TableTopLongitudinalPosition", [0, 50, None, None], "moves the couch"),
        ("TableTopPitchAngle", [0.0, 2.0, None, None], "moves the couch"),
        ("IsocenterPosition", [[0, 0, 0], [0, 0, 5], None, None], "moves the couch"),
        ("BeamLimitingDeviceAngle", [10, 10.04, 10.04, 10.08], "moves the collimator"),
        ("PatientSupportAngle", [None, 20, None, None], "moves the couch"),
        ("GantryPitchAngle", [0.0, 20.0, None, None], "moves the gantry's pitch"),
        ("BeamLimitingDeviceRotationDirection", ["CW", None, None, None], "moves the collimator"),
        ("NominalBeamEnergy", [6, None, 10, None], "changes its energy"),
        ("PatientSupportAngle", [0, None, 90, None], ""),  # with the beam off
        ("BeamLimitingDeviceAngle", [0, 360, "0.0", 359.999], ""),
    ],
)
def test_motion_that_no_feature_sees(read, keyword, given, warning):
    moving = beam([{"MLCX": [-5, 5]}, {}, {}, {}], {"MLCX": [-5, 5]}, weights=[0, 0.5, 0.5, 1])
    for point, value in zip(moving.ControlPointSequence, given, strict=True):
        point.update(item(**{keyword: value}))
    result = read(plan([moving]))
    assert result.groups and [warning in text for text in result.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("beam_dose", "prescribed", "dose"), [(1, 30, 6), (4, 30, 12), (None, 10, 2), (0, None, None)]
)
def test_facts_beside_the_apertures(read, beam_dose, prescribed, dose):
    beams = [window(1), window(2), window(3)]
    for each, couch, z in zip(beams, (0, 359.9, 90), (0, 0.01, 80), strict=True):
        each.ControlPointSequence[0].update(item(PatientSupportAngle=couch, IsocenterPosition=[0, 0, z]))
    dataset = plan(
        beams,
        DoseReferenceSequence=[item(DoseReferenceType="TARGET", TargetPrescriptionDose=prescribed)],
        ManufacturerModelName="Planner",
        SoftwareVersions=["v16.1.5", "2"],
        ApprovalStatus="REJECTED",
    )
    dataset.FractionGroupSequence[0].NumberOfFractionsPlanned = 5
    for reference in dataset.FractionGroupSequence[0].ReferencedBeamSequence:
        reference.BeamDose = beam_dose
    result = read(dataset)
    for row in result.rows() + result.rows(per_beam=True):
        assert [row[name] for name in FACT_COLUMNS] == [5, dose, 2, 2, "Planner 16", "REJECTED"]
    assert (result.row_count(), result.row_count(per_beam=True)) == (1, 3)


def values(result):
    return [result.rows()[0][name] for name in FEATURES[:-2]]


def undefine_lengths(dataset, sequences, items):
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = sequences and element.keyword in sequences
            for each in element.value:
                each.is_undefined_length_sequence_item = items


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
)
@pytest.mark.parametrize(
    ("sequences", "items"),
    [((), False), ((), True), (("BeamSequence",), False), (("BeamSequence", "ControlPointSequence"), True)],
)
def test_every_encoding_gives_the_same_features(read, syntax, sequences, items):
    dataset = random_vmat(control_points=3)
    undefine_lengths(dataset, sequences, items)
    assert values(read(dataset, syntax=syntax)) == values(read(random_vmat(control_points=3)))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_file_needs_no_preamble(tmp_path, syntax):
    path = write(random_vmat(), tmp_path / "whole", syntax)
    content = path.read_bytes()
    (tmp_path / "no_preamble").write_bytes(content[132:])
    (tmp_path / "no_meta").write_bytes(
        content[144 + dcmread(path).file_meta.FileMetaInformationGroupLength :]
    )
    for name in ("no_preamble", "no_meta"):
        assert values(read_plans([tmp_path / name])[0]) == values(read_plans([path])[0])


def positions(dataset, point=0):
    return dataset.BeamSequence[0].ControlPointSequence[point].BeamLimitingDevicePositionSequence


def test_decimal_strings_may_be_padded(read):
    dataset = plan([square(1, 10)])
    set_raw(positions(dataset)[0], "LeafJawPositions", " -1.0E1 \\+10.\0")
    assert read(dataset).rows()[0]["BA"] == 200


@pytest.mark.parametrize(
    ("character_set", "label"),
    [
        ("ISO_IR 100", "Schädel"),
        ("ISO_IR 144", "Голова"),
        (["", "ISO 2022 IR 87"], "前立腺"),
        ("GB18030", "头颈"),
    ],
)
def test_character_sets(read, character_set, label):
    result = read(plan([square(1, 10, BeamName=label)], label=label, SpecificCharacterSet=character_set))
    assert result.label == result.rows(per_beam=True)[0]["beam_name"] == label


def leaves(points=({"MLCX": [-5, 5]}, {}), devices=None, mu=100, **tags):
    return plan([beam(points, devices or {"MLCX": [-5, 5]}, **tags)], {1: mu})


REFUSED = {
    "ion plans": lambda: plan([square(1, 10)], SOPClassUID=uid.RTIonPlanStorage),
    "brachytherapy": lambda: plan([], ApplicationSetupSequence=[item(ApplicationSetupNumber=1)]),
    "SOP class 1.2.3.4": lambda: plan([square(1, 10)], SOPClassUID="1.2.3.4"),
    "beam 1: its dosimeter unit is MINUTE": lambda: leaves(PrimaryDosimeterUnit="MINUTE"),
    "beam 1: its radiation type is ELECTRON": lambda: leaves(RadiationType="ELECTRON"),
    "beam 2: it has no BeamMeterset": lambda: plan([square(1, 10), window(2)], {1: 100, 2: None}),
    "is negative": lambda: leaves(mu=-1),
    "every treatment beam has 0 MU": lambda: leaves(mu=0),
    "no treatment beam is left": lambda: leaves(TreatmentDeliveryType="SETUP"),
    "refers to beam 2, which is missing": lambda: plan([square(1, 10)], {1: 100, 2: 100}),
    "BeamNumber is used twice": lambda: plan([square(1, 10), square(1, 20)]),
    "Enhanced RT Beam Limiting Device": lambda: leaves(EnhancedRTBeamLimitingDeviceDefinitionFlag="YES"),
    "says 3 control points, but it has 2": lambda: leaves(NumberOfControlPoints=3),
    "the final one, is missing": lambda: leaves(FinalCumulativeMetersetWeight=None),
    "weights fall": lambda: leaves([{"MLCX": [-5, 5]}, {}, {}, {}], weights=[0, 0.6, 0.5, 1]),
    "from 0 to 1, not 0 to 100": lambda: leaves(FinalCumulativeMetersetWeight=100),
    "from 0.1 to 1": lambda: leaves(weights=[0.1, 1]),
    "3 positions for MLCX, not 2": lambda: leaves([{"MLCX": [-5, 5]}, {"MLCX": [1, 2, 3]}]),
    "positions are not all finite": lambda: leaves([{"MLCX": [-5, float("nan")]}, {}]),
    "gives no Y positions": lambda: leaves(devices={"MLCX": [-5, 5], "Y": None}),
    "a device that the beam does not list": lambda: leaves([{"MLCX": [-5, 5], "Y": [0, 1]}, {}]),
    "can't be told apart": lambda: leaves(devices=[("MLCX", [-5, 5]), ("MLCX", [0, 10])]),
    "no LeafPositionBoundaries": lambda: leaves(devices={"MLCX": None}),
    "boundaries do not rise": lambda: leaves(devices={"MLCX": [5, -5]}),
    "the field has no edge": lambda: leaves([{"X": [-5, 5]}, {}], {"X": None}),
    "no GantryAngle": lambda: leaves(gantry=()),
    "beam 1: it is never open": lambda: leaves([{"MLCX": [0, 0.5]}, {"MLCX": [3, -3]}]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(read, reason):
    dataset = REFUSED[reason]()
    result = read(dataset)
    assert reason in result.refusal
    assert (result.id, result.label, result.rows()) == (dataset.SOPInstanceUID, "Prostate", [])


@pytest.mark.parametrize("undefined", [False, True])
def test_a_plan_cut_anywhere_is_refused_not_passed_over(tmp_path, undefined):
    dataset = plan([square(1, 10)])
    undefine_lengths(dataset, ("BeamSequence", "ControlPointSequence") * undefined, undefined)
    content = write(dataset, tmp_path / "whole").read_bytes()
    (tmp_path / "cut").mkdir()
    sizes = range(132, len(content), 3)
    for size in sizes:
        (tmp_path / "cut" / "IM1").write_bytes(content[:size])
        (result,) = read_plans([tmp_path / "cut"])
        assert result.refusal, size
