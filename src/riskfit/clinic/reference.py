"""What a model remembers of its own data, for audits to compare with: distributions, never rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer

from riskfit.component import Array, Component
from riskfit.data.features import folded

_POINTS = 100
_LEAST_PLANS = 5  # behind each number that is kept
_BANDS = 3  # of scores, on each side of the cut-off


class Sketch(Component):
    """A sample's size and mean, and the means of up to 100 equal slices of its sorted values.

    A slice has five plans or more, so no number is one plan's own. Of a smaller sample nothing is kept.
    """

    count: int
    mean: float
    quantiles: Array

    @classmethod
    def of(cls, values: np.ndarray) -> "Sketch":
        values = np.sort(values[np.isfinite(values)])
        points = min(len(values) // _LEAST_PLANS, _POINTS)
        if not points:
            return cls(count=0, mean=0, quantiles=values[:0])
        ends = np.arange(points + 1) * len(values) // points
        means = np.add.reduceat(values, ends[:-1]) / np.diff(ends)
        tied = means.clip(values[ends[:-1]], values[ends[1:] - 1])  # rounding must not break a tie at 100
        return cls(count=len(values), mean=values.mean(), quantiles=tied)


@dataclass(frozen=True)
class Comparison:
    z: float  # of a stratified Mann-Whitney test; ties make it conservative
    rank: float  # the chance that a new value exceeds a past one of its stratum, less a half
    difference: float  # of the means, within strata

    @classmethod
    def of(cls, past: Sequence[Sketch], values: np.ndarray, strata: np.ndarray) -> "Comparison":
        excess = variance = difference = total = 0.0
        for stratum, sketch in enumerate(past):
            new, points = values[(strata == stratum) & np.isfinite(values)], len(sketch.quantiles)
            if sketch.count:
                twice = sum(np.searchsorted(sketch.quantiles, new, side).sum() for side in ("left", "right"))
                excess += twice / (2 * points) - len(new) / 2
                coarse = 1 + 2 / points**2  # a rank among few points varies more: among one, it is a sign
                variance += coarse * len(new) * (sketch.count + len(new) + 1) / (12 * sketch.count)
                difference += (new - sketch.mean).sum()
                total += len(new)
        return (
            cls(excess / math.sqrt(variance), excess / total, difference / total) if total else cls(0, 0, 0)
        )


class Reference(Component):
    """Triage picks plans by their score, so an audit compares plans with past ones of like score."""

    edges: Array  # between the bands of scores; each cut-off is one
    results: list[Sketch]  # the measured passing rates in each band
    features: dict[str, list[Sketch]]  # of the flagged plans, the cleared plans, and all
    last_date: str | None
    machines: dict[str, list[Sketch]] = {}  # `results` for each machine, by its folded name  # noqa: RUF012

    @model_serializer(mode="wrap")
    def _without_empty_machines(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Format 1 has no such key, and its fingerprint must not change."""
        return {key: value for key, value in dump(self).items() if key != "machines" or value}

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        unseen_scores: np.ndarray,
        cutoff: float | np.ndarray,
        measured: np.ndarray,
        features: dict[str, np.ndarray],
        last_date: str | None,
        machines: np.ndarray | None = None,
    ) -> "Reference":
        """One entry for each plan of an unbiased sample. A plan that a rule holds back scores minus infinity.

        The saved model's own `scores` flatter its training plans, so they only set the size of each band.
        `unseen_scores`, from cross-validation, say which plans fill it. `cutoff` is one number, or each
        plan's own. `machines` has each plan's machine, blank where it is not known.
        """
        cleared = scores > cutoff
        inner = np.arange(1, _BANDS) / _BANDS
        sides = [
            np.quantile(scores[side], inner, method="lower").round(2)
            for side in (~cleared, cleared)
            if side.any()
        ]
        edges = np.unique(np.concatenate([*sides, np.atleast_1d(cutoff)]))

        def by_band(plans: np.ndarray) -> list[Sketch]:
            results = measured[plans][np.argsort(unseen_scores[plans], kind="stable")]
            bands = np.sort(np.searchsorted(edges, scores[plans]))
            return [Sketch.of(results[bands == band]) for band in range(len(edges) + 1)]

        names = np.full(len(scores), "", object) if machines is None else folded(np.asarray(machines, object))
        return cls(
            edges=edges,
            results=by_band(np.ones(len(scores), bool)),
            features={
                name: [Sketch.of(part) for part in (values[~cleared], values[cleared], values)]
                for name, values in features.items()
            },
            last_date=last_date,
            machines={name: by_band(names == name) for name in sorted(set(names) - {""})},
        )
