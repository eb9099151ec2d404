"""Files and folders to plans."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from joblib import Parallel, delayed

from riskfit.errors import InputError
from riskfit.plans.columns import APPROVAL_COLUMN, DOSE_COLUMN, FRACTIONS_COLUMN, REJECTED
from riskfit.plans.discovery import files_under
from riskfit.plans.plan import Plan
from riskfit.plans.plan_file import read_file
from riskfit.plans.privacy import masked_file_name
from riskfit.plans.profile import MachineProfile
from riskfit.progress import progress_bar

log = logging.getLogger(__name__)

_SECONDS_ALONE = 1.0  # about what starting the workers costs


def read_plans(
    paths: Iterable[str | Path], profile: MachineProfile | None = None, jobs: int = -1
) -> list[Plan]:
    """Every plan in `paths`, refused ones included: in the order given, and by name within a folder.

    A folder's images and other objects are passed over, but a file given by name always yields a Plan.
    Copies of a plan yield one. Long work is shared among `jobs` processes; -1 means one for each core.
    """
    files = _files([Path(path) for path in paths])
    plans = []
    with progress_bar("reading", len(files), "file") as bar:
        for plan in _read_all(files, profile or MachineProfile(), jobs):
            bar.update()
            if plan:
                plans.append(plan)
    if len(plans) < len(files):
        log.info("Files passed over as not RT Plans: %d.", len(files) - len(plans))
    _mask_unidentified(plans)
    return _without_copies(plans)


def _files(paths: list[Path]) -> list[tuple[Path, bool]]:
    """Each file once, and whether the user named it."""
    files: dict[Path, bool] = {}
    visited: set[str] = set()
    for path in paths:
        if path.is_dir():
            for file in files_under(path, visited):
                files.setdefault(file, False)
        elif os.path.lexists(path):
            files[path] = True
        else:
            raise InputError(f"{path} does not exist. Give RT Plan files, or folders that hold them.")
    return list(files.items())


def _read_all(files: list[tuple[Path, bool]], profile: MachineProfile, jobs: int) -> Iterator[Plan | None]:
    start = time.monotonic()
    for done, (path, named) in enumerate(files):
        if time.monotonic() - start >= _SECONDS_ALONE and len(files) > 3 * done:
            rest = (delayed(read_file)(path, profile, named) for path, named in files[done:])
            yield from Parallel(jobs, return_as="generator")(rest)
            return
        yield read_file(path, profile, named)


def _mask_unidentified(plans: list[Plan]) -> None:
    """A file too damaged to say whose it is may still be named after one of the other patients."""
    unidentified = [plan for plan in plans if plan.refusal and not plan.label]
    if unidentified:
        everyone = {identifier for plan in plans for identifier in plan.private.identifiers}
        for plan in unidentified:
            plan.file = masked_file_name(plan.private.path, everyone, header_known=False)


def _content(plan: Plan) -> tuple:
    """What two exports of one plan share, whatever their encoding and time of export."""
    beams = tuple(
        (group, beam.number, beam.machine, beam.energy, beam.mu, beam.values.tobytes())
        for group, beams in plan.groups.items()
        for beam in beams
    )
    # A plan is often exported both before and after its approval, but a rejection must not be lost.
    facts = [
        (f[FRACTIONS_COLUMN], f[DOSE_COLUMN], f[APPROVAL_COLUMN] == REJECTED) for f in plan.facts.values()
    ]
    return plan.id, plan.private.patient_id, plan.private.names, plan.refusal, *plan.warnings, beams, *facts


def _without_copies(plans: list[Plan]) -> list[Plan]:
    uses = Counter(plan.id for plan in plans if plan.id)
    versions: dict[str, dict[tuple, Plan]] = {}
    kept = []
    for plan in plans:
        if uses[plan.id] < 2 or versions.setdefault(plan.id, {}).setdefault(_content(plan), plan) is plan:
            kept.append(plan)
    if len(kept) < len(plans):
        log.info("Files passed over as copies of a plan already read: %d.", len(plans) - len(kept))
    for different in versions.values():
        for plan in different.values():
            plan.shares_id = len(different) > 1
            if plan.shares_id:
                plan.warnings.append("another file has the same SOPInstanceUID but different content")
    return kept
