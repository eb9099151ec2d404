import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import riskfit as package
from riskfit.errors import InputError

NETWORK = "learner=network epochs=20 split=pooled split.repeats=1 dataset.drop=[truth]"
TABLE = "task=regression dataset=table dataset.path=t.csv dataset.target=y"
BRIEF = "tracking=null hydra.run.dir=run split=pooled split.repeats=1"


@pytest.mark.parametrize("method", ["cqr", "ta_crc", "certified", "crt"])
def test_the_scale_and_the_side_of_the_target_change_nothing(run, frame, method):
    plain = run(frame, f"method={method} {NETWORK} threshold=1.5")
    assert "age" in plain.predictor.columns and plain.metrics["specificity"] > 0.4
    for factor, offset in ((1e-9, 0), (1e6, 1e12)):
        line = f"method={method} {NETWORK} threshold={1.5 * factor + offset:.12e}"
        scaled = run(frame.assign(y=frame.y * factor + offset), line).predictions
        assert (scaled.lower - offset).to_numpy() / factor == pytest.approx(
            plain.predictions.lower.to_numpy(), abs=0.05
        )
    mirrored = run(frame.assign(y=-frame.y), f"method={method} {NETWORK} threshold=-1.5 fails=above")
    rows = mirrored.predictions
    assert (rows.upper[rows.decision == "skip"] < -1.5).all()
    assert mirrored.metrics["specificity"] == pytest.approx(plain.metrics["specificity"], abs=0.15)


def test_groups_and_normalising_even_out_the_coverage(run, frame):
    rows = pd.concat([frame] * 5, ignore_index=True)
    rows["y"] = rows.truth + (rows.y - rows.truth).abs() * np.random.default_rng(0).normal(size=3000)
    line = "method=cp dataset.predicted=truth split.repeats=1"
    pooled, grouped = run(rows, line).predictions, run(rows, f"{line} by=site")
    south = pooled[rows.site[pooled.id - 2].to_numpy() == "South"]
    assert south.measured.between(south.lower, south.upper).mean() < 0.85
    assert grouped.metrics["worst_group_coverage"] > 0.885 and "each value of site" in grouped.summary
    plain, normalised = (
        run(rows, f"method=cp {NETWORK} score={name}") for name in ("residual", "normalised")
    )
    assert normalised.metrics["width"] < plain.metrics["width"] and normalised.metrics["risk_bound"] == 0.1


def test_tuning_rows_neither_train_calibrate_nor_test_and_refit_keeps_the_calibration_rows(
    frame, tmp_path, monkeypatch
):
    from clinics import dataset_of, settings_for

    from riskfit.experiment import folds, parts

    monkeypatch.chdir(tmp_path)
    frame.to_csv("t.csv", index=False)
    settings = settings_for(*f"{TABLE} threshold=1.5 optimized_metric=tuning_specificity".split())
    dataset, risk = dataset_of(settings), parts.risk_of(settings, parts.task_of(settings))
    tuning = folds.tuning_rows(dataset, settings)
    ((first,),) = folds.folds_of(dataset, settings, risk, tuning)
    (again,) = folds.refitting(dataset, settings, risk, [first], tuning)
    assert len(tuning) == 120 and sorted(np.r_[tuning, first.train, first.calibration, first.test]) == list(
        range(600)
    )
    assert again.calibration.tolist() == first.calibration.tolist() and set(again.train) == {
        *first.train,
        *first.test,
    }


@pytest.mark.parametrize(
    "line",
    [
        "method=certified threshold=1.5 by=site",
        "method=cqr calibration=cross method.calibrator.k=2",
        "method=cp calibration=weighted score=normalised",
        "method=cp calibration=weighted dataset.predicted=truth",
        "method=aps task=classification dataset.target=b",
    ],
)
def test_predict_repeats_the_first_folds_predictions(riskfit, frame, line):
    frame = frame.assign(id=[f"row-{number}" for number in frame.index])
    frame.to_csv("t.csv", index=False)
    line += " learner=network epochs=3" * ("predicted" not in line)
    assert riskfit("train", *f"{TABLE} {BRIEF} {line}".split()).returncode == 0
    tested = pd.read_csv("run/predictions.csv", dtype={"set": str})
    assert np.isfinite(tested.get("upper", 0)).all()
    new = frame.set_index("id").loc[tested.id[::-1]].reset_index()
    new.rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",", index=False)
    done = riskfit("predict", "run", "new.csv")
    found = pd.read_csv(io.StringIO(done.stdout), dtype={"set": str})[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, tested[found.columns])
    assert package.load("run").predict(new[:1]).iloc[0, -1] == pytest.approx(found.iloc[-1, -1])
    assert not any(b"row-1" in path.read_bytes() for path in Path("run/model").iterdir())


