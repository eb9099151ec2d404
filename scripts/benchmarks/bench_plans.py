"""A DICOM file to a plan's features on one core, beside rtplan-complexity.

The peer defines most features differently, so only the MU are compared. Its licence is non-commercial.
"""

import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Job
from plan_builder import write_vmat
from rtplan_complexity import calculate_plan_metrics, parse_rtplan

from riskfit.plans import MachineProfile
from riskfit.plans.reader import read_plans

PROFILE = MachineProfile(6, {"6X": 600, "6FFF": 1400})
REAL_PLANS = Path(os.environ.get("RISKFIT_DATA", Path(__file__).parents[3] / "shared" / "data")) / "rtplans"


def _job(name: str, path: Path) -> Job:
    return Job(
        name,
        ours=lambda: read_plans([path], PROFILE, jobs=1)[0].rows(),
        peers={"rtplan-complexity": lambda: calculate_plan_metrics(parse_rtplan(str(path)))},
        agree=lambda rows, peer: math.isclose(rows[0]["MU"], peer.total_mu, rel_tol=1e-5),
    )


def jobs() -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        for arcs, points in ((1, 30), (4, 178)):
            path = Path(folder, f"{arcs}.dcm")
            write_vmat(path, arcs=arcs, control_points=points)
            yield _job(f"simulated VMAT, {arcs * points} control points", path)
    for path in sorted(REAL_PLANS.glob("*.dcm")):
        if "refuse" not in path.name and "no_preamble" not in path.name:  # the peer needs a preamble
            yield _job(path.stem, path)
