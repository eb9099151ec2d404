"""Losses for classes. Each takes (batch, K) logits, and (batch,) class numbers or (batch, K) 0/1 labels."""

from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from riskfit import conformal
from riskfit.component import Component, Share
from riskfit.conformal.smooth import SmoothQuantile, SmoothScore
from riskfit.data.dataset import UNLABELLED, find_classes
from riskfit.errors import InputError
from riskfit.models.risks import Risk
from riskfit.training.loop import Objective
from riskfit.training.objectives import checked

Smoothing = Annotated[float, Field(ge=0, lt=1)]


class SetObjective(Objective):
    """The base of the losses for classes. One of your own supplies `terms`."""

    label_smoothing = 0.0  # of its cross-entropy, which pretraining shares


class CrossEntropy(SetObjective):
    """Binary for each label where a row may have several. A row labelled -1 adds nothing."""

    needs_network = False

    @checked
    def __init__(self, label_smoothing: Smoothing = 0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def terms(self, outputs: Tensor, targets: Tensor, *_: Any) -> dict[str, Tensor]:
        smoothing = self.label_smoothing
        if targets.ndim == 2:
            smoothed = targets.to(outputs.dtype) * (1 - smoothing) + smoothing / 2
            return {"loss": functional.binary_cross_entropy_with_logits(outputs, smoothed)}
        total = functional.cross_entropy(
            outputs, targets, ignore_index=UNLABELLED, reduction="sum", label_smoothing=smoothing
        )
        return {"loss": total / (targets != UNLABELLED).sum().clamp(min=1)}


class ClassWeight(Component):
    """Scales the size loss of examples of these classes."""

    classes: list[str]
    weight: NonNegativeFloat


class Penalty(Component):
    """The price of a wrong class among `included` in the set of an example whose class is among `truth`."""

    truth: list[str]
    included: list[str]
    weight: NonNegativeFloat


class ConformalTraining(SetObjective):
    """`ConfTrLoss` with classes by name, plus `cross_entropy` times that loss, outside the logarithm."""

    takes_unlabelled = takes_groups = True

    @checked
    def __init__(
        self,
        classes: list[str],
        alpha: Share,
        quantile: SmoothQuantile,
        score: SmoothScore,
        temperature: PositiveFloat,
        size_weight: NonNegativeFloat,
        free_size: NonNegativeFloat,
        class_loss: bool,
        class_weights: list[ClassWeight],
        penalties: list[Penalty],
        per_class: bool,
        cross_entropy: NonNegativeFloat,
        label_smoothing: Smoothing = 0,
    ) -> None:
        super().__init__()
        weights, matrix = torch.ones(len(classes)), None
        for entry in class_weights:
            weights[find_classes(classes, entry.classes)] = entry.weight
        if class_loss or penalties:
            matrix = torch.zeros(len(classes), len(classes))
            for penalty in penalties:
                for truth in find_classes(classes, penalty.truth):
                    matrix[truth, find_classes(classes, penalty.included)] = penalty.weight
            matrix.fill_diagonal_(float(class_loss))
        self.conformal = conformal.ConfTrLoss(
            alpha,
            quantile=quantile,
            score=score,
            temperature=temperature,
            size_weight=size_weight,
            free_size=free_size,
            class_weights=weights if class_weights else None,
            loss_matrix=matrix,
            per_class=per_class,
        )
        self.plain, self.weight, self.label_smoothing = (
            CrossEntropy(label_smoothing),
            cross_entropy,
            label_smoothing,
        )

    def terms(self, outputs: Tensor, targets: Tensor, *groups: Tensor) -> dict[str, Tensor]:
        if targets.ndim == 2:
            raise InputError("ConfTr takes one class a row. For several labels, use method=crt.")
        terms = self.conformal.terms(outputs, targets, *groups)
        if not self.weight:
            return terms
        plain = self.plain(outputs, targets)
        return terms | {"loss": terms["loss"].add(plain, alpha=self.weight), "cross_entropy": plain}


class SetRiskTraining(SetObjective):
    """Conformal risk training for sets: calibrate on one half of the batch, and shrink the other's soft sets.

    The loss is the mean of `sigmoid((margin - score) / temperature)` over rows and classes, plus `anchor` times
    the cross-entropy. A score is a negative log-probability, and `neighbours` of them share the margin's gradient.
    """

    @checked
    def __init__(
        self, risk: Risk, neighbours: PositiveInt, temperature: PositiveFloat, anchor: NonNegativeFloat
    ) -> None:
        super().__init__()
        self.risk, self.neighbours, self.temperature, self.anchor = risk, neighbours, temperature, anchor
        self.plain = CrossEntropy()

    def terms(self, outputs: Tensor, targets: Tensor, *_: Any) -> dict[str, Tensor]:
        half, classes = len(outputs) // 2, torch.arange(outputs.shape[1], device=outputs.device)
        if targets.ndim == 2:
            scores, truth = -functional.logsigmoid(outputs.float()), targets[:half].float()
        else:
            scores, truth = -outputs.float().log_softmax(1), (targets[:half, None] == classes).float()
        sizes = truth / truth.sum(1, keepdim=True).clamp(min=1) * self.risk.loss(classes).float()
        margin = conformal.smooth_step_threshold(scores[:half], sizes, self.risk.alpha, self.neighbours)
        cost = torch.sigmoid((margin - scores[half:]) / self.temperature).mean()
        plain = self.plain(outputs, targets)
        return {"loss": cost + self.anchor * plain, "cost": cost, "cross_entropy": plain}
