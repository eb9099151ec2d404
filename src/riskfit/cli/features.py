"""riskfit features: DICOM RT Plans, and a QA log if there is one, to a feature table."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from riskfit.cli import options
from riskfit.cli.encoding import add_encoding
from riskfit.cli.qa_log import add_qa_log, read_qa_log
from riskfit.errors import InputError
from riskfit.plans import DELIVERY_FEATURES, MachineProfile
from riskfit.plans.columns import RATE_COLUMN

if TYPE_CHECKING:
    import pandas as pd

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

    group = add_qa_log(parser)
    options.add_date_order(group)
    add_encoding(group)


def run(arguments: argparse.Namespace) -> int:
    if len(dict(arguments.dose_rate)) < len(arguments.dose_rate):
        raise InputError("--dose-rate names an energy twice. Keep one.")
    if (arguments.date_order or arguments.encoding) and not arguments.qa_log:
        raise InputError("--date-order and --encoding are for a QA log, and need --qa-log LOG.")
    profile = MachineProfile(arguments.gantry_speed, dict(arguments.dose_rate))
    options.check_csv_output(arguments.output, [*arguments.plans, *filter(None, [arguments.qa_log])])
    qa_log = read_qa_log(arguments, arguments.plans, arguments.output)  # first, as the plans may take minutes

    from riskfit.plans.measured import reported_join, reported_plans
    from riskfit.plans.table import feature_frame
    from riskfit.tables import write_csv

    plans = reported_plans(arguments.plans, profile, arguments.show_paths)
    refused = sum(bool(plan.refusal) for plan in plans)
    if qa_log:
        joined = reported_join(plans, qa_log, arguments.per_beam, arguments.left_out)
        frame, written = joined.frame, len(joined.measured)
    else:
        frame, written = feature_frame(plans, arguments.per_beam), len(plans) - refused
    write_csv(frame, arguments.output)

    _report_missing_speeds(frame, profile)
    log.info("Plans written: %d. Rows: %d. Refused: %d.", written, len(frame), refused)
    if qa_log:
        log.info("For riskfit fit, give --target %s.", RATE_COLUMN)
    return 1 if refused else 0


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
