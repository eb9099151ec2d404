"""MLflow: what is logged, that it is logged once, and that the UI shows it."""

import re
import shutil
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
from fake_study import TRACKED, TRAIN, finish, logged, metric, start, statuses

from riskfit.jobs.store import Tracking

RUNS = [("first", "FINISHED"), ("second", "FINISHED"), ("second numbers seed=7", "FINISHED")]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A parallel sweep and a single run, started together in an empty folder with an awkward name."""
    folder = tmp_path_factory.mktemp("why? 100%20 ż")
    together = [
        start(folder, *TRACKED, "-m", "method=first,second", "hydra/launcher=joblib"),
        start(folder, *TRACKED, "method=second", "seed=7"),
    ]
    for done in [finish(process) for process in together]:
        assert done.returncode == 0
        assert "warning" not in done.stderr
    return folder / "outputs"


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "outputs")


def open_store(outputs):
    from riskfit.jobs.tracking import Logbook

    logbook = Logbook(Tracking(uri=str(outputs / "mlflow.db"), experiment="riskfit"))
    runs = logbook.client.search_runs([logbook.experiment])
    return logbook.client, {run.info.run_name: run for run in runs}


@contextmanager
def ui(folder):
    process = start(folder, "ui", "--port", 0)
    try:
        link = process.stdout.readline().strip()
        assert link.startswith("http://127.0.0.1:")
        yield link
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(re.search(r":(\d+)", link)[1])))


def test_commands_started_together_leave_one_store_with_each_run_once(original):
    assert logged(original / "mlflow.db") == RUNS
    assert {path.name for path in original.parent.iterdir()} == {"outputs", "calls.txt"}


def test_what_a_run_holds(original):
    client, runs = open_store(original)
    (parent,) = (run for name, run in runs.items() if name.startswith("sweep"))
    run = runs["second"]

    assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert parent.info.status == "FINISHED"
    assert run.data.metrics["specificity"] == metric(original, "specificity")["second"]
    assert "width" not in run.data.metrics  # undefined
    assert (run.data.params["method"], run.data.params["split.k"]) == ("second", "5")
    assert (run.data.tags["fingerprint"], run.data.tags["simulated"]) == ("data-0", "true")
    assert "version.torch" in run.data.tags
    curve = client.get_metric_history(run.info.run_id, "training/margin")
    assert [(point.step, point.value) for point in curve] == [(1, 1), (2, 1 / 2), (3, 1 / 3), (4, 1 / 4)]
    assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


def test_no_row_identifier_reaches_the_store(riskfit, copy):
    assert "PLAN-0" in riskfit(*TRAIN, "-m", "method.act=raise").stderr
    riskfit("collect", "outputs")

    assert ("first", "FAILED") in logged(copy / "mlflow.db")
    files = [copy / "mlflow.db", *(copy / "mlflow-artifacts").rglob("*.*")]
    assert not [file for file in files if b"PLAN-" in file.read_bytes()]


def test_collect_rebuilds_a_store_and_is_safe_to_repeat(riskfit, original):
    shutil.copytree(original, "from cluster", ignore=shutil.ignore_patterns("mlflow*"))

    assert "3 logged" in riskfit("collect", "from cluster").stderr
    assert "0 logged, 3 already there" in riskfit("collect", "from cluster").stderr
    assert logged("outputs/mlflow.db") == RUNS


def test_collect_mends_a_run_logged_in_part_and_leaves_a_deleted_one(riskfit, copy):
    client, runs = open_store(copy)
    client.update_run(runs["first"].info.run_id, status="RUNNING")
    client.delete_run(runs["second"].info.run_id)

    assert "1 logged" in riskfit("collect", "outputs").stderr
    assert logged(copy / "mlflow.db") == [RUNS[0], RUNS[2]]


def test_a_job_that_succeeds_at_last_replaces_its_failure(riskfit, copy, monkeypatch):
    words = (*TRAIN, "-m", "method.act=refuse", "hydra.sweep.dir=again")
    riskfit(*words)
    riskfit("collect", "again")
    monkeypatch.setattr("fake_study.pipeline.misbehave", lambda act: None)
    riskfit(*words)
    riskfit("collect", "again")

    assert logged(copy / "mlflow.db") == [RUNS[0], *RUNS]


def test_a_deleted_experiment_stops_nothing(riskfit, copy):
    client, runs = open_store(copy)
    client.delete_experiment(runs["first"].info.experiment_id)

    assert "3 logged" in riskfit("collect", "outputs").stderr


def test_an_unreachable_server_loses_no_result(riskfit):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        done = riskfit(*TRACKED, "-m", "seed=0,1", f"tracking.uri=http://me:secret@{address}")

    assert done.returncode == 0
    assert f"Cannot log to MLflow at http://{address}: the server does not answer." in done.stderr
    assert "riskfit collect outputs/" in done.stderr
    assert list(statuses("outputs").values()) == ["finished"] * 2
    assert "secret" not in done.stderr + "".join(path.read_text() for path in Path().rglob("run.json"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ui"], "There is no store at"),
        (["ui", "--uri", "notes.db"], "Cannot use"),
        (["collect", "absent"], "is not a folder"),
        (["collect", "."], "There are no runs"),
    ],
)
def test_mistakes(riskfit, words, message):
    Path("notes.db").write_text("not a database" * 100)
    done = riskfit(*words)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_port_in_use(riskfit, copy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in riskfit("ui", "--port", taken.getsockname()[1]).stderr


def test_the_ui_shows_the_runs_and_the_report_of_a_moved_store(copy, browser_page):
    for report in (copy / "mlflow-artifacts").rglob("report.html"):
        report.write_text(report.read_text() + "<p>The copy</p>")
    page, requests = browser_page, []
    page.set_default_timeout(60_000)
    page.route("**/assistant/**", lambda route: route.abort())  # MLflow's chat panel is not under test
    page.on("request", lambda request: requests.append(request.url))

    with ui(copy.parent) as link:
        page.goto(link)
        page.get_by_role("columnheader", name="specificity").first.wait_for()
        page.get_by_role("link", name="second", exact=True).click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        report = page.frame_locator("iframe#html").locator("body")
        report.get_by_role("heading").wait_for()
        assert report.inner_text().split("\n\n") == ["A report of a fake run", "The copy"]
    origin = link.partition("/#")[0]
    assert all(url.startswith((origin, "blob:", "data:")) for url in requests)


def test_a_tracking_server_takes_the_runs(riskfit, copy):
    with ui(copy.parent) as link:
        done = riskfit(*TRACKED, "seed=9", f"tracking.uri={link.partition('/#')[0]}")

    assert "warning" not in done.stderr
    assert ("first numbers seed=9", "FINISHED") in logged(copy / "mlflow.db")
