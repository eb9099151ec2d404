"""Doubt about rows that are unlike the training rows. It only ever leads towards "measure"."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from riskfit.component import Array, Component, Share
from riskfit.conformal import conformal_rank
from riskfit.conformal.rank import kth_smallest
from riskfit.data.features import Features
from riskfit.data.preprocessing import Encoder


@dataclass(frozen=True)
class Concerns:
    """Masks, each with one line a row."""

    missing: np.ndarray  # by numeric, then categorical feature
    unseen: np.ndarray  # by categorical feature
    extreme: np.ndarray  # by numeric feature
    unfamiliar: np.ndarray

    def any(self) -> np.ndarray:
        return self.missing.any(axis=1) | self.unseen.any(axis=1) | self.extreme.any(axis=1) | self.unfamiliar


class Guard(Component):
    whitening: Array  # (inputs, inputs)
    typical: PositiveFloat  # the median squared distance of a row from the centre
    limit: float
    caution: float
    lowest: Array  # of each numeric feature in training
    highest: Array

    def distance(self, inputs: Tensor) -> Tensor:
        return (inputs @ torch.from_numpy(self.whitening)).square().sum(-1)

    def penalty(self, inputs: Tensor) -> Tensor:
        """How far the outputs move towards failing, in standard deviations of the target.

        Failing rows are withheld from training, so a region where most rows fail looks merely empty.
        """
        return self.caution * torch.log((1 + self.distance(inputs) / self.typical) / 2)

    def concerns(self, features: Features, encoder: Encoder, inputs: Tensor) -> Concerns:
        blank = features.categories == ""
        unseen = np.zeros_like(blank)
        for column, levels in enumerate(encoder.levels.values()):
            unseen[:, column] = ~pd.Index(features.categories[:, column]).isin(["", *levels])
        # One wild value can hide among many features, and a feature that never varied is no input at all.
        reach = _REACH * (self.highest - self.lowest) + 1e-5 * np.abs(self.highest)
        extreme = (features.numbers < self.lowest - reach) | (features.numbers > self.highest + reach)
        unfamiliar = ~(self.distance(inputs) <= self.limit).numpy()
        return Concerns(np.hstack([np.isnan(features.numbers), blank]), unseen, extreme, unfamiliar)


_REACH = 3  # in widths of the training range; less would catch ordinary values of long-tailed features


class Guarding(Component):
    """How to fit a `Guard`: a Mahalanobis distance, with a ridge because features are nearly collinear."""

    unfamiliar_share: Share
    ridge: PositiveFloat
    caution: NonNegativeFloat

    def fit(self, features: Features, encoder: Encoder, inputs: Tensor) -> Guard:
        rows = len(inputs)
        variances, axes = torch.linalg.eigh(inputs.T @ inputs / rows)
        whitening = axes / (variances + self.ridge).sqrt()
        within = (inputs @ whitening).square().sum(-1)
        distances = within / (1 - within / rows)  # as if each row had been left out, like a new row
        numbers = np.where(np.isnan(features.numbers), encoder.median, features.numbers)
        return Guard(
            whitening=whitening.numpy(),
            typical=float(distances.median().clamp(min=1)),
            limit=float(kth_smallest(distances, min(conformal_rank(rows, self.unfamiliar_share), rows))),
            caution=self.caution,
            lowest=numbers.min(axis=0),
            highest=numbers.max(axis=0),
        )
