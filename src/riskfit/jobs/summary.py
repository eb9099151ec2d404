"""What a sweep prints when it ends."""

import logging
from collections import defaultdict
from pathlib import Path

from riskfit.jobs import runs
from riskfit.jobs.compare import compare
from riskfit.jobs.overrides import for_shell, repair
from riskfit.jobs.runs import Record
from riskfit.reports.comparison import as_text, ordered

log = logging.getLogger(__name__)


def resuming(root: Path) -> str:
    word = for_shell(repair(f"hydra.sweep.dir={runs.shown(root)}", multirun=False))
    return f"To run only what is missing, repeat the command with {word}"


def _warn(records: list[Record]) -> None:
    jobs = defaultdict(list)
    for record in records:
        unused = (f"warning: {key} is not used: {why.rstrip('.')}." for key, why in record.unused.items())
        for text in (*record.warnings, *unused):
            jobs[text].append(record.name)
    for text, names in jobs.items():
        some = "; ".join(names[:8]) + (f"; and {len(names) - 8} more" if len(names) > 8 else "")
        log.warning("%s\n  in %s", text, "every job" if len(names) == len(records) else some)


def summarise(root: Path, records: dict[Path, Record], succeeded: bool) -> None:
    """Print the warnings, the table and the failures."""
    _warn(list(records.values()))
    finished = {folder: record for folder, record in records.items() if record.status == "finished"}
    if finished:
        print(as_text(ordered(compare(finished), None)), flush=True)
        log.info("\nFor HTML, CSV and LaTeX: riskfit report %s", for_shell(runs.shown(root)))
    failures = defaultdict(list)
    for folder, record in records.items():
        if folder not in finished:
            failures[record.error].append(f"  {record.name}: {runs.shown(folder / runs.LOG)}")
    if failures:
        count = len(records) - len(finished)
        log.error("\n%s: %d of %d jobs failed.", "warning" if succeeded else "error", count, len(records))
        for reason, jobs in failures.items():
            log.error("\n".join([reason or "It never ran.", *jobs]))
        log.error(resuming(root))
