"""Simulated files with which to try the clinic's commands."""

import numpy as np
import pandas as pd

from riskfit.data.clinic import Clinic
from riskfit.data.cohort import SIMULATED_ID

_FILES = {  # plans, first day, last day
    "history.csv": (700, "2025-01-02", "2025-12-31"),
    "today.csv": (12, "2026-01-05", "2026-01-05"),
    "since.csv": (240, "2026-01-06", "2026-04-30"),
}


def example_tables() -> dict[str, pd.DataFrame]:
    """A year of measured plans, one day's new plans, and the plans measured in the months after."""
    rng, clinic = np.random.default_rng(0), Clinic(failure_rate=0.05)
    tables, numbered = {}, 0
    for name, (count, first, last) in _FILES.items():
        labels = {
            "id": [f"{SIMULATED_ID}{numbered + number:04}" for number in range(1, count + 1)],
            "date": pd.date_range(first, last, periods=count).strftime("%Y-%m-%d"),
            "site": rng.choice(
                ["prostate", "head and neck", "lung", "brain SRS"], count, p=[0.4, 0.3, 0.22, 0.08]
            ),
        }
        tables[name] = pd.DataFrame(labels).join(clinic.plans(count, rng))
        numbered += count
    del tables["today.csv"]["gpr"]
    return tables
