import json
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clinics import plans

from riskfit.clinic.judge import Verdicts
from riskfit.clinic.model import Model
from riskfit.tables import read_table

FORMAT_1 = Path(__file__).parent / "format_1"
NO_SPOTS = ("--spot-check", "0")


def fresh(count):
    return plans(count, seed=1).drop(columns="gpr").assign(site="lung")


@pytest.fixture
def safe(model, triage):
    """One plan that skips with room to spare."""
    frame = fresh(50)
    worklist = triage(model, frame, *NO_SPOTS)
    return frame.loc[[worklist.score[worklist.decision == "skip"].idxmax()]]


def test_every_plan_gets_a_row_and_about_one_in_a_hundred_is_doubted(model, triage):
    frame = fresh(5000)
    worklist = triage(model, frame, *NO_SPOTS)
    assert list(worklist) == ["id", "decision", "reason", "score", "cutoff", "spot_check", "model", "date"]
    assert worklist.id.tolist() == frame.id.tolist()
    assert (worklist.score > worklist.cutoff)[worklist.decision == "skip"].all()
    assert (
        worklist.reason[worklist.score < worklist.cutoff]
        .str.contains(r"lowered by (?:high|low|its) \w")
        .all()
    )
    assert 0.001 < worklist.reason.str.contains("training plans").mean() < 0.015


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"MCS": np.nan}, "missing or unreadable: MCS"),
        ({"MCS": "n.d."}, "missing or unreadable: MCS"),
        ({"machine": ""}, "missing or unreadable: machine"),
        ({"machine": "Linac C"}, "never saw machine 'Linac C'"),
        ({"MU": 1e6}, "far outside the range of the training plans: MU"),
        ({"MU": 1e308}, "far outside the range of the training plans: MU"),
        ({"BI": 0.05, "MLO1": 0.1}, "unlike the training plans"),
        ({"site": "Srs"}, "always measured, as site is srs"),
        ({"warnings": "beam 1 has a wedge"}, "an entry under warnings"),
    ],
)
def test_doubt_means_measure(model, triage, safe, change, reason):
    worklist = triage(model, pd.concat([safe.assign(id="other"), safe.assign(**change)]), *NO_SPOTS)
    assert worklist.decision.tolist() == ["skip", "measure"]
    assert reason in worklist.reason[1]


def test_an_unseen_machine_is_measured_even_if_it_is_no_feature(riskfit, triage):
    plans(200).to_csv("log.csv", index=False)
    riskfit("fit", "log.csv", "--target=gpr", "--all-measured", "--features", "MCS, bi", "-o", "model")
    assert "skip" in set(triage("model", fresh(20)[["id", "MCS", "BI", "machine"]]).decision)
    assert triage("model", fresh(20)[["id", "MCS", "BI"]]).reason.str.contains("lacks machine").all()
    assert triage("model", fresh(20).assign(machine="new")).reason.str.contains("never saw machine").all()


def test_a_plan_skips_only_if_all_its_rows_may(model, triage, safe):
    worklist = triage(model, pd.concat([safe, safe.assign(MCS=np.nan), safe.assign(id="other")]), *NO_SPOTS)
    assert worklist.decision.tolist() == ["measure", "skip"]


def test_a_plan_whose_other_rows_may_be_elsewhere_is_measured(model, triage, riskfit, safe):
    merged = triage(model, pd.concat([safe, safe.assign(id=""), safe.assign(id="other")]), *NO_SPOTS)
    assert merged.decision.tolist() == ["measure", "measure", "skip"]
    safe.to_csv("a.csv", index=False)
    safe.assign(MCS=np.nan).to_csv("b.csv", index=False)
    assert ",skip," not in riskfit("triage", model, "a.csv", "b.csv", *NO_SPOTS).stdout


def test_a_patients_name_is_masked_in_a_plans_id(model, triage, safe):
    frame = safe.assign(id="Zyxwell_Lung2", **{"Patient Name": "Zyxwell, Jane"})
    assert triage(model, frame).id.tolist() == ["[patient]_Lung2"]


