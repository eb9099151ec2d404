"""A second process that follows run folders into MLflow, so that neither its start nor a slow server holds up a job."""

import gc
import json
import logging
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from riskfit.errors import InputError
from riskfit.jobs import runs
from riskfit.jobs.overrides import for_shell, hide_password
from riskfit.tracking import processes
from riskfit.tracking.store import Tracking

log = logging.getLogger(__name__)

_POLL, _RETRY = 1, 3  # seconds between looks at a running job, and between tries at a server that is away


class _Sender(runs.Follower):
    def __init__(self, process: subprocess.Popen) -> None:
        self.pipe, self.count = process.stdin, 0

    def send(self, **message: Any) -> None:
        assert self.pipe is not None
        self.count += 1
        with suppress(OSError):  # it has failed, and its output says why
            self.pipe.write(json.dumps(message).encode() + b"\n")

    def run(self, folder: Path, outlives: bool = False) -> None:
        self.send(folder=str(folder), outlives=outlives)

    def sweep(self, sweep: runs.Sweep, status: runs.Status) -> None:
        self.send(sweep=sweep.model_dump(), status=status, time=datetime.now(UTC).isoformat())


@contextmanager
def tracker(settings: dict[str, str] | None, root: Path) -> Iterator[runs.Follower]:
    """Yield a follower that logs the runs under `root`. A failure to log is only a warning."""
    if settings is None:
        yield runs.Follower()
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        process = processes.start(__name__, output=output, stdin=subprocess.PIPE, bufsize=0)
        sender = _Sender(process)
        try:
            sender.send(**settings)  # not as arguments, where others could read a password
            yield sender
        finally:
            if idle := sender.count == 1:
                processes.stop(process)
            process.communicate()
            if process.returncode and not idle:
                output.seek(0)
                reason = output.read().strip().rpartition("\n")[2] or "Logging to MLflow was cut short."
                flags = ["--uri", hide_password(settings["uri"]), "--experiment", settings["experiment"]]
                log.warning("warning: %s No result is lost. To log later:", hide_password(reason))
                log.warning("  %s", for_shell("riskfit", "collect", runs.shown(root), *flags))


class _Backlog:
    """What the store has yet to hear. It is kept while the store cannot be reached."""

    def __init__(self, tracking: Tracking) -> None:
        from riskfit.tracking.logbook import Logbook

        self.logbook = Logbook(tracking)
        self.folders: dict[Path, bool] = {}  # for each, whether its job outlives the command
        self.changes: list[tuple[runs.Sweep, runs.Status, datetime | None]] = []
        self.running: runs.Sweep | None = None

    def hear(self, message: dict[str, Any]) -> None:
        if "folder" in message:
            self.folders[Path(message["folder"])] = message["outlives"]
        else:
            sweep, status = runs.Sweep(**message["sweep"]), message["status"]
            self.changes.append((sweep, status, datetime.fromisoformat(message["time"])))
            self.running = sweep if status == "running" else None

    def work_off(self, last: bool) -> None:
        """`last`: the command has ended. Whatever it left running was killed with it."""
        self.logbook.open()
        if last and self.running:
            self.changes.append((self.running, "stopped", None))
        while self.changes:
            self.logbook.set_sweep(*self.changes[0])
            del self.changes[0]
        for folder, outlives in reversed(list(self.folders.items())):  # the latest news first
            try:
                record = runs.read_record(folder)
                if last and record.status == "running" and not outlives:
                    record.status = "stopped"
                self.logbook.add(folder, record, model=record.sweep is None)
                if record.has_ended:
                    del self.folders[folder]
            except (runs.Damaged, FileNotFoundError):  # removed or spoilt since; the summary says so
                del self.folders[folder]


def _serve() -> None:
    """Read the settings, then one message a line, until the command closes the pipe or dies."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwind, so that no scratch file stays
    pipe = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115  (sys.stdin, in use, would hang the exit)
    tracking, over = Tracking(**json.loads(pipe.readline())), threading.Event()
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in pipe:
            messages.put(line)
        over.set()

    backlog = _Backlog(
        tracking
    )  # first: on Windows, a thread that reads a pipe blocks the loading of libraries
    threading.Thread(target=listen, daemon=True).start()
    while True:
        last, pause = over.is_set(), _POLL
        while not messages.empty():
            backlog.hear(json.loads(messages.get()))
        try:
            backlog.work_off(last)
        except (InputError, OSError) as error:
            if last:
                sys.exit(str(error))
            pause = _RETRY
        if last:
            break
        over.wait(pause)
    gc.freeze()  # a quicker exit: the command is waiting for it


if __name__ == "__main__":
    _serve()
