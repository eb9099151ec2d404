"""One job: fix its settings in a record, run its pipeline, and write its folder."""

import hashlib
import importlib.metadata
import logging
import math
import os
import platform
import traceback
import warnings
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
from riskfit.jobs.overrides import covers, key_of
from riskfit.jobs.runs import Record

log = logging.getLogger(__name__)

_ASIDE = ("hydra", "tracking")  # settings that change no result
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
    """The settings that name a file or, going by their key, a folder to be read."""
    paths = {}
    for key, value in runs.flatten(config):
        is_output = key.startswith(("callbacks.", "trainer."))  # such as a checkpoint's dirpath
        reads_folder = key.endswith(("path", "folder", "root", "weights")) and not is_output
        items = (
            {f"{key}.{n}": item for n, item in enumerate(value)} if isinstance(value, list) else {key: value}
        )
        for name, item in items.items():
            if isinstance(item, str) and item:
                path = Path(os.path.expanduser(item))  # noqa: PTH111  (Path's raises on an unknown ~name)
                with suppress(OSError):  # the text may be too long for a path
                    if path.is_file() or (reads_folder and path.is_dir()):
                        paths[name] = path
    return paths


def check_folder(folder: Path, record: Record, key: str, *cleared: str) -> None:
    """Refuse a folder where the results would replace an input, or a file that no run wrote."""
    results = [(folder / name).resolve() for name in (*runs.RESULTS, runs.SCORES, runs.MODEL, *cleared)]
    inputs = input_paths(record.config).values()
    lost = [path for path in inputs if any(map(path.resolve().is_relative_to, results))]
    if not (folder / runs.RECORD).exists():
        lost += [path for path in results if path.exists()]
    elif (folder / runs.MODEL).exists():
        with suppress(runs.Damaged):
            earlier = runs.read_record(folder)
            lost += [folder / runs.MODEL] * (earlier.status == "finished" and earlier.model is None)
    if lost:
        raise InputError(f"The results would replace {runs.shown(lost[0])}. Choose another {key}.")


def _files_in(folder: Path) -> Iterator[Path]:
    """Results may be kept beside the data, and must not make a resumed sweep's inputs differ."""
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():  # a link may lead in a circle
            marks = (".hydra", "multirun.yaml", "mlflow-artifacts")
            if not any((path / mark).exists() for mark in marks):
                yield from _files_in(path)


def hash_input(path: Path) -> str:
    """The SHA-256 of a file; for a folder, of those of the files under it."""
    if path.is_dir():
        return hashlib.sha256("".join(map(hash_input, _files_in(path))).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plan(config: DictConfig, overrides: list[str], hash_input: Callable[[Path], str] = hash_input) -> Record:
    """Resolve a composed config. From here on, no edit of a config file changes the job."""
    HydraConfig.instance().set_config(config)
    keys = [str(key) for key in config if key not in _ASIDE]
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
        overrides=[word for word in overrides if not any(covers(key, key_of(word)) for key in _ASIDE)],
        config=values,
        inputs={key: hash_input(path) for key, path in input_paths(values).items()},
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in _PACKAGES
    }


@contextmanager
def _logging_to(*handlers: logging.Handler) -> Iterator[None]:
    root = logging.getLogger("riskfit")
    before, root.handlers = root.handlers, list(handlers)
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.handlers = before


@contextmanager
def _noting_warnings(record: Record) -> Iterator[None]:
    """Keep riskfit's warnings in the record, and Python's, which a user's own code gives."""
    heard = BufferingHandler(capacity=10_000)
    heard.setLevel(logging.WARNING)
    before, warnings.showwarning = (
        warnings.showwarning,
        lambda text, *_, **__: log.warning("warning: %s", text),
    )
    try:
        with _logging_to(*logging.getLogger("riskfit").handlers, heard):
            yield
    finally:
        warnings.showwarning = before
        record.warnings = list(dict.fromkeys(message.getMessage() for message in heard.buffer))


def build(record: Record, folder: Path | None = None) -> tuple[Any, dict[str, str]]:
    """The job's settings, and for each typed key that they do not use, why."""
    from riskfit.experiment.settings import build_settings

    config = OmegaConf.create(record.config | {"tracking": None})
    settings = build_settings(config, folder, record.attempts > 1, record.choices.get("method", ""))
    unused = settings.unused()
    typed = map(key_of, record.overrides)
    return settings, {key: why for key in typed for name, why in unused.items() if covers(name, key)}


def refusal(key: str, why: str) -> InputError:
    return InputError(f"{key} would have no effect: {why.rstrip('.')}. Leave it out.")


def start(folder: Path, record: Record) -> None:
    record.status, record.error, record.ended, record.versions = "running", None, None, _versions()
    record.started, record.attempts = record.started or datetime.now(UTC), record.attempts + 1
    record.write(folder)


def execute(folder: Path, record: Record, live: Path, built: Callable[[], None] = lambda: None) -> str:
    """Run the pipeline, write the folder and return the summary. Its curves grow in `live`."""
    with _noting_warnings(record):
        settings, unused = build(record, folder)
        record.unused |= unused
        built()
        with runs.writing_curves(live):
            result = settings.pipeline(settings)
        record.write(folder)  # an earlier run's record must not vouch for a mix of its files and these
        runs.remove(folder, runs.MODEL)
        record.model = runs.write_results(folder, result)
    record.fingerprint, record.simulated = result.fingerprint, result.simulated
    end(folder, record, "finished")
    runs.remove(live, runs.LIVE_CURVES)
    return result.summary


def end(folder: Path, record: Record, status: runs.Status) -> None:
    record.status, record.ended = status, datetime.now(UTC)
    record.write(folder)


def fail(folder: Path, record: Record, reason: str) -> None:
    with (folder / runs.LOG).open("a", encoding="utf-8") as log:
        print("error:", reason, file=log)
    record.error = reason
    end(folder, record, "failed")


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
        print(execute(folder, record, live=folder))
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
    start(folder, record)
    with (
        (folder / runs.LOG).open("a", encoding="utf-8", buffering=1) as log,
        redirect_stdout(log),
        redirect_stderr(log),
        _logging_to(logging.StreamHandler(log)),
    ):
        reason = _attempt(folder, record)
    if reason is not None:
        fail(folder, record, reason)