def test_a_rule_knows_the_other_ways_to_say_yes(riskfit, triage):
    plans(200).assign(trial=["yes"] + [""] * 199).to_csv("log.csv", index=False)
    riskfit("fit", "log.csv", "--target=gpr", "--all-measured", "--always-measure=trial=yes", "-o", "model")
    worklist = triage("model", fresh(4).assign(trial=["X", "TRUE", "PACE-B", ""]))
    assert worklist.reason.str.contains("trial").tolist() == [True, True, True, False]


def test_a_number_that_is_used_every_day_is_sometimes_a_spot_check(model, triage):
    frame = fresh(600)
    days = [triage(model, frame[start : start + 100].assign(id=range(100))) for start in range(0, 600, 100)]
    assert len({tuple(day.id[day.spot_check]) for day in days}) == 6


def test_two_patients_plans_of_one_name_are_told_apart(model, triage, safe):
    frame = pd.concat([safe, safe.assign(MCS=np.nan)]).assign(id="Prostate", MRN=["041", "052"])
    worklist = triage(model, frame, *NO_SPOTS)
    assert worklist.id.tolist() == ["Prostate (line 2)", "Prostate (line 3)"]
    assert "patient_id" not in worklist
    assert triage(model, frame, "--with-patient-id").patient_id.tolist() == [41, 52]


@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_spot_checks_are_one_in_twenty_whatever_the_order(model, triage, dropped):
    frame = fresh(4000).drop(columns=dropped)
    worklist = triage(model, frame)
    assert worklist.spot_check.tolist()[::-1][:3000] == triage(model, frame[::-1][:3000]).spot_check.tolist()
    assert worklist.spot_check.mean() == pytest.approx(0.05, abs=0.012)
    spotted = worklist[worklist.spot_check]
    assert set(spotted.decision) == {"measure"}
    assert set(spotted.reason.str.extract(r"verdict is (\w+)")[0]) == {"skip", "measure"}


def test_a_missing_column_is_named_and_an_input_is_never_replaced(model, riskfit, tmp_path):
    fresh(3).drop(columns="MCS").to_csv("new.csv", index=False)
    before = (tmp_path / "new.csv").read_text()
    done = riskfit("triage", model, "new.csv", "-o", "list.csv")
    assert done.returncode == 1 and "'MCS'" in done.stderr
    assert "one of the inputs" in riskfit("triage", model, "new.csv", "-o", "./new.csv").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]


def test_a_spreadsheet_gives_the_same_list_as_a_clean_file(model, riskfit, tmp_path):
    frame = fresh(30)
    frame.to_csv("clean.csv", index=False)
    frame.to_excel("book.xlsx", index=False, startrow=2)
    messy = frame.rename(columns=str.upper).iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "messy.txt").write_text(f"QA list\n\n{messy}\n\n", encoding="utf-16")
    lists = [riskfit("triage", model, name).stdout for name in ("clean.csv", "book.xlsx", "messy.txt")]
    assert lists[0].count("\n") == 31
    assert lists[0] == lists[1] == lists[2]


def test_triage_loads_no_training_framework(model, tmp_path):
    fresh(1).to_csv(tmp_path / "new.csv", index=False)
    code = (
        "import sys; from riskfit.cli.main import main; main(sys.argv[1:]); print(*sys.modules, sep=chr(10))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "triage", model, tmp_path / "new.csv"], capture_output=True, text=True
    )
    loaded = set(done.stdout.split())
    assert "riskfit.clinic.worklist" in loaded
    assert not loaded & {
        "pytorch_lightning",
        "torchmetrics",
        "mlflow",
        "hydra",
        "scipy",
        "matplotlib",
        "pydicom",
    }


