"""The embedded dataset: a simulated cohort of the size and shape of the private one in He et al."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt

from riskfit.clinic.cohort import SIMULATED_ID
from riskfit.clinic.simulation import Clinic
from riskfit.component import Component
from riskfit.data.dataset import Dataset
from riskfit.data.task import Columns, Reader
from riskfit.errors import InputError
from riskfit.tables import Table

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

    def load(self, task: Reader) -> Dataset:
        if task.kind != "numbers":
            raise InputError(
                "This method predicts sets of classes, and the simulated cohort has no classes. Use dataset=toy, "
                "fashion_mnist, table, arrays or scores, or a method that predicts intervals."
            )
        table = Table.from_frame(self.frame(), Path("the simulated cohort"))
        return replace(task.from_table(table, Columns(target="gpr")), simulated=True)
