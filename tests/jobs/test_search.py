"""`hydra/sweeper=optuna`, and the best job of a grid."""

import shlex
import shutil
import statistics
from pathlib import Path

import pytest
from fake_study import HERE, TRACKED, TRAIN, calls, logged, metric, read, statuses

TUNED = ("-m", "method=tunable", "optimized_metric=tuning_specificity", "tuning_share=0.2")
SEARCH = (*TRAIN, *TUNED, "hydra/sweeper=optuna", "hydra.sweep.dir=search", "method.x=interval(0,1)")


def run_best(riskfit, done):
    """The config of the run that the last line of a sweep's output starts."""
    program, *words = shlex.split(done.stdout.splitlines()[-1])
    assert program == "riskfit"
    assert riskfit(*words, "hydra.run.dir=best").returncode == 0
    return read("best/run.json")["config"]


@pytest.mark.parametrize("name", ["tuning_specificity", "tuning_width"])
def test_a_search_outlives_failed_trials_and_prints_a_command_that_repeats_the_best(riskfit, name):
    done = riskfit(*SEARCH, "seed=3", f"optimized_metric={name}", "hydra.sweeper.n_trials=20")

    assert done.returncode == 0
    assert "failed" in statuses("search").values()
    config = run_best(riskfit, done)
    assert (config["seed"], config["tuning_share"]) == (3, 0.2)
    guided = [trial["method.x"] for trial in read("search/trials.json")["trials"][10:]]
    assert statistics.median(guided) == pytest.approx(0.3, abs=0.1)
    assert read("best/metrics.json")["tuning_width"] == min(metric("search", "tuning_width").values())


def test_a_resumed_search_equals_an_unbroken_one_and_keeps_no_stale_score(riskfit, tmp_path):
    def newly_run(*words):
        Path("calls.txt").write_text("")
        assert riskfit(*SEARCH, "method.x=interval(0,0.9)", "dataset.path=data.txt", *words).returncode == 0
        return len(calls(tmp_path))

    Path("data.txt").write_text("0")
    few = ("+hydra.sweeper.sampler.n_startup_trials=2", "hydra.sweeper.n_jobs=2")
    assert newly_run(*few, "hydra.sweeper.n_trials=3") == 3
    assert newly_run(*few, "hydra.sweeper.n_trials=2") == 0
    assert newly_run(*few, "hydra.sweeper.n_trials=6") == 3
    newly_run(*few, "hydra.sweeper.n_trials=6", "hydra.sweep.dir=unbroken")
    assert read("unbroken/trials.json") == read("search/trials.json")
    Path("data.txt").write_text("0.1")
    assert newly_run(*few, "hydra.sweeper.n_trials=6") == 6


def test_a_search_from_a_config_under_joblib(riskfit, tmp_path):
    shutil.copytree(HERE / "conf", tmp_path / "my")
    Path("my/tune.yaml").write_text(
        "defaults: [study, {override hydra/sweeper: optuna}, {override hydra/launcher: joblib}, _self_]\n"
        "hydra:\n  launcher: {n_jobs: 2}\n  sweeper:\n    n_trials: 4\n    params:\n"
        "      method.x: tag(log, interval(0.01, 0.9))\n      epochs: int(interval(1, 9))\n"
        "      batch_size: range(2, 9, 2)\n      method.act: null,warn\n"
    )
    done = riskfit(*TRACKED, "-cd", "my", "-cn", "tune", *TUNED)

    assert done.returncode == 0
    assert [(name[:8], status) for name, status in logged("outputs/mlflow.db")] == [
        (f"trial 0{number}", "FINISHED") for number in range(4)
    ]
    done.stdout = done.stdout.rstrip() + " tracking=null"
    config = run_best(riskfit, done)
    assert config["epochs"] in range(1, 10)
    assert config["batch_size"] in (2, 4, 6, 8)


def test_a_grid_chooses_only_among_jobs_that_share_their_rows(riskfit):
    done = riskfit(*TRAIN, *TUNED, "method.x=0.1,0.35,0.8", "seed=0,1")

    commands = [line for line in done.stdout.splitlines() if line.startswith("riskfit train")]
    assert [line.partition("method.x")[2] for line in commands] == [
        f"=0.35 seed={seed} tuning_share=0.2 tracking=null" for seed in (0, 1)
    ]
    assert "would use test" in riskfit(*TRAIN, *TUNED, "optimized_metric=specificity").stderr


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("optimized_metric=specificity", "would use test or calibration rows"),
        ("optimized_metric=null", "needs something to optimise"),
        ("optimized_metric=tuning_other", "hydra.sweeper.direction"),
        ("seed=0,1", "cannot vary seed"),
        ("split.k=3,4", "cannot vary split.k"),
        ("split=kfold,pooled", "cannot vary split"),
        ("dataset.target=a,b", "cannot vary dataset.target"),
        ("tuning_share=interval(0.1,0.3)", "cannot vary tuning_share"),
        ("method=tunable,reserving", "cannot vary method.partition.reserve"),
        ("method.x=0.5", "nothing to search"),
        ("method.x=tag(log,interval(0,1))", "Cannot search"),
        ("method.y=interval(0,1)", "no setting 'method.y'"),
        ("hydra.sweeper.n_trials=0", "hydra.sweeper.n_trials: Input should be greater than 0"),
        ("hydra/sweeper=basic", "add hydra/sweeper=optuna"),
    ],
)
def test_refusals_come_before_any_trial(riskfit, word, message):
    done = riskfit(*SEARCH, word)

    assert done.returncode == 1
    assert message in done.stderr
    assert not Path("search").exists()


def test_a_metric_that_the_jobs_lack_ends_the_search_after_one_trial(riskfit, tmp_path):
    done = riskfit(*SEARCH, "optimized_metric=tuning_size", "method.x=interval(0,0.5)")

    assert "its tuning metrics: tuning_specificity, tuning_width." in done.stderr
    assert (done.returncode, len(calls(tmp_path))) == (1, 1)
