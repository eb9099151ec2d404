from dataclasses import replace

import numpy as np
import pytest
import torch
from clinics import cohort_of, fit_on, plans, settings_for
from riskfit.experiment.intervals import recipe_of, run
from riskfit.models.stack import initial_weights
from riskfit.training.batches import Problem, Shuffles

from riskfit.training import stacking

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def textbook_loss(method, predicted, y, margin):
    """The losses as the paper writes them."""
    if method == "cqr":
        errors = [(level, y - output) for level, output in zip((0.05, 0.95), predicted, strict=True)]
        return sum(torch.maximum(level * error, (level - 1) * error).mean() for level, error in errors)
    lower, upper = predicted[0] - margin, predicted[0] + margin
    penalties = {"base": 0, "ct": (lower - y).relu() + (y - upper).relu(), "ta_crc": (lower - y).relu()}
    return ((predicted[0] - y) ** 2 + penalties[method]).mean()


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("method", ["base", "cqr", "ct", "ta_crc"])
def test_a_member_trains_in_a_stack_as_a_plain_network_would_alone(method, activation):
    settings = settings_for(
        f"method={method}", f"method.network.activation={activation}", "epochs=3", "batch_size=32"
    )
    objective, recipe, cohort = settings.method.objective, recipe_of(settings), cohort_of(plans(500))
    generator, problems = torch.Generator().manual_seed(0), []
    for rows, width in [(70, 3), (90, 6)]:  # the first is padded in rows, inputs and watched rows
        x, held = torch.randn(rows, width, generator=generator), np.arange(rows * 3)
        problem = Problem(x, 97 + x[:, 0], 97.0, 2.0, 0.7 / rows, seed=rows)
        if step := objective.calibration_step:
            sample = step.sample(cohort, held, cohort.failing[held], len(held), recipe.goal)
            inputs = torch.randn(len(sample.rows), width, generator=generator)
            problem = replace(problem, watched=sample, watched_inputs=inputs)
        problems.append(problem)
    trained, problem = stacking.train(objective, problems, recipe, settings.trainer)[0], problems[0]

    start, networks = initial_weights(3 * objective.outputs, 100, 3, problem.seed), []
    second_member = range(objective.outputs, 2 * objective.outputs)
    for index in second_member:
        function = torch.nn.Sigmoid() if activation == "sigmoid" else torch.nn.ReLU()
        network = torch.nn.Sequential(torch.nn.Linear(3, 100), function, torch.nn.Linear(100, 1))
        hidden, output, bias = (part[0, index] for part in start)
        network.load_state_dict(
            {"0.weight": hidden[:, :-1], "0.bias": hidden[:, -1], "2.weight": output[None], "2.bias": bias}
        )
        networks.append(network)
    adam, margins = torch.optim.Adam(torch.nn.ModuleList(networks).parameters(), 0.01), []
    shuffles = Shuffles.of([problem], steps=3, rows_per_epoch=70)
    for _ in range(3):
        for rows, share in zip(next(iter(shuffles))[:, 0], shuffles.shares()[:, 0], strict=True):
            rows, margin = rows[share > 0], 0.0
            if problem.watched:
                held = 97 + 2 * networks[0](problem.watched_inputs)[:, 0].detach()
                scores = (
                    (held - torch.tensor(problem.watched.measured)).abs() if method == "ct" else held - 95
                )
                margin = max(0.0, scores.sort(descending=True).values[problem.watched.misses].item())
            margins.append(margin)
            predicted = [97 + 2 * network(problem.inputs[rows])[:, 0] for network in networks]
            squares = sum((network[layer].weight ** 2).sum() for network in networks for layer in (0, 2))
            adam.zero_grad()
            (
                textbook_loss(method, predicted, problem.target[rows], margin) + 0.01 * 2**2 * squares
            ).backward()
            adam.step()

    for index, network in zip(second_member, networks, strict=True):
        torch.testing.assert_close(
            trained.weights.hidden[0, index, :, :-1], network[0].weight, atol=2e-4, rtol=0
        )
        torch.testing.assert_close(trained.weights.output[0, index], network[2].weight[0], atol=2e-4, rtol=0)
    if problem.watched:
        assert trained.margins[:, 1].mean().item() == pytest.approx(np.mean(margins), abs=1e-3)


def lower_ends(*overrides):
    stacking.recent.clear()
    return run(settings_for("epochs=10", "split.repeats=1", *overrides)).predictions["lower"].to_numpy()


@pytest.mark.parametrize("method", ["ta_crc", "certified"])
def test_the_seed_alone_decides_the_numbers(method):
    first = lower_ends(f"method={method}")
    assert (first == lower_ends(f"method={method}")).all()
    assert first == pytest.approx(lower_ends(f"method={method}", "trainer.memory_mb=0.1"), abs=1e-3)
    assert first != pytest.approx(lower_ends(f"method={method}", "seed=1"), abs=1e-3)


def test_methods_that_differ_only_in_calibration_share_their_networks():
    cohort, rows = cohort_of(plans(300)), [np.arange(300)]
    base, cp, crc, ct = (
        fit_on(cohort, rows, settings_for(f"method={name}", "epochs=2"))[0].trained
        for name in ("base", "cp", "crc", "ct")
    )
    assert base is cp is crc
    assert ct is not base
    assert (
        fit_on(cohort_of(plans(300, seed=1)), rows, settings_for("method=base", "epochs=2"))[0].trained
        is not base
    )


@needs_gpu
@pytest.mark.parametrize("method", ["cqr", "ct", "ta_crc", "certified"])
def test_a_gpu_agrees_with_the_cpu(method):
    assert lower_ends(f"method={method}", "trainer=gpu") == pytest.approx(
        lower_ends(f"method={method}"), abs=0.02
    )


@needs_gpu
def test_a_predictor_trained_on_a_gpu_is_plain_json():
    cohort = cohort_of(plans(300))
    predictor = fit_on(cohort, [np.arange(300)], settings_for("trainer=gpu", "epochs=10"))[0].predictor
    loaded = type(predictor).model_validate_json(predictor.model_dump_json())
    assert loaded.assess(cohort.inputs).lower == pytest.approx(predictor.assess(cohort.inputs).lower)
