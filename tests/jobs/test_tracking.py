"""MLflow: what is logged, that it is logged once, and that the UI shows it."""

import re
import shutil
import signal
import socket
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import pandas as pd
import pytest
from fake_study import (
    HERE,
    TRACKED,
    TRAIN,
    finish,
    logged,
    margins,
    metric,
    query,
    read,
    start,
    sweeps,
    wait_for,
)
from fake_study.pipeline import Predictor

from riskfit.tracking.store import Tracking, sqlite_uri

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
    from riskfit.tracking.logbook import Logbook

    logbook = Logbook(Tracking(uri=str(outputs / "mlflow.db"), experiment="riskfit")).open()
    runs = logbook.client.search_runs([logbook.experiment])
    return logbook.client, {run.info.run_name: run for run in runs}


@contextmanager
def ui(folder, port=0):
    process = start(folder, "ui", "--port", port)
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


@pytest.mark.parametrize(
    ("source", "launcher"),
    [("typed", None), ("typed", "submitit_local"), ("variable", "joblib"), ("file", "submitit_local")],
)
def test_an_unreachable_server_loses_no_result_and_its_password_reaches_no_file(
    riskfit, monkeypatch, source, launcher
):
    words = (
        ["-m", f"hydra/launcher={launcher}"]
        if launcher
        else ["hydra.run.dir=outputs/${hydra.job.override_dirname}"]
    )
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        uri = f"http://me:hunter2@{address}"
        monkeypatch.setenv("PYTHONPATH", str(HERE.parent))
        if source == "typed":
            words.append(f"tracking.uri={uri}")
        elif source == "variable":
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
            words.append("hydra.job.env_copy=[MLFLOW_TRACKING_URI]")
        else:
            shutil.copytree(HERE / "conf", "my")
            Path("my/site.yaml").write_text(f"defaults: [study, _self_]\ntracking: {{uri: '{uri}'}}")
            words += ["-cd", "my", "-cn", "site"]
        done = riskfit(*TRACKED, *words)

    assert done.returncode == 0
    assert f"Cannot log to MLflow at http://{address}: the server does not answer." in done.stderr
    assert "riskfit collect outputs/" in done.stderr
    assert metric("outputs", "certified")
    assert "hunter2" not in done.stderr + riskfit(*TRACKED, *words[2:], "--cfg", "all", "--resolve").stdout
    files = [path for path in Path("outputs").rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes() + bytes(path)]


@pytest.mark.parametrize("flags", [[], ["-m"], ["-m", "hydra/launcher=joblib"]])
def test_a_run_shows_as_running_and_its_curve_grows(copy, flags):
    folder, database = copy.parent, copy / "mlflow.db"
    before = len(margins(database))
    process = start(folder, *TRACKED, "method.act=grow", *flags)
    for epoch in (1, 2):
        (folder / f"epoch-{epoch}").touch()
        wait_for(lambda epoch=epoch: len(margins(database)) == before + epoch)
    assert [status for _, status in logged(database)].count("RUNNING") == 1
    assert sweeps(database).count("RUNNING") == bool(flags)
    if not flags:  # a command that is killed outright cannot say so itself
        process.kill()
        wait_for(lambda: ("first numbers act=grow", "KILLED") in logged(database))
    for name in ("epoch-3", "go"):
        (folder / name).touch()
    if finish(process).returncode == 0:
        assert len(margins(database)) == before + 4
    assert not query(database, "SELECT name FROM runs WHERE status = 'RUNNING'")


def test_a_single_run_that_fails_says_so_and_a_mistyped_one_is_no_run(riskfit, copy):
    riskfit(*TRACKED, "method.act=refuse")
    riskfit(*TRACKED, "alpha=2")
    assert logged(copy / "mlflow.db") == [RUNS[0], ("first numbers act=refuse", "FAILED"), *RUNS[1:]]


def test_models_load_and_register_from_a_moved_store(riskfit, copy, monkeypatch):
    client, runs = open_store(copy)
    import mlflow

    def predicted(uri):
        rows = pd.DataFrame({"count": [1, 2], "site": ["a", "b"]})  # whole numbers
        model = mlflow.pyfunc.load_model(uri)
        assert model.predict(rows.assign(plan=[7, 8]))["id"].tolist() == [7, 8]
        return model.predict(rows)["predicted"].tolist()

    monkeypatch.setattr("riskfit.load", Predictor.load)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    single, swept = (f"runs:/{runs[name].info.run_id}/model" for name in ("second numbers seed=7", "first"))
    assert predicted(single) == [1.7, 2.7]
    assert len(query(copy / "mlflow.db", "SELECT name FROM logged_models")) == 1

    assert (
        "2 logged, 1 already there"
        in riskfit("collect", "outputs", "--models", "--uri", copy / "mlflow.db").stderr
    )
    assert "0 logged" in riskfit("collect", "outputs", "--models", "--uri", copy / "mlflow.db").stderr
    mlflow.register_model(swept, "chosen")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", open_store(copy.rename("moved").resolve())[0].tracking_uri)
    assert predicted("models:/chosen/1") == [1.5, 2.5]


