"""The run folder, as in docs/run-folder.md. Folders written today must open in every later release."""

import json
import logging
import math
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from riskfit.errors import InputError
from riskfit.files import write_json, write_text

if TYPE_CHECKING:
    from riskfit.experiment.result import Result

log = logging.getLogger(__name__)

FORMAT = 1
RECORD, LOG = "run.json", "train.log"
METRICS, CURVES, PREDICTIONS = "metrics.json", "curves.json", "predictions.csv"
REPORT, SUMMARY = "report.html", "summary.txt"
RESULTS = (METRICS, CURVES, PREDICTIONS, REPORT, SUMMARY)


Id = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Damaged(InputError):
    """A file of a run folder cannot be read."""


class Sweep(BaseModel):
    id: Id
    name: str


class Record(BaseModel):
    """`run.json`. It is written last, so its status alone says that a run succeeded."""

    format: int = FORMAT
    id: Id
    name: str
    sweep: Sweep | None = None
    status: Literal["queued", "running", "finished", "failed"] = "queued"
    error: str | None = None
    warnings: list[str] = []
    started: AwareDatetime | None = None
    ended: AwareDatetime | None = None
    choices: dict[str, str]
    overrides: list[str]
    config: dict[str, Any]
    inputs: dict[str, str]
    fingerprint: str | None = None
    simulated: bool = False
    versions: dict[str, str] = {}

    @property
    def has_ended(self) -> bool:
        return self.status in ("finished", "failed")

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.model_dump(mode="json"))


def new_id() -> str:
    return uuid.uuid4().hex


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    try:
        values = json.loads(path.read_bytes())
        if values["format"] <= FORMAT:
            return Record(**values)
    except (ValueError, TypeError, KeyError) as error:
        raise Damaged(f"{path} is damaged, or is not riskfit's. Copy it again, or remove it.") from error
    raise InputError(f"{path} was written by a later release of riskfit. Upgrade to open it.")


def read_values(path: Path) -> dict[str, Any]:
    """Read `metrics.json` or `curves.json`."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise Damaged(f"{path} is missing or damaged. Copy it again, or remove its folder.") from error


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


def write_results(folder: Path, result: "Result") -> None:
    from riskfit.tables import write_csv

    curves = {key: [y if math.isfinite(y) else None for y in curve] for key, curve in result.curves.items()}
    write_csv(result.predictions, folder / PREDICTIONS)
    write_text(folder / CURVES, json.dumps(curves) + "\n")
    write_text(folder / REPORT, result.report)
    write_text(folder / SUMMARY, result.summary + "\n")
    write_json(folder / METRICS, result.metrics)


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
