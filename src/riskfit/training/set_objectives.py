"""The losses that train a classifier, as settings."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from riskfit.component import Component, Share
from riskfit.conformal.conftr import ConfTrLoss
from riskfit.conformal.smooth import SmoothQuantile, SmoothScore
from riskfit.data.examples import Labels


class SetObjective(Component, ABC):
    must_train: ClassVar[bool] = False  # whether a given model's scores cannot stand in for the training

    label_smoothing: float = Field(ge=0, lt=1)  # of the cross-entropy

    @abstractmethod
    def loss(self, labels: Labels) -> nn.Module:
        """A module that takes logits and class numbers."""


class CrossEntropy(SetObjective):
    def loss(self, labels: Labels) -> nn.Module:
        return nn.CrossEntropyLoss(label_smoothing=self.label_smoothing)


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
    must_train = True

    alpha: Share
    quantile: SmoothQuantile
    score: SmoothScore
    temperature: PositiveFloat
    size_weight: NonNegativeFloat
    free_size: NonNegativeFloat
    class_loss: bool  # price leaving the true class out
    class_weights: list[ClassWeight]
    penalties: list[Penalty]
    cross_entropy: NonNegativeFloat  # the weight of that loss, added outside the logarithm

    def loss(self, labels: Labels) -> nn.Module:
        conformal = ConfTrLoss(
            self.alpha,
            quantile=self.quantile,
            score=self.score,
            temperature=self.temperature,
            size_weight=self.size_weight,
            free_size=self.free_size,
            class_weights=self._weights(labels) if self.class_weights else None,
            loss_matrix=self._matrix(labels) if self.class_loss or self.penalties else None,
        )
        if not self.cross_entropy:
            return conformal
        return _Sum(
            conformal, CrossEntropy(label_smoothing=self.label_smoothing).loss(labels), self.cross_entropy
        )

    def _weights(self, labels: Labels) -> Tensor:
        weights = torch.ones(len(labels.names))
        for entry in self.class_weights:
            weights[labels.find(entry.classes)] = entry.weight
        return weights

    def _matrix(self, labels: Labels) -> Tensor:
        matrix = torch.zeros(len(labels.names), len(labels.names))
        for penalty in self.penalties:
            for truth in labels.find(penalty.truth):
                matrix[truth, labels.find(penalty.included)] = penalty.weight
        return matrix.fill_diagonal_(float(self.class_loss))


class _Sum(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, weight: float) -> None:
        super().__init__()
        self.first, self.second, self.weight = first, second, weight

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.first(logits, labels).add(self.second(logits, labels), alpha=self.weight)
