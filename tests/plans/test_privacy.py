import pytest
from plan_builder import random_vmat, write, write_vmat

from riskfit.plans.privacy import identifiers, masked
from riskfit.plans.reader import read_plans


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Doe^Jane", "RP.0073-049.Lung.dcm", "RP.[patient].Lung.dcm"),
        ("Doe^Jane", "73049_boost", "[patient]_boost"),
        ("Doe^Jane", "DOEJANE_14.03.1957", "[patient]_[patient]"),
        ("Doe^Jane", "JDoe2 19570314", "[patient]2 [patient]"),
        ("Müller^Jörg", "mueller_1_JORG_2_Mu\u0308ller", "[patient]_1_[patient]_2_[patient]"),
        ("O'Brien-Smith^Al", "obrienLung Al", "[patient]Lung [patient]"),
        ("Yamada^Taro=山田^太郎", "山田前立腺", "[patient]前立腺"),
        ("Wolfeschlegelstein^A", "HN_Wolfeschlegel", "HN_[patient]"),
        ("Li^A", "Liver_A_Li", "Liver_[patient]"),
        ("Monaco^Patient 1", "monaco_patient_plan_1.dcm", "[patient]_plan_1.dcm"),
        ("Monaco^Patient 1", "monaco_plan_1.dcm", "monaco_plan_1.dcm"),
    ],
)
def test_masking(name, text, expected):
    assert masked(text, identifiers([name], ["0073/049"], "19570314", system="Monaco")) == expected


def test_a_value_that_runs_on_into_the_patients_name_is_cut(tmp_path):
    content = write(random_vmat(uid="1.2.34"), tmp_path / "plan").read_bytes()
    (tmp_path / "plan").write_bytes(content.replace(b"\x06\0\0\x001.2.34", b"\x50\0\0\x001.2.34"))
    assert read_plans([tmp_path])[0].id.strip() == "1.2.34"


def test_nothing_of_the_patient_reaches_an_output(riskfit, tmp_path):
    folder = tmp_path / "plans" / "Quillfeather_Zenobia"
    dataset = random_vmat(1, label="Zenobia_19570314")
    dataset.BeamSequence[0].BeamName = "MRN7304918 arc"
    dataset.BeamSequence[0].NumberOfWedges = 1
    content = write(dataset, folder / "RP.MRN7304918.Lung.dcm").read_bytes()
    write_vmat(folder / "Quillfeather.dcm", 2)
    for size in (0, 200, content.index(b"MRN") + 5, 900):
        (folder / f"Quillfeather_MRN7304918_{size}.dcm").write_bytes(content[:size])
    (folder / "RP.5550123.Brain.dcm").touch()
    (tmp_path / "log.csv").write_text(
        "Patient Name,Patient ID,DOB,Plan Name,GPR\n"
        "Quillfeather Zenobia,MRN7304918,1957-03-14,Zenobia_19570314,97\n"
        "Quillfeather Zenobia,MRN7304918,1957-03-14,Quillfeather2,91\n"
    )
    result = riskfit("features", "plans", "--qa-log", "log.csv", "--per-beam", "--left-out", "left.csv")
    outputs = result.stdout + result.stderr + (tmp_path / "left.csv").read_text() + repr(read_plans([folder]))
    assert "RP.[patient].Lung.dcm" in result.stdout and result.stderr.count("refused:") == 5
    for secret in ("Quillfeather", "Zenobia", "04918", "19570314", "1957-03-14", "5550123"):
        assert secret not in outputs

    assert read_plans([folder / "Quillfeather.dcm"])[0].private.patient_id == "MRN7304918"
    assert str(folder) in riskfit("features", folder, "--show-paths").stderr
