"""Simulated files with which to try the clinic's commands."""

from datetime import timedelta

import numpy as np
import pandas as pd

from riskfit.clinic import clock
from riskfit.clinic.cohort import SIMULATED_ID
from riskfit.clinic.simulation import Clinic

_PERIODS = [(700, 405, 41), (12, 0, 0), (228, 40, 1)]  # plans, and how many days ago the first and last were


def example_tables() -> dict[str, pd.DataFrame]:
    """A year of measured plans, today's new plans, and the results since that year, today's among them."""
    rng, clinic = np.random.default_rng(0), Clinic(failure_rate=0.05)
    periods, numbered = [], 0
    for count, *ago in _PERIODS:
        first, last = (clock.today() - timedelta(days) for days in ago)
        labels = {
            "id": [f"{SIMULATED_ID}{numbered + number:04}" for number in range(1, count + 1)],
            "date": pd.date_range(first, last, periods=count).strftime("%Y-%m-%d"),
            "site": rng.choice(
                ["prostate", "head and neck", "lung", "brain SRS"], count, p=[0.4, 0.3, 0.22, 0.08]
            ),
        }
        periods.append(pd.DataFrame(labels).join(clinic.plans(count, rng)))
        numbered += count
    history, today, since = periods
    return {
        "history.csv": history,
        "today.csv": today.drop(columns="gpr"),
        "since.csv": pd.concat([since, today], ignore_index=True),
    }
