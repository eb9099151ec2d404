import numpy as np
import pytest
import torch
from own_parts import ONE, PLAIN, run

from riskfit.conformal import (
    APS,
    ECDF,
    CheapQuantile,
    ConfTrLoss,
    Exact,
    MonteCarlo,
    SmoothAPS,
    SmoothThr,
    SortingQuantile,
    Thr,
    calibrate_sets,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("score", [Thr(), APS(randomised=True), APS(randomised=False)], ids=repr)
@pytest.mark.parametrize("rule", [None, Exact(), MonteCarlo(draws=3), ECDF(draws=3, delta=0.5)], ids=repr)
def test_sets_are_the_same_on_a_gpu(score, rule):
    rows = torch.tensor(np.random.default_rng(0).multinomial(32, [0.2] * 5, 300) / 32)
    labels = rows if rule else torch.arange(300) % 5
    cpu, gpu = (
        calibrate_sets(rows.to(device), labels, 0.2, score=score, ambiguity=rule, seed=0).predict(
            rows.to(device)
        )
        for device in ("cpu", "cuda")
    )
    assert gpu.is_cuda and gpu.cpu().equal(cpu)


@pytest.mark.parametrize(
    "quantile", [CheapQuantile(neighbours=3), SortingQuantile(dispersion=0.1, averaged=True)], ids=repr
)
@pytest.mark.parametrize("score", [SmoothThr(), SmoothAPS(dispersion=0.1, randomised=False)], ids=repr)
def test_the_gradient_is_the_same_on_a_gpu(quantile, score):
    loss = ConfTrLoss(
        0.1,
        quantile=quantile,
        score=score,
        temperature=1,
        size_weight=1,
        free_size=0,
        loss_matrix=torch.eye(5),
    )
    logits, labels = (
        torch.tensor(np.random.default_rng(0).normal(size=(60, 5)), requires_grad=True),
        torch.arange(60) % 5,
    )
    cpu, gpu = (
        torch.autograd.grad(loss(logits.to(device), labels.to(device)), logits) for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(gpu, cpu)


def test_the_pipeline_trains_on_a_gpu():
    metrics = run("method=conftr", "trainer=gpu", "epochs=5", "method.augmentation.noise=0.1").metrics
    assert metrics["aggregated_coverage"] == pytest.approx(0.9, abs=0.015) and metrics["size"] < 2


@pytest.mark.parametrize("way", [[], [PLAIN]], ids=["stack", "plain"])
@pytest.mark.parametrize("method", ["cqr", "ct", "ta_crc", "certified", "crt"])
def test_a_gpu_repeats_itself_and_agrees_with_the_cpu(method, way, tmp_path):
    cpu, gpu, again = (
        run(f"method={method}", *ONE, *way, "epochs=10", f"trainer={device}")
        for device in ("cpu", "gpu", "gpu")
    )
    assert gpu.predictions.equals(again.predictions)
    assert list(gpu.predictions["lower"]) == pytest.approx(list(cpu.predictions["lower"]), abs=0.02)
    gpu.predictor.save(tmp_path / "model")
