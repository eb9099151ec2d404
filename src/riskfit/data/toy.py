"""A simulated problem whose labels are ambiguous by a known amount."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from riskfit.component import Component
from riskfit.data.examples import Examples, Labels


class ToyDataset(Component):
    """Three equally likely unit-variance Gaussians in the plane, centred 120° apart on a circle."""

    training_rows: NonNegativeInt
    pool: PositiveInt  # rows that calibrate and test
    radius: PositiveFloat
    ambiguous: bool  # label with the true posterior, or else with the class that made the point
    seed: NonNegativeInt

    def examples(self) -> Examples:
        rng = np.random.default_rng([self.seed, 120])
        angles = np.radians([0, 120, 240])
        centres = self.radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        classes = rng.integers(3, size=self.training_rows + self.pool)
        points = centres[classes] + rng.normal(size=(len(classes), 2))
        posterior = torch.from_numpy(points @ centres.T).softmax(1)
        names = ["0", "1", "2"]
        labels = (
            Labels.ambiguous(names, posterior) if self.ambiguous else Labels(names, torch.tensor(classes))
        )
        return Examples(
            "a simulated toy problem",
            torch.tensor(points).float(),
            labels,
            self.training_rows,
            simulated=True,
        )
