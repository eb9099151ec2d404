"""Prediction sets beside TorchCP and MAPIE, and a ConfTr step beside TorchCP's and a cross-entropy step."""

import logging
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from benchmarks import torchcp_peer
from benchmarks.harness import Job
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import nn

from riskfit.conformal import APS, RAPS, CheapQuantile, ConfTrLoss, SortingQuantile, Thr, calibrate_sets

torchcp_peer.make_importable()

from torchcp.classification import score as peer_scores  # noqa: E402
from torchcp.classification.loss.conftr import ConfTrLoss as PeerLoss  # noqa: E402
from torchcp.classification.predictor import SplitPredictor  # noqa: E402

ALPHA = 0.1
SIZES = [
    (1_000, 10),
    (500_000, 10),
    (1_000, 1_000),
    (25_000, 1_000),
]  # rows to calibrate, and as many to test
STEPS = 50


class Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier for MAPIE whose inputs are already its probabilities."""

    def fit(self, probabilities, labels=None):
        self.classes_, self.n_features_in_ = np.arange(probabilities.shape[1]), probabilities.shape[1]
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(1)


def simulate(rows: int, classes: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A calibrated model's probabilities to calibrate on, their labels, and probabilities to test."""
    torch.manual_seed(0)
    calibration, test = (torch.randn(2, rows, classes) * np.log(classes)).softmax(2)
    return calibration, calibration.multinomial(1)[:, 0], test


def ours(score, calibration, labels, test):
    return calibrate_sets(calibration, labels, ALPHA, score=score, seed=0).predict(test)


def torchcp(score, calibration, labels, test):
    predictor = SplitPredictor(score, alpha=ALPHA)
    predictor.calculate_threshold(calibration, labels)
    return predictor.predict_with_logits(test)


def mapie(score, calibration, labels, test):
    model = SplitConformalClassifier(Given().fit(calibration), 1 - ALPHA, score, random_state=0)
    model.conformalize(calibration.numpy(), labels.numpy())
    return model.predict_set(test.numpy(), {"include_last_label": "randomized"})[1][:, :, 0]


def agree(test: torch.Tensor, first, second) -> bool:
    """Each library draws its own random numbers, so compare the mass that each example's sets differ by."""
    first, second = (torch.as_tensor(sets).bool() for sets in (first, second))
    covered = [(test * sets).sum(1).mean().item() for sets in (first, second)]
    sizes = (first.sum(1) - second.sum(1)).abs().float()
    noise = 0.002 + 1 / len(test) ** 0.5
    return abs(covered[0] - covered[1]) < noise and sizes.mean() < 0.5 + 3 * noise * first.sum() / len(test)


def set_jobs(rows: int, classes: int) -> Iterator[Job]:
    data = simulate(rows, classes)
    # MAPIE's RAPS tunes its own penalty on part of the data, which is another job, so it is left out.
    methods = [
        ("Thr", Thr(), peer_scores.LAC("identity"), "lac"),
        ("APS", APS(randomised=True), peer_scores.APS("identity"), "aps"),
        (
            "RAPS",
            RAPS(randomised=True, penalty=0.01, free_classes=5),
            peer_scores.RAPS("identity", True, 0.01, 5),
            None,
        ),
    ]
    for name, score, theirs, mapie_name in methods:
        peers = {"TorchCP": partial(torchcp, theirs, *data)}
        if mapie_name and len(data[1].unique()) == classes:  # MAPIE needs every class among the labels
            peers["MAPIE"] = partial(mapie, mapie_name, *data)
        title = f"{name}, calibrate and predict, {rows:,} x {classes:,}"
        yield Job(title, partial(ours, score, *data), peers, partial(agree, data[2]))


def steps(loss: Callable, batch: int) -> Callable[[], None]:
    """Updates of the Fashion-MNIST network: forward, loss, backward and optimiser."""
    torch.manual_seed(0)
    hidden = (layer for size in (784, 64) for layer in (nn.Linear(size, 64), nn.BatchNorm1d(64), nn.ReLU()))
    network = nn.Sequential(*hidden, nn.Linear(64, 10))
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9, nesterov=True, fused=True)
    inputs, labels = torch.randn(batch, 784), torch.randint(10, (batch,))

    def run() -> None:
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss(network(inputs), labels).backward()
            optimizer.step()

    return run


def step_jobs(batch: int) -> Iterator[Job]:
    predictor = SplitPredictor(peer_scores.LAC("log_softmax"))
    baselines = {
        "cross-entropy": torch.nn.CrossEntropyLoss(),
        "TorchCP": PeerLoss(predictor, ALPHA, 0.5, epsilon=0.1, loss_transform="abs"),
    }
    quantiles = {
        "cheap quantile": CheapQuantile(neighbours=4),
        "sorting network": SortingQuantile(dispersion=0.1, averaged=True),
    }
    for name, quantile in quantiles.items():
        loss = ConfTrLoss(ALPHA, quantile=quantile, temperature=0.1, size_weight=0.01, free_size=1)
        for peer, theirs in baselines.items():
            yield Job(
                f"ConfTr step, {name}, batch {batch}",
                steps(loss, batch),
                {peer: steps(theirs, batch)},
                units=dict.fromkeys(["riskfit", peer], STEPS),
            )


def jobs() -> Iterator[Job]:
    logging.getLogger("riskfit").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        for rows, classes in SIZES:
            yield from set_jobs(rows, classes)
        for batch in (100, 500):
            yield from step_jobs(batch)
