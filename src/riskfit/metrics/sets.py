"""Coverage, size and confusion of prediction sets."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from riskfit.conformal.arrays import Values, as_tensor
from riskfit.conformal.classes import as_labels, as_plausibilities
from riskfit.errors import InputError

Groups = Sequence[Sequence[int]]  # each a list of class numbers


def set_metrics(
    sets: Values, labels: Values, groups: Groups = (), *, confusion: bool = True
) -> dict[str, Tensor]:
    """Score (n, K) boolean sets against (n,) classes or (n, K) plausibilities.

    `coverage` is of the label, or of the voted label; `aggregated_coverage` is the plausibility in the set;
    `size` is the mean number of classes. `class_*` and `group_*` hold coverage and size by true class and
    group, NaN where there is no example. `confusion[y, k]` is the share of all examples that have class y and
    k in their set. `miscoverage[g, h]` is the share of group g's examples whose set holds a class of group h.
    `confusion=False` leaves out the only figure whose memory grows as K x K.

    >>> set_metrics([[True, True], [True, False]], [0, 1])["coverage"].item()
    0.5
    """
    sets = _as_sets(sets)
    metric = SetMetrics(sets.shape[1], groups, confusion=confusion).to(sets.device)
    metric.update(sets, labels)
    return metric.figures()


def _as_sets(values: Values) -> Tensor:
    sets = as_tensor(values, "sets")
    if sets.ndim != 2 or (sets.dtype != torch.bool and not (sets == sets.bool()).all()):
        raise InputError("sets must be booleans of shape (examples, classes), as `predict` returns them.")
    return sets.bool()


class SetMetrics(Metric):
    """`set_metrics` over many batches, each given to `update(sets, labels)`.

    >>> SetMetrics(classes=2)([[True, True], [True, False]], [0, 1])["size"].item()
    1.5
    """

    full_state_update = False
    members: Tensor  # (groups, K)
    examples: Tensor  # (K,) by true class, as are the rows of the next four
    covered: Tensor
    sizes: Tensor
    touched: Tensor  # (K, groups)
    included: Tensor  # (K, K), or empty without `confusion`
    plausible: Tensor

    def __init__(self, classes: int, groups: Groups = (), *, confusion: bool = True) -> None:
        super().__init__(compute_with_cache=False)
        members = torch.zeros(len(groups), classes, dtype=torch.bool)
        for row, group in zip(members, groups, strict=True):
            row[as_labels(group, len(group), classes)] = True
        self.register_buffer("members", members)
        shapes = {key: [classes] for key in ["examples", "covered", "sizes"]}
        for name, shape in (shapes | {"touched": [classes, len(groups)], "plausible": []}).items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state(
            "included", torch.zeros(classes, classes * confusion, dtype=torch.int32), dist_reduce_fx="sum"
        )

    def update(self, sets: Values, labels: Values) -> None:
        sets = _as_sets(sets).to(self.examples.device)
        if sets.shape[1] != len(self.examples):
            raise InputError(
                f"sets has {sets.shape[1]} classes, but this metric counts {len(self.examples)}."
            )
        labels, plausibilities = as_tensor(labels, "labels").to(sets.device), None
        if labels.ndim == 2:
            plausibilities = as_plausibilities(labels, sets.shape)
            labels = plausibilities.argmax(1)
        else:
            labels = as_labels(labels, *sets.shape)
        hits = sets.gather(1, labels[:, None])[:, 0].double()
        self.plausible += (hits if plausibilities is None else plausibilities.mul_(sets)).sum()
        self.examples.index_add_(0, labels, torch.ones_like(hits))
        self.covered.index_add_(0, labels, hits)
        step, members = max(1, 2**20 // sets.shape[1]), self.members.T.float()
        for block, true in zip(sets.split(step), labels.split(step), strict=True):  # no wide copy of all rows
            self.sizes.index_add_(0, true, block.sum(1).double())
            self.touched.index_add_(0, true, (block.float() @ members).clamp_(max=1).double())
            if self.included.numel():
                self.included.index_add_(0, true, block.int())

    def compute(self) -> dict[str, Tensor]:
        return self.figures()

    def figures(self) -> dict[str, Tensor]:
        """This process's result in fixed shapes. torchmetrics squeezes those of a lone group in `compute`."""
        members = self.members.to(self.examples)
        total, in_group = self.examples.sum(), members @ self.examples
        return {
            "coverage": self.covered.sum() / total,
            "aggregated_coverage": self.plausible / total,
            "size": self.sizes.sum() / total,
            "class_coverage": self.covered / self.examples,
            "class_size": self.sizes / self.examples,
            "group_coverage": members @ self.covered / in_group,
            "group_size": members @ self.sizes / in_group,
            "miscoverage": members @ self.touched / in_group[:, None],
        } | ({"confusion": self.included.double().div_(total)} if self.included.numel() else {})
