"""Calibration: from held-out rows to a rule, and to the guarantee that this very rule has."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from riskfit import conformal
from riskfit.component import Component
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.errors import InputError
from riskfit.models.beyond_rank import among_skipped, by_ecdf, corrects_by_ecdf
from riskfit.models.calibration_set import CalibrationSet
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.models.risks import AmongSkipped, Risk
from riskfit.models.rules import Fixed, Rule, floored
from riskfit.models.scores import Interval, Sets
from riskfit.models.trained import Trained

log = logging.getLogger(__name__)


class Calibrator(Component):
    """Split conformal calibration: the rank rule on held-out rows, for each group and, if asked, each class.

    A calibrator of your own supplies `margins`. It keeps the guarantee only where they are at least the rank
    rule's, which is checked on every fold.

    Args:
        lenient: with too few rows for alpha, take the largest score, which bounds the risk by 1 / (n + 1). No
            group then takes less than the pooled margin.
    """

    voids: ClassVar[str | None] = None  # why this calibrator's rule proves nothing
    unused: ClassVar[tuple[str, ...]] = ()  # settings that it has no use for

    lenient: bool = False

    def margins(self, held: CalibrationSet, risk: Risk) -> Tensor:
        """(members, sides), from the calibration rows of one group or class."""
        return held.margins(risk, self.lenient)

    def parts(self, dataset: Dataset, fold: Fold, divided: Fold, rng: np.random.Generator) -> list[Fold]:
        """The rows that train and calibrate each model. `divided` is the method's own partition of `fold`."""
        return [divided]

    def calibrate(self, trained: Trained) -> Predictor:
        """The predictor with its rules and its certificate."""
        dataset, predictor = trained.dataset, trained.predictor
        names = (
            [""]
            if dataset.groups is None
            else sorted(set(dataset.groups[np.r_[trained.fold.train, trained.fold.calibration]]))
        )
        found = {name: self.rule(trained, name) for name in names}
        certificate = found[""][1] if dataset.groups is None else self._by_group(trained, found)
        by_unit = not predictor.risk.of_skips or isinstance(predictor.risk, AmongSkipped)
        if certificate.bound and by_unit and _shares_units(trained):
            certificate = certificate.saying("Rows that go together count as one, however many they are.")
        if isinstance(predictor.score, Sets) and certificate.bound and not corrects_by_ecdf(trained):
            certificate = _of_sets(certificate, predictor.score, dataset)
        if why := self.voids or predictor.score.voids or trained.leak:
            certificate = Certificate.void(predictor.risk, why)
        outputs = torch.cat([own.flatten() for own in trained.held_outputs])
        slack = 0.0
        if isinstance(predictor.score, Interval) and len(outputs):
            spread = max(
                predictor.scorer.scale if predictor.scorer.center else 0, float(outputs.max() - outputs.min())
            )
            size = max(float(outputs.abs().max()), abs(predictor.risk.threshold or 0))
            slack = predictor.scorer.model.rounding * spread + 8 * math.ulp(size)
        rules = {name: rule for name, (rule, _) in found.items()}
        return replace(predictor, rules=rules, certificate=certificate, slack=slack)

    def test(self, predictor: Predictor, trained: Trained, rows: np.ndarray) -> tuple[Predictor, Any]:
        """The predictor as testing leaves it, and its predictions."""
        groups = trained.dataset.groups
        return predictor, predictor.assess(
            trained.dataset.inputs[rows], None if groups is None else groups[rows]
        )

    def rule(self, trained: Trained, group: str) -> tuple[Rule, Certificate]:
        risk, score = trained.predictor.risk, trained.predictor.score
        if corrects_by_ecdf(trained):
            return by_ecdf(trained, group)
        if isinstance(risk, AmongSkipped):
            return among_skipped(trained, group)
        held = trained.held_in(group)
        if isinstance(score, Sets) and score.per_class:
            labels = held.targets[:, 0].numpy()
            each = [self._checked(held[labels == k], risk) for k in range(len(trained.dataset.classes or ()))]
            found = [(Fixed(margins), certificate) for margins, certificate in each]
            return Fixed(torch.cat([margins for margins, _ in each], 1)), _weakest(found, "classes")
        margins, certificate = self._checked(held, risk)
        if self.lenient and trained.dataset.groups is not None:
            pooled = self._checked(trained.pooled, risk)[0]
            margins = margins.maximum(pooled) if len(held) else pooled
        elif self.lenient and not len(held) and len(rows := trained.fold.calibration):
            # No failing row calibrates, so the largest residual serves.
            steps = score.steps(
                trained.held_outputs[0], torch.from_numpy(trained.dataset.targets[rows]), trained.rng
            )
            margins = floored(steps.positions.masked_fill(steps.shares == 0, -math.inf).amax((2, 3)), risk)
        if not len(held) and margins.isfinite().any():  # a borrowed margin proves nothing
            certificate = Certificate.stating(risk, "")
        return Fixed(margins), certificate

    def _checked(self, held: CalibrationSet, risk: Risk) -> tuple[Tensor, Certificate]:
        """Margins, and their guarantee.

        The rank rule's own margins have it, and so have any that are no lower, since a loss never rises with
        the margin. Nothing else about `self.margins` is taken on trust.
        """
        proven = floored(held.margins(risk, self.lenient), risk)
        margins = (
            proven if type(self).margins is Calibrator.margins else floored(self.margins(held, risk), risk)
        )
        if self.lenient:
            warn_if_lenient(risk, held.count)
        if not (margins >= proven).all():
            return margins, Certificate.void(risk, "this calibrator's margin is below the rank rule's")
        return margins, Certificate.of_rank(risk, held.count, held.misses(risk, self.lenient))

    def _by_group(self, trained: Trained, found: dict[str, tuple[Rule, Certificate]]) -> Certificate:
        """A bound within every group is one overall. So is the pooled margin's, where no group takes less."""
        risk, by = trained.predictor.risk, trained.predictor.by
        groups = {name: certificate for name, (_, certificate) in found.items()}
        overall = _weakest(list(found.values()), f"values of {by}")
        text = (
            f"That holds for each value of {by}{' by itself' * bool(risk.confidence)}."
            if overall.bound
            else ""
        )
        pools = self.lenient and _has_one_rank(trained)
        if pools and not any(each.is_void for each in groups.values()):
            overall = self._checked(trained.pooled, risk)[1]
            loosest = max(each.bound or 1 for each in groups.values())
            text = (
                f"Within one value of {by} the bound is up to {math.ceil(round(1000 * loosest, 6)) / 1000:g}."
            )
        needs_shortfall = not (overall.certified or overall.text)
        return (overall if needs_shortfall else overall.saying(text)).model_copy(update={"groups": groups})


