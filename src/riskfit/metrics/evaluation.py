"""What the folds of a run predicted for their test rows, and the figures that follow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.metrics.resampling import Cutoff, Scores
from riskfit.models.certificate import Certificate
from riskfit.models.risks import Risk


@dataclass(frozen=True)
class Tested:
    fold: Fold
    rows: np.ndarray  # its test rows that are a fair sample
    prediction: Any  # their `Intervals` or `ClassSets`
    certificate: Certificate
    cutoffs: Sequence[Cutoff] = ()  # what a comparison needs to set its thresholds again


@dataclass(frozen=True)
class Evaluation(ABC):
    dataset: Dataset
    tests: Sequence[Tested]
    risk: Risk

    @property
    @abstractmethod
    def figures(self) -> dict[str, float]:
        """Flat, with NaN where one is undefined."""

    @abstractmethod
    def predictions(self) -> pd.DataFrame:
        """A line for each tested row and repeat."""

    def outcomes(self) -> pd.DataFrame | None:
        """Lines of `member`, `repeat` and `row`, and a column for each metric that is their mean but for NaN."""
        return None

    def scores(self, own_rule: bool) -> Scores | None:
        """What a comparison resamples."""
        if (lines := self.outcomes()) is None:
            return None
        trials, dataset = lines.groupby(["member", "repeat"]), self.dataset
        places = {key: place for place, key in enumerate(trials.size().index)}
        return Scores.of(
            {name: lines[name].to_numpy(float) for name in lines.columns.drop(["member", "repeat", "row"])},
            lines["row"].to_numpy(),
            trials.ngroup().to_numpy(),
            [
                (places[test.fold.member, test.fold.repeat], cut)
                for test in self.tests
                for cut in test.cutoffs
            ],
            dataset.units,
            (dataset.targets, dataset.failing),
            own_rule=own_rule,
            training_size=np.mean([len(test.fold.train) for test in self.tests]),
        )


def mean_and_sd(trials: pd.DataFrame, across: pd.DataFrame | None = None) -> dict[str, float]:
    with np.errstate(invalid="ignore", over="ignore"):  # widths may be infinite
        spread = (trials if across is None else across).std().add_suffix("_sd")
    return {str(name): float(value) for name, value in pd.concat([trials.mean(), spread]).items()}
