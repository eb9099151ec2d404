"""The MLflow UI, on loopback."""

import http.client
import logging
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode

from riskfit.errors import InputError
from riskfit.experiment import store

log = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 5000
# Without these the server starts a dozen more processes, for features that riskfit does not use.
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
_COLUMNS = ("sensitivity", "specificity", "coverage", "width", "miss_bound", "accuracy", "size")


def _free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as listener:
            return listener.getsockname()[1]
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another, or leave --port out.")


def _runs_page(database: Path) -> str:
    """The runs of the experiment last logged to. The UI would open on a page for language models."""
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        latest = connection.execute(
            "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC LIMIT 1"
        ).fetchone()
        logged = {key for (key,) in connection.execute("SELECT DISTINCT key FROM latest_metrics")}
    if latest is None:
        raise InputError(f"{database} holds no runs. `riskfit train` or `riskfit collect` adds them.")
    columns = [*(f"metrics.`{name}`" for name in _COLUMNS if name in logged), "params.`dataset`"]
    query = urlencode({"workflowType": "machine_learning", "selectedColumns": ",".join(columns)})
    return f"/#/experiments/{latest[0]}/runs?{query}"


def _answers(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def serve(tracking: store.Tracking, port: int | None) -> None:
    """Print the link once the server answers, and run until interrupted."""
    database = tracking.database
    if database is None:
        address = tracking.hide_password(tracking.uri)
        raise InputError(f"Runs are tracked at {address}, which has its own UI. For a file, give --uri FILE.")
    if not database.is_file():
        raise InputError(f"There is no store at {database}. `riskfit train` or `riskfit collect` makes it.")
    with store.lock(database):
        store.follow_move(database)
    page, port = _runs_page(database), _free_port(port)
    command = [
        sys.executable,
        "-P",
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        store.sqlite_uri(database),
    ]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    log.info("Starting the MLflow UI. Ctrl-C stops it.")
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        environment = os.environ | store.OFFLINE | _LEAN
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output, process_group=0)
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.1)
            if server.poll() is None:
                print(f"http://{HOST}:{port}{page}", flush=True)
            server.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        output.seek(0)
        raise InputError("The MLflow server stopped:\n" + "".join(output.readlines()[-5:]).rstrip())
