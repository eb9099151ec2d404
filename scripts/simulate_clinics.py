"""How saved models and their audits fare in many simulated clinics.

    python scripts/simulate_clinics.py [CLINICS]

Each clinic has three machines, one a little worse than the others. It fits to 600 plans, and then triages and
audits 6,000 more.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic.audit import Audit, audit
from riskfit.clinic.cohort import Cohort
from riskfit.clinic.fit import fit_model
from riskfit.clinic.judge import Verdicts
from riskfit.clinic.ledger import Ledger
from riskfit.clinic.model import Model
from riskfit.clinic.results import Results
from riskfit.clinic.sampling import History, spot_checks
from riskfit.clinic.simulation import Clinic
from riskfit.experiment.settings import Settings, compose_settings
from riskfit.tables import Table, assign_roles

MACHINES = ["Linac A", "Linac B", "Linac C"]


def _plans(clinic: Clinic, count: int, rng: np.random.Generator) -> pd.DataFrame:
    plans, third = clinic.plans(count, rng), rng.random(count) < 1 / 3
    return plans.assign(
        machine=plans.machine.mask(third, MACHINES[2]), gpr=(plans.gpr - 0.3 * third).round(1)
    )


def _table(frame: pd.DataFrame) -> Table:
    return Table.from_frame(frame, Path("simulated plans"))


def _saved_model(plans: pd.DataFrame, settings: Settings) -> tuple[Model, Ledger]:
    table = _table(plans)
    cohort = Cohort.from_table(table, assign_roles(table, "gpr"), settings.threshold)
    with tempfile.TemporaryDirectory() as folder:
        fit_model(cohort, settings, []).model.save(Path(folder))
        return Model.load(Path(folder)), Ledger.open(Path(folder))


def _by_chance(found: Audit) -> bool:
    """The statistical checks. A cleared plan below the action limit is never a false alarm."""
    return found.misses.alarm or found.errors.alarm or found.features.alarm


def one_clinic(seed: int, settings: Settings) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    clinic, machine = Clinic.random(rng), MACHINES[seed % 3]
    (model, ledger), later = _saved_model(_plans(clinic, 600, rng), settings), _plans(clinic, 6000, rng)
    verdicts, failing = Verdicts.of(model, _table(later), None), later.gpr < settings.threshold
    found = {
        "miss bound": model.certificate.miss_bound,
        "miss rate": verdicts.skips[failing].mean(),
        "specificity": verdicts.skips[~failing].mean(),
        "doubted": verdicts.held.mean(),
    }

    def audited(log: pd.DataFrame) -> Audit:
        return audit(Results.of(model, ledger, _table(log), History(), "gpr"), ledger)[0]

    def in_turn(logs: Iterable[pd.DataFrame]) -> Iterator[Audit]:
        """Audits that each know of those before."""
        kept = replace(ledger, entries={})
        for number, log in enumerate(logs):
            found, kept.entries[str(number)] = audit(
                Results.of(model, kept, _table(log), History(), "gpr"), kept
            )
            yield found

    for kind, share in (("fully measured", 1), ("triaged", 0.05)):
        spotted = spot_checks((f"{seed} {row}" for row in later.index), share)
        log = later.assign(spot_check=spotted)[spotted | ~verdicts.skips]
        # A month has 100 plans. Every other audit takes the year so far.
        months = (log.loc[100 * month * (month % 2) : 100 * month + 99] for month in range(12))
        found[f"{kind}: false alarm in a year"] = any(map(_by_chance, in_turn(months)))
        for before in (0, 300):
            after = np.arange(len(log)) >= before
            drop = log.assign(gpr=log.gpr - 2 * after)[: before + 100]
            found[f"{kind}: 2-point drop found, after {before} good plans"] = _by_chance(audited(drop))
            on_one = after & (log.machine == machine)
            one = audited(log.assign(gpr=log.gpr - 2 * on_one)[on_one.cumsum() <= 100])
            found[f"{kind}: on one machine, after {before} good plans"] = one.machines[machine].alarm
        one = log[log.machine == machine].assign(gpr=log.gpr - 2)
        tens = in_turn(one[start : start + 10] for start in range(0, 100, 10))
        found[f"{kind}: on one machine, audited 10 plans at a time"] = any(each.errors.alarm for each in tens)
    return found


def simulate(clinics: int) -> pd.DataFrame:
    settings = compose_settings(["split.repeats=1"])  # the repeats only steady the report's estimates
    return pd.DataFrame([one_clinic(seed, settings) for seed in range(clinics)]).astype(float)


if __name__ == "__main__":
    results = simulate(int(sys.argv[1]) if sys.argv[1:] else 100)
    print(
        pd.DataFrame({"simulated mean": results.mean(), "standard error": results.sem()})
        .round(4)
        .to_markdown()
    )
