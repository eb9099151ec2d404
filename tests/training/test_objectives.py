"""Each objective's loss and gradient are what its docstring says. Mirrored targets check `fails=above`."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from riskfit.errors import InputError
from riskfit.experiment.settings import compose_settings
from riskfit.models.risks import AllPlans, AmongFailing, AmongSkipped, FalseNegatives, Miscoverage, Severity
from riskfit.training import objectives, set_objectives
from riskfit.training.objectives import ConformalRiskTraining, TrainingAwareRiskControl

SIDES = pytest.mark.parametrize(("fails", "sign"), [("below", 1), ("above", -1)])

# Against a threshold of 10, four rows fail, with clearances -1, 1, 2 and 4. The last row is on it, and passes.
MEASURED = torch.tensor([9.0, 8, 5, 9, 12, 15, 10])
PREDICTED = torch.tensor([9.0, 11, 12, 14, 11, 16, 12])


def loss_and_slope(objective, outputs, *more):
    """Both summed over the rows, and not averaged."""
    outputs = outputs.clone().requires_grad_()
    loss = objective(outputs, *more) * len(outputs)
    return loss.detach(), torch.autograd.grad(loss, outputs)[0]


def test_squared_error():
    error = PREDICTED - MEASURED
    found = loss_and_slope(objectives.MeanSquaredError(), PREDICTED, MEASURED)
    assert_close(found, (error.square().sum(), 2 * error))


def test_pinball_has_one_output_for_each_end():
    outputs = torch.tensor([[1.0, 2], [-3, -1]])
    found = loss_and_slope(objectives.Pinball(Miscoverage(alpha=0.2)), outputs, torch.zeros(2))
    assert_close(found, (torch.tensor(0.9 + 0.2 + 0.3 + 0.9), torch.tensor([[0.9, 0.1], [-0.1, -0.9]])))


def test_ct_pays_for_leaving_the_interval_on_either_side():
    objective = objectives.ConformalTraining(Miscoverage(alpha=0.5))
    errors = torch.tensor([-3.0, 0.5, 2])
    margin = objective.margin(torch.tensor([0.5, -1, 7]), torch.zeros(3))
    assert margin == 1
    found = loss_and_slope(objective, errors, torch.zeros(3), margin)
    assert_close(found, (errors.square().sum() + 2 + 1, 2 * errors + torch.tensor([-1, 0, 1])))


@SIDES
def test_ta_crc_pays_on_the_unsafe_side_and_its_margin_has_no_gradient(fails, sign):
    objective = TrainingAwareRiskControl(AmongFailing(alpha=0.4, threshold=10 * sign, fails=fails))
    margin = objective.margin((sign * PREDICTED).requires_grad_(), sign * MEASURED)
    assert margin == 2  # one of the four failing rows may be missed
    assert not margin.requires_grad
    errors = torch.tensor([-3.0, 1, 5])
    found = loss_and_slope(objective, sign * errors, torch.zeros(3), margin)
    assert_close(found, (errors.square().sum() + 3, sign * (2 * errors + torch.tensor([0, 0, 1]))))


@SIDES
@pytest.mark.parametrize(
    ("risk", "options", "neighbours", "setters"),
    [
        (AmongFailing, {"alpha": 0.4}, 1, [2]),
        (AmongFailing, {"alpha": 0.4}, 2, [1, 2]),
        (AmongFailing, {"alpha": 0.1}, 1, [3]),  # too few rows, so the largest stands in
        (AllPlans, {"alpha": 0.4}, 1, [1]),  # two misses in seven rows
        (Severity, {"alpha": 0.25, "scale": 5}, 1, [2]),  # the highest score's loss is only 0.2
    ],
)
def test_crt_pulls_passing_rows_up_and_the_rows_that_set_the_margin_down(
    fails, sign, risk, options, neighbours, setters
):
    objective = ConformalRiskTraining(
        risk(threshold=10 * sign, fails=fails, **options), neighbours, 0.5, 0.25
    )
    short, error = (PREDICTED[setters].mean() - PREDICTED[4:]) / 0.5, PREDICTED - MEASURED
    slope = 0.25 * 2 * error
    slope[4:] -= short.sigmoid()
    slope[setters] += short.sigmoid().sum() / neighbours
    loss = 0.25 * error.square().sum() + 0.5 * functional.softplus(short).sum()
    assert_close(
        loss_and_slope(objective, sign * PREDICTED, sign * MEASURED), (loss / 1.25, sign * slope / 1.25)
    )


@SIDES
def test_crt_weighs_severity_in_the_targets_own_units(fails, sign):
    risk = Severity(alpha=0.25, scale=5, threshold=10 * sign, fails=fails)
    plain, scaled = ConformalRiskTraining(risk, 1, 2, 0), ConformalRiskTraining(risk, 1, 2 / 8, 0)
    scaled.set_units(torch.tensor(3.0), torch.tensor(8.0))
    found = scaled((sign * PREDICTED - 3) / 8, (sign * MEASURED - 3) / 8)
    assert_close(8 * found, plain(sign * PREDICTED, sign * MEASURED))


def test_crt_has_no_cost_in_a_batch_without_failing_rows():
    objective = ConformalRiskTraining(AmongFailing(alpha=0.1, threshold=10), 4, 0.3, 0)
    loss, slope = loss_and_slope(objective, PREDICTED[4:], MEASURED[4:])
    assert loss == 0
    assert not slope.any()


def test_crt_for_coverage_shrinks_the_residual_that_is_the_margin():
    objective = ConformalRiskTraining(Miscoverage(alpha=0.4), 1, 0.3, 0)
    found = loss_and_slope(objective, torch.tensor([1.0, -3, 2, 9]), torch.zeros(4))
    assert_close(found, (torch.tensor(4 * 3.0), torch.tensor([0.0, -4, 0, 0])))


def test_crt_refuses_a_loss_that_can_rise():
    with pytest.raises(InputError, match="never rises"):
        ConformalRiskTraining(AmongSkipped(alpha=0.1, confidence=0.9, threshold=0), 4, 0.3, 1)


def test_a_new_objective_holds_no_doubles_which_apples_gpus_lack():
    objective = TrainingAwareRiskControl(AmongFailing(alpha=0.1, threshold=95))
    assert {buffer.dtype for buffer in objective.buffers()} == {torch.float32}


def test_cross_entropy_leaves_out_rows_without_a_label():
    logits = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    loss, slope = loss_and_slope(set_objectives.CrossEntropy(), logits, torch.tensor([2, -1, 0]))
    assert_close(loss / 3, functional.cross_entropy(logits[::2], torch.tensor([2, 0])))
    assert not slope[1].any()


@pytest.mark.parametrize("multilabel", [False, True])
def test_crt_for_sets_calibrates_on_one_half_and_pays_on_the_other(multilabel):
    logits = torch.randn(8, 3, generator=torch.Generator().manual_seed(0)).requires_grad_()
    labels = torch.arange(8) % 3
    scores = -functional.logsigmoid(logits) if multilabel else -logits.log_softmax(1)
    margin = scores[range(4), labels[:4]].sort().values[-2]
    expected = torch.sigmoid((margin - scores[4:]) / 0.5).mean() * 8
    risk = (FalseNegatives if multilabel else Miscoverage)(alpha=0.4)
    objective = set_objectives.SetRiskTraining(risk, 1, 0.5, 0)
    found = loss_and_slope(objective, logits.detach(), functional.one_hot(labels) if multilabel else labels)
    assert_close(found, (expected.detach(), torch.autograd.grad(expected, logits)[0]))
    assert found[1][:4].any(1).sum() == 1  # the row that sets the margin


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs the pipeline on a simulated table, which has a target of each kind, and gives the metrics."""
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=1500)
    x = 3 * np.eye(3)[kind] + rng.normal(size=(1500, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(
        kind=np.take(list("pqr"), kind),
        some=np.where(rng.random(1500) < 0.5, np.take(list("pqr"), kind), ""),
        site=rng.choice(["north", "south"], 1500),
        skewed=x[:, 0] + rng.exponential(1, 1500),
        **{f"has_{n}": (x[:, n] + rng.normal(0, 0.5, 1500) > 1.5).astype(int) for n in range(3)},
    )
    frame.to_csv(path := tmp_path_factory.mktemp("objectives") / "rows.csv", index=False)

    def metrics(overrides):
        shared = (
            "dataset=table dataset.features=[a,b,c] learner=network split=pooled split.repeats=1 epochs=6"
        )
        settings = compose_settings([*shared.split(), f"dataset.path='{path}'", *overrides.split()])
        return settings.pipeline(settings).metrics

    return metrics


@pytest.mark.parametrize(
    ("overrides", "reached"),
    [
        ("dataset.target=kind method.per_class=true", lambda loss, labels, groups: loss.per_class),
        ("dataset.target=kind by=site", lambda loss, labels, groups: len(groups[0].unique()) == 2),
        ("dataset.target=some dataset.unlabelled=true", lambda loss, labels, groups: (labels == -1).any()),
    ],
    ids=["by class", "by group", "unlabelled"],
)
def test_conftr_trains_through_the_pipeline(run, monkeypatch, overrides, reached):
    seen, terms = [], set_objectives.ConformalTraining.terms

    def watched(self, outputs, labels, *groups):
        seen.append(bool(reached(self.conformal, labels, groups)))
        return terms(self, outputs, labels, *groups)

    monkeypatch.setattr(set_objectives.ConformalTraining, "terms", watched)
    metrics = run(f"task=classification method=conftr {overrides}")
    assert set(seen) == {True}
    assert metrics["coverage"] > 0.8
    assert metrics["size"] < 1.2


@pytest.mark.parametrize(
    ("overrides", "metric", "low", "high"),
    [
        ("task=classification dataset.target=kind", "size", 0.8, 1.2),
        ("task=multilabel dataset.target=[has_0,has_1,has_2]", "size", 0.8, 1.4),
        ("task=regression dataset.target=skewed risk=miscoverage method.partition.share=0.5", "width", 0, 3),
        ("task=regression dataset.target=skewed threshold=0", "specificity", 0.8, 1),
        (
            "task=regression dataset.target=skewed threshold=5 fails=above risk=severity",
            "specificity",
            0.8,
            1,
        ),
    ],
)
def test_crt_learns_each_task(run, overrides, metric, low, high):
    metrics = run(f"method=crt {overrides}")
    assert metrics["risk_bound"] <= 0.1
    assert low < metrics[metric] <= high


def test_crt_learns_where_every_failing_plan_is_reserved():
    settings = compose_settings(["method=crt", "split.repeats=1", "members=1", "epochs=30"])
    metrics = settings.pipeline(settings).metrics
    assert metrics["certified"]
    assert metrics["specificity"] > 0.7
