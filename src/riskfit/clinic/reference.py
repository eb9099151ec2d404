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

    def rank(self, values: np.ndarray) -> float:
        """The chance that one of `values` exceeds one of the sample, less a half. A tie counts half."""
        twice = sum(np.searchsorted(self.quantiles, values, side).mean() for side in ("left", "right"))
        return float(twice / (2 * len(self.quantiles)) - 0.5)


@dataclass(frozen=True)
class Comparison:
    z: float  # of a stratified Mann-Whitney test; ties make it conservative
    rank: float  # the chance that a new value exceeds a past one of its stratum, less a half
    difference: float  # of the means, within strata

    @classmethod
    def of(
        cls, past: Sequence[Sketch], values: np.ndarray, strata: np.ndarray, drop: float | None = None
    ) -> "Comparison":
        """`strata` has each value's place in `past`.

        A stratum weighs by its precision, as in van Elteren's test, and by how far a `drop` of that size would
        move its ranks. No weight depends on the new values, so the test keeps its level.
        """
        weighted = variance = excess = difference = total = 0.0
        for stratum, sketch in enumerate(past):
            new = values[(strata == stratum) & np.isfinite(values)]
            if not (sketch.count and len(new)):
                continue
            coarse = 1 + 2 / len(sketch.quantiles) ** 2  # among few points a rank varies more
            spread = coarse * (sketch.count + len(new) + 1) / (12 * sketch.count * len(new))
            effect = 1.0 if drop is None else -sketch.rank(sketch.quantiles - drop)
            rank = sketch.rank(new)
            weighted += effect * rank / spread
            variance += effect**2 / spread
            excess += rank * len(new)
            difference += (new - sketch.mean).sum()
            total += len(new)
        return (
            cls(weighted / math.sqrt(variance), excess / total, difference / total) if total else cls(0, 0, 0)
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
