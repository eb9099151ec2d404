"""A second process that logs to MLflow, so that its seconds of start-up pass while the first one trains."""

import gc
import json
import logging
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from riskfit.errors import InputError
from riskfit.jobs import runs
from riskfit.jobs.store import Tracking, hide_password

log = logging.getLogger(__name__)


@contextmanager
def tracker(tracking: Tracking | None, root: Path) -> Iterator[Callable[[Path], None]]:
    """Yield a function that has a run folder under `root` logged. A failure to log is only a warning."""
    if tracking is None:
        yield lambda _: None
        return
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        # In a session of its own, so that Ctrl-C leaves it to log what has finished.
        command = [sys.executable, "-P", "-m", __name__]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0, start_new_session=True
        )
        sent = []

        def send(message: object) -> None:
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # it has failed, and its output says why
                process.stdin.write(json.dumps(message).encode() + b"\n")

        def track(folder: Path) -> None:
            sent.append(folder)
            send(str(folder))

        try:
            send(tracking.model_dump())
            yield track
        finally:
            if not sent:
                process.terminate()
            process.communicate()
            if sent and process.returncode:
                output.seek(0)
                _warn(tracking, root, output.read().strip().rpartition("\n")[2])


def _warn(tracking: Tracking, root: Path, reason: str) -> None:
    retry = [
        "riskfit",
        "collect",
        runs.shown(root),
        "--uri",
        tracking.uri,
        "--experiment",
        tracking.experiment,
    ]
    log.warning("warning: %s No result is lost. To log later:", reason or "Logging to MLflow was cut short.")
    log.warning("  %s", hide_password(shlex.join(retry)))


def _serve() -> None:
    """Read the settings, then one run folder a line."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, so that no scratch file stays
    from riskfit.jobs.tracking import Logbook

    messages = map(json.loads, sys.stdin)
    try:
        logbook = Logbook(Tracking(**next(messages)))
        for folder in map(Path, messages):
            logbook.add(folder, runs.read_record(folder))
    except (InputError, OSError) as error:
        sys.exit(str(error))
    gc.freeze()  # a quicker exit: the command is waiting for it


if __name__ == "__main__":
    _serve()
