"""The stack, the plain way and a loop written from the paper learn the same weights."""

import copy
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from clinics import cohort_of, fit_on, plans, settings_for
from own_parts import ONE, PLAIN, run, training_sets, weights

from riskfit.training import plain, stack
from riskfit.training.network import epoch_order

METHODS, ACTIVATIONS = ["base", "cqr", "ct", "ta_crc", "crt"], ["relu", "sigmoid", "tanh"]
COHORT = cohort_of(plans(500))
# Unlike Adam, it shows a gradient of the wrong size, and does not blow up the rounding of one near zero.
SGD = ["optimizer=sgd", "method.optimizer.lr=0.0003"]


def two_folds(*overrides):
    """The learner, and two folds of which the first is padded in rows, inputs and watched rows."""
    common = "epochs=3", "batch_size=100", "members=2", "method.penalty=2", *ONE[:2], *overrides
    (learner, small), (_, large) = (
        training_sets(settings_for(*common, f"split.test_share={share}")) for share in (0.6, 0.4)
    )
    assert len(small[0].drawn[0]) < len(large[0].drawn[0])
    return learner, [small[0], replace(large[0], name="fold1", first=False)]


def textbook_loss(method, predicted, y, margin):
    if method == "cqr":
        errors = [(level, y - output) for level, output in zip((0.05, 0.95), predicted.T, strict=True)]
        return sum(torch.maximum(level * error, (level - 1) * error).mean() for level, error in errors)
    predicted = predicted[:, 0]
    if method == "crt":  # the margin's gradient is tested in tests/conformal
        return margin(predicted, y)
    lower, upper = predicted - margin, predicted + margin
    penalties = {"base": 0, "ct": (lower - y).relu() + (y - upper).relu(), "ta_crc": (lower - y).relu()}
    return ((predicted - y) ** 2 + penalties[method]).mean()


def textbook_margin(method, predicted, y):
    """Split conformal prediction, or the least margin whose risk on failing rows is within alpha (Eq. 7)."""
    if method == "ct":
        return (predicted - y).abs().sort().values[math.ceil((len(y) + 1) * 0.9) - 1].item()
    clearances = (predicted - 95)[y < 95].clamp(min=0)
    within = [m for m in clearances if ((clearances > m).sum() + 1) / (len(clearances) + 1) <= 0.1]
    return min(within, default=clearances.max()).item()


def textbook(method, learner, data, steps):
    """The second member of a fold, and its mean margin."""
    inputs, targets = (part.float() for part in data.examples())
    network = learner.build(learner.factory(data, inputs.shape[1:]), data, 1)
    optimizer, margins = learner.optimizer(network.parameters()), []
    first_rate = optimizer.param_groups[0]["lr"]
    for epoch in range(3):
        optimizer.param_groups[0]["lr"] = first_rate * (1 - epoch / 3 if method == "crt" else 1)
        order = epoch_order(data.seed, epoch, len(inputs), learner.visited(len(inputs)))
        for rows in (order[step::steps] for step in range(steps)):
            margin = data.objective if method == "crt" else 0
            if method in ("ct", "ta_crc"):
                held, measured = (part.float() for part in data.examples(data.watched))
                margin = textbook_margin(
                    method, data.center + data.scale * network(held)[:, 0].detach(), measured
                )
                margins.append(margin)
            loss = textbook_loss(
                method, data.center + data.scale * network(inputs[rows]), targets[rows], margin
            )
            squares = sum(p.square().sum() for name, p in network.named_parameters() if "weight" in name)
            optimizer.zero_grad()
            (loss + 2 * data.scale**2 / len(inputs) * squares).backward()
            optimizer.step()
    return network.double(), margins


