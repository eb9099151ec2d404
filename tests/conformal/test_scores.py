import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riskfit.conformal import APS, RAPS, SAPS, Thr, TopK, calibrate_sets, class_scores, from_logits

SCORES = [
    Thr(),
    APS(randomised=True),
    APS(randomised=False),
    RAPS(randomised=True, penalty=0.1, free_classes=1),
    RAPS(randomised=False, penalty=0.1, free_classes=1),
    SAPS(randomised=True, penalty=0.2),
    SAPS(randomised=False, penalty=0.2),
    TopK(randomised=True),
    TopK(randomised=False),
]


class Halves:
    def random(self, shape):
        return np.full(shape, 0.5)


def coarse(rng, rows, classes, dtype):
    """Probabilities full of ties and zeros, like a small forest's."""
    return torch.tensor(rng.multinomial(10, np.ones(classes) / classes, rows) / 10, dtype=dtype)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (SCORES[1], [-0.1, -0.75, -0.35]),
        (SCORES[3], [0.1, -0.75, -0.25]),
        (SCORES[5], [0.8, 0.25, 0.6]),
        (SCORES[7], [2.5, 0.5, 1.5]),
    ],
)
def test_worked_example(score, expected):
    scores = score.of_classes(torch.tensor([[0.2, 0.5, 0.3]]), Halves(), calibrating=True)
    assert scores[0].tolist() == pytest.approx(expected)


def test_ties_go_to_the_lower_class_and_impossible_classes_score_infinity():
    assert class_scores([[0.25, 0, 0.5, 0.25]], APS(randomised=False)).tolist() == [
        [-0.25, math.inf, -0.5, 0]
    ]


def test_deterministic_aps_on_certain_rows_gives_the_first_class_only():
    rows = [[1, 0, 0]] * 20
    predictor = calibrate_sets(rows, [0] * 20, 0.1, score=APS(randomised=False))
    assert predictor.predict(rows[:1]).tolist() == [[True, False, False]]


def test_aps_does_not_saturate_on_a_confident_model():
    scores = class_scores(from_logits(torch.tensor([[0.0, -30, -40, -50]])), APS(randomised=True), seed=0)
    assert (scores.diff() > 0).all()


def test_deterministic_raps_covers_a_class_whose_mass_the_penalty_swallows():
    rows = from_logits([[0, -60, -70]] * 20)
    assert calibrate_sets(rows, [1] * 20, 0.1, score=SCORES[4]).predict(rows)[:, 1].all()


def test_randomised_aps_is_within_deterministic_aps_which_is_never_empty():
    rng = np.random.default_rng(0)
    rows, labels = rng.dirichlet(np.full(6, 0.3), 2000), rng.integers(6, size=2000)
    for alpha in (0.1, 0.9):
        randomised, fixed = (
            calibrate_sets(rows, labels, alpha, score=s, seed=0).predict(rows) for s in SCORES[1:3]
        )
        assert (randomised <= fixed).all() and (randomised < fixed).any() and fixed.any(1).all()


@pytest.mark.parametrize("score", SCORES, ids=repr)
@given(
    seed=st.integers(0, 999), classes=st.integers(2, 9), dtype=st.sampled_from([torch.float32, torch.float64])
)
def test_the_quick_paths_agree_with_the_full_scores_to_the_bit(score, seed, classes, dtype):
    rng = np.random.default_rng(seed)
    rows, labels = coarse(rng, 30, classes, dtype), torch.tensor(rng.integers(classes, size=30))
    own = score.of_labels(rows, labels, np.random.default_rng(1))
    assert own.equal(class_scores(rows, score, seed=1)[range(30), labels])
    every = score.of_classes(rows, np.random.default_rng(1), calibrating=False)
    for threshold in own[own.isfinite()][:5].tolist():
        assert score.sets(rows, threshold, np.random.default_rng(1)).equal(every <= threshold)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_thr_keeps_a_tie_at_any_magnitude(dtype):
    for small in np.geomspace(1e-300 if dtype == torch.float64 else 1e-40, 0.99, 300):
        rows = torch.tensor([[small, 1 - small], [small * 0.99, 1 - small]], dtype=dtype)
        sets = calibrate_sets(rows[:1], [0], 0.5).predict(rows)
        assert sets[:, 0].tolist() == [True, False]


def test_rows_score_the_same_in_blocks_as_alone():
    rows = np.random.default_rng(0).dirichlet(np.ones(700), 500)
    assert class_scores(rows, SCORES[2])[-3:].equal(class_scores(rows[-3:], SCORES[2]))
