import math

import pytest
import torch

from riskfit.metrics import figures, triage

SKIPPED, FAILING = torch.tensor([1, 0, 0, 1, 1, 0, 1]).bool(), torch.tensor([1, 1, 1, 0, 0, 0, 0]).bool()
LOWER = torch.tensor([96.0, 94, 93, 97, 96, 94, 98])
MEASURED = torch.tensor([92.0, 94, 94, 99, 100, 95, 99])


@pytest.mark.parametrize(
    ("metric", "inputs", "expected"),
    [
        (triage.Sensitivity, (SKIPPED, FAILING), 2 / 3),
        (triage.Specificity, (SKIPPED, FAILING), 3 / 4),
        (triage.Reduction, (SKIPPED,), 4 / 7),
        (triage.Coverage, (LOWER, LOWER + 3, MEASURED), 5 / 7),
        (triage.Width, (LOWER, LOWER + 3), 3),
    ],
)
def test_metrics_pool_counts_over_batches(metric, inputs, expected):
    state = metric()
    for part in (slice(2), slice(2, None)):
        state.update(*(values[part] for values in inputs))
    assert state.compute().item() == pytest.approx(expected)


def test_sensitivity_without_failing_plans_is_undefined():
    assert math.isnan(figures.decision_figures(SKIPPED[3:], FAILING[3:])["sensitivity"])
    assert triage.Sensitivity()(SKIPPED[3:], FAILING[3:]).isnan()


def test_the_retrospective_cut_off_catches_every_failing_plan_and_those_tied_with_it():
    assert list(figures.retrospective_figures(LOWER, FAILING).values()) == [1, 2 / 4, 2 / 7]
