"""The MLflow UI, on loopback."""

import http.client
import json
import logging
import os
import socket
import tempfile
import time
from contextlib import closing, suppress

from riskfit.errors import InputError
from riskfit.jobs.overrides import hide_password
from riskfit.tracking import processes, store

log = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 5000
# Without these the server starts a dozen more processes, for features that riskfit does not use.
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
# MLflow's chat panel cannot be turned off, and would run shell commands for anyone who can reach the port.
_CONTAINED = {"MLFLOW_ENABLE_ASSISTANT_SANDBOX": "true"}
_KEEP_COLUMNS = 'To keep its columns after Back or a reload, click "Override saved view" once.'
_COLUMNS = ("sensitivity", "specificity", "coverage", "width", "miss_bound", "accuracy", "size")


def _free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as listener:
            return listener.getsockname()[1]
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another, or leave --port out.")


def _view(metrics: list[str]) -> str:
    """A saved view of the table of runs. Without one the UI shows no metric, and folds a sweep into a line."""
    widths = {"attributes.`Run Name`": 300, "params.`method`": 110} | {
        f"metrics.`{name}`": 115 for name in metrics
    }
    view = {
        "selectedColumns": [*list(widths)[1:], "tags.`simulated`"],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "orderByKey": "tags.`mlflow.runName`",  # any order but the start time unfolds the sweeps
        "orderByAsc": True,
    }
    return json.dumps(view)


def _runs_page(tracking: store.Tracking) -> str:
    """The address of the runs of the experiment last logged to, in a view saved for the purpose."""
    from riskfit.tracking.logbook import Logbook

    logbook = Logbook(tracking).open()
    client = logbook.client
    with logbook.writing():
        experiments = [each.experiment_id for each in client.search_experiments()]
        latest = client.search_runs(experiments, max_results=200, order_by=["start_time DESC"])
        if not latest:
            log.info("%s holds no runs yet. They appear as `riskfit train` starts them.", tracking.database)
        experiment = latest[0].info.experiment_id if latest else logbook.experiment
        logged = [name for name in _COLUMNS if any(name in run.data.metrics for run in latest)]
        client.set_experiment_tag(
            experiment, "mlflow.sharedViewState.riskfit", _view(logged or list(_COLUMNS))
        )
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey=riskfit"


def _answers(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def serve(tracking: store.Tracking, port: int | None) -> None:
    """Print the link once the server answers, and run until interrupted."""
    database = tracking.database
    if database is None:
        address = hide_password(tracking.uri)
        raise InputError(f"Runs are tracked at {address}, which has its own UI. For a file, give --uri FILE.")
    port = _free_port(port)
    log.info("Starting the MLflow UI. Ctrl-C stops it.")
    page = _runs_page(tracking)
    flags = ["--backend-store-uri", store.sqlite_uri(database), "--host", HOST, "--port", str(port)]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        environment = os.environ | store.OFFLINE | _LEAN | _CONTAINED
        server = processes.start("mlflow", "server", *flags, "--workers", "1", output=output, env=environment)
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.1)
            if server.poll() is None:
                print(f"http://{HOST}:{port}{page}", flush=True)
                log.info(_KEEP_COLUMNS)
            while server.poll() is None:  # on Windows, Ctrl-C does not interrupt `wait`
                time.sleep(0.5)
        finally:
            processes.stop(server)
        output.seek(0)
        raise InputError("The MLflow server stopped:\n" + "".join(output.readlines()[-5:]).rstrip())
