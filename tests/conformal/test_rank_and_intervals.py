import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riskfit import conformal
from riskfit.errors import InputError


@pytest.mark.parametrize(
    ("n", "alpha", "rank"), [(149, 0.18, 123), (19, 0.1, 18), (9, 0.1, 9), (18, 0.05, 19)]
)
def test_rank_is_exact(n, alpha, rank):
    assert conformal.conformal_rank(n, alpha) == rank
    assert conformal.conformal_rank(n, np.float32(alpha)) == rank
    assert conformal.conformal_quantile(np.arange(n, 0, -1), alpha) == (rank if rank <= n else math.inf)


@given(st.lists(st.integers(0, 8), min_size=2, max_size=30), st.integers(1, 99))
def test_leaving_each_score_out_misses_at_most_alpha_even_with_ties(scores, percent):
    alpha = Fraction(percent, 100)
    misses = sum(
        score > conformal.conformal_quantile(scores[:i] + scores[i + 1 :], alpha)
        for i, score in enumerate(scores)
    )
    assert int(misses) <= alpha * len(scores)


def _split(low, high, measured):
    margin = conformal.split_margin(low[:19], measured[:19], 0.1)
    return conformal.split_interval(low[19:], margin)


def _cqr(low, high, measured):
    return conformal.cqr_interval(
        low[19:], high[19:], conformal.cqr_margin(low[:19], high[:19], measured[:19], 0.1)
    )


def _asymmetric(low, high, measured):
    margins = conformal.asymmetric_cqr_margins(low[:19], high[:19], measured[:19], 0.1)
    return conformal.cqr_interval(low[19:], high[19:], margins)


@pytest.mark.parametrize("interval", [_split, _cqr, _asymmetric])
def test_coverage_is_exactly_18_in_20(interval):
    rng, coverage = np.random.default_rng(0), []
    for _ in range(1000):
        low, measured = rng.normal(size=119), rng.standard_t(3, 119)
        lower, upper = interval(low, low + rng.random(119), measured)
        coverage.append(np.mean((lower.numpy() <= measured[19:]) & (measured[19:] <= upper.numpy())))
    assert np.mean(coverage) == pytest.approx(0.9, abs=0.01)  # a rank off by one gives 0.85 or 0.95


def test_asymmetric_cqr_spends_half_of_alpha_on_each_side():
    scores = np.arange(1.0, 40)
    assert conformal.asymmetric_cqr_margins(scores, -scores, np.zeros(39), 0.1) == (38, 38)
    assert conformal.cqr_margin(scores, -scores, np.zeros(39), 0.1) == 36


def test_crossing_quantiles_keep_their_formula_and_may_give_an_empty_interval():
    margin = conformal.cqr_margin([2.0] * 9, [1.0] * 9, [1.5] * 9, 0.1)
    lower, upper = conformal.cqr_interval([2.0, 5.0], [1.0, 1.0], margin)
    assert (lower.tolist(), upper.tolist()) == ([1.5, 4.5], [1.5, 1.5])


def test_inputs_are_left_as_they_were():
    low, high, measured = torch.zeros(20), torch.ones(20), torch.arange(20.0)
    conformal.cqr_margin(low, high, measured, 0.1)
    conformal.split_margin(low, measured, 0.1)
    assert (low.sum(), high.sum(), measured.sum()) == (0, 20, 190)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, math.nan], [1, 2], 0.1), "NaN"),
        (([1, 2], [1, 2, 3], 0.1), "shapes differ"),
        (([[1], [2]], [1, 2], 0.1), "shapes differ"),
        (([[1], [2]], [[1], [2]], 0.1), r"shape \(n,\)"),
        ((["a"], [1], 0.1), "numbers"),
        (([1], [1], 1), "alpha"),
        (([1], [1], math.nan), "alpha"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        conformal.split_margin(*arguments)
