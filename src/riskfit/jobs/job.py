"""One job: fix its settings in a record, run its pipeline, and write its folder."""

import hashlib
import importlib.metadata
import logging
import math
import os
import platform
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import UTC, datetime
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from riskfit.errors import InputError
from riskfit.jobs import runs
from riskfit.jobs.runs import Record

_PACKAGES = (
    "riskfit",
    "torch",
    "pytorch-lightning",
    "torchmetrics",
    "numpy",
    "scipy",
    "pandas",
    "hydra-core",
)


def input_paths(config: dict[str, Any]) -> dict[str, Path]:
    """The dataset's settings that name a file or, going by their key, a folder."""
    paths = {}
    for key, value in runs.flatten(config):
        if key.startswith("dataset.") and isinstance(value, str):
            path = Path(os.path.expanduser(value))  # noqa: PTH111  (Path's raises on an unknown ~name)
            with suppress(OSError):  # the text may be too long for a path
                if path.is_file() or (key.endswith(("path", "folder", "root")) and path.is_dir()):
                    paths[key] = path
    return paths


def hash_input(path: Path) -> str:
    """The SHA-256 of a file; for a folder, of those of the files directly in it."""
    if path.is_dir():
        parts = [hash_input(file) for file in sorted(path.iterdir()) if file.is_file()]
        return hashlib.sha256("".join(parts).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plan(config: DictConfig, hash_input: Callable[[Path], str] = hash_input) -> Record:
    """Resolve a composed config. From here on, no edit of a config file changes the job."""
    HydraConfig.instance().set_config(config)
    # Tracking changes no result, and its address may hold a password.
    keys = [str(key) for key in config if key not in ("hydra", "tracking")]
    view = OmegaConf.create({key: f"${{{key}}}" for key in keys}, parent=config)
    values: Any = OmegaConf.to_container(view, resolve=True, throw_on_missing=True)
    if values.pop("experiment", None):
        raise InputError(
            "An experiment's file must begin, with no byte order mark, with: # @package _global_"
        )
    for key, value in runs.flatten(values):
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{key}={value}: Input should be a finite number.")
    choices = config.hydra.runtime.choices
    return Record(
        id=runs.new_id(),
        name="",
        choices={group: name for group, name in choices.items() if name and not group.startswith("hydra/")},
        overrides=[
            word for word in config.hydra.overrides.task if not word.lstrip("+").startswith("tracking")
        ],
        config=values,
        inputs={key: hash_input(path) for key, path in input_paths(values).items()},
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in _PACKAGES
    }


@contextmanager
def _listening(*handlers: logging.Handler) -> Iterator[None]:
    log = logging.getLogger("riskfit")
    before, log.handlers = log.handlers, list(handlers)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers = before


def execute(folder: Path, record: Record) -> str:
    """Run the pipeline, write the folder and return the summary. An error leaves the folder as it was."""
    from riskfit.experiment.settings import build_settings

    record.status, record.started, record.versions = "running", datetime.now(UTC), _versions()
    warnings = BufferingHandler(capacity=10_000)
    warnings.setLevel(logging.WARNING)
    with _listening(*logging.getLogger("riskfit").handlers, warnings):
        settings = build_settings(OmegaConf.create(record.config | {"tracking": None}))
        result = settings.pipeline(settings)
    record.write(folder)  # an earlier run's record must not vouch for a mix of its files and these
    runs.write_results(folder, result)
    record.warnings = list(dict.fromkeys(message.getMessage() for message in warnings.buffer))
    record.fingerprint = result.fingerprint
    record.simulated = result.simulated
    record.status, record.ended = "finished", datetime.now(UTC)
    record.write(folder)
    return result.summary


def fail(folder: Path, record: Record, reason: str) -> None:
    record.status, record.error, record.ended = "failed", reason, datetime.now(UTC)
    with (folder / runs.LOG).open("a", encoding="utf-8") as log:
        print("error:", reason, file=log)
    record.write(folder)


def _check_inputs(record: Record) -> None:
    now = {key: hash_input(path) for key, path in input_paths(record.config).items()}
    for key, digest in record.inputs.items():
        if now.get(key) != digest:
            raise InputError(
                f"The data at {key} changed or went missing after the sweep began. Run it again."
            )


def _attempt(folder: Path, record: Record) -> str | None:
    """Why the job failed, or None."""
    try:
        _check_inputs(record)
        print(execute(folder, record))
    except InputError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    except SystemExit as stop:
        if stop.code:  # the whole command is stopping, or Slurm is requeueing the job
            raise
        return "Stopped by SIGTERM."  # Lightning's answer to it
    return None


def run_queued(_: DictConfig) -> None:
    """A job of a sweep, in whichever process the launcher chose. It speaks only through its folder."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    record = runs.read_record(folder)
    if record.status == "finished":  # by an earlier submission that outlived its command
        return
    record.status, record.started = "running", datetime.now(UTC)
    record.write(folder)
    with (
        (folder / runs.LOG).open("a", encoding="utf-8", buffering=1) as log,
        redirect_stdout(log),
        redirect_stderr(log),
        _listening(logging.StreamHandler(log)),
    ):
        reason = _attempt(folder, record)
    if reason is not None:
        fail(folder, record, reason)
