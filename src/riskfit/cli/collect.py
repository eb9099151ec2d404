"""`riskfit collect`."""

import argparse
import logging
from collections import Counter
from pathlib import Path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="OUTPUT_DIR", help="a folder with runs at any depth")
    parser.add_argument("--uri", help="an SQLite file or a tracking server (default: that of riskfit train)")
    parser.add_argument(
        "--experiment", metavar="NAME", help="MLflow's experiment (default: that of riskfit train)"
    )


def run(arguments: argparse.Namespace) -> int:
    from riskfit.jobs.runs import Damaged, find_runs
    from riskfit.jobs.store import Tracking, hide_password
    from riskfit.progress import progress_bar

    records = find_runs(arguments.folder)
    tracking = Tracking.from_flags(arguments.uri, arguments.experiment)

    from riskfit.jobs.tracking import Logbook

    logbook = Logbook(tracking)
    counts = Counter({"logged": 0})
    with progress_bar("Logging", len(records), "run") as bar:
        for folder, record in records.items():
            try:
                if not record.has_ended:
                    counts["not ended"] += 1
                else:
                    counts["logged" if logbook.add(folder, record) else "already there"] += 1
            except Damaged as error:
                log.error("error: %s", error)
                counts["damaged"] += 1
            bar.update()
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    log.info("Runs: %s. The store is %s", tally, hide_password(tracking.uri))
    return 1 if counts["damaged"] else 0
