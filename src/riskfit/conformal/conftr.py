"""The loss of conformal training: Stutz et al., "Learning Optimal Conformal Classifiers" (ICLR 2022)."""

import logging
import math

import torch
from torch import Tensor, nn

from riskfit.conformal.arrays import Values, as_floats, as_tensor
from riskfit.conformal.classes import as_labels
from riskfit.conformal.levels import Level, conformal_rank, exact_level
from riskfit.conformal.smooth import SmoothQuantile, SmoothScore, SmoothThr
from riskfit.errors import InputError

log = logging.getLogger(__name__)

_TINY = 1e-8  # keeps the logarithm finite


class ConfTrLoss(nn.Module):
    """Calibrate on the first half of a shuffled batch's labelled rows, and score the soft sets of the other rows.

    The loss is log(class loss + `size_weight` * size loss). It guarantees nothing, so calibrate the trained
    model on held-out examples. A row with the label -1 is unlabelled, and enters the size loss only. No value is
    read back from an accelerator, so values are checked on the CPU only.

    Args:
        temperature: how soft the sets are.
        free_size: kappa, the size up to which a set costs nothing.
        class_weights: (K,), which scales the size loss by true class.
        loss_matrix: (K, K) with the true class as row, which turns the class loss on. Its diagonal prices
            leaving the true class out, and the rest prices letting another in.
        per_class: a threshold for each class, to train for `calibrate_sets(per_class=True)`. `groups` in
            `forward` does the same for `by`. One with no row to calibrate on takes the pooled threshold.

    >>> from riskfit.conformal import CheapQuantile
    >>> loss = ConfTrLoss(0.5, quantile=CheapQuantile(neighbours=1), temperature=1, size_weight=1, free_size=0)
    >>> loss.terms(torch.zeros(4, 3), torch.tensor([0, 1, 2, -1]))["size"].item()
    1.5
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
        per_class: bool = False,
    ) -> None:
        super().__init__()
        if not (temperature > 0 and size_weight >= 0 and free_size >= 0):
            raise InputError("temperature must be above 0, and size_weight and free_size at least 0.")
        self.alpha = alpha if type(alpha) is float else exact_level(alpha)
        exact_level(self.alpha)
        self.quantile, self.score, self.per_class = quantile, score or SmoothThr(), per_class
        self.temperature, self.size_weight, self.free_size = temperature, size_weight, free_size
        for name, values in (("class_weights", class_weights), ("loss_matrix", loss_matrix)):
            prices = None if values is None else as_floats(values, name).float()
            if prices is not None and (prices < 0).any():
                raise InputError(f"{name} holds a negative value. Give prices of 0 or more.")
            self.register_buffer(name, prices)
        self._checked: torch.Size | None = None
        self._warned = False

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor | None = None) -> Tensor:
        """The loss of (B, K) logits, (B,) labels and, for a threshold in each, (B,) group numbers."""
        return self._total(*self._parts(logits, labels, groups)[:2])

    def terms(self, logits: Tensor, labels: Tensor, groups: Tensor | None = None) -> dict[str, Tensor]:
        """The `loss`, and to log, without gradient: the `size` loss, the `class` loss and the mean `threshold`."""
        size, errors, threshold = self._parts(logits, labels, groups)
        return {
            "loss": self._total(size, errors),
            "size": size.detach(),
            "class": size.new_zeros(()) if errors is None else errors.detach(),
            "threshold": threshold.detach().mean(),
        }

    def of_sets(self, sets: Tensor, labels: Tensor) -> Tensor:
        """The loss of (n, K) soft sets."""
        size, errors = self._costs(sets, labels)
        return self._total(size.mean(), None if errors is None else errors.mean())

    def _total(self, size: Tensor, errors: Tensor | None) -> Tensor:
        return (
            (size.new_full((), _TINY) if errors is None else errors + _TINY)
            .add(size, alpha=self.size_weight)
            .log()
        )

    def _parts(
        self, logits: Tensor, labels: Tensor, groups: Tensor | None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """The size loss, the class loss and the thresholds."""
        if logits.shape != self._checked:
            self._check_shape(logits.shape)
        labels = as_tensor(labels, "labels").to(logits.device)
        if logits.is_cpu or labels.shape != logits.shape[:1]:
            labels = as_labels(labels, *logits.shape, unlabelled=True)
            if not math.isfinite(logits.detach().sum(dtype=torch.float64).item()):
                raise InputError(
                    "The logits hold NaN or infinity. Check the inputs, or lower the learning rate."
                )
        if logits.dtype != torch.float64:
            logits = logits.float()  # half precision is too coarse for the gaps between scores
        if self.per_class or groups is not None or not logits.is_cpu or labels.numpy().min() < 0:
            return self._masked_parts(logits, labels.long(), groups)
        half = len(logits) // 2
        calibrating, predicting = logits.split_with_sizes([half, len(logits) - half])
        threshold = self.quantile(self.score.of_labels(calibrating, labels[:half]), self.alpha)
        size, errors = self._costs(self.score.sets(predicting, threshold, self.temperature), labels[half:])
        return size.mean(), None if errors is None else errors.mean(), threshold

    def _masked_parts(
        self, logits: Tensor, labels: Tensor, groups: Tensor | None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """`_parts` for any batch. Masks stand in for selection, whose shapes would depend on the values."""
        labelled = labels >= 0
        calibrating = labelled & (labelled.cumsum(0) <= labelled.sum() // 2)
        first = (~calibrating).byte().argsort(stable=True)[: len(logits) // 2]
        labels, members = labels.clamp(min=0), calibrating[first, None]
        scores = self.score.of_labels(logits[first], labels[first])
        if groups is None and not self.per_class:
            threshold = self.quantile.among(scores, members, self.alpha)[0]
        else:
            codes, names, places = self._cells(logits, labels, groups)
            members = torch.cat([members, members & (codes[first, None] == names)], 1)
            found = self.quantile.among(scores, members, self.alpha)
            threshold = found.where(members.any(0), found[0])[1:][places]
        size, errors = self._costs(self.score.sets(logits, threshold, self.temperature), labels, labelled)
        predicting = ~calibrating & calibrating.any()  # with nothing to calibrate on, nothing is learnt

        def mean(costs: Tensor, rows: Tensor) -> Tensor:
            return (costs * rows).sum() / rows.sum().clamp(min=1)

        return (
            mean(size, predicting),
            None if errors is None else mean(errors, predicting & labelled),
            threshold,
        )

    def _cells(self, logits: Tensor, labels: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's code, the codes that get a threshold, and their places in the sets: (1, K) or (B, 1)."""
        if groups is None:
            classes = torch.arange(logits.shape[1], device=logits.device)
            return labels, classes, classes[None]
        groups = as_tensor(groups, "groups").to(logits.device)
        if self.per_class or groups.shape != labels.shape:
            raise InputError(
                f"Give groups of shape {tuple(labels.shape)}, one number a row, and without per_class."
            )
        if groups.is_cpu:
            names, places = groups.unique(return_inverse=True)
            return groups, names, places[:, None]
        return groups, groups, torch.arange(len(groups), device=groups.device)[:, None]  # `unique` would read

    def _costs(
        self, sets: Tensor, labels: Tensor, labelled: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Each row's size loss, and its class loss if that is on."""
        size = (sets.sum(1) - self.free_size).relu()
        if self.class_weights is not None:
            weights = self.class_weights.to(sets)[labels]
            size = size * (weights if labelled is None else weights.where(labelled, 1))
        if self.loss_matrix is None:
            return size, None
        truth = torch.zeros_like(sets).scatter_(1, labels[:, None], 1)
        return size, (self.loss_matrix.to(sets)[labels] * (sets - truth).abs()).sum(1)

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
