"""How saved models and their audits fare in many simulated clinics.

    python scripts/simulate_clinics.py [CLINICS]

Each clinic has three machines, one a little worse than the others. It fits to 600 plans, and then triages and
audits 6,000 more. Two more clinics for each seed try the bounds where failures have causes that no feature shows.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic.audit import Audit, audit
from riskfit.clinic.bounds import Policy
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


def _saved_model(
    plans: pd.DataFrame, settings: Settings, policy: Policy | None = None
) -> tuple[Model, Ledger]:
    table = _table(plans)
    cohort = Cohort.from_table(table, assign_roles(table, "gpr"), settings.threshold)
    with tempfile.TemporaryDirectory() as folder:
        fit_model(cohort, settings, [], policy).model.save(Path(folder))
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


def _with_unseen_failures(plans: pd.DataFrame, chance: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    return plans.assign(gpr=plans.gpr.mask(rng.random(len(plans)) < chance, 93.0))


def one_odd_machine(seed: int, settings: Settings) -> dict[str, float]:
    """On the third machine, 3% of plans fail whatever they look like, and no others do."""
    rng = np.random.default_rng([seed, 1])
    plans = _plans(Clinic.random(rng), 10_000, rng)
    odd = plans.machine == MACHINES[2]
    plans = _with_unseen_failures(
        plans.assign(gpr=plans.gpr.mask(odd & (plans.gpr < 95), 95)), 0.03 * odd, rng
    )
    model, later = _saved_model(plans[:900], settings)[0], plans[900:].query("gpr < 95")
    verdicts, found = Verdicts.of(model, _table(later), None), {}
    pooled = verdicts.scores > model.cutoffs[""]
    for name, rank in model.bounds.machines.items():
        own = verdicts.machines == name
        found[f"{name}: bound"] = rank.law.miss_bound if rank.law else 1
        found[f"{name}: miss rate"] = verdicts.clears[own].mean()
        found[f"{name}: miss rate at the common cut-off"] = pooled[own].mean()
    return found


def few_failures(seed: int, settings: Settings) -> dict[str, float]:
    """Under 1% of plans fail, half of them whatever they look like. One cut-off, at 2 missed per 1,000."""
    rng = np.random.default_rng([seed, 2])
    half = rng.uniform(0.0005, 0.004)
    plans = replace(Clinic.random(rng), failure_rate=half).plans(20_600, rng)
    plans = _with_unseen_failures(plans, np.full(len(plans), half), rng)
    past, later = plans[:600], plans[600:]
    model = _saved_model(past, settings, Policy(pool_machines=True, missed_per_1000=2))[0]
    missed = Verdicts.of(model, _table(later.query("gpr < 95")), None).clears.sum() * 1000 / len(later)
    failing = (past.gpr < 95).sum()
    return {
        "per 1,000: past failing plans": failing,
        "per 1,000: none failed": failing == 0,
        "per 1,000: over eight failed": failing > 8,
        "per 1,000: bound": 1000 * model.bounds.all_plans.law.miss_bound,
        "per 1,000: missed": missed,
        "per 1,000: missed, where none failed": missed if failing == 0 else np.nan,
        "per 1,000: missed, where up to eight failed": missed if failing <= 8 else np.nan,
        "per 1,000: saved": Verdicts.of(model, _table(later[:500]), None).skips.mean(),
    }


def simulate(clinics: int, bounds: bool = True) -> pd.DataFrame:
    settings = compose_settings(["split.repeats=1"])  # the repeats only steady the report's estimates
    rows = [one_clinic(seed, settings) for seed in range(clinics)]
    quick = compose_settings(["split.repeats=1", "split.k=2"])  # with no audit, only the saved model counts
    for seed in range(clinics if bounds else 0):
        rows[seed] |= one_odd_machine(seed, quick) | few_failures(seed, quick)
    return pd.DataFrame(rows).astype(float)


if __name__ == "__main__":
    results = simulate(int(sys.argv[1]) if sys.argv[1:] else 100)
    print(
        pd.DataFrame({"simulated mean": results.mean(), "standard error": results.sem()})
        .round(4)
        .to_markdown()
    )
