"""What the folds of a run predicted for their test rows, and the figures that follow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.models.certificate import Certificate
from riskfit.models.risks import Risk


@dataclass(frozen=True)
class Tested:
    fold: Fold
    rows: np.ndarray  # its test rows that are a fair sample
    prediction: Any  # their `Intervals` or `ClassSets`
    certificate: Certificate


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


def mean_and_sd(trials: pd.DataFrame, across: pd.DataFrame | None = None) -> dict[str, float]:
    with np.errstate(invalid="ignore", over="ignore"):  # widths may be infinite
        spread = (trials if across is None else across).std().add_suffix("_sd")
    return {str(name): float(value) for name, value in pd.concat([trials.mean(), spread]).items()}
