"""The definitions: worked examples, properties, and values confirmed by other programs."""

import csv
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from plan_builder import beam, plan, random_vmat, write

from riskfit.plans import FEATURES, MachineProfile
from riskfit.plans.reader import read_plans


@pytest.fixture
def row_of(tmp_path):
    def read(dataset, profile=None):
        (result,) = read_plans([write(dataset, tmp_path / "plan.dcm")], profile)
        assert not result.refusal
        return result.rows()[0]

    return read


def assert_values(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5, abs=1e-9)


def test_open_field(row_of):
    field = beam([{"X": [-100, 100], "Y": [-100, 100]}, {}], {"X": None, "Y": None})
    row = row_of(plan([field], {1: 116.0036}))
    assert_values(row, BA=40000, UAA=40000, BM=0, BI=4 / math.pi, EM=0.01, MCS=1, AAJA=1, MAD=0)
    assert_values(row, MAXJ=141.421, MUCP=58.0018, gantryvel=0, uniaccMLC=0)
    assert row["technique"] == "static"


@pytest.mark.parametrize(("leaves", "along", "across"), [("MLCX", "ASYMX", "Y"), ("MLCY", "ASYMY", "X")])
def test_clipping_and_inheritance(row_of, leaves, along, across):
    points = [
        {along: [-20, 20], across: [-10, 15], leaves: [-10, -10, 0, 10, 10, 0.5]},
        {leaves: [-10, 0, -30, 10, 4, -12]},
        {},
    ]
    devices = {leaves: [-10, 0, 10, 20], across: None, along: None}
    row = row_of(plan([beam(points, devices, weights=[0, 40, 100])], {1: 90}))
    assert_values(row, BA=304, UAA=440, BM=0.309091, BI=2.809312, EM=0.18, MCS=108 / 440, MAA=320)
    assert_values(row, MFAS2=0, MFAS5=2 / 9, MFAS10=4 / 9, MFAS20=4 / 9, MaxFAS5=1 / 3, MaxFAS10=2 / 3)
    assert_values(row, SAS10=0.533333, MLO1=13, MLO2=220, MLO3=4144, MLO4=81088, MLO5=1608448)
    assert_values(row, minAP_h=40, maxAP_h=56, minAP_v=40, maxAP_v=50, maxRegs=2, MAD=20.303941)
    assert_values(row, AAJA=0.32, MAXJ=25, MUCP=30)
    assert row["technique"] == "sliding window"


@pytest.mark.parametrize(("first", "second"), [("MLCX1", "MLCX2"), ("MLCX", "MLCX")])
def test_two_layers(row_of, first, second):
    devices = [(first, [-10, 0, 10]), (second, [-15, -5, 5, 15])]
    positions = [(second, [0, -20, -5, 0, 20, 20]), (first, [-10, -10, 10, 10])]
    row = row_of(plan([beam([positions, []], devices)]))
    assert_values(row, BA=275, maxAP_h=40, maxAP_v=30, BI=1.417926, EM=0.145455, MCS=0.5, AAJA=275 / 300)
    assert_values(row, MAXJ=14.142136, MAD=7.905694)


def short_arc(**options):
    points = [{"MLCX": [tip, 20]} for tip in (0, 2, 10, 11)]
    arc = beam(points, {"MLCX": [-5, 5]}, weights=[0, 10, 30, 35], gantry=[354, 0, 6, 12], **options)
    return plan([arc], {1: 35})


@pytest.mark.parametrize(("in_plan", "in_profile"), [(600, 300), (0, 600), (None, 600)])
def test_dynamics_take_the_plans_dose_rate_before_the_profiles(row_of, in_plan, in_profile):
    row = row_of(short_arc(dose_rate=in_plan), MachineProfile(6, {"6X": in_profile}))
    assert_values(row, gantryvel=0.833333, uniaccMLC=7 / 3)
    assert row["technique"] == "arc"


@pytest.mark.parametrize(("rate", "profile"), [(600, None), (None, MachineProfile(6, {"10X": 600}))])
def test_dynamics_are_missing_without_speeds(row_of, rate, profile):
    row = row_of(short_arc(dose_rate=rate), profile)
    assert [name for name in FEATURES if math.isnan(row[name])] == ["gantryvel", "uniaccMLC"]


