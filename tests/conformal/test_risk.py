"""Each simulation has 19 failing plans unless it says otherwise: a rank off by one misses 0.05 or 0.15."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riskfit.conformal import Guarantee, allowed_misses, failing_needed, risk_margin, skips


@pytest.mark.parametrize(
    ("failing", "misses", "bound", "limit"),
    [(9, 0, 0.1, 0.283), (19, 1, 0.1, 0.226), (32, 2, 0.091, 0.184), (149, 14, 0.1, 0.143)],
)
def test_bounds(failing, misses, bound, limit):
    assert allowed_misses(failing, 0.1) == misses
    guarantee = Guarantee(failing, misses)
    assert (guarantee.miss_bound, guarantee.upper_limit()) == pytest.approx((bound, limit), abs=5e-4)


def test_failing_plans_needed():
    assert [failing_needed(0.1), failing_needed(0.05), failing_needed(0.1, 0.95)] == [9, 19, 29]
    assert risk_margin([99.0] * 8 + [99.9], [90.0] * 8 + [95], 95, 0.1) == math.inf  # exactly 95 passes


def miss_rates(failing=19, passing=100, rounding=9, drift=0.0, trials=1500, **options):
    rng, rates = np.random.default_rng(0), []
    measured = np.repeat([93.0, 99.0], [failing, passing])
    for _ in range(trials):
        predicted = rng.normal(np.where(measured < 95, 97, 99), 1).round(rounding)
        margin = risk_margin(predicted, measured, 95, 0.1, **options)
        rates.append(skips(rng.normal(97 + drift, 1, 500).round(rounding), margin, 95).double().mean())
    return np.array(rates)


@pytest.mark.parametrize("passing", [0, 100, 2000])
def test_miss_rate_is_exactly_its_bound_whatever_the_failure_rate(passing):
    assert miss_rates(passing=passing).mean() == pytest.approx(0.1, abs=0.007)


def test_ties_only_lower_the_miss_rate():
    # Rounded to whole points, the exact rate is that of exceeding the second largest of 19 such draws.
    draws = np.random.default_rng(1).normal(97, 1, (200_000, 20)).round()
    exact = np.mean(draws[:, 0] > np.sort(draws[:, 1:])[:, -2])
    assert miss_rates(rounding=0).mean() == pytest.approx(exact, abs=0.005)
    assert exact < 0.1


def test_a_fitted_model_exceeds_its_upper_limit_one_time_in_twenty():
    assert np.mean(miss_rates() > Guarantee(19, 1).upper_limit()) == pytest.approx(0.05, abs=0.02)


def test_confidence_bounds_the_fitted_models_own_rate():
    # 61 failing plans allow 2 misses, and so 0.049; 1 would give 0.013 and 3 would give 0.129.
    assert np.mean(miss_rates(failing=61, confidence=0.95) > 0.1) == pytest.approx(0.05, abs=0.02)


def test_equation_7_as_printed_lets_failures_through():
    assert miss_rates(passing=900, risk="all_plans", trials=20).mean() > 0.9


def test_drift_breaks_the_bound():
    assert miss_rates(drift=1, trials=200).mean() > 0.3


def test_groups_count_plans_and_not_rows():
    rng, rates = np.random.default_rng(0), []
    groups, measured = np.repeat([f"plan {n}" for n in range(19)], 3), np.tile([99.0, 93.0, 99.0], 19)

    def beams(count):
        return rng.normal(98, 1, (count, 1)) + rng.normal(0, 0.5, (count, 3))

    for _ in range(1500):
        margin = risk_margin(beams(19).ravel(), measured, 95, 0.1, groups=groups)
        rates.append(skips(beams(300), margin, 95).all(1).double().mean())
    assert np.mean(rates) == pytest.approx(0.1, abs=0.007)
    assert risk_margin(beams(3).ravel(), np.full(9, 93), 95, 0.1, groups=groups[:9]) == math.inf


@given(st.floats(0, 1e4), st.floats(0.001, 100), st.sampled_from([torch.float32, torch.float64]))
def test_a_plan_that_ties_with_the_deciding_one_is_measured(score, threshold, dtype):
    predicted = torch.full((9,), score, dtype=dtype)
    margin = risk_margin(predicted, np.zeros(9), threshold, 0.1)
    assert margin >= 0
    assert not skips(predicted, margin, threshold).any()
