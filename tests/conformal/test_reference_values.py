"""Figures computed independently on CIFAR-10H, the dermatology annotations and the toy problem."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from riskfit.conformal import (
    APS,
    ECDF,
    RAPS,
    ApproximateECDF,
    Exact,
    MonteCarlo,
    Voted,
    calibrate_sets,
    from_counts,
    from_rankings,
)
from riskfit.data.toy import ToyDataset
from riskfit.metrics.sets import set_metrics


@pytest.fixture(scope="module")
def cifar(real_data):
    names = ("cifar10_test_set_pyx", "cifar10h-counts", "cifar10_test_set_original_labels")
    probabilities, counts, labels = (np.load(real_data(f"cifar10h/{name}.npy")) for name in names)
    return torch.tensor(probabilities), from_counts(counts), torch.tensor(labels.astype(int))


@pytest.fixture(scope="module")
def cases(real_data):
    return json.loads(real_data("dermatology/dermatology_selectors.json").read_text())


def over_half_splits(probabilities, labels, alpha, splits=30, **options):
    """Mean voted coverage, aggregated coverage and size."""
    rng, figures = np.random.default_rng(0), []
    for _ in range(splits):
        seen, new = np.array_split(rng.permutation(len(labels)), 2)
        sets = calibrate_sets(probabilities[seen], labels[seen], alpha, seed=rng, **options).predict(
            probabilities[new]
        )
        scored = set_metrics(sets, labels[new])
        figures.append([scored[key] for key in ("coverage", "aggregated_coverage", "size")])
    return np.mean(figures, axis=0)


@pytest.mark.parametrize(
    ("rule", "expected", "spread"),
    [
        (Voted(), [0.951, 0.921, 1.076], [0.004, 0.004, 0.009]),
        (MonteCarlo(draws=1), [0.979, 0.951, 1.279], [0.004, 0.004, 0.029]),
        (MonteCarlo(draws=10), [0.978, 0.951, 1.275], [0.003, 0.003, 0.019]),
        (Exact(), [0.978, 0.951, 1.276], [0.003, 0.003, 0.018]),
        (ApproximateECDF(draws=10), [0.978, 0.950, 1.270], [0.005, 0.005, 0.042]),
        (ECDF(draws=10, delta=0.01), [0.998, 0.982, 2.454], [0.002, 0.002, 0.231]),
    ],
    ids=repr,
)
def test_cifar10h(cifar, rule, expected, spread):
    assert (abs(over_half_splits(*cifar[:2], 0.05, ambiguity=rule) - expected) < spread).all()


@pytest.mark.parametrize(
    ("rule", "threshold", "members", "aggregated"),
    [(Voted(), 1.959414, 5465, 0.928026), (Exact(), 4.287162, 6480, 0.953977)],
)
def test_cifar10h_first_half_exactly(cifar, rule, threshold, members, aggregated):
    probabilities, plausibilities, _ = cifar
    predictor = calibrate_sets(probabilities[:5000], plausibilities[:5000], 0.05, ambiguity=rule)
    sets = predictor.predict(probabilities[5000:])
    assert predictor.threshold == pytest.approx(threshold, abs=1e-6) and sets.sum() == members
    assert set_metrics(sets, plausibilities[5000:])["aggregated_coverage"] == pytest.approx(
        aggregated, abs=1e-6
    )


@pytest.mark.parametrize(
    ("options", "coverage", "size"),
    [
        ({}, 0.951, 1.063),
        ({"score": APS(randomised=True)}, 0.951, 1.172),
        ({"score": RAPS(randomised=True, penalty=0.01, free_classes=1)}, 0.951, 1.147),
        ({"per_class": True}, 0.952, 1.094),
        ({"score": APS(randomised=False)}, 0.9997, 5.67),
    ],
    ids=repr,
)
def test_cifar10_official_labels(cifar, options, coverage, size):
    measured = over_half_splits(cifar[0], cifar[2], 0.05, **options)
    assert measured[0] == pytest.approx(coverage, abs=0.003) and measured[2] == pytest.approx(size, rel=0.01)


def test_cifar10h_row_46(cifar):
    scored = set_metrics([[k in (3, 5) for k in range(10)]], cifar[1][46:47])
    assert scored["coverage"] == 1 and scored["aggregated_coverage"] == pytest.approx(0.62)


def test_dermatology_case_1026(cases):
    hemangioma, melanoma = 171, 245
    whole, shared = (from_rankings([cases[1026]], 419, share_ties=share)[0] for share in (False, True))
    assert whole.argmax() == hemangioma
    assert whole[[hemangioma, melanoma]].tolist() == pytest.approx([3 / 10, 2 / 7])
    assert shared[[hemangioma, melanoma]].tolist() == pytest.approx([17 / 52, 7 / 26])


@pytest.mark.parametrize(
    ("rule", "expected", "spread"),
    [
        (Voted(), [0.904, 0.629, 1.110], [0.011, 0.011, 0.029]),
        (MonteCarlo(draws=10), [1, 0.905, 2.592], [0.001, 0.007, 0.055]),
    ],
    ids=repr,
)
def test_dermatology(cases, rule, expected, spread):
    plausibilities = from_rankings(cases, 419)
    assert (
        abs(over_half_splits(plausibilities, plausibilities, 0.1, ambiguity=rule) - expected) < spread
    ).all()


@pytest.mark.parametrize(
    ("rule", "expected", "spread"),
    [
        (Voted(), [0.952, 0.694, 0.987], [0.008, 0.008, 0.015]),
        (MonteCarlo(draws=10), [1, 0.950, 2.017], [0.001, 0.003, 0.032]),
    ],
    ids=repr,
)
def test_toy(rule, expected, spread):
    toys = (ToyDataset(training_rows=0, pool=2000, radius=1, ambiguous=True, seed=seed) for seed in range(50))
    posteriors = (toy.load(SimpleNamespace(kind="classes")).targets for toy in toys)
    measured = np.mean([over_half_splits(rows, rows, 0.05, 1, ambiguity=rule) for rows in posteriors], axis=0)
    assert (abs(measured - expected) < spread).all()
