"""The tested plans of an `Evaluation`, cut in the ways that a QA committee asks about."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from riskfit.clinic.cohort import Cohort
from riskfit.conformal import Guarantee, allowed_misses
from riskfit.data.features import folded
from riskfit.models.predictor import Predictor

_MOST_EXPLAINED = 2000


def by(plans: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Counts for each label, as means over the repeats."""
    counts = plans[["failing", "skipped"]].assign(plans=1, missed=plans["failing"] & plans["skipped"])
    return counts.groupby(labels, observed=True).sum() / plans["repeat"].nunique()


def by_column(cohort: Cohort, plans: pd.DataFrame, column: str) -> pd.DataFrame:
    cells = pd.Series(cohort.text(column))
    spelled = cells.groupby(folded(cells.to_numpy(object))).transform("first").replace("", "(blank)")
    return by(plans, pd.Series(spelled.to_numpy()[plans["row"]], plans.index))


def severity(plans: pd.DataFrame, threshold: float, action_limit: float) -> pd.DataFrame:
    edges = sorted({action_limit, threshold - 2, threshold - 1, threshold})
    names = [f"below {edges[0]:g}", *(f"{low:g} to under {high:g}" for low, high in pairwise(edges))]
    return by(
        plans, pd.cut(plans["measured"][plans["failing"]], [-np.inf, *edges], right=False, labels=names)
    )[::-1]


def worst_missed(plans: pd.DataFrame) -> tuple[float, int] | None:
    """The lowest result among the missed plans, and in how many repeats that plan was missed."""
    missed = plans[plans["failing"] & plans["skipped"]].sort_values("measured")
    if missed.empty:
        return None
    return missed["measured"].iloc[0], int((missed["case"] == missed["case"].iloc[0]).sum())


def tradeoff(plans: pd.DataFrame, threshold: float, confidence: float | None) -> pd.DataFrame:
    """For each alpha: the share saved, had all the tested failing plans set the cut-off."""
    repeats = [repeat for _, repeat in plans.groupby("repeat")]
    failing = [np.sort(repeat["score"][repeat["failing"]])[::-1] for repeat in repeats]
    free = [repeat["score"].where(repeat["free"], -np.inf).to_numpy() for repeat in repeats]
    count = min(map(len, failing))
    rows = []
    for alpha in np.arange(1, 101) / 200:
        if (misses := allowed_misses(count, alpha, confidence)) >= 0:
            cutoffs = [max(scores[misses], threshold) for scores in failing]
            saved = np.mean([np.mean(scores > cutoff) for scores, cutoff in zip(free, cutoffs, strict=True)])
            guarantee = Guarantee(count, misses)
            rows.append((alpha, guarantee.miss_bound, guarantee.upper_limit(), saved))
    return pd.DataFrame(rows, columns=["alpha", "miss_bound", "upper_limit", "saved"])


def drivers(cohort: Cohort, predictor: Predictor) -> pd.DataFrame:
    """By feature: the mean size of its contribution to the score, and the score's slope in it (0 for a category)."""
    scorer = predictor.scorer
    inputs = scorer.encode(cohort.inputs[:: 1 + len(cohort.inputs) // _MOST_EXPLAINED])
    names, points, signs = scorer.contributions(inputs)
    slope = (points * signs).mean(axis=0) * np.isin(names, cohort.inputs.numeric)
    return pd.DataFrame({"size": np.abs(points).mean(axis=0), "slope": slope}, names).nlargest(12, "size")


@dataclass(frozen=True)
class Timeline:
    plans: pd.DataFrame  # with `when`
    column: str | None  # None where `when` is the row's place in the table

    @classmethod
    def of(cls, cohort: Cohort, plans: pd.DataFrame) -> "Timeline":
        dates = cohort.dates
        if dates is None or np.isnat(dates[plans["row"]]).all():
            return cls(plans.assign(when=plans["row"] + 1), None)
        return cls(plans.assign(when=dates[plans["row"]]).dropna(subset="when"), cohort.roles.date)

    def periods(self) -> pd.Series:
        """Up to four consecutive stretches with about as many plans each."""
        when = self.plans["when"]
        quarter = np.ceil(4 * when.rank(method="max", pct=True))
        form = "{:%Y-%m-%d} to {:%Y-%m-%d}" if self.column else "rows {} to {}"
        names = {key: form.format(part.min(), part.max()) for key, part in when.groupby(quarter)}
        return quarter.astype("category").cat.rename_categories(names)
