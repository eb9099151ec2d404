"""Coverage, size and confusion of prediction sets."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from riskfit.conformal.arrays import Values, as_tensor
from riskfit.conformal.classes import as_labels, as_plausibilities
from riskfit.errors import InputError

Groups = Sequence[Sequence[int]]  # each a list of class numbers


def set_metrics(sets: Values, labels: Values, groups: Groups = ()) -> dict[str, Tensor]:
    """Score (n, K) boolean sets against (n,) classes or (n, K) plausibilities.

    `coverage` is of the label, or of the voted label; `aggregated_coverage` is the plausibility in the set;
    `size` is the mean number of classes. `class_*` and `group_*` hold coverage and size by true class and
    group, NaN where there is no example. `confusion[y, k]` is the share of all examples that have class y and
    k in their set. `miscoverage[g, h]` is the share of group g's examples whose set holds a class of group h.
    """
    sets = _as_sets(sets)
    metric = SetMetrics(sets.shape[1], groups).to(sets.device)
    metric.update(sets, labels)
    return metric.figures()


def _as_sets(values: Values) -> Tensor:
    sets = as_tensor(values, "sets")
    if sets.ndim != 2 or (sets.dtype != torch.bool and not (sets == sets.bool()).all()):
        raise InputError("sets must be booleans of shape (examples, classes), as `predict` returns them.")
    return sets.bool()


class SetMetrics(Metric):
    """`set_metrics` over many batches."""

    full_state_update = False
    members: Tensor  # (groups, K)
    examples: Tensor  # (K,) by true class, as are the rows of the next two
    included: Tensor  # (K, K)
    touched: Tensor  # (K, groups)
    plausible: Tensor

    def __init__(self, classes: int, groups: Groups = ()) -> None:
        super().__init__()
        members = torch.zeros(len(groups), classes, dtype=torch.bool)
        for row, group in zip(members, groups, strict=True):
            row[as_labels(group, len(group), classes)] = True
        self.register_buffer("members", members)
        shapes = {
            "examples": [classes],
            "included": [classes] * 2,
            "touched": [classes, len(groups)],
            "plausible": [],
        }
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, sets: Values, labels: Values) -> None:
        sets = _as_sets(sets).to(self.included)
        if sets.shape[1] != len(self.examples):
            raise InputError(
                f"sets has {sets.shape[1]} classes, but this metric counts {len(self.examples)}."
            )
        labels = as_tensor(labels, "labels").to(sets.device)
        if labels.ndim == 2:
            plausibilities = as_plausibilities(labels, sets.shape)
            labels = plausibilities.argmax(1)
            self.plausible += (plausibilities * sets).sum()
        else:
            labels = as_labels(labels, *sets.shape)
            self.plausible += sets.gather(1, labels[:, None]).sum()
        self.examples += labels.bincount(minlength=len(self.examples))
        self.included.index_add_(0, labels, sets)
        self.touched.index_add_(0, labels, (sets @ self.members.T.to(sets)).clamp(max=1))

    def compute(self) -> dict[str, Tensor]:
        return self.figures()

    def figures(self) -> dict[str, Tensor]:
        """This process's result in fixed shapes. torchmetrics squeezes those of a lone group in `compute`."""
        members = self.members.to(self.included)
        covered, sizes = self.included.diagonal(), self.included.sum(1)
        total, in_group = self.examples.sum(), members @ self.examples
        return {
            "coverage": covered.sum() / total,
            "aggregated_coverage": self.plausible / total,
            "size": sizes.sum() / total,
            "class_coverage": covered / self.examples,
            "class_size": sizes / self.examples,
            "group_coverage": members @ covered / in_group,
            "group_size": members @ sizes / in_group,
            "confusion": self.included / total,
            "miscoverage": members @ self.touched / in_group[:, None],
        }
