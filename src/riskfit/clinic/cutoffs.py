"""How `riskfit fit` reserves plans and sets cut-offs: the rank rule on several sets, and the highest result.

Each set is a fair draw of the plans that its bound is about, and no model has seen it. A loss never rises with
the cut-off, so the highest cut-off has every one of the bounds. The sets must be kept apart: the plans reserved
for being below the action limit score lower than a machine's other failing plans, and would lower its cut-off.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskfit.clinic.bounds import LEAST_MEASURED, Bounds, Policy, Rank
from riskfit.clinic.cohort import Cohort
from riskfit.conformal import allowed_misses
from riskfit.conformal.rank import kth_smallest
from riskfit.data.dataset import Dataset
from riskfit.data.grouping import first_rows, lowest
from riskfit.data.partitions import ReserveFailing, holding_out
from riskfit.data.splits import Fold
from riskfit.experiment.settings import Settings
from riskfit.models.calibration_set import CalibrationSet
from riskfit.models.calibrators import Calibrator, Trained
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.models.risks import AllPlans, Risk
from riskfit.models.rules import Fixed, floored
from riskfit.models.scores import Interval

_LOWEST = 19  # results, of which a bound per 1,000 must catch all but one


@dataclass(frozen=True)
class Reserved(Fold):
    """`calibration` is the union of these draws."""

    draws: dict[str, np.ndarray] = field(default_factory=dict)  # pooled, machines, below_limit and lowest
    plans: int = 0  # the unbiased ones that they were drawn from


class Reserve(ReserveFailing):
    """Beside the pooled draw and each machine's: the plans below the action limit, and the lowest results."""

    action_limit: float
    every_failing: bool  # for a bound per 1,000

    def divide(self, dataset: Dataset, fold: Fold, needed: int | None, rng: np.random.Generator) -> Fold:
        rows, results = fold.train[dataset.eligible[fold.train]], lowest(dataset.targets, dataset.cases)
        divided = super().divide(dataset, fold, len(rows) if self.every_failing else needed, rng)
        bad = super().divide(dataset, Fold(rows[results[rows] < self.action_limit]), needed, rng)
        cases = rng.permutation(rows[first_rows(dataset.cases[rows])])  # ties are broken at random
        worst = cases[np.argsort(results[cases], kind="stable")[: _LOWEST * self.every_failing]]
        draws = {
            "pooled": np.setdiff1d(divided.calibration, divided.spare),
            "machines": divided.calibration,
            "below_limit": np.setdiff1d(bad.calibration, bad.spare),
            "lowest": rows[np.isin(dataset.cases[rows], dataset.cases[worst])],
        }
        divided = holding_out(dataset, divided, np.unique(np.concatenate(list(draws.values()))))
        divided = replace(divided, spare=np.setdiff1d(divided.calibration, draws["pooled"]))
        return Reserved(**vars(divided), draws=draws, plans=_count(dataset, rows))


class Calibrated(Certificate):
    """The pooled certificate, with the other bounds, and the outputs from which a report may set other cut-offs."""

    bounds: Bounds
    outputs: Tensor

    def pooled(self) -> Certificate:
        return Certificate(**{name: getattr(self, name) for name in Certificate.model_fields})


