"""Calibration: from held-out rows to a rule, and to the guarantee that this very rule has."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from riskfit import conformal
from riskfit.component import Component
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.errors import InputError
from riskfit.models.calibration_set import CalibrationSet
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.models.risks import AmongSkipped, Risk
from riskfit.models.rules import Fixed, Rule, floored
from riskfit.models.scores import Interval, Sets

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """A fold after training: a predictor that has no rule yet, and the rows that each of its models may not see."""

    dataset: Dataset
    parts: Sequence[Fold]  # one for each of the predictor's scorers
    predictor: Predictor
    mean_margins: Tensor | None = None  # (members, 1), over the calibration steps of training

    @property
    def fold(self) -> Fold:
        return self.parts[0]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.fold.seed, 3])

    def outputs(self, rows: np.ndarray, model: int = 0) -> Tensor:
        scorer = self.predictor.scorers[model]
        return scorer.outputs(scorer.encode(self.dataset.inputs[rows]))

    def steps(self, rows: np.ndarray, outputs: Tensor) -> CalibrationSet:
        return CalibrationSet.of(
            self.dataset, rows, outputs, self.predictor.score, self.predictor.risk, self.rng
        )

    @cached_property
    def held_outputs(self) -> list[Tensor]:
        return [
            self.outputs(part.calibration if len(part.calibration) else part.train[:1], model)[
                ..., : len(part.calibration)
            ]
            for model, part in enumerate(self.parts)
        ]

    @cached_property
    def held(self) -> CalibrationSet:
        return self.steps(self.fold.calibration, self.held_outputs[0])

    def in_group(self, rows: np.ndarray, group: str) -> np.ndarray:
        return np.ones(len(rows), bool) if self.dataset.groups is None else self.dataset.groups[rows] == group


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
        if isinstance(predictor.score, Sets) and certificate.bound and not _corrects_by_ecdf(trained):
            certificate = _of_sets(certificate, predictor.score, dataset)
        if why := self.voids or predictor.score.voids or _overlap(trained):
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
        held = (
            trained.held[trained.in_group(trained.held.rows, group)]
            if not _corrects_by_ecdf(trained)
            else None
        )
        if held is None:
            return _by_ecdf(trained, group)
        if isinstance(risk, AmongSkipped):
            return _among_skipped(trained, held, group)
        if isinstance(score, Sets) and score.per_class:
            labels = held.targets[:, 0].numpy()
            each = [self._checked(held[labels == k], risk) for k in range(len(trained.dataset.classes or ()))]
            weakest = Certificate.weakest([certificate for _, certificate in each])
            return Fixed(torch.cat([margins for margins, _ in each], 1)), weakest
        margins, certificate = self._checked(held, risk)
        if self.lenient and trained.dataset.groups is not None:
            pooled = self._checked(_pooled(trained), risk)[0]
            margins = margins.maximum(pooled) if len(held) else pooled
        elif (
            self.lenient and not len(held) and len(rows := trained.fold.calibration)
        ):  # no failing row calibrates
            assert isinstance(score, Interval)
            margins = score.steps(
                trained.held_outputs[0], torch.from_numpy(trained.dataset.targets[rows]), trained.rng
            ).positions.amax((2, 3))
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
        # A group with an infinite margin loses nothing, so it cannot be the weakest.
        finite = [
            each
            for rule, each in found.values()
            if not isinstance(rule, Fixed) or rule.values.isfinite().any()
        ]
        overall = Certificate.weakest(finite or list(groups.values()))
        text = f"That holds for each value of {by}." if overall.bound else ""
        if self.lenient and all(each.bound or not each.text for each in groups.values()):
            overall = self._checked(_pooled(trained), risk)[1]
            loosest = max(each.bound or 1 for each in groups.values())
            text = (
                f"Within one value of {by} the bound is up to {math.ceil(round(1000 * loosest, 6)) / 1000:g}."
            )
        elif few := len(groups) - len(finite):
            text += (
                f" For {few} of its {len(groups)} values too few rows calibrate, so their margin is infinite."
            )
        needs_shortfall = not (overall.certified or overall.text)
        return overall.model_copy(
            update={"groups": groups, "text": "" if needs_shortfall else f"{overall.text} {text}".strip()}
        )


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


def _pooled(trained: Trained) -> CalibrationSet:
    return trained.held[~np.isin(trained.held.rows, trained.fold.spare)]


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


def _overlap(trained: Trained) -> str | None:
    units, eligible = trained.dataset.units, trained.dataset.eligible
    if any(np.isin(units[part.calibration], units[part.train]).any() for part in trained.parts):
        return "the model was trained on its calibration rows"
    return (
        None if all(eligible[part.calibration].all() for part in trained.parts) else "biased rows calibrate"
    )


def _among_skipped(trained: Trained, held: CalibrationSet, group: str) -> tuple[Rule, Certificate]:
    """Learn then Test, on margins that the training rows propose.

    This risk can rise with the margin, so the test must see the very rule that will be used: all members must
    clear a row, and a row that a guard doubts is not skipped.
    """
    dataset, predictor, risk = trained.dataset, trained.predictor, trained.predictor.risk
    assert risk.confidence is not None
    rows = trained.fold.calibration
    never = (
        predictor.assess(dataset.inputs[rows], margins=torch.zeros(1, 1, 1)).doubted | dataset.withheld[rows]
    )
    scores = held.positions.amin((0, 1, 3)).numpy().copy()
    scores[np.isin(dataset.cases[held.rows], dataset.cases[rows[never]])] = -math.inf
    once = np.unique(held.units, return_index=True)[1]
    # A model that was given has no training rows. Its own scores then propose the margins: given those, which
    # of the skipped rows fail is still independent from row to row.
    train = trained.fold.train[trained.in_group(trained.fold.train, group)]
    proposed = (
        trained.steps(train, trained.outputs(train)).positions.amin((0, 1, 3)).numpy()
        if len(train)
        else scores
    )
    margin = math.inf
    if len(once) >= risk.needed and np.isfinite(proposed).any():
        first = min(
            1, max(0.1, 2 * risk.needed / len(once))
        )  # the share skipped by the first margin that is tested
        margins = np.quantile(proposed[np.isfinite(proposed)], np.linspace(0, 1 - first, 200)).clip(min=0)
        failing = held.sizes[:, 0].numpy() > 0
        margin = float(
            conformal.skipped_threshold(
                scores[once], failing[once], np.unique(margins), risk.alpha, risk.confidence
            )
        )
    return Fixed(torch.tensor([[margin]]).double()), Certificate.of_rank(
        risk, len(once), held.misses(risk, False)
    )


def _corrects_by_ecdf(trained: Trained) -> bool:
    score = trained.predictor.score
    if (
        not isinstance(score, Sets)
        or score.multilabel
        or score.per_class
        or trained.dataset.targets.ndim == 1
    ):
        return False
    return isinstance(score.ambiguity, conformal.ApproximateECDF) and len(trained.held_outputs[0]) == 1


def _by_ecdf(trained: Trained, group: str) -> tuple[Rule, Certificate]:
    """Stutz et al.'s correction is no loss of steps: it splits the calibration rows once more."""
    score, risk = trained.predictor.score, trained.predictor.risk
    assert isinstance(score, Sets)
    own = trained.in_group(trained.fold.calibration, group)
    scores = score.of_classes(trained.held_outputs[0][0][:, own], trained.rng, calibrating=True)
    targets = torch.from_numpy(trained.dataset.targets[trained.fold.calibration[own]])
    margin = score.ambiguity.calibrate(scores, targets, risk.alpha, trained.rng).threshold
    bound = risk.alpha if isinstance(score.ambiguity, conformal.ECDF) else None
    return Fixed(margin.view(1, 1)), Certificate.stating(
        risk, score.ambiguity.promise(risk.alpha), count=int(own.sum()), bound=bound
    )
