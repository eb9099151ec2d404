"""From plan files and a QA log to a table, saying on the way what was refused or left out."""

import logging
from collections.abc import Iterable
from pathlib import Path

from riskfit.errors import InputError
from riskfit.plans.discovery import NONE_FOUND
from riskfit.plans.plan import Plan
from riskfit.plans.profile import MachineProfile
from riskfit.plans.qa_join import Joined, join_log
from riskfit.plans.qa_log import QaLog
from riskfit.plans.qa_report import describe_join, left_out_frame
from riskfit.plans.reader import read_plans
from riskfit.plans.table import Definitions
from riskfit.tables import Table, write_csv

log = logging.getLogger(__name__)


def measured_table(
    paths: Iterable[Path], qa_log: QaLog, definitions: Definitions | None, left_out: Path | None = None
) -> Table:
    """The table that `riskfit features --qa-log` would write, computed as a model's own features were.

    Args:
        paths: plan files, or folders of them. A refused plan is reported and has no row.
        qa_log: from `qa_log.read_log`. Its rates go in the column `gpr`, and the plans' UIDs in `id`.
        definitions: the model's.
        left_out: a CSV file for the log rows and plans that were not joined.

    Example:
        table = measured_table([Path("plans")], read_log(Path("qa.xlsx")), model.definitions)
    """
    if definitions is None:
        raise InputError(
            "This model was not fitted to a table from riskfit features, so its features cannot be computed "
            "from plan files. Give a table with its features and the measured rates."
        )
    definitions.check_current()
    joined = reported_join(reported_plans(paths, definitions.profile), qa_log, definitions.per_beam, left_out)
    return Table.from_frame(joined.frame, Path(f"The table of plans in {qa_log.table.path.name}"))


def reported_plans(paths: Iterable[Path], profile: MachineProfile, show_paths: bool = False) -> list[Plan]:
    """`read_plans`, naming those with warnings or refusals. At least one has features."""
    plans = read_plans(paths, profile)
    for plan in plans:
        name = f"{plan} at {plan.private.path}" if show_paths else plan
        if plan.refusal:
            log.error("refused: %s: %s.", name, plan.refusal)
        for warning in plan.warnings:
            log.warning("warning: %s: %s.", name, warning)
    if all(plan.refusal for plan in plans):
        raise InputError("No plan could be read, so nothing was written." if plans else NONE_FOUND)
    return plans


def reported_join(plans: list[Plan], qa_log: QaLog, per_beam: bool, left_out: Path | None) -> Joined:
    """`join_log`, saying what it left out. At least one plan has a result."""
    joined = join_log(plans, qa_log, per_beam)
    log.info("\n".join(describe_join(joined, qa_log)))
    if left_out:
        write_csv(left_out_frame(joined), left_out)
    if joined.frame.empty:
        raise InputError(f"No row of {qa_log.table.path} matches a plan, for the reasons above.")
    return joined
