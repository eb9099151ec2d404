"""Folders as planning systems export them, and the command that reads them."""

import io
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from plan_builder import item, random_vmat, write, write_vmat
from pydicom import uid

from riskfit.errors import InputError
from riskfit.plans import FEATURE_VERSION, FEATURES, MachineProfile, is_plan_input, reader
from riskfit.plans.reader import read_plans
from riskfit.plans.table import Definitions, definitions_of, feature_frame
from riskfit.tables import Table, read_table


def write_image(path):
    image = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID=uid.generate_uid(), Modality="CT", Rows=2)
    image.add_new("PixelData", "OW", bytes(8))
    return write(image, path)


@pytest.fixture
def export(tmp_path):
    folder = tmp_path / "export"
    write_vmat(folder / "b" / "deep" / "IM0001", 1, label="Second")
    write_vmat(folder / "a.txt", 2, label="First")
    write_image(folder / "b" / "CT.dcm")
    (folder / "notes.csv").write_text("a,b\n1,2\n")
    (folder / "._a.dcm").write_bytes(b"\0\5\x16\7")
    (folder / "b" / "loop").symlink_to(folder)
    return folder


def test_a_folder_gives_its_plans_in_order(export):
    assert [(plan.label, plan.refusal) for plan in read_plans([export])] == [("First", ""), ("Second", "")]


def test_a_named_file_and_a_damaged_one_never_vanish(export):
    (export / "empty.dcm").touch()
    (export / "RP7").write_text("overwritten")
    (export / "link").symlink_to(export / "gone")
    plans = read_plans([export / "notes.csv", export, export / "b" / "CT.dcm"])
    assert {plan.file: plan.refusal for plan in plans if plan.refusal} == {
        "notes.csv": "it is not a DICOM file",
        "CT.dcm": "it is not an RT Plan but CT Image Storage",
        "empty.dcm": "the file is empty",
        "RP7": "it is not a DICOM file",
        "link": "it can't be opened: No such file or directory",
    }
    with pytest.raises(InputError, match="does not exist"):
        read_plans([export / "typo"])


def test_plans_are_told_from_tables(export):
    names = (".", "a.txt", "b/CT.dcm", "notes.csv", "missing.csv")
    assert [is_plan_input(export / name) for name in names] == [True, True, True, False, False]


def test_copies_give_one_plan_but_different_plans_with_one_uid_give_two(tmp_path):
    write(random_vmat(1, uid="1.2.3"), tmp_path / "a")
    shutil.copy(tmp_path / "a", tmp_path / "b")
    write(random_vmat(1, uid="1.2.3"), tmp_path / "c", uid.ExplicitVRLittleEndian)
    assert [(plan.file, plan.shares_id) for plan in read_plans([tmp_path, tmp_path / "a"])] == [("a", False)]

    write(random_vmat(2, uid="1.2.3"), tmp_path / "d")
    plans = read_plans([tmp_path])
    assert [(plan.file, plan.shares_id) for plan in plans] == [("a", True), ("d", True)]
    assert all("same SOPInstanceUID" in plan.warnings[0] for plan in plans)


def test_workers_give_the_same_table(export, monkeypatch):
    alone = feature_frame(read_plans([export], MachineProfile(6)))
    monkeypatch.setattr(reader, "_SECONDS_ALONE", 0)
    pd.testing.assert_frame_equal(feature_frame(read_plans([export], MachineProfile(6), jobs=2)), alone)


def test_the_package_loads_no_torch_and_its_constants_no_numpy():
    script = (
        "import sys, riskfit.plans; assert 'numpy' not in sys.modules;"
        "import riskfit.plans.reader, riskfit.plans.qa_report; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_command_writes_the_readable_plans_and_fails_for_the_rest(riskfit, export):
    assert riskfit("features", export).returncode == 0
    (export / "cut.dcm").write_bytes((export / "a.txt").read_bytes()[:2000])
    result = riskfit("features", export)
    assert result.returncode == 1
    assert "refused: cut.dcm (First" in result.stderr and "--gantry-speed" in result.stderr
    frame = pd.read_csv(io.StringIO(result.stdout))
    assert list(frame["file"]) == ["a.txt", "IM0001"]
    assert {"id", "label", "machine", "technique", "energy", "n_beams", "MU", *FEATURES} < set(frame)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "export/a.txt"], "would be lost"),
        (["--gantry-speed", "0"], "above 0"),
        (["--dose-rate", "600"], "such as 6X=600"),
        (["--dose-rate", "fast=600"], "not a beam energy"),
        (["--dose-rate", "6=600", "--dose-rate", "6X=400"], "twice"),
        (["--rate-column", "gpr"], "need --qa-log"),
    ],
)
def test_bad_options(riskfit, export, words, cause):
    result = riskfit("features", export, *words)
    assert result.returncode and cause in result.stderr and not result.stdout
    assert not read_plans([export])[0].refusal


def test_no_plan_leaves_the_output_alone(riskfit, tmp_path):
    write_image(tmp_path / "images" / "CT.dcm")
    (tmp_path / "out.csv").write_text("kept")
    result = riskfit("features", "images", "-o", "out.csv")
    assert result.returncode == 1 and "No RT Plan" in result.stderr
    assert (tmp_path / "out.csv").read_text() == "kept"


def test_a_table_gives_back_its_definitions(riskfit, export, tmp_path):
    riskfit("features", export, "--gantry-speed", 4.8, "--dose-rate", "6 MV FFF=1400", "-o", "plans.csv")
    riskfit("features", export, "--per-beam", "-o", "beams.csv")
    profile = MachineProfile(4.8, {"6FFF": 1400})
    assert definitions_of(read_table(tmp_path / "plans.csv")) == Definitions(FEATURE_VERSION, profile, False)
    of_beams = Definitions(FEATURE_VERSION, MachineProfile(), True)
    assert definitions_of(read_table(tmp_path / "beams.csv")) == of_beams
    assert definitions_of(read_table(export / "notes.csv")) is None
    assert MachineProfile.from_json(profile.to_json()) == profile
    with pytest.raises(InputError, match="fit again"):
        Definitions(FEATURE_VERSION + 1, profile, False).check_current()


@pytest.mark.parametrize(
    ("column", "value"), [("feature_version", 0), ("machine_profile", ""), ("machine_profile", "[6]")]
)
def test_rows_computed_differently_are_refused(export, column, value):
    frame = feature_frame(read_plans([export], MachineProfile(6)))
    frame.loc[1, column] = value
    with pytest.raises(InputError, match=column):
        definitions_of(Table.from_frame(frame, export))
