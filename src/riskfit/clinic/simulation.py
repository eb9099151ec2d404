"""A simulated clinic. Its numbers are invented: plausible in range and correlation, and nothing more."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

# Four hidden traits of a plan drive both its features and its passing rate. For each feature: its typical
# value, then how its logarithm (its logit, for a share) moves with modulation, size, offset and speed.
_AMOUNTS = {
    "MU": (520, 0.32, -0.08, 0, 0.05),
    "BA": (3800, -0.3, 0.55, 0, 0),
    "BI": (7, 0.36, 0.2, 0, 0),
    "UAA": (12000, 0.05, 0.6, 0, 0),
    "MAA": (3700, -0.28, 0.56, 0, 0),
    "MAD": (75, 0, 0.22, 0.22, 0),
    "MUCP": (2.1, 0.25, -0.05, 0, -0.3),
    **{f"MLO{n}": (1.25 ** (n * n - 1) * 30**n, -0.24 * n, 0.25 * n, 0, 0) for n in range(1, 6)},
    "minAP_h": (140, 0.2, 0.35, 0, 0),
    "maxAP_h": (900, 0.25, 0.4, 0, 0),
    "minAP_v": (130, -0.08, 0.35, 0, 0),
    "maxAP_v": (240, 0, 0.32, 0.05, 0),
    "maxRegs": (6, 0.32, 0.2, 0, 0),
    "MAXJ": (105, 0, 0.24, 0.16, 0),
    "EM": (0.11, 0.33, -0.18, 0, 0),
    "uniaccMLC": (45, 0.12, 0.2, 0, 0.3),
}
_SHARES = {
    "BM": (0.68, 0.5, 0.08, 0, 0),
    **{f"MFAS{mm}": (0.025 * mm**0.9, 0.55, -0.2, 0, 0) for mm in (2, 5, 10, 20)},
    **{f"MaxFAS{mm}": (0.2 * mm**0.45, 0.45, -0.25, 0, 0) for mm in (2, 5, 10, 20)},
    "AAJA": (0.26, -0.45, -0.05, -0.1, 0),
    "MCS": (0.24, -0.5, -0.05, 0, 0),
    "gantryvel": (0.75, -0.3, 0, 0, 0.7),
}
MACHINES = ("Linac A", "Linac B")


@dataclass(frozen=True)
class Clinic:
    """How a clinic's passing rates depend on its plans."""

    sensitivity: tuple[float, ...] = (0.75, 0.3, 0.2, 0.3)  # to each trait
    interaction: float = 0.15  # of modulation with speed
    noise: float = 0.5  # the part that no feature shows
    failure_rate: float = 0.03

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Clinic":
        sensitivity = (rng.uniform(0.4, 0.9), *rng.normal(0, 0.35, 3))
        return cls(sensitivity, rng.normal(0, 0.25), rng.uniform(0.3, 0.8), rng.uniform(0.03, 0.08))

    def _difficulty(self, traits: np.ndarray, machine: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        interplay = self.interaction * traits[:, 0] * traits[:, 3]
        return traits @ self.sensitivity + interplay + 0.25 * machine + rng.normal(0, self.noise, len(traits))

    def plans(self, count: int, rng: np.random.Generator, shift: float = 0) -> pd.DataFrame:
        """Independent plans with their `gpr`. `shift` makes them more modulated, in standard deviations."""
        traits = rng.normal((shift, 0, 0, 0), 1, (count, 4))
        machine = rng.integers(2, size=count)
        columns: dict[str, np.ndarray] = {"machine": np.take(MACHINES, machine)}
        for name, (typical, *slopes) in (_AMOUNTS | _SHARES).items():
            moved = traits @ slopes + rng.normal(0, 0.35 * np.linalg.norm(slopes), count)
            odds = np.log(typical / (1 - typical)) if name in _SHARES else None
            columns[name] = (typical * np.exp(moved) if odds is None else expit(odds + moved)).round(4)

        # A fixed reference sample finds the difficulty at which `failure_rate` of unshifted plans fail.
        fixed = np.random.default_rng(0)
        reference = self._difficulty(fixed.normal(size=(20_000, 4)), fixed.integers(2, size=20_000), fixed)
        critical = np.quantile(reference, 1 - self.failure_rate)
        beyond = (self._difficulty(traits, machine, rng) - critical) / reference.std()
        lost = 5.8 * np.exp(0.75 * np.minimum(beyond, 3)) - 0.75
        return pd.DataFrame(columns | {"gpr": (100 - lost.clip(0)).round(1)})
