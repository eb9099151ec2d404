import pytest
import torch

from riskfit.errors import InputError
from riskfit.metrics.sets import SetMetrics, set_metrics

SETS, LABELS, GROUPS = [[1, 1, 0], [1, 0, 0], [0, 1, 1], [1, 1, 1]], [0, 0, 1, 2], [[0], [1, 2]]


def test_worked_example():
    scored = set_metrics(SETS, LABELS, GROUPS)
    assert (4 * scored["confusion"]).tolist() == [[2, 1, 0], [0, 1, 1], [1, 1, 1]]
    assert scored["miscoverage"].tolist() == [[1, 0.5], [0.5, 1]]
    assert (scored["coverage"], scored["aggregated_coverage"], scored["size"]) == (1, 1, 2)
    assert scored["class_size"].tolist() == [1.5, 2, 3] and scored["group_size"].tolist() == [1.5, 2.5]


def test_a_class_without_examples_is_undefined():
    scored = set_metrics(SETS, [2, 0, 0, 0], GROUPS)
    assert scored["class_coverage"].tolist() == pytest.approx([2 / 3, float("nan"), 0], nan_ok=True)
    assert scored["group_coverage"].tolist() == pytest.approx([2 / 3, 0])


def test_a_tied_vote_goes_to_the_lowest_class():
    scored = set_metrics([[False, True, True]], [[0.4, 0.4, 0.2]])
    assert scored["coverage"] == 0 and scored["aggregated_coverage"] == pytest.approx(0.6)


def test_batches_add_up():
    metric = SetMetrics(3, GROUPS)
    metric.update(SETS[:1], LABELS[:1])
    metric.update(SETS[1:], LABELS[1:])
    torch.testing.assert_close(metric.compute(), set_metrics(SETS, LABELS, GROUPS))


@pytest.mark.parametrize(
    ("sets", "labels", "message"),
    [([[0.3, 0.7]], [0], "booleans"), (SETS, [0], "4 examples"), (SETS, [3] * 4, "3 classes")],
)
def test_bad_input_is_refused(sets, labels, message):
    with pytest.raises(InputError, match=message):
        set_metrics(sets, labels)


def test_many_classes_are_counted_in_blocks_and_confusion_is_optional():
    sets, labels = torch.ones(1500, 1000, dtype=torch.bool).tril(), torch.arange(1500) % 1000
    full, lean = set_metrics(sets, labels), set_metrics(sets, labels, confusion=False)
    assert [full["confusion"].sum(), full.pop("confusion").trace()] == pytest.approx([667, 1])
    torch.testing.assert_close(lean, full)
