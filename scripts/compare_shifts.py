"""Compare the calibrations under shift, on the simulated cohort's two periods and on bike.csv in time order.

    python scripts/compare_shifts.py [bike.csv [OVERRIDE...]]

One infinite margin makes a mean width infinite, so this gives their share, and the mean of the other widths.
"""

import sys

import numpy as np
import pandas as pd

from riskfit.experiment.settings import compose_settings

CALIBRATIONS = ("split", "weighted", "adaptive", "cross")


def figures(overrides: list[str]) -> dict[str, float]:
    settings = compose_settings(overrides)
    result = settings.pipeline(settings)
    widths = result.predictions["upper"] - result.predictions["lower"]
    found = {
        **result.metrics,
        "width": widths[np.isfinite(widths)].mean(),
        "infinite": np.isinf(widths).mean(),
    }
    names = ("sensitivity", "specificity") if settings.name == "certified" else ("coverage", "width")
    return {name: found.get(name, np.nan) for name in (*names, "effective_size", "infinite")}


def main(path: str | None = None, *overrides: str) -> None:
    runs = {
        (split, method): [f"split={split}"]
        for split in ("period_1_to_2", "period_2_to_1")
        for method in ("certified", "cp")
    }
    if path:
        bike = ["task=regression", "learner=network", "dataset=table", f"dataset.path='{path}'"]
        bike += ["dataset.target=count", "split=time", *overrides]
        runs |= {("bike", "certified"): [*bike, "threshold=450", "fails=above"]}
        runs |= {("bike", method): bike for method in ("cp", "cqr")}
    table = {
        (data, method, calibration): figures([*words, f"method={method}", f"calibration={calibration}"])
        for (data, method), words in runs.items()
        for calibration in CALIBRATIONS
    }
    print(pd.DataFrame(table).T.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
