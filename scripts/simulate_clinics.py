"""How saved models and their audits fare in many simulated clinics.

    python scripts/simulate_clinics.py [CLINICS]

Each clinic fits to 600 plans, and then triages and audits 4,000 more.
"""

import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic.audit import audit
from riskfit.clinic.judge import Verdicts
from riskfit.clinic.model import Model
from riskfit.clinic.sampling import History, spot_checks
from riskfit.data.clinic import Clinic
from riskfit.data.cohort import Cohort
from riskfit.experiment.fit import fit_model
from riskfit.experiment.settings import Settings, compose_settings
from riskfit.tables import Table, assign_roles


def _table(frame: pd.DataFrame) -> Table:
    return Table.from_frame(frame, Path("simulated plans"))


def _saved_model(plans: pd.DataFrame, settings: Settings) -> Model:
    table = _table(plans)
    cohort = Cohort.from_table(table, assign_roles(table, "gpr"), settings.threshold)
    with tempfile.TemporaryDirectory() as folder:
        fit_model(cohort, settings, []).model.save(Path(folder), date.today())
        return Model.load(Path(folder))


def one_clinic(seed: int, settings: Settings) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    clinic = Clinic.random(rng)
    model, later = _saved_model(clinic.plans(600, rng), settings), clinic.plans(4000, rng)
    verdicts, failing = Verdicts.of(model, _table(later), None), later.gpr < settings.threshold
    found = {
        "miss bound": model.certificate.miss_bound,
        "miss rate": verdicts.skips[failing].mean(),
        "specificity": verdicts.skips[~failing].mean(),
        "doubted": verdicts.held.mean(),
    }

    def alarms(log: pd.DataFrame) -> bool:
        return audit(model, _table(log), History(False, None, [], None), "gpr", None).status == "alarm"

    for kind, share in (("fully measured", 1), ("triaged", 0.05)):
        spotted = spot_checks((f"{seed} {row}" for row in later.index), share)
        log = later.assign(spot_check=spotted)[spotted | ~verdicts.skips]
        # A month has 100 plans. Every other audit takes the year so far.
        months = (log.loc[100 * month * (month % 2) : 100 * month + 99] for month in range(12))
        found[f"{kind}: false alarm in a year"] = any(map(alarms, months))
        for before in (0, 300):
            part = log[: before + 100]
            dropped = part.assign(gpr=part.gpr - 2 * (np.arange(len(part)) >= before))
            found[f"{kind}: 2-point drop found, after {before} good plans"] = alarms(dropped)
    return found


def simulate(clinics: int) -> pd.DataFrame:
    settings = compose_settings(["split.repeats=1"])  # the repeats only steady the report's estimates
    return pd.DataFrame([one_clinic(seed, settings) for seed in range(clinics)]).astype(float)


if __name__ == "__main__":
    results = simulate(int(sys.argv[1]) if sys.argv[1:] else 200)
    print(
        pd.DataFrame({"simulated mean": results.mean(), "standard error": results.sem()})
        .round(4)
        .to_markdown()
    )
