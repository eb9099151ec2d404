"""`riskfit report`, and run folders from earlier releases."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from fake_study import logged, read

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture
def add_run(tmp_path):
    """Make a run folder like the stored one, with some metrics, settings or fields of its record changed."""

    def add(metrics=None, method="first", config=None, **fields):
        folder = shutil.copytree(FORMAT_1, tmp_path / "runs" / str(len(list(tmp_path.glob("runs/*")))))
        record = read(folder / "run.json") | fields
        record["config"] |= config or {}
        record["choices"]["method"] = method
        (folder / "run.json").write_text(json.dumps(record))
        (folder / "metrics.json").write_text(json.dumps(read(folder / "metrics.json") | (metrics or {})))
        return folder

    return add


@pytest.fixture
def report(riskfit):
    def run(*words):
        done = riskfit("report", "runs", *words)
        assert done.returncode == 0, done.stderr
        return done, pd.read_csv("runs/comparison.csv")

    return run


def labels(table):
    return list(table.columns[: list(table.columns).index("simulated")])


def test_a_folder_of_format_1_opens(riskfit):
    done = riskfit("report", FORMAT_1, "-o", "tables")
    assert "first 0.90 ± 0.02 0.58 ± 0.03 0.100 yes" in " ".join(done.stdout.split())
    assert riskfit("collect", FORMAT_1).returncode == 0
    assert logged("outputs/mlflow.db") == [("first", "FINISHED")]


def test_seeds_are_pooled_and_the_worst_guarantee_stands(add_run, report):
    add_run({"specificity": 0.6, "miss_bound": 0.05}, config={"seed": 0})
    add_run({"specificity": 0.8, "miss_bound": 0.2, "certified": False}, config={"seed": 1})
    add_run({"miss_bound": 0.1}, "second", {"seed": 0})
    add_run({"miss_bound": None, "certified": False}, "second", {"seed": 1})
    first, second = report()[1].itertuples()

    assert (first.seeds, first.miss_bound, first.certified) == (2, 0.2, False)
    assert (first.specificity, first.specificity_sd) == pytest.approx((0.7, 0.02**0.5))
    assert pd.isna(second.miss_bound)


@pytest.mark.parametrize("data_seeds", [(0, 0), (0, 1)])
def test_a_datasets_seed_that_is_fixed_or_follows_the_seed_parts_no_runs(add_run, report, data_seeds):
    for seed, data_seed in enumerate(data_seeds):
        add_run(config={"seed": seed, "dataset": {"seed": data_seed}})
    assert report()[1].seeds.tolist() == [2]


def test_a_repeated_run_counts_once(add_run, report):
    add_run({"specificity": 0.2}, started="2030-01-01T00:00:00Z")
    add_run({"specificity": 0.1})
    assert report()[1][["seeds", "specificity"]].values.tolist() == [[1, 0.2]]


def test_rows_show_what_differs_but_not_what_follows_from_the_method(add_run, report):
    add_run(config={"method": {"skill": 1}, "alpha": 0.1})
    add_run(config={"method": {"skill": 1}, "alpha": 0.05})
    add_run(method="second", config={"method": {"skill": 2}})
    assert labels(report()[1]) == ["method", "alpha"]


def test_neither_a_typed_setting_nor_changed_data_hides_behind_the_method(add_run, report):
    add_run(inputs={"dataset.path": "before"})
    add_run(method="second", config={"epochs": 9}, overrides=["epochs=9"], inputs={"dataset.path": "after"})
    assert labels(report()[1]) == ["method", "epochs", "data"]


def test_a_grid_sorts_by_a_metric(add_run, report, riskfit):
    for hidden, error in [(100, 2.0), (50, 3.0), (200, 1.0)]:
        add_run({"validation_mse": error}, config={"method": {"network": {"hidden": hidden}}})

    assert report()[1].hidden.tolist() == [50, 100, 200]
    done, table = report("--sort", "validation_mse")
    assert table.hidden.tolist() == [200, 100, 50]
    assert "validation_mse" in done.stdout
    assert "Choose from: sensitivity" in riskfit("report", "runs", "--sort", "mse").stderr


def test_simulated_data_is_called_so_in_every_format(add_run, report):
    add_run()
    done, table = report()
    assert table.simulated.all()
    for text in (
        done.stdout,
        Path("runs/comparison.tex").read_text(),
        Path("runs/comparison.html").read_text(),
    ):
        assert "(simulated data)" in text

    add_run(method="second", simulated=False)
    done, table = report()
    assert table.simulated.tolist() == [True, False]
    assert "first yes 0.90" in " ".join(done.stdout.split())


def test_sets_get_a_table_of_their_own(add_run, report):
    add_run()
    (add_run(method="thr") / "metrics.json").write_text('{"coverage": 0.901, "size": 1.5}')
    triage, sets = report()[0].stdout.split("Prediction sets")
    assert "thr " not in triage
    assert "thr 0.901 1.500" in " ".join(sets.split())


def test_users_text_stays_text(add_run, report):
    for target in ("<script>x</script>", r"=3%_$\input{x}"):
        add_run(config={"dataset": {"target": target}})
    _, table = report()

    assert "<script>" not in Path("runs/comparison.html").read_text()
    assert r"3\%\_\$\textbackslash{}input\{x\}" in Path("runs/comparison.tex").read_text()
    assert not table.target.str.startswith("=").any()


def test_runs_that_cannot_be_used_are_named_and_left_out(add_run, report):
    add_run()
    add_run(method="failed", status="failed")
    add_run(method="later", format=3)
    (add_run(method="cut") / "run.json").write_text('{"format": 1, "id"')
    (add_run(method="lost") / "metrics.json").unlink()
    done, table = report()

    assert table.method.tolist() == ["first"]
    for words in (
        "1 is left out",
        "2/run.json was written by a later",
        "3/run.json is damaged",
        "4/metrics.json",
    ):
        assert words in done.stderr
