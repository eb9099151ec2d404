"""What `fit` tries beside its own rule, for the report: later plans, plain limits, and other options."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskfit.clinic.bounds import Policy
from riskfit.clinic.cohort import Cohort
from riskfit.clinic.cutoffs import Cutoffs, Draws, draws_of, with_bounds
from riskfit.conformal import Guarantee, allowed_misses
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold, KFold
from riskfit.errors import InputError
from riskfit.experiment.pipeline import study
from riskfit.experiment.settings import Settings
from riskfit.metrics.intervals import IntervalEvaluation
from riskfit.models.risks import Risk
from riskfit.reports.study import Study
from riskfit.tables.table import normal_name

_LEAST_EARLIER = 40  # passing plans, for a model of the earlier plans
_ALPHAS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_RATES = (1, 2, 5, 10, 20)
_MOST_RANKED = 2000  # training rows that choose the best feature


class _ThenLatest(KFold):
    """One more fold, so that its model trains together with the others."""

    latest: Fold

    def folds(self, dataset: Dataset, rows: np.ndarray, seed: int) -> list[Fold]:
        return [*super().folds(dataset, rows, seed), replace(self.latest, repeat=self.repeats)]


def _latest_fold(cohort: Cohort) -> Fold | None:
    """The latest fifth of the unbiased plans, by date or else by row, and the plans before them."""
    dates = cohort.dates
    times = np.arange(len(cohort)) if dates is None else np.where(np.isnat(dates), np.nan, dates.astype(int))
    if not len(known := np.sort(times[cohort.eligible & ~np.isnan(times)])):
        return None
    first = known[int(0.8 * len(known))]
    test = np.isin(cohort.cases, cohort.cases[times >= first])
    train = (times < first) & ~np.isin(cohort.units, cohort.units[test])
    passing = np.setdiff1d(cohort.units[train], cohort.units[cohort.failing])
    return Fold(np.flatnonzero(train), np.flatnonzero(test)) if len(passing) >= _LEAST_EARLIER else None


def study_with_latest(cohort: Cohort, settings: Settings) -> tuple[Study, pd.DataFrame | None]:
    """The cross-validation with its refitted predictor, and the latest plans as an earlier model judged them."""
    latest = _latest_fold(cohort)
    split = _ThenLatest(**dict(settings.split), latest=latest) if latest else settings.split
    found = study(cohort, settings.model_copy(update={"refit": True, "split": split}))
    if latest is None:
        return found, None
    whole, tests = found.evaluation, found.evaluation.tests
    crossed = replace(whole, tests=tests[:-1])
    return replace(found, evaluation=crossed, metrics=crossed.figures), replace(
        whole, tests=tests[-1:]
    ).tested


@dataclass(frozen=True)
class Replay:
    """The same folds and the same rule, at another level or on another score. Nothing is trained again."""

    evaluation: IntervalEvaluation
    cutoffs: Cutoffs

    def _saved(self, risk: Risk, scored: list[tuple[Draws, np.ndarray]]) -> float:
        """`scored` has each fold's draws, and its test rows' scores."""
        dataset, skipped = self.evaluation.dataset, []
        for test, (draws, scores) in zip(self.evaluation.tests, scored, strict=True):
            margins = {name: float(own) for name, own in self.cutoffs.margins_of(draws, risk)[0].items()}
            groups = [""] * len(scores) if dataset.groups is None else dataset.groups[test.rows]
            clears = scores - risk.threshold > np.array([margins[name] for name in groups])
            cases = np.unique(dataset.cases[test.rows], return_inverse=True)[1]
            skipped.append(np.bincount(cases, ~clears | dataset.withheld[test.rows]) == 0)
        return float(np.concatenate(skipped).mean())

    def _draws(self, fold: Fold, outputs: Tensor) -> Draws:
        return draws_of(self.evaluation.dataset, fold, outputs, self.evaluation.risk)

    def tradeoff(self, failing: int) -> pd.DataFrame:
        """For each alpha that so many failing plans certify: its bound, and the share saved."""
        risk, rows = self.evaluation.risk, []
        scored = [
            (
                self._draws(test.fold, test.certificate.outputs),  # type: ignore[attr-defined]
                np.where(test.prediction.doubted, -np.inf, test.prediction.predicted),
            )
            for test in self.evaluation.tests
        ]
        for alpha in sorted({*_ALPHAS, risk.alpha}):
            if (misses := allowed_misses(failing, alpha, risk.confidence)) >= 0:
                law, saved = (
                    Guarantee(failing, misses),
                    self._saved(risk.model_copy(update={"alpha": alpha}), scored),
                )
                rows.append((alpha, law.miss_bound, law.upper_limit(), saved))
        return pd.DataFrame(rows, columns=["alpha", "miss_bound", "upper_limit", "saved"])

    def plain_limits(self) -> dict[str, float]:
        """The share saved by an upper limit on MU, and by a limit on the feature that training rows find best."""
        cohort, found = self.evaluation.dataset, {}
        assert isinstance(cohort, Cohort)
        names, folds = cohort.inputs.numeric, [test.fold for test in self.evaluation.tests]
        for column, name in enumerate(names):
            if normal_name(name).replace(" ", "") in ("mu", "totalmu", "monitorunits"):
                found[f"A limit on {name}"] = self._limit([(column, -1)] * len(folds))
        if names:
            chosen = [self._best(fold.train[:: 1 + len(fold.train) // _MOST_RANKED]) for fold in folds]
            columns = pd.Series([column for column, _ in chosen])
            usual = f"{'mostly ' * (columns.nunique() > 1)}{names[columns.mode()[0]]}"
            found[f"A limit on the best single feature ({usual})"] = self._limit(chosen)
        return found

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Of the numeric features and then the result, from -1/2 to 1/2."""
        dataset = self.evaluation.dataset
        assert isinstance(dataset, Cohort)
        return pd.DataFrame(np.c_[dataset.inputs.numbers, dataset.targets]).rank(pct=True).to_numpy() - 0.5

    def _best(self, rows: np.ndarray) -> tuple[int, int]:
        ranks = np.nan_to_num(self._ranks[rows])
        ranks -= ranks.mean(0)
        agreement = ranks[:, -1] @ ranks[:, :-1] / (np.linalg.norm(ranks[:, :-1], axis=0) + 1e-9)
        return (column := int(np.abs(agreement).argmax())), 1 if agreement[column] > 0 else -1

    def _limit(self, chosen: list[tuple[int, int]]) -> float:
        """Each fold's feature and sign. Its rank serves as a score above the threshold; a blank never skips."""
        risk, scored = self.evaluation.risk, []
        for test, (column, sign) in zip(self.evaluation.tests, chosen, strict=True):
            scores = risk.threshold + np.nan_to_num(1 + sign * self._ranks[:, column])
            outputs = torch.from_numpy(scores[test.fold.calibration])[None, None]
            scored.append((self._draws(test.fold, outputs), scores[test.rows]))
        return self._saved(risk, scored)


