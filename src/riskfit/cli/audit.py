"""riskfit audit: a saved model against plans measured since."""

import argparse
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from riskfit.cli import options
from riskfit.cli.encoding import add_encoding
from riskfit.cli.qa_log import add_qa_log, read_qa_log
from riskfit.errors import InputError
from riskfit.files import write_text
from riskfit.plans import is_plan_input
from riskfit.plans.columns import RATE_COLUMN

if TYPE_CHECKING:
    from riskfit.clinic.model import Model
    from riskfit.tables import Table

log = logging.getLogger(__name__)

ALARM = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"An alarm puts the model, or a machine, on hold and exits with status {ALARM}."
    options.add_model(parser)
    parser.add_argument(
        "measured",
        type=Path,
        nargs="+",
        metavar="MEASURED",
        help="a table of the plans measured since the fit or, with --qa-log, DICOM files and folders",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="HTML", help="also write a page with charts")
    options.add_json(parser)
    parser.add_argument("--target", metavar="COLUMN", help="default: the column that the model was fitted to")
    options.add_id(parser)
    add_encoding(parser)
    options.add_history(parser)
    add_qa_log(parser)


def run(arguments: argparse.Namespace) -> int:
    output = arguments.output
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"-o writes a page, so end {output} in .html. For the figures, use --json.")
    inputs = [*arguments.measured, *arguments.worklists, *filter(None, [arguments.qa_log])]
    for path in (output, arguments.left_out):
        options.check_model_output(path, arguments.model, inputs)

    from riskfit.clinic.audit import audit
    from riskfit.clinic.audit_text import describe
    from riskfit.clinic.holds import holds_in_force
    from riskfit.clinic.results import Results

    model, ledger = options.model_and_ledger(arguments)
    table, target = _measured(arguments, model)
    results = Results.of(model, ledger, table, options.history(arguments, [ledger]), target, arguments.id)
    found, entry = audit(results, ledger)
    status, unrecorded = ALARM if found.status == "alarm" else 0, None
    try:
        ledger.record(entry)  # first: nothing that fails after it can lose a hold
    except InputError as error:
        status, unrecorded = status or 1, error
    holds = holds_in_force(model, ledger)
    if arguments.json:
        print(json.dumps(asdict(found) | {"holds": list(map(asdict, holds))}, indent=2, default=str))
    else:
        print(describe(found, holds))
    if unrecorded:
        log.error("error: %s", unrecorded)
    if output:
        from riskfit.clinic.audit_page import audit_page

        try:
            write_text(output, audit_page(found, results, holds))
        except InputError as error:  # which must not hide an alarm's status
            log.error("error: %s", error)
            return status or 1
    return status


def _measured(arguments: argparse.Namespace, model: "Model") -> tuple["Table", str]:
    """The table to audit, and its column of passing rates."""
    paths = arguments.measured
    if arguments.qa_log and (arguments.target or arguments.id):
        raise InputError(
            "--target and --id are for a table. With --qa-log, use --rate-column and --uid-column."
        )
    if qa_log := read_qa_log(arguments, paths, arguments.output):
        from riskfit.plans.measured import measured_table

        return measured_table(paths, qa_log, model.definitions, arguments.left_out), RATE_COLUMN
    if len(paths) > 1 or is_plan_input(paths[0]):
        raise InputError(
            "Give one table of measured plans, or plan files with their results in --qa-log LOG."
        )

    from riskfit.tables import read_table

    target = arguments.target or model.target
    return read_table(paths[0], expect=[target], encoding=arguments.encoding), target
