"""`riskfit report`, and run folders from earlier releases."""

import json
import shutil
import subprocess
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


def test_folders_of_format_2_open_and_their_models_predict_as_they_did(riskfit):
    frozen = FORMAT_1.with_name("format_2")
    assert riskfit("report", frozen, "-o", "tables", "--baseline", "learner=forest").returncode == 0
    for name in ("network", "boosting", "forest"):
        assert riskfit("predict", frozen / name, frozen / "new.csv", "-o", "now.csv").returncode == 0
        pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv(frozen / f"{name}.csv"), atol=1e-4)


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


def test_a_grid_sorts_with_the_best_first(add_run, report, riskfit):
    for hidden, error in [(100, 2.0), (50, 3.0), (200, 1.0)]:
        metrics = {"validation_mse": error, "tuning_mse": error, "tuning_specificity": error / 4}
        add_run(metrics, config={"method": {"network": {"hidden": hidden}}})

    done, table = report()
    assert table.hidden.tolist() == [50, 100, 200]
    assert "tuning_mse" in done.stdout and "validation_mse" not in done.stdout
    assert report("--sort", "tuning_specificity")[1].hidden.tolist() == [50, 100, 200]
    done, table = report("--sort", "validation_mse")  # of format 1
    assert table.hidden.tolist() == [200, 100, 50]
    assert "validation_mse" in done.stdout and "loses its bound" in done.stdout
    assert "Choose from: sensitivity" in riskfit("report", "runs", "--sort", "mse").stderr


def test_rounding_hides_neither_a_spread_nor_a_miss_and_lowers_no_bound(add_run, report):
    for seed in (0, 1):  # the seeds agree, and their repeats do not
        metrics = {
            "sensitivity": 0.9996,
            "sensitivity_sd": 0.0004,
            "specificity": 0.83,
            "specificity_sd": 0.06,
        }
        add_run(metrics | {"miss_bound": 0.10001, "width": 2.5e-9, "mse": 4_370_123.0}, config={"seed": seed})
    text = " ".join(report()[0].stdout.split())
    assert "0.9996 ± 0.0004 0.83 ± 0.06 0.101 yes" in text
    assert "2.50e-9 ± 0 4,370,000 ± 0" in text


def test_without_scores_a_difference_has_no_interval_and_the_report_says_so(add_run, report):
    add_run({"specificity": 0.5})
    add_run({"specificity": 0.75}, "second")
    done, _ = report("--baseline", "first")
    found = pd.read_csv("runs/differences.csv").set_index("metric")
    assert found.difference["specificity"] == 0.25 and found.low.isna().all()
    assert "second is not tested" in done.stdout and "format 1" in done.stdout


def test_a_baseline_is_the_one_with_the_same_settings(add_run, report, riskfit):
    for alpha in (0.1, 0.2):
        add_run({"specificity": alpha}, config={"alpha": alpha})
        add_run({"specificity": 2 * alpha}, "second", {"alpha": alpha})
    report("--baseline", "first", "--x", "alpha")
    found = pd.read_csv("runs/differences.csv").query("metric == 'specificity'")
    assert list(found) == ["method", "alpha", "metric", "difference", "low", "high"]
    assert found.difference.tolist() == found.alpha.tolist() == [0.1, 0.2]
    assert Path("runs/figures/specificity-against-alpha.pdf").read_bytes().startswith(b"%PDF")

    add_run(method="third", config={"alpha": 0.3})
    for words, message in [
        ("--baseline first", "--baseline first --baseline alpha=0.1"),
        ("--baseline crc", "Choose from"),
        ("--x nothing", "Choose from: method, alpha"),
        ("--x training_size", "do not store"),
        ("--y width", "needs --x"),
    ]:
        done = riskfit("report", "runs", *words.split())
        assert done.returncode == 1 and message in done.stderr


def test_the_files_are_written_although_the_reader_has_gone(add_run, riskfit, monkeypatch):
    def gone(*_, **__):
        raise BrokenPipeError

    add_run()
    monkeypatch.setattr("riskfit.cli.report.print", gone, raising=False)
    assert riskfit("report", "runs").returncode == 141
    assert all(Path(f"runs/comparison.{kind}").exists() for kind in ("html", "csv", "tex"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_compiles_and_fits_whatever_the_labels(add_run, report):
    for label in ("[x]", "*", r"3%_$\input{x}&#~^|", "通过率 α é ð", "two\n\nlines\a", "x" * 300, "x" * 301):
        add_run(method=label)
    report()
    body = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{runs/comparison}"
    done = subprocess.run(["pdflatex", "-halt-on-error", body + r"\end{document}"], capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout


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
    (add_run(method="empty") / "metrics.json").write_text("{}")
    done, table = report()

    assert table.method.tolist() == ["first"]
    for words in (
        "1 is left out",
        "2/run.json was written by a later",
        "3/run.json is damaged",
        "4/metrics.json",
        "5/metrics.json",
    ):
        assert words in done.stderr
    assert "its status is failed" in Path("runs/comparison.html").read_text(encoding="utf-8")