def other_routes(
    cohort: Cohort, settings: Settings, policy: Policy, machines: np.ndarray | None
) -> Iterator[tuple[str, str, float]]:
    """For a table that cannot certify alpha: an option that gives a bound, what it bounds, and the share saved."""

    def saved(cohort: Cohort, settings: Settings, policy: Policy) -> float:
        try:
            return study(*with_bounds(cohort, settings, policy, machines)).metrics["reduction"]
        except InputError:  # too few plans are left to train on
            return 0

    def enough(rows: np.ndarray, level: float) -> bool:
        return allowed_misses(len(np.unique(cohort.units[rows])), level, settings.confidence) >= 0

    if rate := next((rate for rate in _RATES if enough(cohort.eligible, rate / 1000)), None):
        share = saved(cohort, settings, policy.model_copy(update={"missed_per_1000": rate}))
        yield f"--missed-per-1000 {rate}", f"at most {rate} in 1,000 of all plans fail and are skipped", share
    limits = (half / 2 for half in range(int(2 * cohort.threshold) + 1, 200))
    limit = next((t for t in limits if enough(cohort.eligible & (cohort.targets < t), settings.alpha)), None)
    if limit and not enough(cohort.eligible & cohort.failing, settings.alpha):
        share = saved(
            replace(cohort, threshold=limit, excess=limit - cohort.targets),
            settings.model_copy(update={"threshold": limit}),
            policy.model_copy(update={"missed_per_1000": None}),
        )
        yield f"--threshold {limit:g}", f"alpha then bounds the misses among plans below {limit:g}", share
