"""Make the table of 498 measured plans from the file that its authors published.

    python scripts/public_table.py data_imrt_QA.mat plans.csv

The file is data/data_imrt_QA.mat in github.com/tfnano29/Virtual_IMRT_QA (commit 835eb60, GPL-3.0).
"""

import sys
from pathlib import Path

import pandas as pd
from scipy.io import loadmat

FEATURES = ("mapcheck_features", "ciao_area_contribution", "leaf_travel_features", "energy_data")


def public_table(path: Path) -> pd.DataFrame:
    arrays = loadmat(path, squeeze_me=True)  # each has its column names in its first row
    features = pd.concat(
        [pd.DataFrame(arrays[name][1:], columns=arrays[name][0]) for name in FEATURES], axis=1
    )
    table = features.drop(columns=["PlanSetupSer", "PlanSetUpId"])  # database keys
    table[["gpr_3_3", "gpr_2_2"]] = arrays["passing_rates_all"][1:]
    table = table.astype(float).rename(columns=str.strip)
    table.insert(0, "plan_id", [f"P{number:03}" for number in table.index + 1])
    return table


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    public_table(Path(sys.argv[1])).to_csv(sys.argv[2], index=False, float_format="%.6g")
