"""riskfit release: lift holds."""

import argparse
import logging

from riskfit.cli import options

log = logging.getLogger(__name__)

add_arguments = options.add_hold


def run(arguments: argparse.Namespace) -> int:
    from riskfit.clinic.holds import holds_in_force, release

    model, ledger = options.model_and_ledger(arguments)
    lifted = release(model, ledger, arguments.machine, arguments.reason)
    log.info("Holds lifted: %d.", len(lifted))
    for hold in lifted:
        log.info("  %s: %s", hold.machine or "the model", hold.reason)
    for hold in holds_in_force(model, ledger):
        log.warning("Still in force: %s.", hold)
    return 0
