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
    """

    estimators: list[Any]
    classes: int | None = None
    rounding = 1e-6  # some work in single precision

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(1).numpy()
        try:
            outputs = np.column_stack([self._predict(estimator, rows) for estimator in self.estimators])
        except (ValueError, AttributeError) as error:
            raise InputError(f"The estimator cannot predict: {error}") from error
        return torch.from_numpy(outputs.astype(float)).T[None]

    def _predict(self, estimator: Any, rows: np.ndarray) -> np.ndarray:
        if hasattr(estimator, "model_to_string"):  # LightGBM would take every core
            return estimator.predict(rows, num_threads=torch.get_num_threads())
        if self.classes is None:
            return estimator.predict(rows)
        probabilities = np.zeros((len(rows), max(self.classes, 2)))  # training may have lacked a class
        probabilities[:, estimator.classes_.astype(int)] = estimator.predict_proba(rows)
        return probabilities[:, -self.classes :]


@dataclass
class Trees(Model):
    """A forest as plain arrays, in a seventh of the room that scikit-learn's takes.

    A node is a split's number, or for a leaf the complement (~) of its number.

    Args:
        roots: (trees,) nodes.
        features: (splits,) the input that each compares with its threshold.
        children: (splits, 2) the nodes for at most the threshold, and for more.
        values: (leaves, outputs), whose mean over the trees is the output.
        levels: quantiles over the trees of the last of the values, which stand in its place.
    """

    roots: Tensor
    features: Tensor
    thresholds: Tensor
    children: Tensor
    values: Tensor
    levels: list[float] | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        size = max(1, 2 * _CELLS_AT_ONCE // (len(self.roots) * self.values.shape[1]))
        outputs = []
        for batch in inputs.flatten(1).float().split(size):
            rows = batch.contiguous().numpy()
            # Trees go a few at a time, so that their splits stay in the processor's cache.
            few = np.array_split(self.roots.numpy(), 1 + len(rows) * len(self.roots) // 2**15)
            found = self.values.numpy()[np.concatenate([self._leaves(rows, roots) for roots in few])]
            means = found.mean(0, dtype=float).T
            if self.levels:
                means = np.vstack([means[:-1], np.quantile(found[..., -1], self.levels, axis=0)])
            outputs.append(means)
        return torch.from_numpy(np.hstack(outputs))[None]

    def _leaves(self, rows: np.ndarray, roots: np.ndarray) -> np.ndarray:
        features, thresholds, children = self.features.numpy(), self.thresholds.numpy(), self.children.numpy()
        reached = np.repeat(roots, len(rows)).astype(np.intp)
        starts = np.tile(np.arange(len(rows)) * rows.shape[1], len(roots))
        moving = np.flatnonzero(reached >= 0)
        nodes = reached[moving]
        while len(moving):
            above = rows.take(starts.take(moving) + features.take(nodes)) > thresholds.take(nodes)
            below = children.take(2 * nodes + above).astype(np.intp)
            inner = np.flatnonzero(below >= 0)
            reached[moving] = below
            moving, nodes, before = moving.take(inner), below.take(inner), nodes.take(inner)
            if (nodes <= before).any():
                raise InputError("The model's trees are damaged. Copy it again, or train again.")
        return ~reached.reshape(len(roots), len(rows))


@dataclass
class Blend(Model):
    """`offset` plus a weighted sum of models. A weight is a number, or an (outputs, that model's outputs) matrix."""

    models: list[Model]
    weights: list[Any]
    offset: Any = 0.0

    def __post_init__(self) -> None:
        self.rounding = max(model.rounding for model in self.models)

    def __call__(self, inputs: Tensor) -> Tensor:
        total = torch.as_tensor(self.offset, dtype=torch.float64).view(-1, 1)
        for model, weight in zip(self.models, self.weights, strict=True):
            outputs = model(inputs).mean(0)
            total = total + (weight @ outputs if isinstance(weight, Tensor) else weight * outputs)
        return total[None]


@dataclass
class Mapped(Model):
    """A model's outputs through straight lines between (`knots`, `values`). The first and last line run on."""

    model: Model
    knots: Tensor
    values: Tensor

    def __post_init__(self) -> None:
        self.rounding = self.model.rounding

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.of(self.model(inputs))

    def of(self, outputs: Tensor) -> Tensor:
        line = torch.bucketize(outputs.contiguous(), self.knots[1:-1])
        slopes = self.values.diff() / self.knots.diff()
        return self.values[line] + slopes[line] * (outputs - self.knots[line])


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