def test_a_model_of_format_1_still_triages_and_audits(riskfit, go_to):
    shutil.copytree(FORMAT_1 / "model", "model")  # it starts a ledger
    assert ",skip," not in riskfit("triage", "model", FORMAT_1 / "plans.csv").stdout  # its evidence is old
    go_to(date(2025, 8, 1))
    riskfit("triage", "model", FORMAT_1 / "plans.csv", "-o", "list.csv")
    now, then = (
        pd.read_csv(path).drop(columns=["date", "reason"]) for path in ("list.csv", FORMAT_1 / "worklist.csv")
    )
    pd.testing.assert_frame_equal(now, then)
    assert json.loads(riskfit("audit", "model", FORMAT_1 / "plans.csv", "--json").stdout)["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", lambda text: text.replace('"format": 1', '"format": 3'), "Upgrade riskfit"),
        ("model.json", lambda text: text.replace('"threshold": 95.0', '"threshold": 90.0'), "damaged"),
        ("model.json", lambda text: "[]", "damaged"),
        ("weights.json", lambda text: text[:-100], "damaged"),
        ("weights.json", lambda text: text.replace("1", "2", 1), "damaged"),
        ("weights.json", None, "damaged"),
        ("model.json", None, "not a model"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(riskfit, tmp_path, name, damage, message):
    path = shutil.copytree(FORMAT_1 / "model", tmp_path / "model") / name
    path.write_text(damage(path.read_text())) if damage else path.unlink()
    done = riskfit("triage", "model", FORMAT_1 / "plans.csv")
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_a_bad_beam_under_a_ditto_mark_is_its_plans(model, triage, safe):
    beam = safe.assign(id='"', machine='"', site='"')
    worklist = triage(
        model, pd.concat([safe.assign(id="P1"), beam.assign(MCS=np.nan), safe, beam]), *NO_SPOTS
    )
    assert worklist.id.tolist() == ["P1", *safe.id]
    assert worklist.decision.tolist() == ["measure", "skip"]


def test_a_plan_on_two_machines_is_measured(model, triage, safe):
    worklist = triage(model, pd.concat([safe.assign(machine=name) for name in ("Linac A", "Linac B")]))
    assert "not all on one machine" in worklist.reason[0]


@pytest.mark.parametrize(("column", "factor"), [("MAXJ", 0.1), ("MFAS5", 0.01), ("MU", 100)])
def test_a_list_in_other_units_is_all_measured(model, triage, column, factor):
    frame = fresh(8)
    worklist = triage(model, frame.assign(**{column: frame[column] * factor}))
    assert worklist.reason.str.contains(f"check the units: in this list {column} ").all()
    assert set(worklist.decision) == {"measure"}


def test_a_model_of_format_2_opens_with_its_ledger(riskfit, go_to):
    frozen = FORMAT_1.with_name("format_2")
    shutil.copytree(frozen / "model", "model")
    go_to(date(2027, 1, 5))
    riskfit("triage", "model", FORMAT_1 / "plans.csv", "-o", "list.csv")
    now, then = (
        pd.read_csv(path).drop(columns=["date", "reason"]) for path in ("list.csv", frozen / "worklist.csv")
    )
    pd.testing.assert_frame_equal(now, then)
    status = json.loads(riskfit("status", "model", "--json").stdout)
    assert (status["holds"], status["lists"], status["last_audit"]) == ([], 2, "2027-01-04")


def test_a_model_of_format_1_is_saved_as_2_with_the_same_scores(tmp_path):
    old = Model.load(FORMAT_1 / "model")
    old.save(tmp_path)
    new, card = Model.load(tmp_path), json.loads((FORMAT_1 / "model/model.json").read_text())
    assert (old.fingerprint, str(new.fitted_on), new.measurement) == (
        card["fingerprint"],
        card["fitted_on"],
        None,
    )
    table = read_table(FORMAT_1 / "plans.csv")
    before, after = (Verdicts.of(each, table, "id") for each in (old, new))
    assert (before.scores.tolist(), before.reasons()) == (after.scores.tolist(), after.reasons())
    assert json.loads((tmp_path / "model.json").read_text())["format"] == 2
