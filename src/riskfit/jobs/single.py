"""`riskfit train` without `-m`."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobStatus, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig

from riskfit.errors import InputError
from riskfit.jobs import job, runs
from riskfit.jobs.command import Command
from riskfit.jobs.naming import name_single
from riskfit.jobs.store import Tracking
from riskfit.jobs.tracker import tracker

log = logging.getLogger(__name__)


@contextmanager
def _undone_on_error(folder: Path) -> Iterator[None]:
    """Hydra writes its files before the job starts. A failed run leaves none, and spoils no earlier run's."""
    earlier = {path: path.read_bytes() for path in folder.glob(".hydra/*.yaml")}
    try:
        yield
    except BaseException:
        for path, content in earlier.items():
            path.write_bytes(content)
        if not earlier:
            shutil.rmtree(folder / ".hydra", ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()
        raise


def run_single(command: Command, config: DictConfig) -> None:
    folder = Path(config.hydra.run.dir)
    with command.explained(command.overrides):
        tracking, record = Tracking.from_config(config), job.plan(config)
    record.name = name_single(record)
    for path in job.input_paths(record.config).values():
        if path.name in runs.RESULTS and path.resolve().parent == folder.resolve():
            raise InputError(f"The results would replace {path}. Choose another hydra.run.dir.")

    with tracker(tracking, folder) as track:
        with _undone_on_error(folder):
            summary = _as_hydra_job(command, config, folder, record)
        track(folder)
        print(summary, flush=True)
        log.info("\nResults are in %s", runs.shown(folder))


def _as_hydra_job(command: Command, config: DictConfig, folder: Path, record: runs.Record) -> str:
    callbacks = Callbacks(config)
    callbacks.on_run_start(config=config, config_name=command.name)
    context = HydraContext(command.hydra.config_loader, callbacks)
    outcome = run_job(lambda _: job.execute(folder, record), config, "hydra.run.dir", None, context)
    callbacks.on_run_end(config=config, config_name=command.name, job_return=outcome)
    if outcome.status == JobStatus.FAILED:
        raise outcome._return_value  # the public property would print a line of its own first
    return outcome.return_value