def assert_alike(first, second):
    for one, other in zip(first, second, strict=True):
        for a, b in zip(one.members, other.members, strict=True):
            torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=1e-4, rtol=0)
        torch.testing.assert_close(one.mean_margins, other.mean_margins, atol=1e-3, rtol=0)


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize("method", METHODS)
def test_the_stack_and_lightning_learn_what_a_textbook_loop_does(method, depth):
    activation = ACTIVATIONS[(METHODS.index(method) + depth) % 3]  # each meets every method and every depth
    network = f"method.network.hidden={[7, 9, 5][:depth]}", f"method.network.activation={activation}"
    learner, sets = two_folds(f"method={method}", *network, *(SGD if depth != 1 else []))
    assert learner.can_stack(sets[0]) and stack.stacks_alike(learner, sets[0])
    stacked = list(stack.train_stacks(learner, sets))
    assert_alike(stacked, plain.train_each(learner, sets))

    expected, margins = textbook(
        method, learner, sets[0], math.ceil(learner.visited(len(sets[1].drawn[0])) / 100)
    )
    torch.testing.assert_close(stacked[0].members[1].state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    if margins:
        assert stacked[0].mean_margins[1].item() == pytest.approx(np.mean(margins), abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "stacks"),
    [
        ("method=ta_crc method.standardize=true", True),
        ("method=certified_ta", True),
        ("method=crt method.standardize=true risk=severity", None),
        ("method=crt risk=all_plans", None),
        ("method=crt risk=miscoverage", None),
        ("method=cp method.objective._target_=own_parts.Absolute", True),
        ("method=cp method.objective._target_=own_parts.Centred", False),
    ],
)
def test_whichever_way_is_chosen_learns_what_lightning_does(overrides, stacks):
    learner, sets = two_folds(*overrides.split(), *SGD)
    assert stacks in (None, stack.stacks_alike(learner, sets[0]))
    assert_alike(learner.fit(sets), plain.train_each(learner, sets))


@pytest.mark.parametrize("way", [[], ["method.network.dropout=0.2"]], ids=["stack", "plain"])
def test_the_seed_alone_decides_the_numbers(way):
    words = "method=ta_crc", "epochs=3", "split=pooled", "split.repeats=2", "members=1", *way
    first = weights(run(*words))
    torch.manual_seed(5)
    assert weights(run(*words)).equal(first)
    torch.testing.assert_close(weights(run(*words, "trainer.memory_mb=0.1")), first, atol=1e-3, rtol=0)
    assert not weights(run(*words, "seed=1"))[:20].allclose(first[:20], atol=1e-3)


def test_both_ways_give_the_same_curves():
    stacked, alone = (run("method=ta_crc", "epochs=3", *ONE, *way).curves for way in ([], [PLAIN]))
    assert stacked.keys() == alone.keys() == {"loss", "squared_error", "outside", "margin"}
    for name, values in stacked.items():
        assert len(values) == 3 and values == pytest.approx(alone[name], rel=1e-3)


def test_the_default_run_imports_neither_lightning_nor_the_compiler():
    code = (
        "import sys; from riskfit.experiment.settings import compose_settings as c; s = c(['epochs=1']); s.pipeline(s);"
        "sys.exit(' '.join({'pytorch_lightning', 'torch._dynamo'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def trained(method, *overrides, cohort=COHORT):
    settings = settings_for(f"method={method}", "epochs=2", *overrides)
    return fit_on(cohort, [np.arange(300)], settings)[0].predictor.scorer.model


def test_methods_that_differ_only_in_calibration_share_their_networks():
    base = trained("base")
    assert base is trained("cp") is trained("crc")
    assert base is not trained("base", "method.optimizer.lr=0.02")
    assert base is not trained("base", cohort=cohort_of(plans(300, seed=1)))


@pytest.mark.parametrize("target", ["own_parts.Absolute", "riskfit.training.objectives.MeanSquaredError"])
def test_a_redefined_loss_trains_again(target, monkeypatch):
    before = copy.deepcopy(trained("cp", f"method.objective._target_={target}"))
    monkeypatch.setattr(
        f"{target}.loss", lambda _, predicted, measured, margin: (predicted - measured - 9) ** 2
    )
    after = trained("cp", f"method.objective._target_={target}")
    assert after.members[0][-1].bias > before.members[0][-1].bias
