"""Calibrators for test rows that are unlike the calibration rows."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from riskfit import conformal
from riskfit.data.dataset import Dataset
from riskfit.data.features import Features
from riskfit.data.splits import Fold, draw_share
from riskfit.errors import InputError
from riskfit.models.calibration_set import CalibrationSet
from riskfit.models.calibrators import Calibrator
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.models.risks import AmongSkipped
from riskfit.models.rules import Fixed, Rule, Weighted, floored
from riskfit.models.scores import Normalised, Sets
from riskfit.models.trained import Trained
from riskfit.tables import normal_name


class Unsplit(Calibrator):
    """What the calibrators other than the plain split have in common."""

    unused: ClassVar[tuple[str, ...]] = ("confidence", "method.calibrator.lenient")

    def calibrate(self, trained: Trained) -> Predictor:
        score = trained.predictor.score
        if isinstance(trained.predictor.risk, AmongSkipped) or (isinstance(score, Sets) and score.per_class):
            raise InputError("risk=among_skipped and method.per_class need calibration=split.")
        return Calibrator.calibrate(self.model_copy(update={"lenient": False}), trained)


class OneStep(Unsplit):
    """For rules on one score a row."""

    def scores(self, trained: Trained, held: CalibrationSet) -> Tensor:
        """(members, sides, n). A row with several steps takes one, drawn by its size."""
        if held.binary or not len(held):
            return held.positions[..., 0]
        if not torch.allclose(held.sizes.sum(1), held.sizes.new_ones(())):
            raise InputError(
                "This calibration counts misses, and this risk is another loss. Use calibration=split or weighted."
            )
        return held.positions.take_along_dim(
            conformal.draw_labels(held.sizes, 1, trained.rng)[None, None], -1
        )[..., 0]

    def calibrate(self, trained: Trained) -> Predictor:
        if isinstance(trained.predictor.score, Normalised) and len(trained.parts) > 1:
            raise InputError("score=normalised does not work with calibration=cross. Use calibration=split.")
        return super().calibrate(trained)


class CovariateShift(Unsplit):
    """Weighted calibration (Tibshirani et al. 2019), by a logistic model that tells test from training inputs.

    That model sees no calibration row, no target and not the column that the split goes by.
    """

    penalty: PositiveFloat  # on its squared slopes; more keeps the weights nearer to 1
    ignored: str | None

    def parts(self, dataset: Dataset, fold: Fold, divided: Fold, rng: np.random.Generator) -> list[Fold]:
        """A given model leaves no training rows, so half of those that would calibrate teach the weights."""
        if len(divided.train):
            return [divided]
        rows = divided.calibration
        taught = draw_share(dataset.units[rows], dataset.strata[rows], 0.5, rng)
        return [replace(divided, train=rows[taught], calibration=rows[~taught])]

    def calibrate(self, trained: Trained) -> Predictor:
        predictor = super().calibrate(trained)
        sizes = [
            conformal.effective_size(rule.weights)
            for rule in predictor.rules.values()
            if isinstance(rule, Weighted)
        ]
        figures = {"effective_size": min(sizes, default=0.0)}
        why = f"the weights are estimated. They leave an effective {figures['effective_size']:,.0f} calibration rows"
        return replace(
            predictor, certificate=Certificate.void(predictor.risk, why).model_copy(update=figures)
        )

    def rule(self, trained: Trained, group: str) -> tuple[Rule, Certificate]:
        from sklearn.linear_model import LogisticRegression

        dataset, scorer, fold = trained.dataset, trained.predictor.scorer, trained.fold
        held, void = trained.held_in(group), Certificate.void(trained.predictor.risk, "")
        past, new = (rows[trained.in_group(rows, group)] for rows in (fold.train, _test_rows(trained)))
        if not (len(held) and len(past) and len(new)):
            return Fixed.infinite(), void
        inputs = scorer.encode(dataset.inputs[np.r_[past, new]]).flatten(1).numpy()
        spread = inputs[: len(past)].std(axis=0, dtype=float)
        if isinstance(dataset.inputs, Features) and scorer.encoder and self.ignored:
            spread[[normal_name(name) == normal_name(self.ignored) for name in scorer.encoder.names]] = 0
        spread[spread == 0] = math.inf
        model = LogisticRegression(C=1 / self.penalty, max_iter=1000)
        model.fit((inputs - inputs.mean(axis=0)) / spread, np.arange(len(inputs)) >= len(past))
        raw = model.coef_[0] / spread
        slopes = torch.from_numpy(np.append(raw, -raw @ inputs.mean(axis=0, dtype=float)))
        weights = Weighted.weigh(scorer.encode(dataset.inputs[held.rows]), slopes)
        return Weighted(held.positions, held.sizes, weights, slopes), void


class LabelShift(Unsplit):
    """Each row and each candidate class weighs by how much commoner that class is among the test rows.

    After Podkopaev and Ramdas 2021. The shares are estimated from the confusion matrix and the test predictions.
    """

    voids = "the shift in the classes' shares is estimated"

    def rule(self, trained: Trained, group: str) -> tuple[Rule, Certificate]:
        score, risk = trained.predictor.score, trained.predictor.risk
        if not isinstance(score, Sets) or score.multilabel:
            raise InputError(
                "calibration=label_shift is for sets of classes. risk=among_failing already holds however often rows "
                "fail; for other shifts use calibration=weighted."
            )
        held, new, classes = trained.held_in(group), _test_rows(trained), len(trained.dataset.classes or ())
        new = new[trained.in_group(new, group)]
        if not (len(held) and len(new)):
            return Fixed.infinite(), Certificate.void(risk, "")
        drawn = conformal.draw_labels(held.sizes, 1, trained.rng)
        labels, sizes = held.targets.gather(1, drawn)[:, 0], held.sizes.sum(1)
        said, said_new = (trained.outputs(rows).mean(0).argmax(0) for rows in (held.rows, new))
        weights = conformal.label_shift_weights(said, labels, said_new, classes)
        positions = held.positions[0, 0].gather(1, drawn)[:, 0]
        margins = conformal.step_threshold(
            positions, sizes, risk.alpha, weights=weights[labels], test_weights=weights
        )
        return Fixed(margins[None]), Certificate.void(risk, "")


class Adaptive(OneStep):
    """In time order, the level moves by `gamma` after each result (Gibbs and Candes 2021)."""

    voids = "this model keeps the margin of the latest test row, and adapts no further"

    gamma: PositiveFloat
    column: str | None  # that gives the time

    def calibrate(self, trained: Trained) -> Predictor:
        _test_rows(trained)
        return super().calibrate(trained)

    def test(self, predictor: Predictor, trained: Trained, rows: np.ndarray) -> tuple[Predictor, Any]:
        dataset, risk, score = trained.dataset, predictor.risk, predictor.score
        outputs, draws = trained.outputs(rows), predictor.draws(dataset.inputs[rows])
        if isinstance(score, Sets):  # the very scores that decide the sets
            truth = torch.from_numpy(dataset.targets[rows])
            labels = truth[:, None] if truth.ndim == 1 else conformal.draw_labels(truth, 1, trained.rng)
            new = score.of_classes(predictor.one_copy(outputs, draws), draws).gather(1, labels).T[None]
            counted = np.ones(len(rows), bool)
        else:
            steps = trained.steps(rows, outputs)
            new, counted = (
                torch.zeros(len(outputs), steps.positions.shape[1], len(rows)).double(),
                np.isin(rows, steps.rows),
            )
            new[..., np.searchsorted(rows, steps.rows)] = self.scores(trained, steps)
        order = np.argsort(dataset.times(self.column)[rows], kind="stable")
        margins, rules, updates = torch.full_like(new, math.inf), dict(predictor.rules), []
        for group in predictor.rules:
            own = order[trained.in_group(rows[order], group)]
            if len(own):
                past = self.scores(trained, trained.held_in(group)).flatten(0, 1)
                each = [
                    conformal.adaptive_thresholds(known, later, risk.alpha, self.gamma, counted[own])
                    for known, later in zip(
                        past, new.flatten(0, 1)[:, own].clamp(min=-1e300, max=1e300), strict=True
                    )
                ]
                margins[..., own] = floored(torch.stack(each).view(*new.shape[:2], -1), risk)
                rules[group] = Fixed(margins[..., own[-1]].clone())
                updates.append(int(counted[own].sum()))
        # A case is decided at once: its later rows may not see the result of its first.
        _, first, case = np.unique(dataset.cases[rows], return_index=True, return_inverse=True)
        margins = margins[..., first[case]]
        gap = conformal.adaptive_bound(risk.alpha, self.gamma, min(updates, default=0))
        text = (
            f"Under any drift, {risk.what} over the test rows is at most alpha + {min(gap, 1):.3f}, after "
            f"{min(updates, default=0):,} updates. The saved model keeps its latest margin, and guarantees nothing."
        )
        certificate = Certificate.stating(risk, text, any_drift=True, count=min(updates, default=0))
        if score.voids:
            certificate = Certificate.void(risk, score.voids)
        elif dataset.targets.ndim == 2 and not risk.of_skips:
            certificate = certificate.saying(
                "That counts one measurement or label of each row, drawn at random."
            )
        adapted = replace(predictor, rules=rules, certificate=certificate)
        return adapted, predictor.assess(dataset.inputs[rows], margins=margins)


def _test_rows(trained: Trained) -> np.ndarray:
    if not len(trained.fold.test):
        raise InputError(
            "This calibration adapts to the test rows, and refit=true leaves none. Drop one of the two."
        )
    return trained.fold.test
