"""How often the checks of docs/columns.md stop an ordinary table or list, and how often they catch other units.

Usage: python scripts/column_checks.py plans.csv   (the public table)
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from riskfit.clinic.cohort import Cohort
from riskfit.clinic.simulation import Clinic
from riskfit.clinic.units import other_scale, scales_of
from riskfit.errors import InputError
from riskfit.tables import Table, assign_roles


def units(plans: pd.DataFrame, machines: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """Fit the scales on 60% of the plans, and draw lists of eight from the rest."""
    past, new = np.split(rng.permutation(len(plans)), [len(plans) * 6 // 10])
    scales = scales_of({name: plans[name].to_numpy(float)[past] for name in plans})
    values, ranks, plan = plans[list(scales)].to_numpy(float), plans.rank().to_numpy(), rng.choice(new)

    def odd(rows: np.ndarray, factor: float = 1) -> list[bool]:
        return [
            bool(other_scale(factor * x, s)) for x, s in zip(values[rows].T, scales.values(), strict=True)
        ]

    days = {
        "any plans": new[:8],
        "one machine": new[np.argsort(machines[new] != machines[plan], kind="stable")[:8]],
        "one kind": new[np.argsort(np.square(ranks[new] - ranks[plan]).sum(1))[:8]],
    }
    found = {f"false alarm, {day}": float(any(odd(rows))) for day, rows in days.items()}
    return found | {f"caught, x {factor:g}": np.mean(odd(new[:8], factor)) for factor in (0.01, 0.1, 10, 100)}


def stops(plans: pd.DataFrame, target: str) -> bool:
    table = Table.from_frame(plans, Path("plans"))
    try:
        Cohort.from_table(table, assign_roles(table, target), 95)
    except InputError:
        return True
    return False


def main() -> None:
    rng, public = np.random.default_rng(0), pd.read_csv(sys.argv[1], encoding="utf-8")
    linacs = public.filter(like="Linac").to_numpy().argmax(1)
    clinics = [Clinic.random(rng).plans(600, rng) for _ in range(50)]
    lists = {
        "public": [units(public.iloc[:, 1:-2], linacs, rng) for _ in range(1000)],
        "simulated": [units(each.iloc[:, 1:-1], each.machine.to_numpy(), rng) for each in clinics * 20],
    }
    print(pd.DataFrame({name: pd.DataFrame(found).mean() for name, found in lists.items()}).round(3))

    renamed = [
        each.rename(columns=lambda name: name if name in ("machine", "gpr") else f"x{name}x")
        for each in clinics
    ]
    for name, tables, target in (
        ("simulated", clinics, "gpr"),
        ("simulated, under unknown names", renamed, "gpr"),
        ("public, 250 plans", [public.sample(250, random_state=rng) for _ in range(50)], "gpr_3_3"),
    ):
        print(f"Stopped, {name}: {sum(stops(table, target) for table in tables)} of {len(tables)}")


if __name__ == "__main__":
    main()
