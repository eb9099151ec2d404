"""Sweeps on one machine: failures, signals and resuming."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import joblib
import pytest
from fake_study import (
    HERE,
    TRACKED,
    TRAIN,
    calls,
    finish,
    logged,
    metric,
    read,
    start,
    statuses,
    sweeps,
    wait_for,
)

SWEEP = (*TRAIN, "-m", "hydra.sweep.dir=sweep")
JOBLIB = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")


def test_a_sweep_names_its_runs_and_prints_its_table(riskfit, tmp_path):
    done = riskfit(*SWEEP, "method=first,second", "seed=0,1", "method.act=warn")

    assert done.returncode == 0
    assert set(statuses("sweep")) == {"first seed=0", "first seed=1", "second seed=0", "second seed=1"}
    assert "second 2 0.90 ± 0.02 0.75 ± 0.06" in " ".join(done.stdout.split())  # repeats and seeds
    assert "(simulated data)" in done.stdout
    assert done.stderr.count("a column is constant") == 1


def test_the_summary_names_the_jobs_that_warned(riskfit):
    done = riskfit(*SWEEP, "method.act=null,warn,caution")

    assert "warning: a column is constant.\n  in first act=warn\n" in done.stderr
    assert "warning: my loss is odd\n  in first act=caution\n" in done.stderr


def test_a_key_that_only_some_jobs_have(riskfit, tmp_path):
    done = riskfit(*SWEEP, "method=first,tunable", "method.x=0.1,0.2")

    assert calls(tmp_path) == ["0.5 0", "0.6 0", "0.6 0"]
    assert "method.x is not used: there is no such setting.\n  in first\n" in done.stderr


def test_a_key_is_refused_only_if_no_job_uses_it(riskfit, tmp_path, monkeypatch):
    def unused(settings):
        return {"split": "it has none"} if settings.method["skill"] < 0.7 else {}

    monkeypatch.setattr("riskfit.experiment.settings.Settings.unused", unused)
    for words in (TRAIN, (*SWEEP, "method=first,tunable")):
        assert "split.k would have no effect: it has none." in riskfit(*words, "split.k=3").stderr
    assert not list(tmp_path.rglob("run.json"))
    done = riskfit(*SWEEP, "method=first,second", "split.k=3")
    assert done.returncode == 0
    assert "split.k is not used: it has none.\n  in first\n" in done.stderr


@pytest.mark.parametrize(
    ("values", "seeds"), [("sort(range(7,0,-3))", "147"), ("sort(range(0,8,3),reverse=true)", "630")]
)
def test_a_sorted_range_keeps_its_values(riskfit, tmp_path, values, seeds):
    riskfit(*SWEEP, f"seed={values}")
    assert calls(tmp_path) == [f"0.5 {seed}" for seed in seeds]


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"specificity": 0.', '{"specificity": "high"}'])
def test_damaged_metrics_are_noticed_and_redone(riskfit, tmp_path, text):
    riskfit(*SWEEP, "seed=0,1")
    next(tmp_path.glob("sweep/*seed1*/metrics.json")).write_text(text)

    assert "metrics.json is missing or damaged" in riskfit("report", "sweep").stderr
    assert "damaged, so that job runs again" in riskfit(*SWEEP, "seed=0,1").stderr
    assert calls(tmp_path) == ["0.5 0", "0.5 1", "0.5 1"]


def test_a_changed_file_under_any_setting_makes_a_new_job(riskfit, tmp_path):
    for content, count in (("a", 1), ("a", 1), ("b", 2)):
        Path("weights.pt").write_text(content)
        riskfit(*SWEEP, "+method.weights=weights.pt")
        assert len(calls(tmp_path)) == count
    assert "weights_file" in riskfit("report", "sweep").stdout


def test_only_the_same_unfinished_job_goes_on_from_its_checkpoints(riskfit):
    def attempt(*words):
        if Path("sweep/0").exists():
            Path("sweep/0/checkpoints").mkdir(exist_ok=True)
        riskfit(*SWEEP, "method.act=refuse", "hydra.sweep.subdir=${hydra.job.num}", *words)
        return read("sweep/0/run.json")["attempts"], Path("sweep/0/checkpoints").exists()

    assert [attempt(), attempt(), attempt("seed=1")] == [(1, False), (2, True), (1, False)]


def test_a_sweep_deletes_no_folder_that_it_did_not_write(riskfit):
    Path("sweep/0/checkpoints").mkdir(parents=True)
    assert "would replace" in riskfit(*SWEEP, "hydra.sweep.subdir=${hydra.job.num}").stderr
    assert Path("sweep/0/checkpoints").exists()


def test_a_finished_job_in_format_1_is_not_run_again(riskfit, tmp_path):
    riskfit(*SWEEP)
    (path,) = tmp_path.glob("sweep/*/run.json")
    old = read(Path(__file__).parent / "format_1/run.json") | {"config": read(path)["config"]}
    path.write_text(json.dumps(old))
    shutil.rmtree(path.with_name("model"))

    assert "Running 0 of 1 jobs" in riskfit(*SWEEP).stderr
    assert read(path) == old


def test_each_joblib_worker_gets_its_own_gpu(tmp_path):
    """The fake pipeline only reads the variable; no GPU is used."""
    words = ("method.act=wait", "seed=0,1", "++trainer={accelerator:gpu}")
    process = start(tmp_path, *SWEEP, *JOBLIB, *words, CUDA_VISIBLE_DEVICES="4,6")
    wait_for(lambda: (tmp_path / "calls.txt").exists() and len(calls(tmp_path)) == 2)
    (tmp_path / "go").touch()

    assert finish(process).returncode == 0
    assert sorted(metric(tmp_path, "first_gpu").values()) == [4, 6]


@pytest.mark.parametrize("more", [[], ["hydra.sweep.subdir=${hydra.job.override_dirname}"]])
def test_jobs_that_share_a_composition_get_what_hydra_would_compose(riskfit, tmp_path, more):
    shutil.copytree(HERE / "conf", tmp_path / "my")
    Path("my/linked.yaml").write_text("defaults: [study, _self_]\nbatch_size: ${epochs}")
    words = ("-cd", "my", "-cn", "linked")
    assert riskfit(*SWEEP, *words, "epochs=1,2", "method.skill=1e-05,-2,0.5", *more).returncode == 0

    records = [read(path) for path in Path("sweep").glob("*/run.json")]
    assert len(records) == 6
    for record in records:
        riskfit(*TRAIN, *words, *record["overrides"], "hydra.run.dir=one")
        assert json.dumps(read("one/run.json")["config"]) == json.dumps(record["config"])


def test_a_config_can_hold_the_sweep(riskfit, tmp_path):
    shutil.copytree(HERE / "conf", tmp_path / "my")
    (tmp_path / "my/grid.yaml").write_text(
        "defaults: [study, _self_]\nhydra: {mode: MULTIRUN, sweeper: {params: {epochs: '1,2'}}}"
    )
    assert riskfit(*TRAIN, "-cd", "my", "-cn", "grid", "method.skill=0.1,0.2").returncode == 0
    assert "first epochs=2 skill=0.1" in statuses("outputs")
    assert len(calls(tmp_path)) == 4


def test_every_failure_is_named_with_its_log_and_the_rest_finish(riskfit, tmp_path):
    done = riskfit(*SWEEP, "method.act=raise,refuse,exit,null")

    assert done.returncode == 1
    assert "3 of 4 jobs failed" in done.stderr
    assert "Traceback" not in done.stderr
    assert list(metric("sweep", "certified")) == ["first act=null"]
    logs = dict(line.strip().split(": ") for line in done.stderr.splitlines() if line.endswith("train.log"))
    assert "Traceback" in (tmp_path / logs["first act=raise"]).read_text()
    assert "No plan fails." in (tmp_path / logs["first act=refuse"]).read_text()
    assert "SIGTERM" in (tmp_path / logs["first act=exit"]).read_text()


@pytest.mark.parametrize("subdir", ["", "${hydra.job.num}"])
def test_a_resumed_sweep_does_what_is_missing_or_changed(riskfit, tmp_path, subdir):
    def newly_run(*words):
        (tmp_path / "calls.txt").write_text("")
        done = riskfit(*SWEEP, "-cd", "my", "dataset.path=data.txt", f"hydra.sweep.subdir={subdir}", *words)
        assert done.returncode == 0
        return calls(tmp_path)

    shutil.copytree(HERE / "conf", tmp_path / "my")
    (tmp_path / "data.txt").write_text("0")
    assert newly_run("method=first,second") == ["0.5 0", "0.7 0"]
    assert newly_run("method=first,second") == []
    min((tmp_path / "sweep").glob("*/metrics.json")).unlink()
    assert newly_run("method=first,second") == ["0.5 0"]
    (tmp_path / "my/method/second.yaml").write_text("skill: 0.8\nact: null")
    assert newly_run("method=first,second") == ["0.8 0"]
    (tmp_path / "data.txt").write_text("0.1")
    assert newly_run("method=first,second") == ["0.5 0", "0.8 0"]


def test_a_sweep_that_grows_keeps_its_jobs_apart(riskfit, tmp_path):
    riskfit(*SWEEP, "method=second")
    grown = riskfit(*SWEEP, "seed=1,0", "method=first,second")
    fresh = riskfit(*SWEEP, "seed=1,0", "method=first,second", "hydra.sweep.dir=fresh")

    assert calls(tmp_path)[:5] == ["0.7 0", "0.5 1", "0.7 1", "0.5 0", "0.5 1"]
    assert grown.stdout == fresh.stdout


def test_joblib_shares_the_cores_and_gives_the_same_numbers(riskfit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    riskfit(*SWEEP, "seed=0,1,2", *JOBLIB)
    riskfit(*SWEEP, "seed=0,1,2", "hydra.sweep.dir=serial")

    assert len(metric("sweep", "specificity")) == 3
    assert metric("sweep", "specificity") == metric("serial", "specificity")
    assert set(metric("sweep", "threads").values()) == {max(1, joblib.cpu_count() // 2)}


def test_a_killed_worker_takes_no_other_job_with_it(tmp_path):
    """The waiting job is mid-run when the other dies, and joblib kills it too."""
    process = start(tmp_path, *TRACKED, "-m", "method.act=wait,die,null,raise", *JOBLIB)
    wait_for(lambda: (tmp_path / "calls.txt").exists() and len(calls(tmp_path)) >= 3)
    (tmp_path / "go").touch()
    done = finish(process)

    assert done.returncode == 1
    assert "It was killed, perhaps for lack of memory.\n  first act=die: " in done.stderr
    assert logged(tmp_path / "outputs/mlflow.db") == [
        ("first act=die", "FAILED"),
        ("first act=null", "FINISHED"),
        ("first act=raise", "FAILED"),
        ("first act=wait", "FINISHED"),
    ]
    assert sweeps(tmp_path / "outputs/mlflow.db") == ["FAILED"]


def test_sigterm_exits_non_zero_and_the_sweep_can_resume(tmp_path):
    words = (*TRACKED, "-m", "method.act=null,wait,warn")
    process = start(tmp_path, *words)
    wait_for(lambda: list(tmp_path.glob("waiting-*")))
    process.send_signal(signal.SIGTERM)
    stopped = finish(process)

    assert stopped.returncode == 143
    assert logged(tmp_path / "outputs/mlflow.db") == [
        ("first act=null", "FINISHED"),
        ("first act=wait", "KILLED"),
    ]
    assert sweeps(tmp_path / "outputs/mlflow.db") == ["KILLED"]
    assert sorted(statuses(tmp_path).values()) == ["finished", "queued", "stopped"]
    (tmp_path / "go").touch()
    assert finish(start(tmp_path, *words, shlex.split(stopped.stderr)[-1])).returncode == 0
    assert len(calls(tmp_path)) == 4
    assert [status for _, status in logged(tmp_path / "outputs/mlflow.db")] == ["FINISHED"] * 3
    assert sweeps(tmp_path / "outputs/mlflow.db") == ["FINISHED"]


def test_edits_after_submission_change_no_job_in_silence(tmp_path):
    shutil.copytree(HERE / "conf", tmp_path / "my")
    (tmp_path / "data.txt").write_text("0")
    process = start(tmp_path, *SWEEP, "-cd", "my", "method.act=wait,null", "dataset.path=null,data.txt")
    wait_for(lambda: list(tmp_path.glob("waiting-*")))
    (tmp_path / "my/method/first.yaml").write_text("skill: 0.1\nact: null")
    (tmp_path / "data.txt").write_text("0.3")
    (tmp_path / "go").touch()
    done = finish(process)

    assert calls(tmp_path) == ["0.5 0", "0.5 0"]
    assert "2 of 4 jobs failed.\nThe data at dataset.path changed" in done.stderr
