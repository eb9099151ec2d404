"""`riskfit collect`."""

import argparse
import logging
from collections import Counter, defaultdict
from pathlib import Path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="OUTPUT_DIR", help="a folder with runs at any depth")
    parser.add_argument("--uri", help="an SQLite file or a tracking server (default: that of riskfit train)")
    parser.add_argument(
        "--experiment", metavar="NAME", help="MLflow's experiment (default: that of riskfit train)"
    )
    parser.add_argument("--models", action="store_true", help="log the models of sweeps, too")


def run(arguments: argparse.Namespace) -> int:
    from riskfit.jobs.overrides import hide_password
    from riskfit.jobs.runs import Damaged, find_runs, sweep_status
    from riskfit.progress import progress_bar
    from riskfit.tracking.store import Tracking

    records = find_runs(arguments.folder)
    tracking = Tracking.from_flags(arguments.uri, arguments.experiment)

    from riskfit.tracking.logbook import Logbook

    logbook = Logbook(tracking).open()
    counts = Counter({"logged": 0})
    sweeps, changed = defaultdict(list), set()
    with progress_bar("Logging", len(records), "run") as bar:
        for folder, record in records.items():
            try:
                if not record.has_ended:
                    counts["not ended"] += 1
                elif logbook.add(folder, record, model=arguments.models or record.sweep is None):
                    counts["logged"] += 1
                    changed.add(record.id)
                else:
                    counts["already there"] += 1
            except Damaged as error:
                log.error("error: %s", error)
                counts["damaged"] += 1
            if record.sweep:
                sweeps[record.sweep.id].append(record)
            bar.update()
    for jobs in sweeps.values():
        sweep = jobs[-1].sweep
        assert sweep is not None
        if any(job.id in changed for job in jobs) or logbook.is_running(sweep):
            end = max((job.ended for job in jobs if job.ended), default=None)
            logbook.set_sweep(sweep, sweep_status(jobs, sweep.search), end)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    log.info("Runs: %s. The store is %s", tally, hide_password(tracking.uri))
    return 1 if counts["damaged"] else 0
