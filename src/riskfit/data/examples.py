"""Labelled examples for the methods that predict sets of classes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskfit.errors import InputError

MAX_CLASSES = 5000  # the confusion matrix and the loss matrix grow with its square


@dataclass(frozen=True)
class Labels:
    names: list[str]  # of the K classes
    classes: Tensor  # (n,); the voted class where there are plausibilities
    plausibilities: Tensor | None = None  # (n, K)

    def __post_init__(self) -> None:
        if not 2 <= len(self.names) <= MAX_CLASSES:
            raise InputError(
                f"The labels have {len(self.names)} classes. Prediction sets need 2 to {MAX_CLASSES:,}."
            )

    @classmethod
    def ambiguous(cls, names: list[str], plausibilities: Tensor) -> "Labels":
        return cls(names, plausibilities.argmax(1), plausibilities)

    @property
    def targets(self) -> Tensor:
        """All that is known of each example's class."""
        return self.classes if self.plausibilities is None else self.plausibilities

    def take(self, rows: np.ndarray) -> "Labels":
        plausibilities = None if self.plausibilities is None else self.plausibilities[rows]
        return Labels(self.names, self.classes[rows], plausibilities)

    def find(self, wanted: Sequence[str]) -> list[int]:
        """The numbers of classes given by name or, failing that, by number."""
        known = {str(k): k for k in range(len(self.names))}
        known |= {name.casefold(): k for k, name in enumerate(self.names)}
        if unknown := [name for name in wanted if name.casefold() not in known]:
            listed = ", ".join(self.names[:20]) + (", ..." if len(self.names) > 20 else "")
            raise InputError(f"There is no class '{unknown[0]}'. Choose from: {listed}.")
        return [known[name.casefold()] for name in wanted]


@dataclass(frozen=True)
class Examples:
    """Rows to learn from. The first `training_rows` only ever train, and a split shares out the rest."""

    title: str
    inputs: Tensor  # (n, ...); or, if `scored`, probabilities as (n, K) or (n, augmentations, K)
    labels: Labels
    training_rows: int = 0
    scored: bool = False
    notes: str = ""  # what a reader should know of how the data was read
    simulated: bool = False

    def __post_init__(self) -> None:
        if len(self.inputs) != len(self.labels.classes):
            raise InputError(
                f"{self.title} has {len(self.inputs)} examples but {len(self.labels.classes)} labels. "
                "Give one label for each example, in the same order."
            )
        if not 0 <= self.training_rows <= len(self.inputs) - 2:
            raise InputError(
                f"{self.title} has {len(self.inputs)} examples, too few to train, calibrate and test on as "
                "the dataset's settings ask. Give more data, or set fewer rows aside."
            )

    @property
    def ids(self) -> np.ndarray:
        return np.arange(len(self.inputs))

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for tensor in (self.inputs, self.labels.targets):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()[:16]

    # What a split needs to know of the rows after `training_rows`.

    @property
    def units(self) -> np.ndarray:
        return np.arange(len(self.inputs) - self.training_rows)

    @property
    def strata(self) -> np.ndarray:
        """One stratum: the guarantee is for rows that are split without a look at their labels."""
        return np.zeros_like(self.units)

    def text(self, column: str) -> np.ndarray:
        raise InputError(
            f"{self.title} has no column '{column}' to split by. Use split=kfold or split=pooled."
        )

    def times(self, column: str | None) -> np.ndarray:
        return self.units if column is None else self.text(column)


def pixels(images: np.ndarray) -> Tensor:
    """Bytes as (n, channels, height, width) between -1 and 1. Grey and channels-last images are accepted."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[3] <= 4 < images.shape[1]:
        images = images.transpose(0, 3, 1, 2)
    return torch.from_numpy(images.astype(np.float32, order="C")).div_(127.5).sub_(1)
