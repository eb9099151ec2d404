"""The embedded dataset: a simulated cohort of the size and shape of the private one in He et al."""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt

from riskfit.component import Component
from riskfit.data.clinic import Clinic
from riskfit.data.cohort import SIMULATED_ID, Cohort
from riskfit.tables import Table, assign_roles

_PERIODS = [
    (394, 4, "2023-06-01", "2023-08-31"),
    (594, 15, "2023-09-01", "2023-12-31"),
]  # plans, failing, dates


class SimulatedDataset(Component):
    seed: NonNegativeInt
    shift: float

    def frame(self) -> pd.DataFrame:
        rng = np.random.default_rng(self.seed)
        periods = []
        for index, (count, failing, start, end) in enumerate(_PERIODS):
            pool = Clinic().plans(10 * count, rng, shift=index * self.shift)
            plans = pd.concat([pool[pool.gpr < 95][:failing], pool[pool.gpr >= 95][: count - failing]])
            dates = pd.date_range(start, end, periods=len(plans)).strftime("%Y-%m-%d")
            periods.append(plans.sample(frac=1, random_state=rng).assign(period=index + 1, date=dates))
        frame = pd.concat(periods, ignore_index=True)
        frame.insert(0, "id", [f"{SIMULATED_ID}{number:04}" for number in frame.index + 1])
        return frame

    def cohort(self, threshold: float) -> Cohort:
        table = Table.from_frame(self.frame(), Path("the simulated cohort"))
        return Cohort.from_table(table, assign_roles(table, "gpr"), threshold)
