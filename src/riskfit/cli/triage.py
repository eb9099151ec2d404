"""riskfit triage: new plans to a worklist."""

import argparse
import logging
from contextlib import nullcontext
from pathlib import Path

from riskfit.cli import options
from riskfit.cli.encoding import add_encoding
from riskfit.errors import InputError
from riskfit.files import staged

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("plans", type=Path, nargs="+", metavar="PLANS", help="tables, DICOM files or folders")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=".csv, .xlsx or .html; default: CSV on standard output",
    )
    parser.add_argument(
        "--spot-check",
        type=float,
        default=0.05,
        metavar="FRACTION",
        help="the share of all plans to measure at random (%(default)s); 1 measures every plan",
    )
    parser.add_argument("--dry-run", action="store_true", help="record nothing, and skip nothing")
    options.add_id(parser)
    add_encoding(parser)
    parser.add_argument(
        "--with-patient-id", action="store_true", help="add each patient's ID to the worklist"
    )


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.spot_check <= 1:
        raise InputError(f"--spot-check is a share from 0 to 1, such as 0.05; got {arguments.spot_check:g}.")
    output = arguments.output
    if output and output.suffix.lower() in (".pdf", ".doc", ".docx", ".xls", ".ods"):
        raise InputError(
            f"A list cannot be written as {output.suffix}. End -o in .csv, .xlsx or, to print, .html."
        )
    options.check_model_output(output, arguments.model, arguments.plans)

    from riskfit.clinic.ledger import Ledger
    from riskfit.clinic.list_files import write_worklist
    from riskfit.clinic.model import Model
    from riskfit.clinic.worklist import Triage

    model = Model.load(arguments.model)
    triage = Triage(model, arguments.spot_check, arguments.id, arguments.with_patient_id, arguments.encoding)
    plans = triage.judge(arguments.plans)
    ledger = Ledger.open(arguments.model)  # only now, as a hold may come while the plans are read
    worklist = triage.worklist(plans, ledger, arguments.dry_run)
    # The list appears only once it is recorded, and is recorded only if it could be written.
    with staged(output) if output else nullcontext() as scratch:
        if scratch:
            write_worklist(worklist, scratch)
        if worklist.entry:
            ledger.record(worklist.entry)
        if not scratch:
            write_worklist(worklist, None)
    log.info("%s%s", worklist.summary(), " A dry run: nothing was recorded." * arguments.dry_run)
    for hold in worklist.holds:
        log.warning("HOLD: %s.", hold)
    if not arguments.spot_check and not arguments.dry_run:
        log.warning("warning: without spot checks, no audit can see the plans that the model lets through.")
    if model.shortfall:
        log.info("The model is not certified: it %s.", model.shortfall)
    return 0
