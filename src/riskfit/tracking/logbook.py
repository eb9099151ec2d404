"""Log run folders to MLflow, each once however often it is asked. No row identifier is read."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from riskfit.errors import InputError
from riskfit.files import staged
from riskfit.jobs import runs
from riskfit.jobs.overrides import hide_password
from riskfit.jobs.runs import Record
from riskfit.tracking import private, pyfunc, store

os.environ.update(store.OFFLINE)
# By default MLflow would try a dead server for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"  # or a model would carry the working folder's project files

from hydra.core.utils import env_override
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

logging.getLogger("mlflow").setLevel(logging.ERROR)

_ID = "riskfit.id"
_STATUSES = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}


def _key(name: str) -> str:
    """One name that MLflow refuses would lose the whole batch."""
    return re.sub(r"[^\w.\- ]", "_", name)[:240]


def _milliseconds(moment: datetime | None) -> int:
    return int((moment or datetime.now(UTC)).timestamp() * 1000)


@dataclass
class _Open:
    """A run in the store that has not been closed."""

    run_id: str
    steps: dict[str, int] = field(default_factory=dict)  # the last one logged of each metric
    offset: int = 0  # into curves.jsonl

    def news(self, folder: Path, record: Record) -> list[Metric]:
        """The points that the store lacks, which count as logged from here on."""
        epochs, self.offset = runs.read_curves(folder, self.offset)
        points = [
            (f"training/{_key(name)}", value, int(line["time"] * 1000), line["epoch"])
            for line in epochs
            for name, value in line["values"].items()
        ]
        if record.status == "finished":
            end = _milliseconds(record.ended)
            for name, curve in runs.read_values(folder / runs.CURVES).items():
                points += [
                    (f"training/{_key(name)}", value, end, n) for n, value in enumerate(curve, start=1)
                ]
            points += [(_key(name), x, end, 0) for name, x in runs.read_values(folder / runs.METRICS).items()]
        metrics = []
        for key, value, time, step in points:
            if value is not None and step > self.steps.get(key, -1):
                metrics.append(Metric(key, float(value), time, step))
                self.steps[key] = step
        return metrics


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_public(each) for each in value]
    return hide_password(value) if isinstance(value, str) else value


def _tags(record: Record) -> dict[str, str]:
    return {f"version.{_key(name)}": version for name, version in record.versions.items()} | {_ID: record.id}


def _data_tags(record: Record) -> list[RunTag]:
    if record.fingerprint is None:
        return []
    return [RunTag("fingerprint", record.fingerprint), RunTag("simulated", str(record.simulated).lower())]


class Logbook:
    """An MLflow store and an experiment in it, each made if need be."""

    client: MlflowClient

    def __init__(self, tracking: store.Tracking) -> None:
        self.tracking, self.database = tracking, tracking.database
        self._open: dict[str, _Open] = {}  # these two by the record's ID
        self._parents: dict[str, str] = {}

    def open(self) -> Self:
        if not hasattr(self, "client"):
            with self.writing():
                self.client = (
                    self._open_file(self.database) if self.database else MlflowClient(self.tracking.uri)
                )
        return self

    def _open_file(self, database: Path) -> MlflowClient:
        if not database.exists():
            # An interrupted migration would spoil it for good. Windows renames no file that a pool holds open.
            with staged(database) as scratch, env_override({"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}):
                MlflowClient(store.sqlite_uri(scratch))
        with database.open("rb") as file:
            if file.read(16) not in (b"", b"SQLite format 3\0"):  # MLflow would retry for minutes
                raise InputError(
                    f"Cannot use {database} as an MLflow store: it is not a database. Name another file, or "
                    "move this one away and rebuild it with `riskfit collect`."
                )
        client = MlflowClient(store.sqlite_uri(database))
        # MLflow keeps the artifacts' absolute path. Correct it if the store was moved or copied with them.
        here = store.artifact_uri(database)
        for each in client.search_experiments(ViewType.ALL):
            old = each.artifact_location
            if old != here and old.startswith("file:") and old.endswith(here[here.rindex("/") :]):
                found = client.search_runs([each.experiment_id], run_view_type=ViewType.ALL)
                moved = any(Path(store.artifact_folder(database), run.info.run_id).is_dir() for run in found)
                if moved or (not found and each.name == self.tracking.experiment):
                    private.relocate(database, old, here)
        return client

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            with store.lock(self.database) if self.database else nullcontext():
                yield
        except (MlflowException, SQLAlchemyError) as error:
            self._parents.clear()  # whatever was deleted meanwhile is looked up afresh
            vars(self).pop("experiment", None)
            reason = str(error).splitlines()[0]
            if "ConnectionPool" in reason:
                reason = "the server does not answer"
            address = hide_password(self.tracking.uri)
            raise InputError(
                f"Cannot log to MLflow at {address}: {hide_password(reason).rstrip('.')}."
            ) from error

    @cached_property
    def experiment(self) -> str:
        return self._open_experiment(self.tracking.experiment)

    def _open_experiment(self, name: str) -> str:
        if self.client.get_experiment_by_name(name) is None:
            artifacts = store.artifact_uri(self.database) if self.database else None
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

    def _parent(self, sweep: runs.Sweep, start: int) -> str:
        if sweep.id not in self._parents:
            found = self._find(sweep.id, ViewType.ACTIVE_ONLY)
            run = (
                found[0]
                if found
                else self.client.create_run(self.experiment, start, {_ID: sweep.id}, sweep.name)
            )
            self._parents[sweep.id] = run.info.run_id
        return self._parents[sweep.id]

    def set_sweep(self, sweep: runs.Sweep, status: runs.Status, time: datetime | None) -> None:
        with self.writing():
            run_id = self._parent(sweep, _milliseconds(time))
            if status == "running":
                self.client.update_run(run_id, _STATUSES[status])
            else:
                self.client.set_terminated(run_id, _STATUSES[status], _milliseconds(time))

    def is_running(self, sweep: runs.Sweep) -> bool:
        with self.writing():
            return any(run.info.status == "RUNNING" for run in self._find(sweep.id, ViewType.ACTIVE_ONLY))

    def _begin(self, record: Record, start: int, earlier: list[Run]) -> _Open:
        """Go on with this attempt's run, or make it in the place of an earlier attempt's."""
        run = None
        for each in earlier:
            if each.info.start_time == start:
                run = _Open(each.info.run_id)
                self.client.update_run(run.run_id, "RUNNING")
                for key in each.data.metrics:
                    run.steps[key] = max(
                        point.step for point in self.client.get_metric_history(run.run_id, key)
                    )
            elif each.info.lifecycle_stage == "active":
                self.client.delete_run(each.info.run_id)
        if run is None:
            tags = _tags(record) | (
                {"mlflow.parentRunId": self._parent(record.sweep, start)} if record.sweep else {}
            )
            run = _Open(self.client.create_run(self.experiment, start, tags, record.name[:250]).info.run_id)
        settings = dict(runs.flatten(record.config)) | record.choices
        params = {_key(key): hide_password(str(value))[:6000] for key, value in settings.items()}
        self.client.log_batch(run.run_id, params=[Param(*param) for param in params.items()])
        self.client.log_dict(run.run_id, _public(record.config), "config.yaml")
        return run

    def add(self, folder: Path, record: Record, model: bool) -> bool:
        """Bring a run up to date, with its saved model if `model`. False if it was, or was deleted in the UI."""
        if record.status == "queued":
            return False
        status, start = _STATUSES[record.status], _milliseconds(record.started or record.ended)
        model = model and record.status == "finished" and record.model is not None
        if record.status == "finished":
            runs.read_values(folder / runs.METRICS)  # if it is damaged, begin nothing
        with self.writing():
            run = self._open.pop(record.id, None)  # after an error, the store is asked what it has
            if run is None:
                earlier = self._find(record.id, ViewType.ALL)
                for each in earlier:
                    info, deleted = each.info, each.info.lifecycle_stage == "deleted"
                    closed = record.has_ended and info.status == status
                    if info.status == "FINISHED" or (info.start_time == start and (closed or deleted)):
                        return model and not deleted and self._add_model(info.run_id, folder, record)
                run = self._begin(record, start, earlier)
            metrics, tags = run.news(folder, record), _data_tags(record)
            if metrics or tags:
                self.client.log_batch(run.run_id, metrics, tags=tags)
            if not record.has_ended:
                self._open[record.id] = run
                return True
            if record.status == "finished":
                for name in (runs.REPORT, runs.SUMMARY):
                    if (folder / name).exists():
                        self.client.log_artifact(run.run_id, str(folder / name))
            if model:
                self._add_model(run.run_id, folder, record)
            self.client.set_terminated(
                run.run_id, status, _milliseconds(record.ended)
            )  # last: the run is whole
        return True

    def _add_model(self, run_id: str, folder: Path, record: Record) -> bool:
        outputs = self.client.get_run(run_id).outputs
        if outputs and outputs.model_outputs:
            return False
        if not (folder / runs.MODEL).is_dir():
            raise runs.Damaged(f"{folder / runs.MODEL} is missing. Copy it again, or resume its sweep.")
        pyfunc.log_model(self.client, self.experiment, run_id, folder / runs.MODEL, record)
        return True
