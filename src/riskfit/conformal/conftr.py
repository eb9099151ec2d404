"""The loss of conformal training: Stutz et al., "Learning Optimal Conformal Classifiers" (ICLR 2022)."""

import logging

import torch
from torch import Tensor, nn

from riskfit.conformal.arrays import Values, as_floats
from riskfit.conformal.classes import as_labels
from riskfit.conformal.rank import Level, conformal_rank, exact_level
from riskfit.conformal.smooth import SmoothQuantile, SmoothScore, SmoothThr
from riskfit.errors import InputError

log = logging.getLogger(__name__)


class ConfTrLoss(nn.Module):
    """Calibrate on the first half of a shuffled batch, and score the soft sets of the second.

    The loss is log(class loss + `size_weight` * size loss). It guarantees nothing, so calibrate the trained
    model on held-out examples.

    `free_size` (kappa) is the size up to which a set costs nothing. `class_weights`, (K,), scales the size
    loss by true class. `loss_matrix`, (K, K) with the true class as row, turns the class loss on: its
    diagonal prices leaving the true class out, and the rest prices letting another in.
    """

    class_weights: Tensor | None
    loss_matrix: Tensor | None

    def __init__(
        self,
        alpha: Level,
        *,
        quantile: SmoothQuantile,
        temperature: float,
        size_weight: float,
        free_size: float,
        score: SmoothScore | None = None,
        class_weights: Values = None,
        loss_matrix: Values = None,
    ) -> None:
        super().__init__()
        exact_level(alpha)
        if not (temperature > 0 and size_weight >= 0 and free_size >= 0):
            raise InputError("temperature must be above 0, and size_weight and free_size at least 0.")
        self.alpha, self.quantile, self.score = alpha, quantile, score or SmoothThr()
        self.temperature, self.size_weight, self.free_size = temperature, size_weight, free_size
        for name, values in (("class_weights", class_weights), ("loss_matrix", loss_matrix)):
            prices = None if values is None else as_floats(values, name).float()
            if prices is not None and (prices < 0).any():
                raise InputError(f"{name} holds a negative value. Give prices of 0 or more.")
            self.register_buffer(name, prices)
        self._checked: torch.Size | None = None
        self._warned = False

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of (B, K) logits and (B,) labels."""
        if logits.shape != self._checked:
            self._check_shape(logits.shape)
        if logits.is_cpu or labels.shape != logits.shape[:1]:  # reading a GPU's values would stall each step
            labels = as_labels(labels, *logits.shape)
            if not logits.detach().sum().isfinite():
                raise InputError(
                    "The logits hold NaN or infinity. Check the inputs, or lower the learning rate."
                )
        if logits.dtype != torch.float64:
            logits = logits.float()  # half precision is too coarse for the gaps between scores
        half = len(logits) // 2
        calibrating, predicting = logits.split_with_sizes([half, len(logits) - half])
        threshold = self.quantile(self.score.of_labels(calibrating, labels[:half]), self.alpha)
        return self.of_sets(self.score.sets(predicting, threshold, self.temperature), labels[half:])

    def of_sets(self, sets: Tensor, labels: Tensor) -> Tensor:
        """The loss of (n, K) soft sets."""
        size = (sets.sum(1) - self.free_size).relu()
        if self.class_weights is not None:
            size = size * self.class_weights.to(sets)[labels]
        if self.loss_matrix is None:
            return (self.size_weight * size.mean() + 1e-8).log()
        truth = torch.zeros_like(sets).scatter_(1, labels[:, None], 1)
        errors = (self.loss_matrix.to(sets)[labels] * (sets - truth).abs()).sum(1)
        return (errors.add(size, alpha=self.size_weight).mean() + 1e-8).log()

    def _check_shape(self, shape: torch.Size) -> None:
        if len(shape) != 2 or min(shape) < 2:
            raise InputError(
                f"logits must have shape (batch, classes), with two or more of each; got {tuple(shape)}. "
                "Drop a short last batch."
            )
        batch, classes = shape
        for name, wanted in (("class_weights", (classes,)), ("loss_matrix", (classes, classes))):
            prices = getattr(self, name)
            if prices is not None and prices.shape != wanted:
                raise InputError(
                    f"{name} must have shape {wanted} for these logits; got {tuple(prices.shape)}."
                )
        if not self._warned and conformal_rank(batch // 2, self.alpha) > batch // 2:
            self._warned = True
            log.warning(
                f"A batch of {batch} is too small for alpha={self.alpha}, so training clamps the rank to the "
                f"largest of {batch // 2} scores. Calibration afterwards is not affected."
            )
        self._checked = shape
