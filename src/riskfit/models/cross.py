"""CV+ (Barber et al. 2021): every row calibrates, under the one of K models that did not train on it."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field

from riskfit import conformal
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold, shuffled_units
from riskfit.models.certificate import Certificate
from riskfit.models.risks import AmongFailing, in_hundred
from riskfit.models.rules import CrossValidated, Fixed, Rule
from riskfit.models.shift import OneStep
from riskfit.models.trained import Trained


class Cross(OneStep):
    """It wastes no row, and proves only 2 alpha + sqrt(2 / n), though it is near alpha in practice."""

    unused = (*OneStep.unused, "method.partition", "method.calibration_share", "method.ensemble")

    k: int = Field(ge=2)

    def parts(self, dataset: Dataset, fold: Fold, divided: Fold, rng: np.random.Generator) -> list[Fold]:
        rows = fold.train
        part = shuffled_units(dataset.units[rows], dataset.strata[rows], rng) % self.k
        return [
            replace(
                fold,
                train=rows[part != k],
                calibration=rows[(part == k) & dataset.eligible[rows]],
                seed=int(rng.integers(2**62)),
            )
            for k in range(self.k)
        ]

    def rule(self, trained: Trained, group: str) -> tuple[Rule, Certificate]:
        risk = trained.predictor.risk
        each = [
            trained.steps(part.calibration, outputs)
            for part, outputs in zip(trained.parts, trained.held_outputs, strict=True)
        ]
        each = [held[trained.in_group(held.rows, group)].once(trained.rng) for held in each]
        positions = torch.cat([self.scores(trained, held)[0, 0] for held in each])
        sizes = [len(held) for held in each]
        count = sum(sizes)
        if count < risk.needed:
            return Fixed.infinite(), Certificate.of_rank(risk, count, -1)
        bound, formula = conformal.cross_bound(risk.alpha, count), f", which is 2 alpha + sqrt(2 / {count:,})"
        # That is proven for equal folds, which a group's need not be. For any sizes, the p-value is nearly a
        # weighted mean of each fold's own, and twice such a mean is a p-value (Vovk and Wang 2020).
        folds = np.count_nonzero(sizes)
        uneven = min(1, 2 * (risk.alpha * (count + 1) + folds - 1) / (count + folds))
        if np.ptp(sizes) > 1 and uneven > bound:
            bound, formula = float(uneven), ", as its folds are unequal"
        text = (
            f"Cross-validation proves only that {risk.what} is at most {in_hundred(bound)}%{formula}. "
            "In practice it is near alpha."
        )
        certificate = Certificate.stating(
            risk, text, count=count, bound=bound, miss_bound=bound if type(risk) is AmongFailing else None
        )
        return CrossValidated(
            positions, torch.arange(self.k).repeat_interleave(torch.tensor(sizes))
        ), certificate
