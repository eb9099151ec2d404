"""The learner for networks. It trains them as a stack where the settings allow, and under Lightning otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn

from riskfit.component import Component, Share, asked_for, offer, unwrapped
from riskfit.data.augmentation import Augmentation
from riskfit.errors import InputError
from riskfit.models import networks
from riskfit.models.fitted import Link, Model, Networks
from riskfit.training import schedules
from riskfit.training.learner import FEWEST_FAILING, Learner, TrainingSet
from riskfit.training.loop import Objective, StackModule
from riskfit.training.trainer import Trainer, listed

_VALIDATION_SHARE = 0.15  # where something needs validation rows and method.validation_share is not set
_TOKENS = (
    "Inputs arrive as floats, and those with one axis a row are standardised. Save tokens as an int64 array of "
    "shape (rows, length, 1), and take `inputs[..., 0].long()` in the network."
)
# They treat each weight alone, so a stack of many networks trains as each would.
_ELEMENTWISE = (
    torch.optim.Adam,
    torch.optim.AdamW,
    torch.optim.SGD,
    torch.optim.RMSprop,
    torch.optim.NAdam,
    torch.optim.RAdam,
)


class Pretraining(Component):
    """Cross-entropy training of the whole network, before the method's own."""

    epochs: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat


@dataclass(frozen=True)
class LossUnits:
    """An objective sees targets as (y - origin) / unit, and a network's outputs as shift + stretch * output."""

    origin: float
    unit: float
    shift: float
    stretch: float

    def of(self, targets: Tensor) -> Tensor:
        return ((targets - self.origin) / self.unit).float()


