from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor

import riskfit
from riskfit.conformal import allowed_misses
from riskfit.data.dataset import Dataset
from riskfit.errors import InputError
from riskfit.experiment import fitting, folds, parts
from riskfit.experiment.defaults import NETWORK_KEYS
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import compose_settings
from riskfit.models.fitted import Networks
from riskfit.training.forest import Forest
from riskfit.training.network import NetworkLearner
from riskfit.training.objectives import MeanSquaredError

ESTIMATOR = "method.learner.estimator._target_=sklearn."
OWN = {
    ("sklearn", "thr"): [ESTIMATOR + "linear_model.LogisticRegression"],
    ("sklearn", "cqr"): [ESTIMATOR + "linear_model.QuantileRegressor", "+method.learner.estimator.alpha=0"],
    ("given", "thr"): ["dataset.predicted=[p0,p1]"],
    ("given", "cqr"): ["dataset.predicted=[low,high]"],
    "sklearn": [ESTIMATOR + "linear_model.Ridge"],
    "given": ["dataset.predicted=guess"],
}


class Absolute(MeanSquaredError):
    def loss(self, predicted, measured, margin):
        return (predicted - measured).abs()


def folds_of(dataset, settings):
    risk = parts.risk_of(settings, parts.task_of(settings))
    return folds.folds_of(dataset, settings, risk, np.empty(0, int))


def assert_reloads(predictor, frame, folder):
    predictor.save(folder)
    pd.testing.assert_frame_equal(riskfit.load(folder).predict(frame), predictor.predict(frame))


@pytest.mark.parametrize("method", ["cp", "cqr", "certified", "thr"])
@pytest.mark.parametrize("learner", ["auto", "boosting", "forest", "sklearn", "given"])
def test_each_learner_learns_keeps_its_level_and_reloads(prepare, rows, tmp_path, learner, method):
    found = study(*prepare(learner, method, *OWN.get((learner, method), OWN.get(learner, []))))
    if method == "certified":
        assert found.metrics["sensitivity"] > 0.75 and found.metrics["specificity"] > 0.8
    else:
        assert 0.82 < found.metrics["coverage"] < 0.97
        assert found.metrics["size"] < 1.2 if method == "thr" else found.metrics["width"] < 4.5
    assert_reloads(found.predictor, rows[0], tmp_path / "model")


@pytest.mark.parametrize(
    "overrides",
    [
        ["dataset.target=tiny", "threshold=0.005", "fails=above"],
        ["calibration=cross", "method.calibrator.k=2"],
        ["score=normalised"],
        ["method.learner.rows=1"],
    ],
)
def test_auto_under_other_scales_calibrations_and_scores(prepare, rows, tmp_path, overrides):
    found = study(*prepare("auto", "certified", *overrides))
    assert found.metrics["sensitivity"] > 0.75 and found.metrics["specificity"] > 0.8
    assert_reloads(found.predictor, rows[0], tmp_path / "model")


@pytest.mark.parametrize("learner", ["auto", "boosting"])
def test_normalised_intervals_are_of_the_errors_size(prepare, learner):
    found = study(*prepare(learner, "cp", "score=normalised")).metrics
    assert 0.82 < found["coverage"] < 0.97 and found["width"] < 3


@pytest.mark.parametrize("learner", ["auto", "boosting", "forest"])
def test_several_labels_a_row(prepare, rows, learner):
    found = study(*prepare(learner, "thr", "task=multilabel", "dataset.target=[kind,wide]"))
    assert found.predictor.predict(rows[0])["size"].mean() < 1.2


def test_the_floor_of_the_margin_does_not_bind_on_an_easy_table(prepare):
    found = study(*prepare("auto", "certified", "dataset.target=exact"))
    assert found.predictor.rules[""].values.min() > 0


@pytest.mark.parametrize("method", ["cp", "cqr", "certified"])
def test_calibration_and_test_rows_change_nothing_that_auto_fits(prepare, method):
    dataset, settings = prepare("auto", method)
    same = folds_of(dataset, settings)
    others = np.setdiff1d(np.arange(len(dataset)), same[0][0].train)
    targets, numbers, excess = dataset.targets.copy(), dataset.inputs.numbers.copy(), dataset.excess.copy()
    targets[others], numbers[others], excess[others] = -9 * targets[others], 7, -excess[others]
    changed = replace(
        dataset, targets=targets, excess=excess, inputs=replace(dataset.inputs, numbers=numbers)
    )
    one, other = (next(fitting.fit(own, same, settings)).predictor for own in (dataset, changed))
    assert torch.equal(one.outputs(dataset.inputs)[0], other.outputs(dataset.inputs)[0])


