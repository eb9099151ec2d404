import io
import json

import numpy as np
import pandas as pd
import pytest
from clinics import plans

from riskfit.clinic.model import Model
from riskfit.clinic.report import TriageReport


@pytest.fixture
def fit(riskfit, tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return riskfit("fit", "log.csv", "--target", "gpr", "-o", "model", *flags)

    return run


def certificate(tmp_path):
    return Model.load(tmp_path / "model").certificate


def test_the_folder_names_only_the_missed_plans_and_holds_no_other_result(model):
    assert {path.name for path in model.iterdir()} == {
        "model.json",
        "weights.json",
        "metrics.json",
        "report.html",
        "missed.csv",
        "ledger",
    }
    text = "".join(path.read_text() for path in model.rglob("*.*"))
    assert text.count("PLAN-") == len(pd.read_csv(model / "missed.csv")) > 0
    assert "roe^kim" not in text.lower()
    assert "gpr_2_2" not in json.loads((model / "model.json").read_text())["features"]
    metrics = json.loads((model / "metrics.json").read_text())
    assert (metrics["certified"], metrics["miss_bound"]) == (True, Model.load(model).certificate.miss_bound)


def test_the_report_renders_offline(model, browser_page):
    requests = []
    browser_page.on("request", lambda request: requests.append(request.url))
    browser_page.goto((model / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [(model / "report.html").as_uri()]
    assert browser_page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    text = browser_page.inner_text("body")
    for words in (
        "of every 100 measurements",
        "(95% confidence)",
        "Results by machine",
        "not a certified medical",
    ):
        assert words in text


def test_users_text_stays_text(fit, triage, tmp_path):
    frame = plans(200).rename(columns={"BA": "<b>$x^$</b>"}).replace("Linac A", "<script>alert(1)</script>")
    assert fit(frame, "--all-measured").returncode == 0
    report = (tmp_path / "model/report.html").read_text()
    assert "<script>" not in report and "<b>" not in report
    assert triage("model", frame[:2].assign(id=["=1+1", "007"])).id.tolist() == ["'=1+1", "007"]


@pytest.mark.parametrize(("failing", "offer"), [(0, "no alpha yet"), (4, "alpha 0.2 now")])
def test_too_few_failing_plans_make_a_model_that_skips_nothing(fit, triage, tmp_path, failing, offer):
    frame = plans(200)
    done = fit(pd.concat([frame[frame.gpr < 95][:failing], frame[frame.gpr >= 95]]), "--all-measured")
    said = " ".join(done.stderr.split())
    assert done.returncode == 0
    assert f"needs {9 - failing} more" in said and offer in said
    assert not json.loads((tmp_path / "model/metrics.json").read_text())["certified"]
    worklist = triage("model", plans(50, seed=1))
    assert set(worklist.decision) == {"measure"}
    assert worklist.reason.str.contains("not certified").all()


def test_it_must_be_told_which_plans_are_unbiased(fit, tmp_path, monkeypatch):
    done = fit(plans(100))
    assert done.returncode == 1 and "--all-measured" in done.stderr
    for answer, status in [("\n", 1), ("y\n", 0)]:
        assert not (tmp_path / "model").exists()
        monkeypatch.setattr("sys.stdin", terminal := io.StringIO(answer))
        terminal.isatty = lambda: True
        assert fit(plans(100)).returncode == status


@pytest.mark.parametrize("told_by", ["column", "worklists"])
def test_only_plans_from_before_triage_and_spot_checks_calibrate(fit, tmp_path, told_by):
    frame = plans(400).assign(date=pd.date_range("2025-01-01", periods=400).strftime("%d.%m.%Y"))
    since, spotted = np.arange(400) >= 151, np.arange(400) % 4 == 0
    if told_by == "column":
        done = fit(frame.assign(spot_check=np.where(since, np.where(spotted, "yes", "no"), "")))
    else:
        (tmp_path / "lists").mkdir()
        frame[["id"]].assign(spot_check=spotted)[since].to_csv(tmp_path / "lists/old.csv", index=False)
        done = fit(frame, "--triage-since", "2025-06-01", "--worklists", "lists")
    assert done.returncode == 0, done.stderr
    assert certificate(tmp_path).count == ((frame.gpr < 95) & (~since | spotted)).sum()


@pytest.mark.parametrize("merged", [False, True])
def test_beams_of_one_plan_count_once(fit, tmp_path, merged):
    frame = plans(300).assign(
        id=(np.arange(300) // 3).astype(str), gpr=np.repeat([93.0, 99, 98], [9, 150, 141])
    )
    assert (
        fit(frame.assign(id=frame.id.mask(merged & frame.id.duplicated())), "--all-measured").returncode == 0
    )
    assert (certificate(tmp_path).count, certificate(tmp_path).certified) == (3, False)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"gpr": [99] * 49 + [-1]}, [], "line 51"),
        ({"spot_check": "no"}, [], "contradicts --all-measured"),
        ({"decision": "skip", "gpr": [99, np.nan] * 25}, [], "contradicts --all-measured"),
        ({"spot_check": ["x", ""] * 25}, [], "blank after triage began"),
        ({}, ["--always-measure", "machine=A"], "Its values are: Linac A, Linac B"),
        ({}, ["--alpha", "10"], "alpha"),
        ({}, ["--action-limit", "96"], "no higher than the threshold"),
        ({}, ["--threshold", "0.95"], "threshold"),
        ({}, ["--always-measure", "trial=yes"], "no column 'trial'"),
        ({}, ["--always-measure", "id=7"], "nothing about one person or plan"),
        ({"gpr": 80}, [], "too few distinct ones"),
    ],
)
def test_bad_input_writes_nothing(fit, tmp_path, change, flags, message):
    done = fit(plans(50).assign(**change), "--all-measured", *flags)
    assert done.returncode == 1 and message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_a_model_is_written_whole_and_never_replaced(fit, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(TriageReport, "html", full_disk)
        assert fit(plans(100), "--all-measured").returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]
    assert fit(plans(100), "--all-measured").returncode == 0
    first = Model.load(tmp_path / "model").fingerprint
    assert "already exists" in fit(plans(100, seed=1), "--all-measured").stderr
    assert Model.load(tmp_path / "model").fingerprint == first
