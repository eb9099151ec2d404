"""The MLflow UI, on loopback."""

import http.client
import json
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

from riskfit.errors import InputError
from riskfit.jobs import store

log = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 5000
# Without these the server starts a dozen more processes, for features that riskfit does not use.
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
# MLflow's chat panel cannot be turned off, and would run shell commands for anyone who can reach the port.
_CONTAINED = {"MLFLOW_ENABLE_ASSISTANT_SANDBOX": "true"}
_COLUMNS = ("sensitivity", "specificity", "coverage", "width", "miss_bound", "accuracy", "size")


def _free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as listener:
            return listener.getsockname()[1]
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another, or leave --port out.")


def _view(metrics: list[str]) -> str:
    """A saved view of the table of runs. Without one the UI shows no metric, and folds a sweep into a line."""
    widths = {"attributes.`Run Name`": 300} | {f"metrics.`{name}`": 115 for name in metrics}
    view = {
        "selectedColumns": [*list(widths)[1:], "tags.`simulated`"],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "orderByKey": "tags.`mlflow.runName`",  # any order but the start time unfolds the sweeps
        "orderByAsc": True,
    }
    return json.dumps(view)


def _runs_page(database: Path) -> str:
    """The address of the runs of the experiment last logged to, in a view saved for the purpose."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        latest = connection.execute(
            "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC LIMIT 1"
        ).fetchone()
        if latest is None:
            raise InputError(f"{database} holds no runs. `riskfit train` or `riskfit collect` adds them.")
        logged = {key for (key,) in connection.execute("SELECT DISTINCT key FROM latest_metrics")}
        connection.execute(
            "REPLACE INTO experiment_tags (experiment_id, key, value) VALUES (?, ?, ?)",
            (latest[0], "mlflow.sharedViewState.riskfit", _view([key for key in _COLUMNS if key in logged])),
        )
    return f"/#/experiments/{latest[0]}/runs?workflowType=machine_learning&viewStateShareKey=riskfit"


def _answers(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def serve(tracking: store.Tracking, port: int | None) -> None:
    """Print the link once the server answers, and run until interrupted."""
    database = tracking.database
    if database is None:
        address = store.hide_password(tracking.uri)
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
        environment = os.environ | store.OFFLINE | _LEAN | _CONTAINED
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