def test_with_images_or_a_loss_of_ones_own_the_network_trains_alone(prepare):
    dataset, settings = prepare("auto", "cp")
    images = Dataset(title="images", inputs=torch.randn(60, 1, 4, 4), targets=np.arange(60.0))
    assert isinstance(study(images, settings).predictor.scorer.model, Networks)
    own = settings.model_copy(update={"method": settings.method.model_copy(update={"objective": Absolute})})
    assert isinstance(study(dataset, own).predictor.scorer.model, Networks)
    with pytest.raises(InputError, match="loss of its own"):
        parts.learner_of(prepare("forest", "cp")[1]).check(Absolute())


@pytest.mark.parametrize(
    ("overrides", "learner"),
    [
        *[(f"method={method}", "Auto") for method in ("certified", "cp", "cqr", "crc", "base")],
        *[(f"method={method}", "NetworkLearner") for method in ("ct", "ta_crc", "certified_ta", "crt")],
        *[
            (word, "NetworkLearner")
            for word in ("epochs=3", "optimizer=sgd", "method.network.units=8", "task=qa")
        ],
        ("trainer.threads=2", "Auto"),
        ("learner=auto epochs=3", "Auto"),
    ],
)
def test_the_default_learner(overrides, learner):
    settings = compose_settings(["task=regression"] * ("task" not in overrides) + overrides.split())
    assert type(parts.learner_of(settings)).__name__ == learner


def test_every_setting_of_a_network_selects_it():
    typed = NetworkLearner.model_fields.keys() - {"folder", "resume"}
    assert {key if key in parts.TOP_LEVEL else f"method.{key}" for key in typed} <= set(NETWORK_KEYS)


@pytest.mark.parametrize(
    ("learner", "method", "overrides", "message"),
    [
        ("boosting", "ta_crc", ["threshold=0"], "learner=network"),
        ("boosting", "cp", ["+method.learner.leafs=3"], "no setting 'leafs'"),
        ("boosting", "cp", ["+method.learner.eta=0.3"], "main name"),
        ("boosting", "cqr", ["+method.learner.objective=huber"], "itself"),
        ("auto", "cp", ["+method.learner.boosting.leafs=3"], "no setting 'leafs'"),
        ("forest", "cp", ["+method.learner.depth=3"], "depth"),
        ("forest", "cp", ["epochs=3"], "no network"),
        ("forest", "thr", ["method.objective.label_smoothing=0.1"], "Only a network"),
        ("sklearn", "cqr", OWN["sklearn"], "needs quantiles"),
        ("sklearn", "thr", OWN["sklearn"], "no classifier"),
        ("given", "cqr", OWN["given"], "2 column"),
    ],
)
def test_a_pairing_that_cannot_work_gets_a_message(prepare, learner, method, overrides, message):
    with pytest.raises(InputError, match=message):
        study(*prepare(learner, method, *overrides))


def test_plain_arrays_predict_as_scikit_learns_trees_do():
    inputs, targets, new = (np.random.default_rng(k).normal(size=(300, 4)) for k in range(3))
    options = {"max_features": None, "min_samples_split": 4}
    trees = Forest(threads=1, n_estimators=7, rows_per_tree=300, **options).grow(inputs, targets, 0)
    rng = np.random.default_rng([0, 5])
    rng.choice(300, 300, replace=False)
    theirs = ExtraTreesRegressor(7, random_state=rng.integers(2**32), **options).fit(inputs, targets)
    np.testing.assert_allclose(trees(torch.from_numpy(new))[0].T, theirs.predict(new), atol=1e-6)

    trees.children[0] = 0
    with pytest.raises(InputError, match="damaged"):
        trees(torch.from_numpy(new))


def test_a_forest_stops_growing_with_the_rows():
    inputs = np.random.default_rng(0).normal(size=(5000, 2))
    assert (
        len(Forest(threads=1, n_estimators=3, rows_per_tree=100).grow(inputs, inputs[:, 0], 0).values) <= 300
    )


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_no_reserved_row_is_in_vain(prepare, confidence):
    dataset, settings = prepare(
        "forest", "certified", "method.partition.share=0.6", f"confidence={confidence or 'null'}"
    )
    count = len(folds_of(dataset, settings)[0][0].calibration)
    assert count > 60 and allowed_misses(count - 1, 0.1, confidence) < allowed_misses(count, 0.1, confidence)
