"""A learner makes one model from each training set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from riskfit.component import Component
from riskfit.conformal.classes import as_probabilities
from riskfit.data.dataset import Dataset
from riskfit.data.preprocessing import Encoder, Preprocessing
from riskfit.data.splits import shuffled_units
from riskfit.errors import InputError
from riskfit.models.fitted import Given, Model
from riskfit.models.risks import Risk
from riskfit.models.scorer import encode
from riskfit.training.loop import Objective

FEWEST_FAILING = 20  # that training for a threshold needs; the passing rows nearest to it make up the number


@dataclass(frozen=True)
class TrainingSet:
    """What one model may learn from: `examples()`, and nothing else of the dataset."""

    dataset: Dataset
    rows: np.ndarray
    encoder: Encoder | None
    preprocessing: Preprocessing
    make_objective: Callable[[], Objective]
    risk: Risk
    seed: int
    name: str = "model"
    first: bool = False  # whether its curves are the run's
    multilabel: bool = False
    floor: float | None = None  # train as if no row failed by more than this
    watched: np.ndarray | None = None  # rows for the calibration step; None takes training rows
    whole: "TrainingSet | None" = None  # that this is a part of, and whose center and scale it keeps

    @cached_property
    def objective(self) -> Objective:
        """To read its attributes from. Training makes its own, since an objective may have parameters."""
        return self.make_objective()

    def examples(self, rows: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """Encoded inputs (n, ...) and their targets: the training rows, balanced if asked, or the `rows` given."""
        rows, targets = self.drawn if rows is None else self._measurements(rows)
        return encode(self.encoder, self.dataset.inputs[rows]), torch.from_numpy(targets)

    @cached_property
    def drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """The dataset's row and the target of each example."""
        rows, targets = self._measurements(self.rows)
        if self.risk.threshold is None:
            return rows, targets
        if self.objective.needs_failing and self.risk.of_skips:
            worst = np.argsort(self.risk.sign * targets, kind="stable")[:FEWEST_FAILING]
            targets[worst] = self.as_failing(targets[worst])
        chosen = self.preprocessing.sample(self.risk.sign * (self.risk.threshold - targets) > 0)
        rows, targets = rows[chosen], targets[chosen]
        if self.floor is not None:
            targets = self.risk.sign * np.maximum(
                self.risk.sign * targets, self.risk.sign * self.risk.threshold - self.floor
            )
        return rows, targets

    def _measurements(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each repeated measurement is an example of its own."""
        targets = self.dataset.targets[rows]
        if self.dataset.classes is not None or targets.ndim == 1:
            return rows, targets
        made = np.isfinite(targets)
        return rows[made.nonzero()[0]], targets[made]

    def parts(self, count: int) -> list[tuple["TrainingSet", "TrainingSet"]]:
        """Cross-validation within the training rows: pairs of rows to learn from and rows to judge by."""
        units, failing = self.dataset.units[self.rows], self.dataset.failing[self.rows]
        part = shuffled_units(units, failing, np.random.default_rng([self.seed, 4])) % count
        if not part.any():
            raise InputError("Too few distinct rows are left to train on. Give more, or use learner=forest.")

        def of(k: int, rows: np.ndarray) -> "TrainingSet":
            name, first = f"{self.name}-part{k}", self.first and k == 0
            return replace(self, rows=rows, seed=self.seed + k, name=name, first=first, whole=self)

        return [(of(k, self.rows[part != k]), of(k, self.rows[part == k])) for k in range(part.max() + 1)]

    def as_failing(self, targets: np.ndarray) -> np.ndarray:
        """Passing targets moved just past the threshold, to stand in for failing ones."""
        assert self.risk.threshold is not None
        sign, step = self.risk.sign, 1e-3 * np.nanstd(self.dataset.targets[self.rows])
        return np.where(
            sign * (self.risk.threshold - targets) > 0, targets, self.risk.threshold - sign * step
        )

    @cached_property
    def center(self) -> float:
        if self.whole:
            return self.whole.center
        return float(self.drawn[1].mean()) if self.dataset.classes is None else 0

    @cached_property
    def scale(self) -> float:
        if self.whole:
            return self.whole.scale
        return float(self.drawn[1].std()) if self.dataset.classes is None and np.ptp(self.drawn[1]) > 0 else 1


def needs_network(objective: Objective) -> bool:
    """Whether its loss is one of its own. That of a subclass which redefines a plain loss is."""
    declaring = next(kind for kind in type(objective).__mro__ if "needs_network" in vars(kind))
    return objective.needs_network or any(
        getattr(type(objective), name, None) is not getattr(declaring, name, None)
        for name in ("loss", "terms")
    )


class Learner(Component):
    """One of your own supplies `fit_one`, or `fit` if it gains by training all the folds' models together."""

    trains: ClassVar[bool] = True

    @property
    def has_network(self) -> bool:
        """Whether it uses the settings of a network."""
        return any(isinstance(part, Learner) and part.has_network for part in vars(self).values())

    @property
    def raw(self) -> bool:
        """Whether its inputs must stay as they are, with no scaling."""
        return False

    def units(self, data: TrainingSet) -> tuple[float, float]:
        """The center and scale that turn its models' outputs into the target's units."""
        return 0, 1

    def check(self, objective: Objective) -> None:
        if needs_network(objective):
            raise InputError(
                f"This method trains by gradient on a loss of its own, which learner {type(self).__name__} cannot. "
                "Use learner=network, or a method that only calibrates, such as cp, cqr, certified or thr."
            )
        if getattr(objective, "label_smoothing", 0):
            raise InputError(
                "Only a network trains with label_smoothing. Set it to 0, or use learner=network."
            )

    def fit(self, sets: Sequence[TrainingSet]) -> Iterator[Model]:
        return map(self.fit_one, sets)

    def fit_one(self, data: TrainingSet) -> Model:
        raise NotImplementedError


class Existing(Learner):
    """The dataset holds an existing model's outputs, on rows that it did not train on."""

    trains = False

    @property
    def raw(self) -> bool:
        return True

    def check(self, objective: Objective) -> None:
        if needs_network(objective):
            raise InputError(
                "This method trains a network, so it needs inputs and not a model's outputs. Give inputs, or use a "
                "method that only calibrates, such as cp, cqr, certified or thr."
            )

    def fit_one(self, data: TrainingSet) -> Model:
        dataset = data.dataset
        if not dataset.given:
            raise InputError("learner=given needs a model's outputs. Name their column in dataset.predicted.")
        wanted = len(dataset.classes) if dataset.classes else data.objective.outputs
        if data.encoder and len(data.encoder.kept) != wanted:
            raise InputError(
                f"This method needs {wanted} column(s) in dataset.predicted: the prediction, "
                "its low and high quantile, or a probability a class."
            )
        if data.encoder and dataset.classes and not data.multilabel:
            as_probabilities(encode(data.encoder, dataset.inputs), "dataset.predicted")
        return Given()