@pytest.mark.parametrize(
    ("angles", "direction", "degrees"), [([181, 179], "CW", 358), ([181, 179], "CC", 2), ([0, 0], "CC", 360)]
)
def test_an_arc_of_two_control_points_follows_its_direction(row_of, angles, direction, degrees):
    arc = beam([{"MLCX": [-10, 10]}, {}], {"MLCX": [-5, 5]}, gantry=angles)
    arc.ControlPointSequence[0].GantryRotationDirection = direction
    row = row_of(plan([arc], {1: 1200}), MachineProfile(6))  # 120 seconds
    assert_values(row, gantryvel=degrees / 120 / 6)


def test_jaw_tracking_carries_the_latest_position_forward(row_of):
    points = [{"Y": [-10, 10], "MLCX": [-5, -5, 5, 5]}, {"Y": [-2, 3]}, {}]
    row = row_of(plan([beam(points, {"Y": None, "MLCX": [-10, 0, 10]})]))
    assert_values(row, BA=0.25 * 200 + 0.75 * 50)


def test_step_and_shoot_weights_are_the_segments_shares(row_of):
    points = [{"MLCX": [0, 10]}, {}, {"MLCX": [0, 30]}, {}]
    row = row_of(plan([beam(points, {"MLCX": [0, 10]}, weights=[0, 0.2, 0.2, 1], BeamType="STATIC")]))
    assert_values(row, BA=0.2 * 100 + 0.8 * 300, uniaccMLC=0)
    assert row["technique"] == "step-and-shoot"


tips = st.sampled_from([-30, -10, -0.25, 0, 0.25, 0.3, 4, 10, 30])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(tips, min_size=8, max_size=8), min_size=1, max_size=4), st.floats(0.1, 20))
def test_bounds_hold_for_any_leaves(row_of, shapes, jaw):
    points = [{"Y": [-jaw, jaw], "MLCX": [-5] * 4 + [5] * 4}, *({"MLCX": shape} for shape in shapes)]
    row = row_of(plan([beam(points, {"Y": None, "MLCX": [-10, -3, 0, 5, 15]})]))
    assert 0 <= row["MCS"] <= 1 and 0 <= row["BM"] < 1 and 0 < row["AAJA"] <= 1 + 1e-9
    assert row["BI"] >= 4 / math.pi - 1e-9
    assert np.isfinite([row[name] for name in FEATURES]).all()


@pytest.mark.parametrize("seed", range(3))
def test_reordered_beams_and_rescaled_weights_change_nothing(row_of, seed):
    before = row_of(random_vmat(seed, arcs=3), MachineProfile(6))
    changed = random_vmat(seed, arcs=3)
    changed.BeamSequence = changed.BeamSequence[::-1]
    for arc in changed.BeamSequence:
        arc.FinalCumulativeMetersetWeight = 250
        for point in arc.ControlPointSequence:
            point.CumulativeMetersetWeight = f"{point.CumulativeMetersetWeight * 250:.12g}"
    assert row_of(changed, MachineProfile(6)) == pytest.approx(before)


def test_real_plans_match_other_programs(real_data):
    folder = real_data("rtplans")
    plans = read_plans([folder], jobs=1)
    rows = {(row["file"], f"group{row['fraction_group']}"): row for each in plans for row in each.rows()}
    rows |= {(row["file"], str(row["beam"])): row for each in plans for row in each.rows(per_beam=True)}
    with (folder / "expected.csv").open() as file:
        expected = {(r["file"], r["beam"], r["metric"]): float(r["value"]) for r in csv.DictReader(file)}
    found = {(file, part, metric): rows[file, part][metric] for file, part, metric in expected}
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-9)

    refusals = {each.file: each.refusal for each in plans if each.refusal}
    causes = {"brachy": "brachy", "ion": "ion plans", "tomotherapy": "MINUTE", "truncated": "cut short"}
    for name, cause in (causes | {"zero_mu": "0 MU"}).items():
        assert cause in refusals.pop(f"refuse_{name}.dcm")
    assert not refusals
