"""A folder of plans and a QA log, through features, fit and triage."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plan_builder import random_vmat, write_vmat
from plan_builder import write as write_plan

from riskfit.cli.main import main
from riskfit.clinic.model import Model

PATIENT = {"patient_name": "Quillfeather^Marisol", "birth_date": "19470816"}


def write(path, seed, modulation=0.4, **options):
    path.parent.mkdir(exist_ok=True)
    details = {"label": f"Plan{seed}", "patient_id": f"MRN77{seed:03}", **PATIENT, **options}
    return write_vmat(path, seed, modulation=modulation, arcs=1, control_points=12, **details)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder, rng, log = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0), []
    for seed, modulation in enumerate(rng.uniform(0.1, 0.9, 120)):
        write(folder / "past" / f"RP.MRN77{seed:03}.dcm", seed, modulation)
        rate = round(min(100, 101 - 9 * modulation**2 + rng.normal(0, 0.5)), 1)
        log.append([f"MRN77{seed:03}", PATIENT["patient_name"], f"Plan{seed}", rate])
    pd.DataFrame(log, columns=["Patient ID", "Patient Name", "Plan Name", "Pass (%)"]).to_csv(
        folder / "log.csv", index=False
    )
    table = str(folder / "features.csv")
    assert (
        main(
            [
                "features",
                str(folder / "past"),
                "--qa-log",
                str(folder / "log.csv"),
                "--gantry-speed=6",
                "-o",
                table,
            ]
        )
        == 0
    )
    assert main(["fit", table, "--target=gpr", "--all-measured", "-o", str(folder / "model")]) == 0
    return folder


def read(done):
    assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))


def test_from_plan_files_to_a_worklist_without_naming_a_patient(clinic, riskfit, tmp_path):
    uid = write(tmp_path / "new/a.MRN77500.dcm", 500)
    write(tmp_path / "new/b.dcm", 501, modulation=0.9)
    write(tmp_path / "new/c.dcm", 500, machine="Elsewhere", uid="1.2.3")
    write(tmp_path / "new/d.dcm", 500, energy=10, uid="1.2.4")
    (tmp_path / "new/e.dcm").write_bytes((tmp_path / "new/b.dcm").read_bytes()[:100])

    done = riskfit("triage", clinic / "model", "new", "--spot-check=0")
    worklist = read(done)
    assert worklist.decision.tolist() == ["skip", "measure", "measure", "measure", "measure"]
    assert (worklist.id[0], worklist.label[0], worklist.file[1]) == (uid, "Plan500", "b.dcm")
    for reason, words in zip(
        worklist.reason[1:], ["lowered by", "saw machine", "saw energy", "cannot be read"], strict=True
    ):
        assert words in reason

    outputs = [clinic / "features.csv", *(clinic / "model").rglob("*.*")]
    text = (done.stdout + done.stderr + "".join(path.read_text() for path in outputs)).lower()
    assert not [secret for secret in ("quillfeather", "marisol", "mrn77", "19470816") if secret in text]
    assert read(riskfit("triage", clinic / "model", "new", "--with-patient-id")).patient_id[0] == "MRN77500"


def test_plan_files_and_their_feature_table_give_one_list(clinic, riskfit):
    direct, tabled = (
        read(riskfit("triage", clinic / "model", clinic / name)) for name in ("past", "features.csv")
    )
    pd.testing.assert_frame_equal(direct, tabled)


def test_features_computed_otherwise_are_refused(clinic, riskfit, model, tmp_path):
    write(tmp_path / "new/a.dcm", 500)
    riskfit("features", "new", "--gantry-speed=4.8", "-o", "slow.csv")
    assert "machine profile" in riskfit("triage", clinic / "model", "slow.csv").stderr
    assert "not fitted to a table from riskfit features" in riskfit("triage", model, "new").stderr


def test_without_a_machine_profile_the_delivery_features_are_set_aside(clinic, riskfit):
    riskfit("features", clinic / "past", "--qa-log", clinic / "log.csv", "-o", "features.csv")
    assert riskfit("fit", "features.csv", "--target=gpr", "--all-measured", "-o", "model").returncode == 0
    assert "gantryvel" not in Model.load(Path("model")).features[0]
    assert "skip" in set(read(riskfit("triage", "model", clinic / "past")).decision)


def test_what_a_plan_file_says_beside_its_apertures_sends_it_to_measurement(clinic, riskfit, tmp_path):
    table = pd.read_csv(clinic / "features.csv").assign(site="lung")
    table.to_csv("features.csv", index=False)
    fit = ("fit", "features.csv", "--target=gpr", "--all-measured", "--always-measure=label~sbrt")
    assert (
        riskfit(*fit, "-o", "model").returncode
        == riskfit(*fit, "--high-dose=none", "-o", "bold").returncode
        == 0
    )
    changes = [{}, {"label": "Lung SBRT"}, {"ApprovalStatus": "REJECTED"}, {"ManufacturerModelName": "Novel"}]
    for number, change in enumerate(changes):
        write(tmp_path / f"new/{number}.dcm", 500, uid=f"1.2.{number}", **change)
    high = random_vmat(500, modulation=0.4, uid="1.2.9")
    high.FractionGroupSequence[0].ReferencedBeamSequence[0].BeamDose = 5
    write_plan(high, tmp_path / "new/9.dcm")

    riskfit("features", "new", "--gantry-speed=6", "-o", "new.csv")
    for source in ("new", "new.csv"):
        worklist = read(riskfit("triage", "model", source, "--spot-check=0"))
        assert worklist.decision.tolist() == ["skip"] + ["measure"] * 4
        reasons = ["label contains sbrt", "REJECTED", "value of planning_system", "dose_per_fraction >= 5"]
        assert all(words in reason for words, reason in zip(reasons, worklist.reason[1:], strict=True))
    assert read(riskfit("triage", "bold", "new", "--spot-check=0")).decision[4] == "skip"


def test_an_audit_takes_plan_files_with_their_log(clinic, riskfit, tmp_path):
    direct, tabled = (
        riskfit("audit", shutil.copytree(clinic / "model", tmp_path / name), *words, "--json")
        for name, words in {
            "a": [clinic / "past", "--qa-log", clinic / "log.csv"],
            "b": [clinic / "features.csv"],
        }.items()
    )
    assert json.loads(direct.stdout)["plans"] == 120 and direct.stdout == tabled.stdout
    assert "--qa-log" in riskfit("audit", clinic / "model", clinic / "past").stderr
