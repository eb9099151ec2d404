"""A blend of a network, boosting and a forest, weighted on training rows alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from riskfit.component import offer
from riskfit.data.features import Features
from riskfit.errors import InputError
from riskfit.models.fitted import Blend, Estimators, Mapped, Model
from riskfit.training import blending
from riskfit.training.estimators import Boosting, standard_arrays
from riskfit.training.forest import Forest
from riskfit.training.learner import FEWEST_FAILING, Learner, TrainingSet, needs_network
from riskfit.training.loop import Objective
from riskfit.training.network import NetworkLearner

_PARTS, _MOST_HELD = 5, 4000  # a fifth of the rows judge at a time, or with many rows about so many


class Judged(NamedTuple):
    """A model, and training rows with their (outputs, rows) outputs by models that did not learn from them."""

    model: Model
    inputs: Tensor
    outputs: Tensor
    targets: Tensor


class Auto(Learner):
    """Each candidate is cross-validated within the training rows, and is then the mean of those models.

    Their held-out outputs set the weights, by what the method needs: squared error for one prediction, the pinball
    loss for quantiles, log loss for classes, and for a risk of skips the telling of failing rows from passing ones.
    Calibration and test rows have no say, so every guarantee holds as it does for one model.

    Trees cannot take images, given weights or a loss of the method's own. For those the network trains alone.

    Args:
        boosting: makes that candidate, as does `forest`. None leaves it out.
        rows: about how many the parts train on between them. A large table runs fewer parts, and at least one.
    """

    network: NetworkLearner
    boosting: Callable[..., Boosting] | None
    forest: Callable[..., Forest] | None
    rows: PositiveInt
    threads: PositiveInt | None

    def model_post_init(self, _: Any) -> None:
        if not any([self._made("boosting"), self._made("forest")]):
            raise InputError(
                "Without boosting and the forest there is nothing to blend. Use learner=network."
            )

    def _made(self, name: str) -> Any:
        return (make := getattr(self, name)) and offer(make, f"method.learner.{name}", threads=self.threads)

    @property
    def raw(self) -> bool:
        return self.network.raw

    def units(self, data: TrainingSet) -> tuple[float, float]:
        return self.network.units(data)

    def check(self, objective: Objective) -> None:
        self.network.check(objective)

    def blends(self, data: TrainingSet) -> bool:
        inputs = data.dataset.inputs
        flat = isinstance(inputs, Features) or inputs.ndim == 2
        return flat and not self.raw and not needs_network(data.objective)

    def fit(self, sets: Sequence[TrainingSet]) -> Iterator[Model]:
        return (each.model for each in self.judged(sets)) if self.blends(sets[0]) else self.network.fit(sets)

    def judged(self, sets: Sequence[TrainingSet]) -> Iterator[Judged]:
        # One count for all, so that the networks of every fold can share a stack. It follows from sizes alone.
        rows = max(len(data.rows) for data in sets)
        count = int(np.clip(self.rows // rows, 1, _PARTS))
        inner = [data.parts(max(_PARTS, rows // _MOST_HELD))[:count] for data in sets]
        visited = self.network.rows_per_epoch and math.ceil(self.network.rows_per_epoch / count)
        networks = self.network.model_copy(update={"rows_per_epoch": visited}).fit(
            [part for parts in inner for part, _ in parts]
        )
        for data, parts in zip(sets, inner, strict=True):
            models = [[next(networks), *self._trees(data, part, held, count)] for part, held in parts]
            inputs, targets = zip(*(standard_arrays(held) for _, held in parts), strict=True)
            candidates = list(zip(*models, strict=True))
            outputs = [
                np.hstack([model(torch.from_numpy(x)).mean(0) for model, x in zip(own, inputs, strict=True)])
                for own in candidates
            ]
            means: list[Model] = [Blend(list(own), [1 / len(own)] * len(own)) for own in candidates]
            model, found = _blended(data, means, outputs, np.concatenate(targets))
            yield Judged(model, *map(torch.from_numpy, (np.vstack(inputs), found, np.concatenate(targets))))

    def _trees(self, data: TrainingSet, part: TrainingSet, held: TrainingSet, count: int) -> list[Model]:
        boosting, forest = self._made("boosting"), self._made("forest")
        found: list[Model] = []
        examples = [standard_arrays(part), standard_arrays(held)]
        skips = data.risk.of_skips and not data.objective.levels
        if boosting:
            found.append(boosting.grow(part, held))
            if data.objective.levels:
                found.append(Estimators([boosting.boost(examples, part.seed, {})]))
            elif skips:
                graded = [(inputs, _passing(data, targets, 0.5)) for inputs, targets in examples]
                booster = boosting.boost(graded, part.seed, {"objective": "cross_entropy"})
                found.append(_log_odds(Estimators([booster]), 1e-5, data.risk.sign))
        if forest:
            forest = forest.model_copy(update={"n_estimators": math.ceil(forest.n_estimators / count**0.5)})
            inputs, targets = examples[0]
            if skips:
                trees = forest.grow(inputs, _passing(data, targets, 1), part.seed)
                found.append(_log_odds(trees, 0.01, data.risk.sign))
            elif data.objective.levels:
                found.append(forest.grow(inputs, targets, part.seed, levels=data.objective.levels))
            else:
                found.append(forest.fit_one(part))
        return found


def _passing(data: TrainingSet, targets: np.ndarray, width: float) -> np.ndarray:
    """How surely each standardised target passes: 1/2 at the threshold, and 0 or 1 from `width` away.

    Trees that learn this spend their splits near the threshold, and still learn from a near miss. Distance is in
    normal scores, so the target's skew and outliers have no say. The worst rows make up for too few failing ones.
    """
    from scipy.special import ndtri

    known = np.sort(data.risk.sign * (data.drawn[1] - data.center) / data.scale)
    failing = int((data.risk.excess(torch.from_numpy(data.drawn[1])) > 0).sum())
    failing = max(failing, min(FEWEST_FAILING, len(known) // 5))
    ranks = sum(np.searchsorted(known, data.risk.sign * targets, side) for side in ("left", "right")) / 2
    distance = ndtri((ranks + 0.5) / (len(known) + 1)) - ndtri((failing + 0.5) / (len(known) + 1))
    return (0.5 + distance / (2 * width)).clip(0, 1)


def _log_odds(model: Model, least: float, sign: int) -> Model:
    """From a chance of passing, which counts as at least `least`, to a score that rises with the target."""
    odds = torch.linspace(math.log(least), -math.log(least), 41, dtype=torch.float64)
    return Mapped(model, (odds.sigmoid() - least) / (1 - 2 * least), sign * odds)


def _blended(
    data: TrainingSet, models: list[Model], outputs: list[np.ndarray], targets: np.ndarray
) -> tuple[Model, np.ndarray]:
    """The blend, and its outputs, from each candidate's (outputs, rows) held-out ones."""
    risk, columns = data.risk, np.vstack(outputs)
    if data.dataset.classes:
        if data.multilabel:
            chances = [np.where(targets.T > 0, own, 1 - own).ravel() for own in outputs]
        else:
            chances = [own[targets, np.arange(len(targets))] for own in outputs]
        shares = blending.by_likelihood(np.array(chances))
        return _weighted(models, shares.tolist()), np.tensordot(shares, outputs, 1)
    if levels := data.objective.levels:
        found = _for_quantiles(outputs, targets, levels)
        weights, offset = torch.from_numpy(found[:, :-1]), torch.from_numpy(found[:, -1])
        blend = _weighted(models, weights.split(list(map(len, outputs)), 1), offset)
        return blend, found[:, :-1] @ columns + found[:, -1:]
    if not risk.of_skips:
        *shares, shift = blending.by_error(columns, targets).tolist()
        return _weighted(models, shares, shift), np.array([shares]) @ columns + shift
    assert risk.threshold is not None
    passing = _passing(data, targets, 0.1)
    shares = risk.sign * blending.by_specificity(risk.sign * columns, passing, risk.alpha)
    threshold = risk.sign * (risk.threshold - data.center) / data.scale
    scores, safe = shares @ columns, risk.sign * targets
    knots, values = blending.to_target_scale(scores, safe, safe < threshold, threshold, risk.alpha)
    model = Mapped(
        _weighted(models, shares.tolist()), torch.from_numpy(knots), risk.sign * torch.from_numpy(values)
    )
    return model, model.of(torch.from_numpy(scores[None])).numpy()


