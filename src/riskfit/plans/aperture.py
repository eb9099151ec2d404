"""The openings of a beam, as strips cut at every leaf boundary and clipped by the jaws."""

from dataclasses import dataclass

import numpy as np

from riskfit.plans.beam import EPSILON, Beam, Refusal

CLOSED_GAP = 0.5  # mm: planning systems park idle pairs this far apart


@dataclass
class Strips:
    """The open strips of the used control points: those that are open and carry MU.

    The first six arrays have an entry per open strip, in order of control point and then of y.
    """

    left: np.ndarray
    right: np.ndarray
    bottom: np.ndarray
    top: np.ndarray
    row: np.ndarray  # which strip of the collimator it is
    point: np.ndarray  # which of the used points it belongs to
    starts: np.ndarray  # (used,): each point's first strip
    used: np.ndarray  # (used,): each point's index in the beam
    weights: np.ndarray  # (used,): each point's share of the beam's MU

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, dtype=float)

    def min(self, values: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(values, self.starts)

    def max(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.starts)


def _cuts(beam: Beam) -> np.ndarray:
    if not beam.layers:
        return np.array([-np.inf, np.inf])
    cuts = np.unique(np.concatenate([layer.boundaries for layer in beam.layers]))
    lowest = max(layer.boundaries[0] for layer in beam.layers)
    highest = min(layer.boundaries[-1] for layer in beam.layers)
    cuts = cuts[(cuts >= lowest) & (cuts <= highest)]
    return cuts[np.diff(cuts, prepend=-np.inf) > EPSILON]  # rounding must not leave a sliver between layers


def _jaws(jaws: np.ndarray | None, n_points: int) -> tuple[np.ndarray, np.ndarray]:
    limits = np.full((n_points, 2), (-np.inf, np.inf)) if jaws is None else jaws
    return limits[:, :1], limits[:, 1:]


def open_strips(beam: Beam) -> Strips:
    n_points, cuts = len(beam.delivered), _cuts(beam)
    # Each interval gives half of its MU to either end.
    padded = np.concatenate([[0], beam.delivered, [1]])
    weights = (padded[2:] - padded[:-2]) / 2

    left, right = _jaws(beam.x_jaws, n_points)
    y1, y2 = _jaws(beam.y_jaws, n_points)
    bottom, top = np.maximum(y1, cuts[:-1]), np.minimum(y2, cuts[1:])  # (points, strips)
    is_open = (top - bottom > EPSILON) & (weights > 0)[:, None]
    for layer in beam.layers:
        pair = np.searchsorted(layer.boundaries, (cuts[:-1] + cuts[1:]) / 2) - 1
        negative = layer.tips.take(pair, axis=1)
        positive = layer.tips.take(pair + len(layer.boundaries) - 1, axis=1)
        is_open &= positive - negative > CLOSED_GAP + EPSILON
        left, right = np.maximum(left, negative), np.minimum(right, positive)
    is_open &= right - left > EPSILON

    counts = is_open.sum(axis=1)
    used = np.flatnonzero(counts)
    if not len(used):
        raise Refusal(f"beam {beam.number}: it is never open while MU are delivered")
    counts = counts[used]
    return Strips(
        left=left[is_open],
        right=right[is_open],
        bottom=bottom[is_open],
        top=top[is_open],
        row=np.flatnonzero(is_open) % is_open.shape[1],
        point=np.repeat(np.arange(len(used)), counts),
        starts=np.cumsum(counts) - counts,
        used=used,
        weights=weights[used],
    )
