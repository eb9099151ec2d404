"""Log run folders to MLflow, each once however often it is asked. No row identifier is read."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from riskfit.errors import InputError
from riskfit.files import staged
from riskfit.jobs import runs, store
from riskfit.jobs.runs import Record

os.environ.update(store.OFFLINE)
# By default MLflow would try a dead server for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

logging.getLogger("mlflow").setLevel(logging.ERROR)

_ID = "riskfit.id"


def _key(name: str) -> str:
    """One name that MLflow refuses would lose the whole batch."""
    return re.sub(r"[^\w.\- ]", "_", name)[:240]


def _milliseconds(moment: datetime | None) -> int:
    return int((moment or datetime.now(UTC)).timestamp() * 1000)


def _metrics(folder: Path, time: int) -> list[Metric]:
    points = [(_key(name), value, 0) for name, value in runs.read_values(folder / runs.METRICS).items()]
    for name, curve in runs.read_values(folder / runs.CURVES).items():
        key = f"training/{_key(name)}"
        points += [(key, value, epoch) for epoch, value in enumerate(curve, start=1)]
    return [Metric(key, float(value), time, step) for key, value, step in points if value is not None]


def _tags(record: Record) -> dict[str, str]:
    tags = {f"version.{_key(name)}": version for name, version in record.versions.items()}
    if record.fingerprint is not None:
        tags |= {"fingerprint": record.fingerprint, "simulated": str(record.simulated).lower()}
    return tags | {_ID: record.id}


class Logbook:
    """An MLflow experiment, made if need be."""

    def __init__(self, tracking: store.Tracking) -> None:
        self.tracking, self.database = tracking, tracking.database
        with self._writing():
            if self.database and not self.database.exists():
                with staged(self.database) as scratch:  # an interrupted migration would spoil it for good
                    MlflowClient(store.sqlite_uri(scratch))
            if self.database:
                store.follow_move(self.database)
            self.client = MlflowClient(store.sqlite_uri(self.database) if self.database else tracking.uri)
            self.experiment = self._open_experiment(tracking.experiment)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with store.lock(self.database) if self.database else nullcontext():
                yield
        except (MlflowException, SQLAlchemyError) as error:
            reason = str(error).splitlines()[0]
            if "ConnectionPool" in reason:
                reason = "the server does not answer"
            raise InputError(
                store.hide_password(f"Cannot log to MLflow at {self.tracking.uri}: {reason.rstrip('.')}.")
            ) from error

    def _open_experiment(self, name: str) -> str:
        if self.client.get_experiment_by_name(name) is None:
            artifacts = store.artifact_root(self.database).as_uri() if self.database else None
            try:
                self.client.create_experiment(name, artifacts)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # on a server, another command may be first
                    raise
        experiment = self.client.get_experiment_by_name(name)
        assert experiment is not None
        if experiment.lifecycle_stage == "deleted":  # it keeps its name, and refuses new runs
            return self._open_experiment(f"{name}+")
        return experiment.experiment_id

    def _find(self, id: str, view: int) -> list[Run]:
        return self.client.search_runs([self.experiment], f"tags.`{_ID}` = '{id}'", view)

    def _parent(self, sweep: runs.Sweep, start: int, end: int) -> str:
        found = self._find(sweep.id, ViewType.ACTIVE_ONLY)
        parent = (
            found[0] if found else self.client.create_run(self.experiment, start, {_ID: sweep.id}, sweep.name)
        )
        self.client.set_terminated(parent.info.run_id, end_time=max(end, parent.info.end_time or 0))
        return parent.info.run_id

    def add(self, folder: Path, record: Record) -> bool:
        """Log a run that has finished or failed. False if it is there already, or was deleted in the UI."""
        status, start, end = record.status.upper(), _milliseconds(record.started), _milliseconds(record.ended)
        with self._writing():
            earlier = self._find(record.id, ViewType.ALL)
            if any(run.info.status in (status, "FINISHED") for run in earlier):
                return False
            metrics = _metrics(folder, end) if record.status == "finished" else []
            for run in earlier:  # an attempt that failed, or was logged only in part
                if run.info.lifecycle_stage == "active":
                    self.client.delete_run(run.info.run_id)
            tags = _tags(record)
            if record.sweep:
                tags["mlflow.parentRunId"] = self._parent(record.sweep, start, end)
            settings = dict(runs.flatten(record.config)) | record.choices
            params = {_key(key): str(value)[:6000] for key, value in settings.items()}
            run_id = self.client.create_run(self.experiment, start, tags, record.name[:250]).info.run_id
            self.client.log_batch(run_id, metrics, [Param(*param) for param in params.items()])
            self.client.log_dict(run_id, record.config, "config.yaml")
            for name in (runs.REPORT, runs.SUMMARY):
                if (folder / name).exists():
                    self.client.log_artifact(run_id, str(folder / name))
            self.client.set_terminated(run_id, status, end)  # last, as the mark of a whole run
        return True
