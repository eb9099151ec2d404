"""riskfit hold: stop a model, or one machine, from skipping."""

import argparse
import logging

from riskfit.cli import options

log = logging.getLogger(__name__)

add_arguments = options.add_hold


def run(arguments: argparse.Namespace) -> int:
    from riskfit.clinic.holds import holds_in_force, place_hold
    from riskfit.clinic.sampling import earlier_ledgers

    model, ledger = options.model_and_ledger(arguments)
    place_hold(model, ledger, arguments.machine, arguments.reason)
    for hold in holds_in_force(model, ledger):
        log.info("HOLD: %s.", hold)
    log.info("Lists that were issued before now are not changed: look again at the plans that they skip.")
    beside = (each.journal.folder.parent for each in earlier_ledgers(arguments.model, []))
    if others := [folder.name for folder in beside if not folder.samefile(arguments.model)]:
        log.warning(
            "warning: this does not stop the models beside it: %s. Hold any that is in use.",
            ", ".join(others),
        )
    return 0
