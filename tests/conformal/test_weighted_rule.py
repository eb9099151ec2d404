"""The weighted rank rule and its users, against the definitions in rationals."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from riskfit import conformal
from riskfit.conformal.rank import kth_smallest

SEEDS = st.integers(0, 10**6)


def by_definition(positions, sizes, alpha, weights, test_weight):
    weights, own = [Fraction(w) for w in weights], Fraction(test_weight)
    steps = [(p, s * w) for *row, w in zip(positions, sizes, weights) for p, s in zip(*row)]  # noqa: B905
    for threshold in [-math.inf, *np.unique(positions)] if any(weights) else []:
        if sum(mass for p, mass in steps if p > threshold) + own <= alpha * (sum(weights) + own):
            return threshold
    return math.inf


@settings(max_examples=300)
@given(SEEDS, st.sampled_from([1, 0.1, 1 / 3, 1e307, 1e-310]), st.sampled_from([2, 4, 5, 10]))
def test_weighted_thresholds_are_exact_even_at_ties(seed, scale, inverse):
    rng, alpha = np.random.default_rng(seed), Fraction(1, inverse)
    n, steps = rng.integers(0, 25), rng.integers(1, 4)
    positions, weights, new = (
        rng.integers(20, size=(n, steps)),
        rng.integers(4, size=n) * scale,
        np.arange(4) * scale,
    )
    sizes = rng.integers(4, size=(n, steps)) * Fraction(1, 10)
    equal = np.full((n, steps), Fraction(1, int(steps)))
    assert conformal.conformal_quantile(positions, alpha, weights, new).tolist() == [
        by_definition(positions, equal, alpha, weights, w) for w in new
    ]
    found = conformal.step_threshold(positions, sizes.astype(float), alpha, weights=weights, test_weights=new)
    assert found.tolist() == [by_definition(positions, sizes, alpha, weights, w) for w in new]
    plain = conformal.step_threshold(positions, sizes.astype(float), alpha)
    assert plain == by_definition(positions, sizes, alpha, [1] * n, 1)
    grid = np.arange(20)
    losses = (sizes[..., None] * (positions[..., None] > grid)).sum(1).astype(float)
    assert conformal.risk_threshold(losses, grid, alpha) == max(plain, 0)


@pytest.mark.parametrize("weight", [1, 0.1, 1 / 3, 7e-9, 1e308])
@pytest.mark.parametrize(("n", "alpha"), [(9, 0.1), (8, 0.1), (149, 0.18), (99_999, 0.1)])
def test_equal_weights_give_the_plain_rank(weight, n, alpha):
    scores, weights = np.random.default_rng(0).normal(size=n), np.full(n, weight)
    plain, folds = conformal.conformal_quantile(scores, alpha), np.arange(n) % 2
    assert conformal.conformal_quantile(scores, alpha, weights, [weight] * 2).tolist() == [plain] * 2
    assert conformal.conformal_quantile(scores, alpha, weights) == plain
    ends = [[0.0], [0.5]]
    cross = conformal.cross_interval(ends, ends, scores, folds, alpha)
    assert conformal.cross_interval(ends, ends, scores, folds, alpha, weights, [weight]) == cross
    p_value = conformal.cross_p_values(ends, scores, folds)
    assert conformal.cross_p_values(ends, scores, folds, weights, [weight]) == p_value


@pytest.mark.parametrize("hidden", [0, 1e4])
def test_sorting_only_the_top_changes_nothing(hidden):
    rng = np.random.default_rng(0)
    scores, weights, new = rng.normal(size=30_000), rng.exponential(size=30_000), rng.exponential(300, 200)
    weights[1] += 10 * hidden * (scores[1] < 1)  # mass that a sample of the rows does not see
    order = scores.argsort()
    places = weights[order].cumsum().searchsorted(0.9 * (weights.sum() + new))
    expected = np.append(scores[order], math.inf)[places]
    assert conformal.conformal_quantile(scores, 0.1, weights, new).tolist() == expected.tolist()


@settings(max_examples=150)
@given(SEEDS, st.booleans(), st.sampled_from([0, 1, 9]))
def test_cross_calibration_is_the_rule_on_all_pairs(seed, weighted, digits):
    rng = np.random.default_rng(seed)
    n, models = rng.integers(1, 200), rng.integers(1, 7)
    scores, folds = rng.normal(size=n).round(digits), rng.integers(models, size=n)
    low, high = rng.normal(size=(2, models, 8)).round(digits)
    weights, new = (rng.random(n), rng.random(8)) if weighted else (np.ones(n), np.ones(8))
    options = (weights, new) if weighted else ()
    lower, upper = conformal.cross_interval(low, high, scores, folds, 0.2, *options)
    for end, offsets in ((-lower, -low), (upper, high)):
        expected = [
            conformal.conformal_quantile(offsets[folds, j] + scores, 0.2, weights, new[j]) for j in range(8)
        ]
        assert end.tolist() == pytest.approx([value.item() for value in expected], abs=1e-12)
    shares = (new + weights @ (scores[:, None] >= high[folds])) / (new + weights.sum())
    assert conformal.cross_p_values(high, scores, folds, *options).numpy() == pytest.approx(shares)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])  # the second takes an accelerator's path
def test_order_statistics_of_a_stack(dtype):
    scores = torch.tensor([3, -math.inf, 1, 2], dtype=dtype).expand(7, 2, 1, 4)
    expected = [-math.inf, -math.inf, -math.inf, 1, 2, 3, math.inf]
    ranks = torch.arange(-1, 6)[:, None, None]
    assert kth_smallest(scores, ranks).shape == (7, 2, 1)
    assert kth_smallest(scores, ranks)[:, 1, 0].tolist() == expected
    assert kth_smallest(scores[4:], ranks[4:], deepest=2)[:, 0, 0].tolist() == expected[4:]
    assert [kth_smallest(scores, rank)[0, 0, 0] for rank in range(-1, 6)] == expected


@given(SEEDS, st.sampled_from([0.05, 0.1, 0.25, 0.9]))
def test_one_neighbour_is_the_hard_threshold_kept_finite(seed, alpha):
    rng = np.random.default_rng(seed)
    positions, sizes = (
        torch.tensor(rng.normal(size=(5, 19, 2))),
        torch.tensor(rng.integers(3, size=(5, 19, 2)) / 4),
    )
    padded = torch.cat([positions, torch.full((5, 7, 2), -math.inf)], 1)
    for given_sizes in (sizes, None):
        more = None if given_sizes is None else torch.cat([sizes, sizes[:, :7]], 1)
        smooth = conformal.smooth_step_threshold(padded, more, alpha, 1)
        for row, found in enumerate(smooth):
            own = None if given_sizes is None else sizes[row]
            steps = positions[row] if own is None else positions[row][own > 0]
            assert found == conformal.step_threshold(positions[row], own, alpha).clamp(
                steps.min(), steps.max()
            )


def test_the_smooth_threshold_shares_its_gradient_among_real_steps():
    positions = torch.tensor([[1.0, 2, 4, 7, 11], [1, 2, 3, math.inf, -math.inf]], requires_grad=True)
    sizes = torch.tensor([[1.0, 1, 0, 1, 0], [0, 0, 0, 0, 0]])
    found = conformal.smooth_step_threshold(positions[..., None], sizes[..., None], 0.2, 4)
    found.sum().backward()
    assert found.tolist() == pytest.approx([10 / 3, 0])
    assert torch.allclose(positions.grad, sizes / 3)
