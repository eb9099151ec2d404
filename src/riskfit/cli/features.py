"""riskfit features: DICOM RT Plans, and a QA log if there is one, to a feature table."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from riskfit.cli import options
from riskfit.errors import InputError
from riskfit.plans import DELIVERY_FEATURES, MachineProfile
from riskfit.plans.columns import LOG_ROLES, RATE_COLUMN
from riskfit.plans.discovery import NONE_FOUND

if TYPE_CHECKING:
    import pandas as pd

    from riskfit.plans.plan import Plan
    from riskfit.plans.qa_log import QaLog

log = logging.getLogger(__name__)


def _dose_rate(text: str) -> tuple[str, float]:
    try:
        energy, rate = options.setting(text)
        return energy, float(rate)
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError("needs an energy and MU/min, such as 6X=600") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Compute complexity features from DICOM RT Plans. A plan that can't be read is named with the "
        "reason, the others are still written, and the exit status is 1."
    )
    parser.add_argument("plans", nargs="+", type=Path, metavar="PLANS", help="files, or folders to search")
    parser.add_argument("-o", "--output", type=Path, metavar="CSV", help="default: standard output")
    parser.add_argument("--per-beam", action="store_true", help="write a row for each beam")
    parser.add_argument(
        "--show-paths", action="store_true", help="put full paths in messages; they may name patients"
    )

    machine = parser.add_argument_group(
        "machine profile", "For the delivery features gantryvel and uniaccMLC."
    )
    machine.add_argument("--gantry-speed", type=float, metavar="DEG_PER_S", help="top gantry speed")
    machine.add_argument(
        "--dose-rate",
        type=_dose_rate,
        action="append",
        default=[],
        metavar="ENERGY=MU_PER_MIN",
        help="top dose rate for plans that set none, such as 6FFF=1400; repeat for each energy",
    )

    qa = parser.add_argument_group("QA log", "Common headers are recognised. Give '' to ignore a column.")
    qa.add_argument(
        "--qa-log", type=Path, metavar="LOG", help="CSV or .xlsx of measured passing rates to join"
    )
    for role, meaning in LOG_ROLES.items():
        qa.add_argument(f"--{role}-column", metavar="HEADER", help=meaning)
    options.add_date_order(qa)
    qa.add_argument(
        "--where",
        type=options.setting,
        action="append",
        metavar="HEADER=VALUE",
        help="use only such rows; may repeat",
    )
    qa.add_argument("--left-out", type=Path, metavar="CSV", help="save the log rows and plans left out")


def run(arguments: argparse.Namespace) -> int:
    if len(dict(arguments.dose_rate)) < len(arguments.dose_rate):
        raise InputError("--dose-rate names an energy twice. Keep one.")
    profile = MachineProfile(arguments.gantry_speed, dict(arguments.dose_rate))
    _check_outputs(arguments)
    qa_log = _read_log(arguments)  # before the plans, which may take minutes

    from riskfit.plans.reader import read_plans
    from riskfit.plans.table import feature_frame
    from riskfit.tables import write_csv

    plans = read_plans(arguments.plans, profile)
    refused = _report(plans, arguments.show_paths)
    if not plans:
        raise InputError(NONE_FOUND)
    if refused == len(plans):
        raise InputError("No plan could be read, so nothing was written.")
    frame = _join(plans, qa_log, arguments) if qa_log else feature_frame(plans, arguments.per_beam)
    write_csv(frame, arguments.output)

    _report_missing_speeds(frame, profile)
    log.info("Plans written: %d. Rows: %d. Refused: %d.", frame["id"].nunique(), len(frame), refused)
    if qa_log:
        log.info("For riskfit fit, give --target %s.", RATE_COLUMN)
    return 1 if refused else 0


def _check_outputs(arguments: argparse.Namespace) -> None:
    outputs = [path for path in (arguments.output, arguments.left_out) if path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("-o and --left-out name the same file. Give them different names.")
    for output in outputs:
        options.check_csv_output(output, [*arguments.plans, *filter(None, [arguments.qa_log])])


def _read_log(arguments: argparse.Namespace) -> "QaLog | None":
    given = {role: getattr(arguments, f"{role}_column") for role in LOG_ROLES}
    columns = {role: header for role, header in given.items() if header is not None}
    if not arguments.qa_log:
        if columns or arguments.where or arguments.date_order or arguments.left_out:
            raise InputError("The options for a QA log need --qa-log LOG.")
        return None
    where = dict(arguments.where or [])
    if len(where) < len(arguments.where or []):
        raise InputError("--where names a column twice. Give one value for each column.")

    from riskfit.plans.qa_log import read_log
    from riskfit.tables import DAY_FIRST

    return read_log(arguments.qa_log, columns, where, DAY_FIRST.get(arguments.date_order))


def _report(plans: list["Plan"], show_paths: bool) -> int:
    """Name the plans with warnings or refusals, and count the refused."""
    for plan in plans:
        name = f"{plan} at {plan.private.path}" if show_paths else plan
        if plan.refusal:
            log.error("refused: %s: %s.", name, plan.refusal)
        for warning in plan.warnings:
            log.warning("warning: %s: %s.", name, warning)
    return sum(bool(plan.refusal) for plan in plans)


def _join(plans: list["Plan"], qa_log: "QaLog", arguments: argparse.Namespace) -> "pd.DataFrame":
    from riskfit.plans.qa_join import join_log
    from riskfit.plans.qa_report import describe_join, left_out_frame
    from riskfit.tables import write_csv

    joined = join_log(plans, qa_log, arguments.per_beam)
    log.info("\n".join(describe_join(joined, qa_log)))
    if arguments.left_out:
        write_csv(left_out_frame(joined), arguments.left_out)
    if joined.frame.empty:
        raise InputError(f"No row of {arguments.qa_log} matches a plan, for the reasons above.")
    return joined.frame


def _report_missing_speeds(frame: "pd.DataFrame", profile: MachineProfile) -> None:
    blank = frame[frame[DELIVERY_FEATURES[0]].isna()]
    if blank.empty:
        return
    cure = "--dose-rate for the energies whose plans set none"
    if not profile.gantry_speed and blank["technique"].str.contains("arc").any():
        cure = f"--gantry-speed, and {cure}"
    log.info(
        "%s are blank in %d of %d rows. For them, give %s.",
        " and ".join(DELIVERY_FEATURES),
        len(blank),
        len(frame),
        cure,
    )
