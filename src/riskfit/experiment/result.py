"""What a pipeline hands back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from riskfit.metrics.resampling import Scores
    from riskfit.models.predictor import Predictor


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float | bool | None]  # flat; NaN or None where undefined
    predictions: pd.DataFrame  # the only part that may hold row identifiers
    curves: dict[str, list[float]]  # of the first model, one value an epoch
    summary: str  # for the terminal: a short table, and what is and is not guaranteed
    report: str  # one self-contained HTML page
    fingerprint: str  # of the data
    simulated: bool
    predictor: "Predictor | None" = None  # the first fold's, or the one that was fitted again
    scores: "Scores | None" = None  # without them, a comparison has no interval for this run
