"""Class probabilities, labels and plausibilities, checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskfit.conformal.arrays import BLOCK, Values, as_floats, as_tensor
from riskfit.errors import InputError

Ranking = Sequence[Sequence[int]]  # one annotator's blocks of tied classes, the likeliest first

SUM_TOLERANCE = 0.02  # lets rounded and half-precision files through, but not logits or percentages


@np.errstate(over="ignore", invalid="ignore")
def _are_distributions(rows: Tensor) -> bool:
    table: Any = rows.numpy() if rows.is_cpu else rows
    ones = np.ones(table.shape[1], table.dtype) if rows.is_cpu else rows.new_ones(table.shape[1])
    step = max(1, BLOCK // len(ones) if rows.is_cpu else len(table))
    for start in range(0, len(table), step):
        block = table[start : start + step]
        sums = block @ ones  # quicker than `sum` on short rows
        least, most = sums[sums.argmin()], sums[sums.argmax()]  # and than `min` on few
        if not (block.min() >= 0 and least >= 1 - SUM_TOLERANCE and most <= 1 + SUM_TOLERANCE):
            return False
    return True


def as_probabilities(values: Values, name: str = "probabilities") -> Tensor:
    """(n, K) rows that are distributions over the classes, in single or double precision."""
    rows = as_tensor(values, name)
    rows = rows.detach() if rows.requires_grad else rows
    if rows.ndim != 2 or rows.shape[1] < 2:
        raise InputError(
            f"{name} must have shape (examples, classes), with two or more classes; got {tuple(rows.shape)}."
        )
    if rows.dtype not in (torch.float32, torch.float64):
        rows = rows.float()
    if _are_distributions(rows):
        return rows
    sums = rows.sum(1)
    as_floats(rows, name)
    negative = (rows < 0).any(1)
    row = int(negative.byte().argmax() if negative.any() else (sums - 1).abs().argmax())
    fault = "has a negative value" if negative.any() else f"sums to {sums[row]:.4g}"
    raise InputError(
        f"Each row of {name} must be non-negative and sum to 1, but row {row} {fault}. "
        "Convert logits with a softmax (`from_logits`), and counts with `from_counts`."
    )


def as_labels(values: Values, examples: int, classes: int, *, unlabelled: bool = False) -> Tensor:
    """(examples,) class numbers from 0, and -1 if rows may be `unlabelled`."""
    given = as_tensor(values, "labels")
    if given.shape != (examples,):
        raise InputError(
            f"There are {examples} examples, but labels has shape {tuple(given.shape)}. "
            "Give one label for each example."
        )
    labels = given.long()
    if given.is_floating_point() and not (labels == given).all():
        raise InputError("labels must be whole class numbers, with none missing.")
    if examples:
        least, most = (bound.item() for bound in labels.aminmax())
        if least < -unlabelled or most >= classes:
            raise InputError(
                f"labels run from {least} to {most}, but there are {classes} classes. "
                f"Number them from 0 to {classes - 1}."
            )
    return labels


def as_plausibilities(values: Values, shape: Sequence[int]) -> Tensor:
    """Plausibilities of the given shape in double precision, each row summing to 1."""
    rows = as_probabilities(values, "plausibilities").double()
    if rows.shape != tuple(shape):
        raise InputError(
            f"plausibilities must have shape {tuple(shape)}, one row an example and one column a class; "
            f"got {tuple(rows.shape)}."
        )
    return rows / rows.sum(1, keepdim=True)


def from_logits(logits: Values) -> Tensor:
    """Probabilities in double precision, in which a confident model's small ones stay distinct."""
    return as_floats(logits, "logits", infinite=True).detach().softmax(-1, dtype=torch.float64)


def from_counts(counts: Values) -> Tensor:
    """Plausibilities from (n, K) votes. A 0/1 matrix gives each of an example's labels an equal share."""
    counts = as_floats(counts, "counts").double()
    if counts.ndim != 2 or (counts < 0).any():
        raise InputError("counts must have shape (examples, classes) and hold no negative value.")
    totals = counts.sum(1, keepdim=True)
    if (totals == 0).any():
        raise InputError(f"Example {int(totals.argmin())} has no annotation. Remove it, or annotate it.")
    return counts / totals


def from_rankings(cases: Sequence[Sequence[Ranking]], classes: int, *, share_ties: bool = False) -> Tensor:
    """Plausibilities by inverse rank normalisation; `cases[i]` lists the annotators' rankings of example i.

    Each class in an annotator's block j earns 1/j. With `share_ties` the block's classes share that.
    """
    credit = torch.zeros(len(cases), classes, dtype=torch.float64)
    cells = credit.numpy()
    for example, rankings in enumerate(cases):
        for ranking in rankings:
            named = [k for block in ranking for k in block]
            if len(set(named)) < len(named) or not all(0 <= k < classes for k in named):
                raise InputError(
                    f"A ranking of example {example} is {ranking}. "
                    f"Name each class at most once, by its number from 0 to {classes - 1}."
                )
            for place, block in enumerate(filter(len, ranking), start=1):
                cells[example, list(block)] += 1 / (place * len(block) if share_ties else place)
    return from_counts(credit)
