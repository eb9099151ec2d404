"""Score the folds of an interval method on their test plans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from riskfit.data.cohort import Cohort
from riskfit.data.splits import Fold
from riskfit.metrics.triage import decision_figures, interval_figures, retrospective_figures
from riskfit.models.predictor import Predictor


@dataclass(frozen=True)
class Evaluation:
    """`plans` has a line for each tested plan and repeat. A plan counts by the lowest of its rows."""

    plans: pd.DataFrame
    gives_interval: bool

    @classmethod
    def of(
        cls, cohort: Cohort, folds: Sequence[Fold], predictors: Sequence[Predictor], gives_interval: bool
    ) -> "Evaluation":
        frames = [_tested(cohort, fold, predictor) for fold, predictor in zip(folds, predictors, strict=True)]
        plans = pd.concat(frames).groupby(["repeat", "plan"]).min().reset_index()
        plans["id"] = cohort.ids[plans["row"]]
        plans["failing"] = plans["measured"] < cohort.threshold
        return cls(plans, gives_interval)

    @cached_property
    def figures(self) -> dict[str, float]:
        """Counts are pooled over the folds of a repeat; these are the mean and sd over repeats."""
        repeats = pd.DataFrame(self._figures_of(plans) for _, plans in self.plans.groupby("repeat"))
        with np.errstate(invalid="ignore"):  # widths may be infinite
            spread = repeats.std().add_suffix("_sd")
        return {str(name): float(value) for name, value in pd.concat([repeats.mean(), spread]).items()}

    def _figures_of(self, plans: pd.DataFrame) -> dict[str, float]:
        names = ("lower", "upper", "measured", "skipped", "failing")
        lower, upper, measured, skipped, failing = (torch.tensor(plans[name].to_numpy()) for name in names)
        intervals = interval_figures(lower, upper, measured, failing)
        return (
            decision_figures(skipped, failing)
            | (intervals if self.gives_interval else dict.fromkeys(intervals, math.nan))
            | retrospective_figures(lower, failing)
        )

    def predictions(self) -> pd.DataFrame:
        frame = self.plans[["repeat", "id", "measured", "predicted", "lower", "upper"]]
        return frame.assign(decision=np.where(self.plans["skipped"], "skip", "measure"))


def _tested(cohort: Cohort, fold: Fold, predictor: Predictor) -> pd.DataFrame:
    rows = fold.test[cohort.unbiased[fold.test]]
    found = predictor.assess(cohort.features[rows])
    free = ~found.doubted & ~cohort.always_measured[rows]
    # The lower end, moved so that it is the prediction itself where all members share one margin.
    margin = predictor.margins[:, 0].mean()
    return pd.DataFrame(
        {
            "repeat": fold.repeat,
            "plan": cohort.plans[rows],
            "row": rows,
            "measured": cohort.measured[rows],
            "predicted": found.predicted,
            "lower": found.lower,
            "upper": found.upper,
            "score": found.lower + margin if math.isfinite(margin) else found.predicted,
            "cutoff": predictor.threshold + margin,
            "free": free,  # of any rule that overrides the score
            "skipped": found.clears & free,
        }
    )