def _for_quantiles(outputs: list[np.ndarray], targets: np.ndarray, levels: list[float]) -> np.ndarray:
    """(levels, columns + 1) weights and offsets. A candidate gives a mean, the quantiles, or both in that order.

    Few rows lie beyond a quantile, so the middle is fitted first, on all of them. Each quantile then adds the
    candidates' distances to theirs, from their own middle and from the common one.
    """
    columns = np.vstack(outputs)
    picks = np.split(np.eye(len(columns)), np.cumsum(list(map(len, outputs)))[:-1])
    middles = np.array([own.mean(0) if len(own) == len(levels) else own[0] for own in picks])
    found = blending.by_error(middles @ columns, targets)
    middle = found[:-1] @ middles
    rows = []
    for k, level in enumerate(levels):
        distances = np.array(
            [
                own[k - len(levels)] - start
                for own, own_middle in zip(picks, middles, strict=True)
                if len(own) > 1
                for start in (own_middle, middle)
            ]
        )
        own = blending.by_pinball(distances @ columns, targets - middle @ columns, level)
        rows.append(np.r_[middle + own[:-1] @ distances, own[-1]])
    return np.array(rows)


def _weighted(models: list[Model], weights: Sequence[Any], offset: Any = 0.0) -> Blend:
    """Without the models of no weight, but never without any."""
    kept = [k for k, weight in enumerate(weights) if torch.as_tensor(weight).any()] or [0]
    return Blend([models[k] for k in kept], [weights[k] for k in kept], offset)
