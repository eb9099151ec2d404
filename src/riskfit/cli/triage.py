"""riskfit triage: new plans to a worklist."""

import argparse
import logging
from pathlib import Path

from riskfit.cli import options
from riskfit.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL_DIR", help="the folder that riskfit fit wrote")
    parser.add_argument("plans", type=Path, nargs="+", metavar="PLANS", help="tables, DICOM files or folders")
    parser.add_argument("-o", "--output", type=Path, metavar="CSV", help="default: standard output")
    parser.add_argument(
        "--spot-check",
        type=float,
        default=0.05,
        metavar="FRACTION",
        help="the share of all plans to measure at random (%(default)s); 1 measures every plan",
    )
    options.add_id(parser)
    parser.add_argument(
        "--with-patient-id", action="store_true", help="add each patient's ID to the worklist"
    )


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.spot_check <= 1:
        raise InputError(f"--spot-check is a share from 0 to 1, such as 0.05; got {arguments.spot_check:g}.")
    output = arguments.output
    options.check_csv_output(
        output, [*arguments.plans, *arguments.model.glob("*.json"), *arguments.model.glob("*.html")]
    )

    from riskfit.clinic.model import Model
    from riskfit.clinic.worklist import Triage
    from riskfit.tables import write_csv

    model = Model.load(arguments.model)
    worklist = Triage(model, arguments.spot_check, arguments.id, arguments.with_patient_id).worklist(
        arguments.plans
    )
    write_csv(worklist, output)
    skipped, spotted = (worklist["decision"] == "skip").sum(), (worklist["spot_check"] == "true").sum()
    log.info("Measure: %d (spot checks: %d). Skip: %d.", len(worklist) - skipped, spotted, skipped)
    if not model.certificate.certified:
        log.info("The model is not certified: it %s.", model.certificate.shortfall())
    return 0
