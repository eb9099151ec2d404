"""Score intervals, and the decisions that follow from them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from riskfit.metrics.evaluation import Evaluation, Tested, mean_and_sd
from riskfit.metrics.figures import covered, decision_figures, retrospective_figures
from riskfit.models.risks import AmongSkipped

_WIDTH_BANDS = 5


@dataclass(frozen=True)
class IntervalEvaluation(Evaluation):
    gives_interval: bool = True

    @cached_property
    def tested(self) -> pd.DataFrame:
        """A line for each tested case and repeat. A case of several rows counts by the worst of each column."""
        dataset, sign = self.dataset, self.risk.sign
        frame = pd.concat(map(self._lines, self.tests), ignore_index=True)
        if dataset.cases.max() + 1 < len(dataset):
            numbers = ["measured", "predicted", "lower", "upper", "score", "cutoff"]
            frame[numbers] *= sign
            frame = frame.groupby(["repeat", "case"]).min().reset_index()
            frame[numbers] *= sign
        frame = frame.sort_values(["repeat", "case"], ignore_index=True)
        rows = frame["row"].to_numpy()
        targets = dataset.targets[rows] if dataset.targets.ndim == 2 else frame[["measured"]].to_numpy()
        inside = covered(
            *(
                torch.tensor(part)
                for part in (frame[["lower"]].to_numpy(), frame[["upper"]].to_numpy(), targets)
            )
        )
        frame = frame.assign(id=dataset.ids[rows], failing=dataset.failing[rows])
        frame = frame.assign(
            covered=inside.sum(1).numpy() / np.isfinite(targets).sum(1), width=frame["upper"] - frame["lower"]
        )
        return frame if dataset.groups is None else frame.assign(group=dataset.groups[rows])

    def _lines(self, test: Tested) -> pd.DataFrame:
        dataset, rows, found, sign = self.dataset, test.rows, test.prediction, self.risk.sign
        free = ~found.doubted & ~dataset.withheld[rows]
        # The end that faces the threshold, moved so that it is the prediction where all members share a margin.
        finite = np.isfinite(found.margin)
        moved = (found.lower if sign > 0 else found.upper) + sign * np.where(finite, found.margin, 0)
        return pd.DataFrame(
            {
                "repeat": test.fold.repeat,
                "case": dataset.cases[rows],
                "row": rows,
                "measured": np.nanmean(
                    dataset.targets[rows].reshape(len(rows), dataset.targets[:1].size), axis=1
                ),
                "predicted": found.predicted,
                "lower": found.lower,
                "upper": found.upper,
                "score": np.where(finite, moved, found.predicted),
                "cutoff": (self.risk.threshold or 0) + sign * found.margin,
                "free": free,  # of any rule that overrides the score
                "skipped": found.clears & free,
            }
        )

    @cached_property
    def figures(self) -> dict[str, float]:
        """Counts are pooled over the folds of a repeat; these are the mean and sd over repeats."""
        return mean_and_sd(
            pd.DataFrame(self._figures_of(lines) for _, lines in self.tested.groupby("repeat"))
        )

    def _figures_of(self, lines: pd.DataFrame) -> dict[str, float]:
        intervals = {"coverage": lines["covered"].mean(), "width": lines["width"].mean()}
        intervals["worst_width_coverage"] = self.by_width(lines)["coverage"].min()
        groups = self.breakdown(lines, lines["group"]) if "group" in lines else None
        figures = {}
        if groups is not None:
            intervals["worst_group_coverage"] = groups["coverage"].min()
        if self.risk.threshold is not None:
            skipped, failing = (torch.tensor(lines[name].to_numpy()) for name in ("skipped", "failing"))
            safety = torch.tensor((lines["lower"] if self.risk.sign > 0 else -lines["upper"]).to_numpy())
            figures = decision_figures(skipped, failing) | retrospective_figures(safety, failing)
            intervals["coverage_failing"] = lines["covered"][lines["failing"]].mean()
            if groups is not None:
                figures["worst_group_sensitivity"] = groups["sensitivity"].min()
        figures |= intervals if self.gives_interval else dict.fromkeys(intervals, math.nan)
        with np.errstate(over="ignore"):
            return figures | {
                "mse": ((lines["predicted"] - lines["measured"]) ** 2).mean(),
                "mean_loss": self._mean_loss(lines),
            }

    def _mean_loss(self, lines: pd.DataFrame) -> float:
        """The run's own risk, as it came out."""
        risk = self.risk
        if not risk.of_skips:
            return (
                (
                    risk.loss(torch.tensor(lines["measured"].to_numpy())).numpy() * (1 - lines["covered"])
                ).mean()
                if self.gives_interval
                else math.nan
            )
        assert risk.threshold is not None
        excess = (
            pd.Series(self.dataset.excess)
            .groupby(self.dataset.cases)
            .transform("max")
            .to_numpy()[lines["row"]]
        )
        losses = risk.loss(torch.tensor(risk.threshold - risk.sign * excess)).numpy() * lines["skipped"]
        counted = (
            lines["skipped"]
            if isinstance(risk, AmongSkipped)
            else lines["failing"] | (not risk.among_failing)
        )
        return losses[counted].mean()

    def breakdown(self, lines: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
        """The figures for each label. Counts are means over the repeats."""
        measured = (~lines["skipped"]).where(lines["failing"]).astype(float)
        spared = lines["skipped"].where(~lines["failing"]).astype(float)
        grouped = lines.assign(sensitivity=measured, specificity=spared, coverage=lines["covered"]).groupby(
            labels, observed=True
        )
        counts = (
            pd.DataFrame({"rows": grouped.size(), "failing": grouped["failing"].sum()})
            / lines["repeat"].nunique()
        )
        return counts.join(grouped[["coverage", "width", "sensitivity", "specificity"]].mean())

    def by_width(self, lines: pd.DataFrame) -> pd.DataFrame:
        """By fifths of the rows, from the narrowest intervals to the widest. Equal widths share a band."""
        places = lines["width"].astype("float32").rank(method="max", pct=True)
        return self.breakdown(lines, np.ceil(_WIDTH_BANDS * places))

    def outcomes(self) -> pd.DataFrame:
        lines = self.tested
        failing, skipped = lines["failing"], lines["skipped"].astype(float)
        found: dict[str, pd.Series] = {}
        if self.risk.threshold is not None:
            found |= {"sensitivity": (1 - skipped).where(failing), "specificity": skipped.mask(failing)}
            found["reduction"] = skipped
        if self.gives_interval:
            found |= {"coverage": lines["covered"], "coverage_failing": lines["covered"].where(failing)}
            found["width"] = lines["width"]
        errors = (lines["predicted"] - lines["measured"]) ** 2
        return lines[["repeat", "row"]].assign(member=0, **found, mse=errors)

    def predictions(self) -> pd.DataFrame:
        frame = self.tested[["repeat", "id", "measured", "predicted", "lower", "upper"]]
        if self.risk.threshold is None:
            return frame
        return frame.assign(decision=np.where(self.tested["skipped"], "skip", "measure"))
