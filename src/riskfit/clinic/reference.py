"""What a model remembers of its own data, for audits to compare with: distributions, never rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.component import Array, Component

_POINTS = 100
_BANDS = 3  # of scores, on each side of the cut-off


class Sketch(Component):
    """A sample's size, mean and up to 100 evenly spaced quantiles."""

    count: int
    mean: float
    quantiles: Array

    @classmethod
    def of(cls, values: np.ndarray) -> "Sketch":
        values = np.sort(values[np.isfinite(values)])
        points = min(len(values), _POINTS)
        places = ((np.arange(points) + 0.5) * len(values) / max(points, 1)).astype(int)
        return cls(count=len(values), mean=values.mean() if points else 0, quantiles=values[places])


@dataclass(frozen=True)
class Comparison:
    z: float  # of a stratified Mann-Whitney test; ties make it conservative
    rank: float  # the chance that a new value exceeds a past one of its stratum, less a half
    difference: float  # of the means, within strata

    @classmethod
    def of(cls, past: Sequence[Sketch], values: np.ndarray, strata: np.ndarray) -> "Comparison":
        excess = variance = difference = total = 0.0
        for stratum, sketch in enumerate(past):
            new = values[(strata == stratum) & np.isfinite(values)]
            if sketch.count:
                twice = sum(np.searchsorted(sketch.quantiles, new, side).sum() for side in ("left", "right"))
                excess += twice / (2 * len(sketch.quantiles)) - len(new) / 2
                variance += len(new) * (sketch.count + len(new) + 1) / (12 * sketch.count)
                difference += (new - sketch.mean).sum()
                total += len(new)
        return (
            cls(excess / math.sqrt(variance), excess / total, difference / total) if total else cls(0, 0, 0)
        )


class Reference(Component):
    """Triage picks plans by their score, so an audit compares plans with past ones of like score."""

    edges: Array  # between the bands of scores; the cut-off is one
    results: list[Sketch]  # the measured passing rates in each band
    features: dict[str, list[Sketch]]  # of the flagged plans, the cleared plans, and all
    last_date: str | None

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        unseen_scores: np.ndarray,
        cutoff: float,
        measured: np.ndarray,
        features: dict[str, np.ndarray],
        last_date: str | None,
    ) -> "Reference":
        """One entry for each plan of an unbiased sample. A plan that a rule holds back scores minus infinity.

        The saved model's own `scores` flatter its training plans, so they only set the size of each band.
        `unseen_scores`, from cross-validation, say which plans fill it.
        """
        cleared = scores > cutoff
        inner = np.arange(1, _BANDS) / _BANDS
        sides = [
            np.quantile(scores[side], inner, method="lower") for side in (~cleared, cleared) if side.any()
        ]
        edges = np.unique(np.concatenate([*sides, [cutoff]]))
        bands = np.empty(len(scores), int)
        bands[np.argsort(unseen_scores, kind="stable")] = np.sort(np.searchsorted(edges, scores))
        return cls(
            edges=edges,
            results=[Sketch.of(measured[bands == band]) for band in range(len(edges) + 1)],
            features={
                name: [Sketch.of(part) for part in (values[~cleared], values[cleared], values)]
                for name, values in features.items()
            },
            last_date=last_date,
        )
