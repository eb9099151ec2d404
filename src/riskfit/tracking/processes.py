"""Helper processes that Ctrl-C does not reach, on POSIX and on Windows."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any


def start(module: str, *arguments: str, output: IO[str], **options: Any) -> subprocess.Popen:
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    command = [sys.executable, "-P", "-X", "utf8", "-m", module, *arguments]
    return subprocess.Popen(command, stdout=output, stderr=output, **options)


def stop(process: subprocess.Popen) -> None:
    """End a process from `start`, with those that it started."""
    if sys.platform == "win32":
        if process.poll() is None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
            process.kill()
    else:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    process.wait()
