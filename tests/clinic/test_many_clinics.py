"""What is promised of a saved model, over many simulated clinics."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def clinics():
    return runpy.run_path(str(Path(__file__).parents[2] / "scripts/simulate_clinics.py"))["simulate"](
        30, bounds=False
    )


def test_the_mean_miss_rate_is_within_the_bound(clinics):
    excess = clinics["miss rate"] - clinics["miss bound"]
    assert (
        excess.mean() < 0
    )  # the machines' own cut-offs keep it well inside; test_bounds.py checks each rank
    assert clinics["specificity"].mean() > 0.55


def test_about_one_plan_in_a_hundred_is_doubted(clinics):
    assert 0.003 < clinics["doubted"].mean() <= 0.01


@pytest.mark.parametrize("log", ["fully measured", "triaged"])
def test_audits_find_a_drop_and_seldom_cry_wolf(clinics, log):
    assert clinics[f"{log}: false alarm in a year"].mean() <= 0.05
    assert clinics[f"{log}: on one machine, audited 10 plans at a time"].mean() >= 0.9
    for before in (0, 300):
        assert clinics[f"{log}: 2-point drop found, after {before} good plans"].mean() >= 0.9
        assert clinics[f"{log}: on one machine, after {before} good plans"].mean() >= 0.9