class NetworkLearner(Learner):
    """Its fields are the config's keys of those names, at the top level or under `method`."""

    network: Callable[..., nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    scheduler: Callable[..., Any]
    rate_drops: list[Share] | None
    penalty: NonNegativeFloat
    standardize: bool
    rows_per_epoch: PositiveInt | None
    watch: PositiveInt
    validation_share: Share | None
    augmentation: Augmentation
    weights: Path | None
    pretraining: Pretraining | None
    last_layer: bool
    epochs: PositiveInt
    batch_size: PositiveInt
    members: PositiveInt
    trainer: Trainer
    callbacks: dict[str, Any]
    ckpt_path: Path | None
    folder: Path | None  # of the run, for checkpoints
    resume: bool  # from those in it

    @field_validator("network", "optimizer", "scheduler", mode="before")
    @classmethod
    def _is_a_factory(cls, given: Any) -> Any:
        if not isinstance(given, partial):
            raise ValueError("add `_partial_: true`, so that each model gets a new one")
        return given

    def model_post_init(self, _: Any) -> None:
        if self.last_layer and not (self.weights or self.pretraining):
            raise InputError("last_layer needs a trained network: give method.weights or method.pretraining.")

    @property
    def has_network(self) -> bool:
        return True

    @property
    def raw(self) -> bool:
        """Given weights expect the inputs, and give the outputs, that they were trained on."""
        return self.weights is not None

    def units(self, data: TrainingSet) -> tuple[float, float]:
        return (0, 1) if self.raw else (data.center, data.scale)

    def check(self, objective: Objective) -> None:
        if self.pretraining and isinstance(objective, StackModule):
            raise InputError(
                "method.pretraining is by cross-entropy, so it needs classes. Use method.weights."
            )

    def fit(self, sets: Sequence[TrainingSet]) -> Iterator[Model]:
        from riskfit.training.stack import stacks_alike, train_stacks

        if self.can_stack(sets[0]) and stacks_alike(self, sets[0]):
            return train_stacks(self, sets)
        from riskfit.training.plain import train_each  # Lightning takes seconds to import

        return train_each(self, sets)

    def can_stack(self, data: TrainingSet) -> bool:
        """Whether nothing is asked for that only Lightning, or only a network on its own, can do."""
        network, objective = unwrapped(self.network), data.objective
        options = network.keywords
        return (
            network.func is networks.mlp
            and options.get("activation") in ("relu", "sigmoid", "tanh")
            and not (
                options.get("dropout")
                or options.get("batch_norm")
                or (options.get("shared") and objective.outputs > 1)
            )
            and isinstance(objective, StackModule)
            and type(objective).terms is StackModule.terms
            and not objective.state_dict()
            and unwrapped(self.optimizer).func in _ELEMENTWISE
            and not (
                self.trainer.arguments
                or self.all_callbacks
                or self.ckpt_path
                or self.weights
                or self.held_share
            )
            and not any(self.augmentation.model_dump().values())
        )

    @property
    def all_callbacks(self) -> list[Any]:
        return listed(self.callbacks) + listed(self.trainer.arguments.get("callbacks"))

    @property
    def held_share(self) -> float | None:
        """The share of the training rows that validate, if a callback, the schedule or the Trainer asks for some."""
        asked = (
            any(str(getattr(each, "monitor", "")).startswith("val") for each in self.all_callbacks)
            or unwrapped(self.scheduler).func is torch.optim.lr_scheduler.ReduceLROnPlateau
            or any("val_" in key and value for key, value in self.trainer.arguments.items())
        )
        return self.validation_share or (_VALIDATION_SHARE if asked else None)

    def loss_units(self, data: TrainingSet) -> LossUnits:
        center, scale = self.units(data)
        origin, unit = (data.center, data.scale) if self.standardize else (0, 1)
        return LossUnits(origin, unit, (center - origin) / unit, scale / unit)

    def new_objective(self, data: TrainingSet) -> Any:
        objective, units = data.make_objective(), self.loss_units(data)
        if isinstance(objective, StackModule):
            objective.set_units(*torch.tensor([units.origin, units.unit], dtype=torch.float64))
        return objective

    def decay(self, data: TrainingSet) -> float:
        """The weight of the squared weights beside a mean loss: a prior, which more rows outweigh."""
        return self.penalty * self.loss_units(data).stretch ** 2 / len(data.drawn[0])

    def watched(self, data: TrainingSet) -> tuple[Tensor, Tensor]:
        """The inputs and targets of the calibration step, in the objective's units."""
        rows, risk = data.watched, data.risk
        if rows is None:
            rows = np.random.default_rng([data.seed, 2]).permutation(data.rows)
            if risk.of_skips:  # the failing rows in random order, or else the passing rows nearest to failing
                excess = data.dataset.excess[rows]
                rows = rows[np.argsort(-np.where(excess > 0, np.inf, excess), kind="stable")][
                    : max((excess > 0).sum(), FEWEST_FAILING)
                ]
            rows = rows[: self.watch]
        if not len(rows):
            raise InputError("No row is left for the calibration step in training. Give more rows.")
        inputs, targets = data.examples(rows)
        if data.watched is None and risk.of_skips:
            targets = torch.from_numpy(data.as_failing(targets.numpy()))
        return inputs.float(), self.loss_units(data).of(targets)

    def visited(self, rows: int) -> int:
        """How many of so many rows an epoch visits."""
        return min(rows, self.rows_per_epoch or rows)

    def schedule(self, epochs: int) -> Callable[[torch.optim.Optimizer], Any]:
        if self.rate_drops is not None:
            return partial(schedules.drops, epochs=epochs, shares=self.rate_drops)
        asks = "epochs" in asked_for(self.scheduler, "method.scheduler")
        # In PyTorch's OneCycleLR the word stands beside steps_per_epoch, and means something else.
        ours = unwrapped(self.scheduler).func.__module__ != "torch.optim.lr_scheduler"
        return partial(self.scheduler, epochs=epochs) if asks and ours else self.scheduler

    def factory(self, data: TrainingSet, shape: Sequence[int]) -> partial[nn.Module]:
        """The network, given whichever of `shape`, `outputs` and `classes` it asks for."""
        outputs = len(data.dataset.classes) if data.dataset.classes else data.objective.outputs
        offered, bare = (
            {"shape": tuple(shape), "outputs": outputs, "classes": outputs},
            unwrapped(self.network),
        )
        asked = asked_for(self.network, "method.network")
        # Hydra's wrapper checks what a call returns, which takes longer than building a small network.
        make = bare if bare.func is networks.mlp else self.network
        return partial(make, **{name: value for name, value in offered.items() if name in asked})

    def build(self, factory: partial[nn.Module], data: TrainingSet, member: int) -> nn.Module:
        """A new network, whose start follows from the seed."""
        seed_torch([data.seed, 0, member], "cpu")
        network = offer(factory, "method.network")
        if not isinstance(network, nn.Module):
            raise InputError(
                f"method.network must make a torch.nn.Module, and made a {type(network).__name__}."
            )
        return network

    def try_out(self, network: nn.Module, data: TrainingSet, sample: Tensor) -> None:
        """Check the network's shapes on a few rows, and load the given weights."""
        outputs = len(data.dataset.classes) if data.dataset.classes else data.objective.outputs
        try:
            with torch.no_grad(), networks.evaluating(network.modules()):
                found = network(sample)
        except Exception as error:  # anything, from a user's own code
            tokens = any(isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in network.modules())
            raise InputError(
                f"method.network fails on inputs of shape {tuple(sample.shape[1:])}: {str(error).rstrip('.')}. "
                + (_TOKENS if tokens else "Give it a `shape` argument to build its first layer from.")
            ) from error
        if not isinstance(found, Tensor) or found.shape not in [
            (len(sample), outputs),
            (len(sample),) * (outputs == 1),
        ]:
            raise InputError(
                f"method.network must return one tensor of shape (batch, {outputs}). Change its last layer."
            )
        if self.weights:
            try:
                safetensors.torch.load_model(network, self.weights.expanduser())
            except (OSError, RuntimeError, safetensors.SafetensorError) as error:
                raise InputError(
                    f"Cannot load {self.weights}: {error}\nGive this network's weights as a safetensors file."
                ) from error

    def model(
        self, data: TrainingSet, members: list[nn.Module], factory: partial[nn.Module], margins: Tensor | None
    ) -> Networks:
        link: Link = "sigmoid" if data.multilabel else "softmax" if data.dataset.classes else "identity"
        if margins is not None:
            margins = margins.double().view(-1, 1) * self.loss_units(data).unit
        # These are small enough to be exact at no cost.
        if unwrapped(factory).func is networks.mlp and link == "identity":
            return Networks([member.cpu().double() for member in members], link, factory, "cpu", margins)
        return Networks(
            [member.cpu().float() for member in members], link, factory, self.trainer.device, margins
        )


def seed_torch(key: list[int], device: str) -> None:
    seed = int(np.random.default_rng(key).integers(2**63))
    (torch.default_generator if device == "cpu" else torch).manual_seed(seed)  # the second is far slower


def epoch_order(seed: int, epoch: int, rows: int, visited: int) -> np.ndarray:
    """The rows of an epoch. Of `steps` minibatches, the s-th is `order[s::steps]`, so that all are of one size."""
    return np.random.default_rng([seed, 1, epoch]).choice(rows, visited, replace=False)


def diverged(epoch: int) -> InputError:
    return InputError(f"Training diverged by epoch {epoch}. Lower method.optimizer.lr.")