class Cutoffs(Calibrator):
    """A cut-off for each machine, and under "" the one that none is below.

    The counts are of the whole table, and say which bounds the saved model has. A model of cross-validation stands
    in for it with four fifths of the plans. Where those are too few for a bound, it lets none of them through.
    """

    policy: Policy
    failing: int
    below_limit: int
    plans: int
    measured: dict[str, int]

    def calibrate(self, trained: Trained) -> Predictor:
        assert not trained.leak  # the certificate below would not say so
        risk, outputs = trained.predictor.risk, trained.held_outputs[0]
        margins, pooled, bounds = self.margins_of(
            draws_of(trained.dataset, trained.fold, outputs, risk), risk
        )
        certificate = Certificate.of_rank(risk, pooled.count, pooled.misses if pooled.law else -1)
        return replace(
            super().calibrate(trained),
            rules={name: Fixed(margin) for name, margin in margins.items()},
            certificate=Calibrated(**dict(certificate), bounds=bounds, outputs=outputs),
        )

    def margins_of(self, draws: "Draws", risk: Risk) -> tuple[dict[str, Tensor], Rank, Bounds]:
        """The margins by machine, the rank among all failing plans, and the other ranks."""

        def ranked(held: CalibrationSet, stated: bool) -> tuple[Tensor, Rank]:
            if not (stated and len(held)):
                return torch.full((1, 1), -math.inf, dtype=torch.float64), Rank(count=held.count)
            return held.margins(risk, True), Rank(count=held.count, misses=held.misses(risk, True))

        def suffice(count: int) -> bool:
            return allowed_misses(count, risk.alpha, risk.confidence) >= 0

        margin, pooled = ranked(draws.sets["pooled"], suffice(self.failing))
        rate, overall = self.policy.rate, Rank()
        if rate is not None:
            margin, pooled, overall = self._per_1000(draws, risk, margin, pooled)
        if not (pooled if rate is None else overall).law:
            never = Fixed.infinite().values
            bounds = Bounds(policy=self.policy, all_plans=overall)
            return dict.fromkeys(["", *self.measured], never), Rank(count=pooled.count), bounds

        strict, below_limit = ranked(draws.sets["below_limit"], suffice(self.below_limit))
        margins, machines = {"": floored(margin.maximum(strict), risk)}, {}
        for name, count in self.measured.items():
            margins[name] = Fixed.infinite().values
            if count >= LEAST_MEASURED:
                own, machines[name] = ranked(draws.sets["machines"][draws.machines == name], True)
                margins[name] = margins[""].maximum(own)
        ranks = {"below_limit": below_limit, "all_plans": overall, "machines": machines}
        return margins, pooled, Bounds(policy=self.policy, measured=self.measured, **ranks)

    def _per_1000(
        self, draws: "Draws", risk: Risk, margin: Tensor, pooled: Rank
    ) -> tuple[Tensor, Rank, Rank]:
        """Eq. 7 of He et al., though the passing plans train.

        Take the N plans and a new one that fails. No failing plan trains, so the model is the same whichever of
        them is the new one, and at most m + 1 of them score above the (m + 1)-th highest of the others. So a new
        plan fails and is skipped with a chance of at most (m + 1) / (N + 1). N counts an ID once, while each of
        its failing rows uses up a miss: that holds whether the rows are beams, repeats or plans of one name.
        """
        rate, failing, worst = self.policy.rate, draws.sets["pooled"], draws.sets["lowest"]
        assert rate is not None
        if allowed_misses(self.plans, rate, risk.confidence) < 0:
            return margin, pooled, Rank(count=draws.plans)
        misses = max(allowed_misses(draws.plans, rate, risk.confidence), 0)
        for held, allowed in ((failing, misses), (worst, 1)):
            margin = margin.maximum(kth_smallest(held.positions[..., 0], len(held) - allowed))
        among_failing = Rank(count=pooled.count, misses=min(misses, pooled.misses) if pooled.law else misses)
        return margin, among_failing, Rank(count=draws.plans, misses=misses)


@dataclass(frozen=True)
class Draws:
    """A fold's draws, scored."""

    sets: dict[str, CalibrationSet]
    machines: np.ndarray  # of the entries of sets["machines"]
    plans: int


def draws_of(dataset: Dataset, fold: Fold, outputs: Tensor, risk: Risk) -> Draws:
    """From the (1, 1, rows) outputs on the fold's calibration rows."""
    assert isinstance(fold, Reserved)
    every = AllPlans(**risk.model_dump())  # which keeps the passing plans among the lowest results
    held = CalibrationSet.of(dataset, fold.calibration, outputs, Interval(), every, np.random.default_rng(0))
    sets = {name: held[np.isin(held.rows, rows)] for name, rows in fold.draws.items()}
    own = sets["machines"].rows
    return Draws(sets, own[:0] if dataset.groups is None else dataset.groups[own], fold.plans)


def with_bounds(
    cohort: Cohort, settings: Settings, policy: Policy, machines: np.ndarray | None
) -> tuple[Cohort, Settings]:
    """The cohort and settings with which the pipeline fits a clinic's rule. `machines` has each row's, or "".

    A plan on two machines, or on none, never skips and counts for no machine.
    """
    measured = {}
    if machines is not None:
        machines = sole_machines(machines, cohort.cases)
        groups = None if policy.pool_machines else machines
        cohort = replace(cohort, groups=groups, withheld=cohort.withheld | (machines == ""))
        if groups is not None:
            measured = pd.Series(cohort.plans).groupby(groups).nunique().drop("", errors="ignore").to_dict()
    limit, eligible = policy.limit(cohort.threshold), cohort.eligible
    partition = Reserve(
        **dict(settings.method.partition), action_limit=limit, every_failing=policy.rate is not None
    )
    calibrator = Cutoffs(
        policy=policy,
        failing=_count(cohort, eligible & cohort.failing),
        below_limit=_count(cohort, eligible & (cohort.targets < limit)),
        plans=_count(cohort, eligible),
        measured=measured,
    )
    method = settings.method.model_copy(update={"partition": partition, "calibrator": calibrator})
    by = None if cohort.groups is None else "machine"
    return cohort, settings.model_copy(update={"method": method, "by": by})


def sole_machines(names: np.ndarray, plans: np.ndarray) -> np.ndarray:
    """For each row: the machine that all the rows of its plan are on, or ""."""
    codes = pd.factorize(names)[0]
    return np.where(lowest(codes, plans) == -lowest(-codes, plans), names, "")


def _count(dataset: Dataset, rows: np.ndarray) -> int:
    return len(np.unique(dataset.units[rows]))
