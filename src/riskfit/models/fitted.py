"""Trained models. Each maps encoded inputs to (members, outputs, rows) in double precision."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from riskfit.errors import InputError

Link = Literal["identity", "softmax", "sigmoid"]
_CELLS_AT_ONCE = 2**20


class Model(ABC):
    """What a learner returns. For numbers there is one output, or one a quantile; for classes, probabilities."""

    # How far an output may move with the batch that it is computed in, as a share of the outputs' spread.
    rounding = 1e-9

    @abstractmethod
    def __call__(self, inputs: Tensor) -> Tensor:
        """(members, outputs, rows), from (rows, ...) inputs."""


class Given(Model):
    """The inputs are the outputs: (rows, outputs), or (rows, augmentations, classes)."""

    def __call__(self, inputs: Tensor) -> Tensor:
        return (inputs[:, None] if inputs.ndim == 2 else inputs).double().permute(1, 2, 0)


@dataclass
class Networks(Model):
    """`factory` makes an untrained one, so that they can be saved without a pickle."""

    members: list[nn.Module]
    link: Link = "identity"
    factory: Callable[[], nn.Module] | None = None
    device: str = "cpu"
    mean_margins: Tensor | None = (
        None  # (members, 1), over the calibration steps of training, in the target's units
    )

    def __post_init__(self) -> None:
        floats = (
            tensor.dtype for tensor in self.members[0].state_dict().values() if tensor.is_floating_point()
        )
        self.dtype = next(floats, torch.float32)
        self.rounding = max(Model.rounding, 100 * torch.finfo(self.dtype).eps)

    def __call__(self, inputs: Tensor) -> Tensor:
        batches = inputs.split(max(1, min(4096, _CELLS_AT_ONCE // max(inputs.shape[1:].numel(), 1))))
        each = []
        with torch.set_grad_enabled(inputs.requires_grad):
            for network in self.members:
                network.to(self.device).eval()
                parts = [network(batch.to(self.device, self.dtype)).cpu().double() for batch in batches]
                each.append(torch.cat([part[:, None] if part.ndim == 1 else part for part in parts]))
                network.cpu()
        outputs = torch.stack(each)
        return {"identity": nn.Identity(), "softmax": nn.Softmax(-1), "sigmoid": nn.Sigmoid()}[self.link](
            outputs
        ).mT


@dataclass
class Estimators(Model):
    """scikit-learn estimators or LightGBM boosters, whose outputs stand side by side.

    Args:
        estimators: each with `predict`, or `predict_proba` if `classes` is given.
        classes: how many columns of probabilities each gives; 1 for that of a label being present.
        levels: for a forest, the quantiles of its trees' predictions to give in place of their mean.
    """

    estimators: list[Any]
    classes: int | None = None
    levels: list[float] | None = None
    rounding = 1e-6  # some work in single precision

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(1).numpy()
        try:
            outputs = np.column_stack([self._predict(estimator, rows) for estimator in self.estimators])
        except (ValueError, AttributeError) as error:
            raise InputError(f"The estimator cannot predict: {error}") from error
        return torch.from_numpy(outputs.astype(float)).T[None]

    def _predict(self, estimator: Any, rows: np.ndarray) -> np.ndarray:
        if self.levels:
            return np.quantile([tree.predict(rows) for tree in estimator.estimators_], self.levels, axis=0).T
        if self.classes is None:
            return estimator.predict(rows)
        probabilities = np.zeros((len(rows), max(self.classes, 2)))  # training may have lacked a class
        probabilities[:, estimator.classes_.astype(int)] = estimator.predict_proba(rows)
        return probabilities[:, -self.classes :]


@dataclass
class WithDifficulty(Model):
    """A model's prediction, and that plus an estimate of its error's size, as a multiple of the `typical` one."""

    model: Model
    difficulty: Model
    typical: float

    def __post_init__(self) -> None:
        self.rounding = max(self.model.rounding, self.difficulty.rounding)

    def __call__(self, inputs: Tensor) -> Tensor:
        predicted = self.model(inputs).mean(0, keepdim=True)
        size = self.difficulty(torch.column_stack([inputs.flatten(1), predicted[0, 0]]))
        return torch.cat([predicted, predicted + self.typical * size.clamp(min=0.05)], 1)