def test_a_real_model_predicts_through_mlflow_what_the_command_does(riskfit, copy, monkeypatch):
    rows = pd.DataFrame({"id": [f"PLAN-{n}" for n in range(200)], "count": [n % 17 for n in range(200)]})
    rows.assign(y=rows["count"] + rows.index % 3).to_csv("rows.csv", index=False)
    words = (
        "task=regression threshold=5 method=cp dataset=table dataset.path=rows.csv dataset.target=y epochs=3"
    )
    assert riskfit("train", *words.split(), "split=pooled", "hydra.run.dir=one").returncode == 0
    riskfit("predict", "one", "rows.csv", "-o", "predicted.csv")
    client, runs = open_store(copy)
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    model = mlflow.pyfunc.load_model(f"runs:/{runs[read('one/run.json')['name']].info.run_id}/model")
    pd.testing.assert_frame_equal(model.predict(rows), pd.read_csv("predicted.csv"), check_dtype=False)
    files = [path for path in (copy / "mlflow-artifacts").rglob("*") if path.is_file()]
    assert not [path for path in files if b"PLAN-" in path.read_bytes()]


def test_addresses():
    def database(uri):
        return Tracking(uri=uri, experiment="any").database

    assert not any(map(database, ["databricks", "databricks://profile", "postgresql+psycopg://host/db"]))
    assert all(map(database, ["C:/runs/mlflow.db", "sqlite:///C:/runs/mlflow.db", "databricks.db"]))
    assert sqlite_uri(PureWindowsPath(r"C:\my runs\a.db")) == "sqlite:///C:/my%20runs/a.db"
    assert sqlite_uri(PureWindowsPath(r"\\server\share\a.db")) == "sqlite://///server/share/a.db"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ui", "--uri", "notes.db"], "Cannot use"),
        (["ui", "--uri", "databricks"], "has its own UI"),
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


def test_the_ui_of_a_moved_store(copy, browser_page):
    """One tour, as the server is slow to start: a growing curve, Back and reload, two runs, a report, a model."""
    for report in (copy / "mlflow-artifacts").rglob("report.html"):
        report.write_text(report.read_text() + "<p>The copy</p>")
    page, requests, folder = browser_page, [], copy.parent
    page.set_default_timeout(60_000)
    page.route("**/assistant/**", lambda route: route.abort())  # MLflow's chat panel is not under test
    page.on("request", lambda request: requests.append(request.url))

    def wait_for_columns():
        for name in ("method", "specificity"):
            page.get_by_role("columnheader", name=name).first.wait_for()

    def wait_for_curve(epochs):
        plots = "[...document.querySelectorAll('.js-plotly-plot')]"
        page.wait_for_function(
            f"() => {plots}.some(plot => plot.data?.some(line => line.x.length == {epochs}))"
        )

    with ui(folder) as link:
        origin = link.partition("/#")[0]
        sweep = start(folder, *TRACKED, "-m", "method=tunable", "method.act=grow")
        (folder / "epoch-2").touch()
        wait_for(lambda: len(margins(copy / "mlflow.db")) == 3 * 4 + 2)
        page.goto(link)
        page.get_by_role("button", name="Override saved view").click()
        page.reload()
        wait_for_columns()

        page.get_by_role("link", name="tunable", exact=True).click()
        page.get_by_role("tab", name="Model metrics").click()
        wait_for_curve(2)
        (folder / "epoch-3").touch()
        wait_for_curve(3)  # by the page's own refresh
        (folder / "go").touch()
        assert finish(sweep).returncode == 0
        while "/runs/" in page.url:
            page.go_back()
        wait_for_columns()

        for name in ("first", "second"):
            row = page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))
            row.locator("input[type=checkbox]").first.check()
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 2 Runs").wait_for()
        page.get_by_role("link", name=open_store(copy)[1]["second"].info.run_id).first.click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        report = page.frame_locator("iframe#html").locator("body")
        report.get_by_role("heading").wait_for()
        assert report.inner_text().split("\n\n") == ["A report of a fake run", "The copy"]

        ((model,),) = query(copy / "mlflow.db", "SELECT model_id FROM logged_models")
        page.goto(f"{link.partition('/runs?')[0]}/models/{model}")
        page.get_by_role("button", name="Register model").click()
        page.get_by_role("dialog").get_by_role("combobox").click()
        page.get_by_text("Create New Model", exact=True).click()
        page.get_by_placeholder("Input a model name").fill("chosen")
        page.get_by_role("dialog").get_by_role("button", name="Register").click()
        wait_for(lambda: query(copy / "mlflow.db", "SELECT version FROM model_versions"))
        page.goto(f"{origin}/#/models/chosen/versions/1")
        page.get_by_text("Inputs (3)").wait_for()
    assert all(url.startswith((origin, "blob:", "data:")) for url in requests)


def test_a_server_that_goes_away_and_comes_back_gets_every_point_once(tmp_path):
    database = tmp_path / "server/outputs/mlflow.db"
    database.parents[1].mkdir()
    with ui(database.parents[1]) as link:  # on an empty store
        address = link.partition("/#")[0]
        process = start(tmp_path, *TRACKED, "-m", "method.act=grow", f"tracking.uri={address}")
        wait_for(lambda: margins(database) == [1])
    (tmp_path / "epoch-2").touch()
    with ui(database.parents[1], address.rpartition(":")[2]):
        wait_for(lambda: margins(database) == [1, 2])
        for name in ("epoch-3", "go"):
            (tmp_path / name).touch()
        done = finish(process)

    assert (done.returncode, "warning" in done.stderr) == (0, False)
    assert margins(database) == [1, 2, 3, 4]
    assert (logged(database), sweeps(database)) == ([("first", "FINISHED")], ["FINISHED"])
