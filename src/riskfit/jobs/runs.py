"""The run folder, as in docs/run-folder.md. Folders written today must open in every later release."""

import json
import logging
import math
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from riskfit.errors import InputError
from riskfit.files import patiently, write_json, write_text
from riskfit.progress import listening

if TYPE_CHECKING:
    from riskfit.experiment.result import Result

log = logging.getLogger(__name__)

FORMAT = 2
RECORD, LOG = "run.json", "train.log"
METRICS, CURVES, PREDICTIONS = "metrics.json", "curves.json", "predictions.csv"
REPORT, SUMMARY = "report.html", "summary.txt"
RESULTS = (METRICS, CURVES, PREDICTIONS, REPORT, SUMMARY)
SCORES = "scores.npz"  # not in format 1, and a pipeline need not give any
MODEL, CHECKPOINTS, LIVE_CURVES = "model", "checkpoints", "curves.jsonl"

Status = Literal["queued", "running", "finished", "failed", "stopped"]
Id = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Damaged(InputError):
    """A file of a run folder cannot be read."""


class Sweep(BaseModel):
    id: Id
    name: str
    search: bool = False  # a search succeeds although some trials fail


class Model(BaseModel):
    """What the saved predictor takes: named columns, or else arrays of this shape a row."""

    columns: dict[str, str] | None
    shape: list[int]
    id_column: str | None


class Record(BaseModel):
    """`run.json`. It is written last, so its status alone says that a run succeeded."""

    format: int = FORMAT
    id: Id
    name: str
    sweep: Sweep | None = None
    status: Status = "queued"
    attempts: int = 0
    error: str | None = None
    warnings: list[str] = []
    unused: dict[str, str] = {}
    started: AwareDatetime | None = None
    ended: AwareDatetime | None = None
    choices: dict[str, str]
    overrides: list[str]
    config: dict[str, Any]
    inputs: dict[str, str]
    fingerprint: str | None = None
    simulated: bool = False
    model: Model | None = None
    versions: dict[str, str] = {}

    @property
    def has_ended(self) -> bool:
        return self.status in ("finished", "failed", "stopped")

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.model_dump(mode="json"))


class Follower:
    """Is told what happens to runs. This one does nothing; `riskfit.tracking` has one that logs them."""

    def run(self, folder: Path, outlives: bool = False) -> None:
        """The run in `folder` has started or ended. `outlives`: it goes on if this command is killed."""

    def sweep(self, sweep: Sweep, status: Status) -> None:
        """The sweep has started or ended."""


def sweep_status(records: list[Record], search: bool) -> Status:
    """How a sweep stands, going by its jobs."""
    statuses = {record.status for record in records}
    if statuses & {"running", "queued", "stopped"}:
        return "running" if "running" in statuses else "stopped"
    return "finished" if statuses == {"finished"} or (search and "finished" in statuses) else "failed"


def new_id() -> str:
    return uuid.uuid4().hex


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    try:
        values = json.loads(patiently(path.read_bytes))
        if values["format"] <= FORMAT:
            return Record(**values)
    except (ValueError, TypeError, KeyError) as error:
        raise Damaged(f"{path} is damaged, or is not riskfit's. Copy it again, or remove it.") from error
    raise InputError(f"{path} was written by a later release of riskfit. Upgrade to open it.")


def read_values(path: Path) -> dict[str, Any]:
    """Read `metrics.json` or `curves.json`."""
    kind = float | int | None if path.name == METRICS else list
    with suppress(OSError, ValueError, AttributeError):
        values = json.loads(path.read_bytes())
        if all(isinstance(value, kind) for value in values.values()) and (values or path.name == CURVES):
            return values
    raise Damaged(f"{path} is missing or damaged. Copy it again, resume its sweep, or remove its folder.")


def is_whole(folder: Path, record: Record) -> bool:
    """Whether the run finished, and its results are still there to be read."""
    with suppress(Damaged, FileNotFoundError):
        read_values(folder / METRICS)
        read_values(folder / CURVES)
        has_model = record.model is None or (folder / MODEL).is_dir()
        return (
            record.status == "finished"
            and has_model
            and all((folder / name).stat().st_size for name in RESULTS)
        )
    return False


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


@contextmanager
def writing_curves(folder: Path) -> Iterator[None]:
    """Append a line to `curves.jsonl` for each epoch that is reported inside the block."""
    with (folder / LIVE_CURVES).open("a", encoding="utf-8", buffering=1) as file:

        def append(epoch: int, values: dict[str, float]) -> None:
            finite = {name: _finite(value) for name, value in values.items()}
            file.write(json.dumps({"epoch": epoch, "time": time.time(), "values": finite}) + "\n")

        if file.tell():
            file.write("\n")  # an earlier attempt may have been killed in mid-line
        with listening(append):
            yield


def read_curves(folder: Path, offset: int) -> tuple[list[dict[str, Any]], int]:
    """The whole lines of `curves.jsonl` after `offset` bytes, and the offset at which to go on."""
    text, epochs = b"", []
    with suppress(OSError), (folder / LIVE_CURVES).open("rb") as file:
        file.seek(offset)
        text = file.read()
    text = text[: text.rfind(b"\n") + 1]
    for line in text.splitlines():
        with suppress(ValueError):
            epochs.append(json.loads(line))
    return epochs, offset + len(text)


def find_runs(root: Path) -> dict[Path, Record]:
    """Every run at or under `root`, oldest first. A record that cannot be read is named and left out."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder that holds the runs, such as outputs.")
    runs = {}
    # Unlike a glob, a walk bears the scratch folders of running jobs, which come and go.
    folders = [Path(path) for path, _, files in os.walk(root) if RECORD in files and ".riskfit-" not in path]
    for folder in sorted(folders):
        try:
            runs[folder] = read_record(folder)
        except InputError as error:
            log.warning("warning: %s", error)
    if not runs:
        raise InputError(f"There are no runs under {root}. `riskfit train` makes them, under outputs.")
    return dict(sorted(runs.items(), key=lambda run: run[1].started.timestamp() if run[1].started else 0))


def remove(folder: Path, *names: str) -> None:
    for path in (folder / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            patiently(partial(path.unlink, missing_ok=True))


def write_results(folder: Path, result: "Result") -> Model | None:
    """Write the files of a finished run. Returns what its model takes, if one was saved."""
    from riskfit.tables import write_csv

    curves = {key: [_finite(value) for value in curve] for key, curve in result.curves.items()}
    write_csv(result.predictions, folder / PREDICTIONS)
    write_text(folder / CURVES, json.dumps(curves) + "\n")
    write_text(folder / REPORT, result.report)
    write_text(folder / SUMMARY, result.summary + "\n")
    write_json(folder / METRICS, result.metrics)
    remove(folder, SCORES)
    if result.scores:
        result.scores.save(folder / SCORES)
    if (predictor := result.predictor) is None:
        return None
    try:
        predictor.save(folder / MODEL)
    except InputError as error:
        log.warning("warning: %s The run's results stand, but riskfit predict cannot use it.", error)
        return None
    return Model(columns=predictor.columns, shape=predictor.shape, id_column=predictor.id_column)


def flatten(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Pairs such as ("split.k", 5). Lists are values."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def shown(path: Path) -> str:
    """A path for a message: relative, if it is under the working folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
