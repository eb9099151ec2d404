"""The options for a QA log that is joined to plan files."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from riskfit.cli import options
from riskfit.errors import InputError
from riskfit.plans.columns import LOG_ROLES

if TYPE_CHECKING:
    from riskfit.plans.qa_log import QaLog


def add_qa_log(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """The caller adds --date-order and --encoding, which may serve its other inputs too."""
    group = parser.add_argument_group("QA log", "Common headers are recognised. Give '' to ignore a column.")
    group.add_argument("--qa-log", type=Path, metavar="LOG", help="a table of measured passing rates to join")
    for role, meaning in LOG_ROLES.items():
        group.add_argument(f"--{role}-column", action="append", metavar="HEADER", help=meaning)
    group.add_argument(
        "--where",
        type=options.setting,
        action="append",
        default=[],
        metavar="HEADER=VALUE",
        help="use only such rows; may repeat",
    )
    group.add_argument("--left-out", type=Path, metavar="CSV", help="save the log rows and plans left out")
    return group


def read_qa_log(
    arguments: argparse.Namespace, plans: list[Path], output: Path | None = None
) -> "QaLog | None":
    """The log, or None without --qa-log. Checks that --left-out replaces neither an input nor `output`."""
    given = {role: getattr(arguments, f"{role}_column") for role in LOG_ROLES}
    columns = {role: header for role, header in given.items() if header is not None}
    if not arguments.qa_log:
        if columns or arguments.where or arguments.left_out:
            raise InputError("The options for a QA log need --qa-log LOG.")
        return None
    if len(dict(arguments.where)) < len(arguments.where):
        raise InputError("--where names a column twice. Give one value for each column.")
    if output and arguments.left_out and output.resolve() == arguments.left_out.resolve():
        raise InputError("-o and --left-out name the same file. Give them different names.")
    options.check_csv_output(arguments.left_out, [*plans, arguments.qa_log])

    from riskfit.plans.qa_log import read_log
    from riskfit.tables import DAY_FIRST

    day_first = DAY_FIRST.get(arguments.date_order)
    return read_log(arguments.qa_log, columns, dict(arguments.where), day_first, arguments.encoding)
