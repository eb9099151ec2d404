"""A simulated problem whose labels are ambiguous by a known amount."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from riskfit.component import Component
from riskfit.data.dataset import Dataset, as_inputs
from riskfit.data.task import Reader, require_classes


class ToyDataset(Component):
    """Three equally likely unit-variance Gaussians in the plane, centred 120° apart on a circle."""

    training_rows: NonNegativeInt
    pool: PositiveInt  # rows that calibrate and test
    radius: PositiveFloat
    ambiguous: bool  # label with the true posterior, or else with the class that made the point
    seed: NonNegativeInt

    def load(self, task: Reader) -> Dataset:
        require_classes(task, "dataset=toy")
        rng = np.random.default_rng([self.seed, 120])
        angles = np.radians([0, 120, 240])
        centres = self.radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        classes = rng.integers(3, size=self.training_rows + self.pool)
        points = centres[classes] + rng.normal(size=(len(classes), 2))
        posterior = torch.from_numpy(points @ centres.T).softmax(1).numpy()
        targets = posterior if self.ambiguous else classes
        if task.kind == "labels":  # each is present by its own chance
            targets = (rng.random(posterior.shape) < np.sqrt(posterior)).astype(float)
        return Dataset(
            title="a simulated toy problem",
            inputs=as_inputs(points, "points"),
            targets=targets,
            classes=["0", "1", "2"],
            training_rows=self.training_rows,
            simulated=True,
        )
