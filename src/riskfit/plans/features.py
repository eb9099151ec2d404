"""The complexity features of one beam. docs/plan-features.md defines each."""

import math

import numpy as np

from riskfit.plans.aperture import Strips, open_strips
from riskfit.plans.beam import EPSILON, Beam
from riskfit.plans.columns import FEATURES, SMALL_GAPS
from riskfit.plans.profile import MachineProfile

_ACCELERATION_LEVELS = (0.2, 0.5, 1, 2)  # standard deviations


def beam_features(beam: Beam, mu: float, profile: MachineProfile) -> np.ndarray:
    """The values of FEATURES, in that order."""
    strips = open_strips(beam)
    gaps = strips.right - strips.left
    areas = strips.sum(gaps * (strips.top - strips.bottom))
    values = {
        "MUCP": mu / len(beam.delivered),
        **_area_features(strips, areas),
        **_edge_features(strips, gaps, areas),
        **_gap_features(strips, gaps),
        **_jaw_features(beam, strips, areas),
        **_delivery_features(beam, mu, profile),
    }
    return np.array([values[name] for name in FEATURES])


def _weighted(strips: Strips, values: np.ndarray) -> float:
    return strips.weights @ values / strips.weights.sum()


def _envelope(strips: Strips, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far each strip of the collimator ever spans; 0 if it is never open."""
    size = strips.row.max() + 1
    lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lowest, strips.row, low)
    np.maximum.at(highest, strips.row, high)
    return np.maximum(highest - lowest, 0)


def _smoothness(strips: Strips, tips: np.ndarray) -> np.ndarray:
    """One bank's factor of the leaf sequence variability, for each point."""
    steps = np.zeros(len(tips))
    steps[1:] = np.abs(tips[1:] - tips[:-1])
    steps[strips.starts] = 0
    spread = strips.max(tips) - strips.min(tips)
    largest = spread * (np.bincount(strips.point) - 1)
    roughness = np.divide(strips.sum(steps), largest, out=np.zeros(len(spread)), where=spread >= EPSILON)
    return np.maximum(1 - roughness, 0)


def _area_features(strips: Strips, areas: np.ndarray) -> dict[str, float]:
    union = _envelope(strips, strips.left, strips.right) @ _envelope(strips, strips.bottom, strips.top)
    area = strips.weights @ areas
    variability = _smoothness(strips, strips.left) * _smoothness(strips, strips.right)
    centres = (strips.left + strips.right) ** 2 + (strips.bottom + strips.top) ** 2
    return {
        "BA": area,
        "UAA": union,
        "BM": max(1 - area / union, 0),  # rounding alone can pass either limit
        "MCS": min(strips.weights @ (variability * areas) / union, 1),
        "MAA": areas.mean(),
        "MAD": math.sqrt(centres.max()) / 2,
    }


def _edge_features(strips: Strips, gaps: np.ndarray, areas: np.ndarray) -> dict[str, float]:
    overlaps = np.zeros(len(gaps))  # of each strip with the one directly below it
    shared = np.minimum(strips.right[1:], strips.right[:-1]) - np.maximum(strips.left[1:], strips.left[:-1])
    overlaps[1:] = np.maximum(shared, 0) * (strips.row[1:] - strips.row[:-1] == 1)
    overlaps[strips.starts] = 0
    sides = 2 * strips.sum(gaps - overlaps)
    ends = 2 * strips.sum(strips.top - strips.bottom)
    return {
        "BI": _weighted(strips, (sides + ends) ** 2 / (4 * math.pi * areas)),
        "EM": _weighted(strips, sides / areas),
        "minAP_h": sides.min(),
        "maxAP_h": sides.max(),
        "minAP_v": ends.min(),
        "maxAP_v": ends.max(),
        "maxRegs": strips.sum(overlaps <= EPSILON).max(),
    }


def _gap_features(strips: Strips, gaps: np.ndarray) -> dict[str, float]:
    values = {}
    counts = np.bincount(strips.point)
    for limit in SMALL_GAPS:
        shares = strips.sum(gaps < limit - EPSILON) / counts
        values[f"MFAS{limit}"] = shares.sum() / len(shares)
        values[f"MaxFAS{limit}"] = shares.max()
        values[f"SAS{limit}"] = _weighted(strips, shares)
    powers = np.ones(len(gaps))
    for order in range(1, 6):
        powers *= gaps
        values[f"MLO{order}"] = powers.sum() / len(gaps)
    return values


def _jaw_features(beam: Beam, strips: Strips, areas: np.ndarray) -> dict[str, float]:
    def limits(jaws: np.ndarray | None, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Shape (2, used). The open extent stands in for jaws that the machine lacks."""
        return np.array([strips.min(low), strips.max(high)]) if jaws is None else jaws[strips.used].T

    x = limits(beam.x_jaws, strips.left, strips.right)
    y = limits(beam.y_jaws, strips.bottom, strips.top)
    return {
        "AAJA": (areas / ((x[1] - x[0]) * (y[1] - y[0]))).mean(),
        "MAXJ": math.sqrt(((x**2).max(axis=0) + (y**2).max(axis=0)).max()),
    }


def _delivery_features(beam: Beam, mu: float, profile: MachineProfile) -> dict[str, float]:
    shares = np.diff(beam.delivered)
    on = np.flatnonzero(shares > 0)
    rates, turns = beam.dose_rates[on], beam.turns[on]
    rates = np.where(rates > 0, rates, profile.dose_rates.get(beam.energy, math.nan))
    turning = np.where(turns > EPSILON, turns / (profile.gantry_speed or math.nan), 0)  # seconds at top speed
    seconds = np.maximum(60 * mu * shares[on] / rates, turning)
    if np.isnan(seconds).any():
        return {"gantryvel": math.nan, "uniaccMLC": math.nan}
    return {"gantryvel": (turning / seconds).mean(), "uniaccMLC": _acceleration_count(beam, on, seconds)}


def _acceleration_count(beam: Beam, on: np.ndarray, seconds: np.ndarray) -> float:
    joined = on[1:] - on[:-1] == 1  # beam-on intervals that share a control point
    if not beam.layers or not joined.any():
        return 0
    tips = np.hstack([layer.tips for layer in beam.layers])
    speeds = np.abs(np.diff(tips, axis=0)[on]) / seconds[:, None]
    accelerations = (np.abs(np.diff(speeds, axis=0)) / seconds[:-1, None])[joined]
    spread = accelerations.std()
    if spread < EPSILON:
        return 0
    return sum(np.count_nonzero(accelerations > level * spread) for level in _ACCELERATION_LEVELS) / len(on)
