"""Choosing among trials by the tuning rows keeps the chosen model's bound."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from riskfit.data.dataset import Dataset
from riskfit.errors import InputError
from riskfit.experiment import parts
from riskfit.experiment.folds import folds_of, tuning_rows
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import compose_settings
from riskfit.models.fitted import Model
from riskfit.training.learner import Learner

TRIALS = 4
SEARCH = (
    "task=regression threshold=-0.5 method=certified method.partition.reserve=9 method.partition.share=0.01"
)
SEARCH += " optimized_metric=tuning_specificity split.repeats=1"


class Line(Model):
    rounding = 0

    def __init__(self, columns, slopes):
        self.columns, self.slopes = columns, slopes

    def __call__(self, inputs):
        return (2 + inputs[:, self.columns] @ self.slopes)[None, None]  # lifted, so that no margin is floored


class OneColumn(Learner):
    """Least squares on one noisy view of the target and on noise: trials are equally good, and each overfits."""

    column: int

    def fit_one(self, data):
        (inputs, targets), columns = data.examples(), [self.column, *range(TRIALS, TRIALS + 20)]
        return Line(columns, torch.tensor(np.linalg.lstsq(inputs[:, columns].numpy(), targets.numpy())[0]))


def table(rng, rows):
    targets, inputs = rng.normal(size=rows), rng.normal(size=(rows, TRIALS + 20))
    inputs[:, :TRIALS] += 0.7 * targets[:, None]
    return Dataset(title="simulated", inputs=torch.tensor(inputs), targets=targets, excess=-0.5 - targets)


def trials():
    settings = compose_settings(SEARCH.split())
    learners = [lambda column=column: OneColumn(column=column) for column in range(TRIALS)]
    methods = [settings.method.model_copy(update={"learner": learner}) for learner in learners]
    return [settings.model_copy(update={"method": method}) for method in methods]


def miss_rates(tables):
    """(tables, 3) true miss rates: of the best trial, of its refit, and of the trial with the lowest margin."""
    rng, searched, found = np.random.default_rng(0), trials(), []
    new = table(rng, 10_000)

    def missed(result):
        assert result.predictor.certificate.miss_bound == result.metrics["miss_bound"] == 0.1
        return result.predictor.assess(new.inputs[new.failing]).clears.mean()

    for _ in range(tables):
        dataset = table(rng, 200)
        results = [study(dataset, settings) for settings in searched]
        best = np.argmax([result.metrics["tuning_specificity"] for result in results])
        refit = study(dataset, searched[best].model_copy(update={"refit": True}))
        peeked = min(results, key=lambda result: result.predictor.rules[""].values.item())
        found.append([missed(each) for each in (results[best], refit, peeked)])
    return np.array(found)


def test_the_best_trial_keeps_its_bound_and_so_does_its_refit():
    """With 9 calibration rows a model's miss rate has sd 0.09, and a rank that is one off gives 0.2."""
    best, refit, peeked = miss_rates(40).mean(0)
    assert (best, refit) == pytest.approx((0.1, 0.1), abs=0.035) and peeked > 0.135


def test_calibration_rows_reach_neither_the_tuning_metrics_nor_the_refitted_model():
    settings, dataset = trials()[0].model_copy(update={"refit": True}), table(np.random.default_rng(0), 200)
    risk = parts.risk_of(settings, parts.task_of(settings))
    ((fold,),) = folds_of(dataset, settings, risk, tuning_rows(dataset, settings))
    inputs = dataset.inputs.clone()
    inputs[fold.calibration] *= 3
    before, after = (study(each, settings) for each in (dataset, replace(dataset, inputs=inputs)))
    tuned = [name for name in before.metrics if name.startswith("tuning_")]
    assert len(tuned) == 4 and all(before.metrics[name] == after.metrics[name] for name in tuned)
    assert torch.equal(before.predictor.scorer.model.slopes, after.predictor.scorer.model.slopes)
    assert before.predictor.rules[""].values != after.predictor.rules[""].values


def test_tuning_beside_cross_validation_claims_nothing(run, frame):
    line = "method=cp method.learner.estimator._target_=sklearn.linear_model.Ridge calibration=cross"
    found = run(frame, f"{line} tuning_share=0.2")
    assert found.metrics["risk_bound"] is None and found.predictor.certificate.is_void


GIVEN = "dataset=table dataset.path=t.csv dataset.target=y dataset.predicted=p"


@pytest.mark.parametrize(
    "line",
    [
        "method=thr method.calibration_share=0.5",
        "method=cp +method.per_class=true",
        "method=thr dataset=table dataset.path=t.csv dataset.target=y labels=voted",
        "risk=among_skipped confidence=0.9 method.calibrator.lenient=true",
        "risk=all_plans method.partition.reserve=9",
        f"{GIVEN} method.guard.caution=1",
        f"{GIVEN} method.target_floor=1",
        f"{GIVEN} dataset.features=[a]",
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(line):
    with pytest.raises(InputError, match=r"is not used|need no features"):
        compose_settings(line.split())


def test_a_run_states_no_tighter_bound_than_its_refitted_model_has(run, frame):
    """The folds calibrate on 15 or 16 failing rows, which prove 1/16, and the refitted model on 19."""
    line = f"method=certified dataset.predicted=truth threshold={frame.y.nsmallest(20).max()} split.repeats=1"
    found = run(frame, f"{line} refit=true")
    assert found.metrics["miss_bound"] == found.predictor.certificate.miss_bound == 0.1