def test_a_network_of_ones_own_on_images_needs_consent_to_load(riskfit, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("own_network.py").write_text(
        "from torch import nn\n\ndef make(shape, outputs):\n"
        "    return nn.Sequential(nn.Conv2d(shape[0], outputs, shape[1]), nn.Flatten())\n"
    )
    images = np.random.default_rng(0).integers(256, size=(200, 4, 4), dtype=np.uint8)
    np.save("x.npy", images)
    np.save("y.npy", images.mean((1, 2)))
    line = "task=regression method=cqr dataset=arrays dataset.inputs=x.npy dataset.labels=y.npy epochs=2 refit=true"
    done = riskfit(
        "train",
        *f"{line} {BRIEF} learner=network network=custom method.network._target_=own_network.make".split(),
    )
    assert done.returncode == 0, done.stderr
    refused = riskfit("predict", "run", "x.npy")
    assert refused.returncode == 1 and "own_network.make" in refused.stderr and "--trust" in refused.stderr
    assert riskfit("predict", "run", "x.npy", "--trust", "-o", "out.csv").returncode == 0
    assert list(pd.read_csv("out.csv")) == ["id", "predicted", "lower", "upper"]
    with pytest.raises(InputError, match="must have shape"):
        package.load("run", trust=True).predict(images[:, :3])


def test_predict_and_triage_each_refuse_what_is_not_theirs(riskfit, frame):
    frame.to_csv("t.csv", index=False)
    riskfit("train", *f"{TABLE} {BRIEF} method=cp dataset.predicted=truth".split())
    frame.drop(columns="truth").to_csv("short.csv", index=False)
    assert "'truth'" in riskfit("predict", "run", "short.csv").stderr
    assert "riskfit fit" in riskfit("triage", "run", "t.csv").stderr
    assert (
        "riskfit triage"
        in riskfit("predict", Path(__file__).parents[1] / "clinic/format_1/model", "t.csv").stderr
    )
    card = Path("run/model/predictor.json")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"predictor": {"kind": "os.system"}}))
    assert "damaged" in riskfit("predict", "run", "t.csv").stderr


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        ({"age": 1e308}, "method=cp", "beyond 1e"),
        ({"age": 1, "b": 1, "site": "x", "truth": 1}, "method=cp", "one value"),
        ({}, "method=certified", "needs a threshold"),
        ({}, "method=certified threshold=-99", "no failing row"),
        ({}, "method=ta_crc threshold=1 learner=forest", "learner=network"),
        ({}, "method=cp learner=given", "dataset.predicted"),
        ({}, "method=cp learner=forest epochs=3", "no network"),
        ({}, "method=cp by=y", "is the target"),
        ({}, "method=cp fails=above", "no threshold"),
        ({}, "method=cp calibration=label_shift dataset.predicted=truth", "sets of classes"),
        ({"patient name": "Doe"}, "method=cp by=patient_name", "people's names"),
    ],
)
def test_unsuitable_settings_are_refused(run, frame, change, line, message):
    with pytest.raises(InputError, match=message):
        run(frame.assign(**change), line)


def test_each_value_of_a_text_column_counts_against_the_limit(run, frame):
    rng = np.random.default_rng(0)
    text = pd.DataFrame({f"kind {n}": [f"v{k}" for k in rng.integers(30, size=600)] for n in range(100)})
    with pytest.raises(InputError, match="counting each value"):
        run(frame.join(text), "method=cp")


@pytest.mark.parametrize("column", ["patient_id", "Akte"])
def test_a_second_identifier_is_no_category(run, frame, column):
    people = {"visit_id": frame.index, column: [f"P{row % 80}" for row in frame.index]}
    result = run(frame.assign(**people), "method=cp learner=boosting method.learner.rounds=2 split=pooled")
    assert set(result.predictor.columns) == {"age", "b", "site", "truth"} and column in result.summary


def test_codes_that_differ_only_in_case_stay_apart_and_slips_do_not(run, frame, caplog):
    frame = frame.assign(
        geno=np.resize(["AA", "Aa", "aa"], 600), site=frame.site.mask(frame.b == 0, frame.site.str.upper())
    )
    predictor = run(
        frame, "method=cp by=geno learner=boosting method.learner.rounds=2 split=pooled"
    ).predictor
    assert predictor.scorer.encoder.levels == {"site": ["north", "south"], "geno": ["AA", "Aa", "aa"]}
    found = predictor.predict(frame[:4].assign(geno=["AA", "Aa", "aa", "aA"]))
    assert (
        np.isinf(found.upper).tolist() == [False, False, False, True]
        and "never saw (1 of 4 rows)" in caplog.text
    )


def test_a_saved_model_claims_no_more_than_its_run(run, frame):
    result = run(frame, "method=certified threshold=1.5 dataset.predicted=truth split=time")
    assert (
        not result.predictor.certificate.certified
        and "Nothing is guaranteed" in result.predictor.certificate.statement()
    )


def test_severity_follows_the_targets_scale_by_default(run, frame):
    line = "method=certified risk=severity dataset.predicted=truth split=pooled"
    plain, small = (
        run(frame, f"{line} threshold=1.5"),
        run(frame[["truth", "y"]] / 1000, f"{line} threshold=0.0015"),
    )
    assert (
        plain.metrics["mean_loss"] == pytest.approx(small.metrics["mean_loss"])
        and "scale of 0.001" in small.summary
    )


def test_rows_of_one_plan_are_skipped_whole():
    from clinics import QUICK, cohort_of, fit_on, plans, settings_for

    rows = plans(600).assign(id=[f"P{row // 2}" for row in range(600)], beam=np.arange(600) % 2)
    (fitted,) = fit_on(cohort_of(rows), [np.arange(600)], settings_for(*QUICK))
    alone, whole = (
        fitted.predictor.predict(each).decision == "skip" for each in (rows.assign(id=rows.index), rows)
    )
    assert whole.tolist() == alone.groupby(rows.id).transform("all").tolist() != alone.tolist()
