"""A treatment beam as arrays, with x along leaf travel and every control point filled in."""

from dataclasses import dataclass

import numpy as np

EPSILON = 1e-6  # mm or degrees


class Refusal(Exception):
    """Why a plan gets no features. The text holds nothing about the patient."""


@dataclass
class Layer:
    """One layer of leaves. Lengths are in mm at the isocentre."""

    boundaries: np.ndarray  # (pairs + 1,), rising
    tips: np.ndarray  # (points, 2 * pairs): the negative side, then the positive side


@dataclass
class Beam:
    number: int
    name: str
    machine: str
    energy: str
    layers: list[Layer]
    x_jaws: np.ndarray | None  # (points, 2); None where the machine lists none
    y_jaws: np.ndarray | None
    delivered: np.ndarray  # (points,): the share of the MU given so far, from 0 to 1
    turns: np.ndarray  # (points - 1,): degrees that the gantry turns in each interval
    dose_rates: np.ndarray  # (points - 1,): MU/min, NaN or 0 where the plan sets none
    couch_angles: frozenset[int]
    isocentre: np.ndarray  # (3,)

    def technique(self) -> str:
        """Told from what moves while the beam is on: BeamType calls step-and-shoot STATIC."""
        on = np.diff(self.delivered) > 0
        if (self.turns[on] > EPSILON).any():
            return "arc"
        moves = np.zeros_like(on)
        for positions in (*(layer.tips for layer in self.layers), self.x_jaws, self.y_jaws):
            if positions is not None:
                moves |= (np.abs(np.diff(positions, axis=0)) > EPSILON).any(axis=1)
        if moves[on].any():
            return "sliding window"
        return "step-and-shoot" if moves.any() else "static"