class Uncalibrated(Calibrator):
    """Decide on the prediction itself."""

    voids = "this method is not calibrated"
    unused = ("alpha", "confidence", "by", "risk", "method.calibrator")

    def rule(self, trained: Trained, group: str) -> tuple[Rule, Certificate]:
        return Fixed(torch.zeros(1, 1).double()), Certificate.void(trained.predictor.risk, "")


class TrainingMean(Calibrator):
    """The mean of the margins that the calibration rows gave at every minibatch, as in He et al."""

    voids = "the networks were trained on the margin of their calibration rows"
    unused = ("by", "method.watch", "method.calibrator.lenient")

    def rule(self, trained: Trained, group: str) -> tuple[Rule, Certificate]:
        if trained.mean_margins is None:
            raise InputError(
                "This calibrator needs an objective with a calibration step. Use calibration=split."
            )
        if trained.predictor.risk.of_skips:
            warn_if_lenient(trained.predictor.risk, trained.held.count)
        return Fixed(trained.mean_margins), Certificate.void(trained.predictor.risk, "")


def warn_if_lenient(risk: Risk, count: int) -> None:
    if count < risk.needed:
        log.warning(
            "warning: alpha=%g takes %d %scalibration rows, and some fold has fewer. Its margin is then the largest "
            "score, which no smaller alpha changes.",
            risk.alpha,
            risk.needed,
            "failing " * risk.among_failing,
        )


def _weakest(found: Sequence[tuple[Rule, Certificate]], kinds: str) -> Certificate:
    """Of groups or classes. One with an infinite margin loses nothing, so it cannot be the weakest."""
    finite = [each for rule, each in found if not isinstance(rule, Fixed) or rule.values.isfinite().any()]
    weakest, few = Certificate.weakest(finite or [each for _, each in found]), len(found) - len(finite)
    if not (finite and few and weakest.bound and (weakest.certified or weakest.text)):
        return weakest
    return weakest.saying(
        f"For {few} of the {len(found)} {kinds} too few rows calibrate, so their margin is infinite."
    )


def _has_one_rank(trained: Trained) -> bool:
    """Whether each group's margin is one rank of its rows, which the pooled margin can then be a floor to."""
    score, risk = trained.predictor.score, trained.predictor.risk
    by_class = isinstance(score, Sets) and score.per_class
    return not (by_class or isinstance(risk, AmongSkipped) or corrects_by_ecdf(trained))


def _shares_units(trained: Trained) -> bool:
    dataset, rows = trained.dataset, np.concatenate([part.calibration for part in trained.parts])
    return len(np.unique(dataset.units[rows])) < len(np.unique(dataset.cases[rows]))


def _of_sets(certificate: Certificate, score: Sets, dataset: Dataset) -> Certificate:
    """Say which coverage it is."""
    text, voted = certificate.text, isinstance(score.ambiguity, conformal.Voted)
    if ambiguous := dataset.targets.ndim == 2 and not score.multilabel:
        text += (
            " That is of the voted label: aggregated coverage is not guaranteed."
            if voted
            else " That is aggregated coverage."
        )
    text += (
        " That holds for each class too."
        if score.per_class
        else " Nothing is guaranteed for one class or example."
    )
    return certificate.model_copy(update={"text": text} | ({"bound": None} if ambiguous and voted else {}))
