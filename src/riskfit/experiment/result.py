"""What a pipeline hands back."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float | bool | None]  # flat; NaN or None where undefined
    predictions: pd.DataFrame  # the only part that may hold row identifiers
    curves: dict[str, list[float]]  # one value per epoch
    summary: str  # for the terminal: a short table, and what is and is not guaranteed
    report: str  # one self-contained HTML page
    fingerprint: str  # of the data
    simulated: bool
