import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clinics import METHODS, plans, settings_for
from omegaconf import OmegaConf

TABLE = ["dataset=table", "dataset.path=plans.csv", "dataset.target=gpr"]
BRIEF = ["tracking=null", "hydra.run.dir=run", "epochs=5", "split.repeats=2"]


@pytest.mark.parametrize("method", METHODS)
def test_metrics_follow_from_the_predictions(riskfit, tmp_path, method):
    plans(300).assign(gpr_2_2=90).to_csv(tmp_path / "plans.csv", index=False)
    done = riskfit("train", f"method={method}", *TABLE, *BRIEF)
    assert done.returncode == 0, done.stderr
    assert "another result of the measurement: gpr_2_2" in done.stdout
    metrics, rows = (
        json.loads((tmp_path / "run/metrics.json").read_text()),
        pd.read_csv("run/predictions.csv"),
    )
    assert list(rows) == ["repeat", "id", "measured", "predicted", "lower", "upper", "decision"]
    assert len(rows) == 600
    assert (rows.lower[rows.decision == "skip"] > 95).all()
    specificity = (rows.decision == "skip")[rows.measured >= 95].groupby(rows["repeat"]).mean()
    assert (metrics["specificity"], metrics["specificity_sd"]) == pytest.approx(
        (specificity.mean(), specificity.std())
    )
    assert metrics["width"] == (None if method == "base" else pytest.approx((rows.upper - rows.lower).mean()))
    assert "PLAN-" not in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+method.network.unit=3", "method.network.unit"),
        ("+method.objective.weight=3", "weight"),
        ("alpha=1", "alpha"),
        ("dataset.path=absent.csv", "absent.csv"),
        ("dataset.target=gpx", "gpx"),
        ("threshold=50", "no failing plan"),
        ("method=cp dataset.features=[noise]", "No feature was selected"),
        ("method=cp method.optimizer.lr=1e6", "diverged"),
        ("method.optimizer.lr=1e30", "diverged"),
        ("method=crc calibration=training_mean", "calibration step"),
        ("threshold=0.95", "task=regression"),
        ("method=base confidence=0.9", "no effect"),
        ("method=cp risk=all_plans", "no effect"),
        ("method.network.hidden=[4] method.network.units=3", "no effect"),
        ("risk=among_skipped", "confidence"),
        ("method=cp task=classification", "predicts a number"),
        ("calibration=weighted refit=true", "leaves none"),
        ("optimized_metric=tuning_size", "tuning_specificity"),
    ],
)
def test_bad_input_gets_one_clear_message(riskfit, tmp_path, overrides, message):
    frame = plans(300).sort_values("gpr")
    frame.assign(noise=np.arange(300) % 2 + np.random.default_rng(0).normal(0, 0.01, 300)).to_csv(
        "plans.csv", index=False
    )
    done = riskfit("train", *TABLE, *BRIEF, *overrides.split())
    assert done.returncode == 1
    assert message in done.stderr
    assert not (tmp_path / "run/metrics.json").exists()


def test_the_default_method_keeps_its_floor_on_the_public_table(riskfit, tmp_path, real_data):
    table = [
        "dataset=table",
        f"dataset.path={real_data('virtual-imrt-qa/plans.csv')}",
        "dataset.target=gpr_3_3",
    ]
    assert riskfit("train", *table, *BRIEF[:2], "split.repeats=10").returncode == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["certified"]
    assert metrics["specificity"] >= 0.72
    assert metrics["sensitivity"] >= 0.88


def test_the_grid_search_has_the_papers_54_points(riskfit):
    config = OmegaConf.create(riskfit("train", "experiment=he2024_grid", "--cfg", "hydra").stdout)
    points = config.hydra.sweeper.params
    assert np.prod([len(values.split(",")) for values in points.values()]) == 54
    settings = settings_for(
        "experiment=he2024_grid", *(f"{key}={values.split(',')[0]}" for key, values in points.items())
    )
    assert (settings.method.network.keywords["units"], settings.epochs) == (50, 500)


def script(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "scripts" / name))


def test_table_6_compares_five_models_on_the_second_period():
    lines = script("he2024_table6.py")["table6"](["epochs=2", "split.repeats=2"]).splitlines()
    assert lines[0].startswith("594 simulated plans")
    assert sum("±" in line for line in lines) == 5


def test_the_public_table_is_made_from_the_published_file(real_data):
    made = script("public_table.py")["public_table"](real_data("virtual-imrt-qa/data_imrt_QA.mat"))
    pd.testing.assert_frame_equal(
        made, pd.read_csv(real_data("virtual-imrt-qa/plans.csv")), check_dtype=False, rtol=1e-5
    )
