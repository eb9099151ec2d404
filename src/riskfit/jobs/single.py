"""`riskfit train` without `-m`."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra.core.utils import JobStatus, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig

from riskfit.jobs import job, private, runs
from riskfit.jobs.command import Command
from riskfit.jobs.naming import name_single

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


def run_single(command: Command, config: DictConfig, follower: runs.Follower, live: Path) -> None:
    """Until the run has finished, its record and curves are in `live`: its folder may hold an earlier run."""
    folder = Path(config.hydra.run.dir)
    with command.explained(command.overrides):
        record = job.plan(config, command.overrides)
    record.name = name_single(record)
    job.check_folder(folder, record, "hydra.run.dir")

    def built() -> None:  # only now, so that a mistyped setting makes no run in MLflow
        if record.unused:
            raise job.refusal(*next(iter(record.unused.items())))
        job.start(live, record)
        follower.run(live)

    try:
        with _undone_on_error(folder):
            callbacks = private.Callbacks(config)
            callbacks.on_run_start(config=config, config_name=command.name)
            context = HydraContext(command.loader, callbacks)
            outcome = run_job(
                lambda _: job.execute(folder, record, live, built), config, "hydra.run.dir", None, context
            )
            callbacks.on_run_end(config=config, config_name=command.name, job_return=outcome)
            if outcome.status == JobStatus.FAILED:
                raise private.error_of(outcome)
    except BaseException as error:
        if record.status == "running":
            job.end(live, record, "failed" if isinstance(error, Exception) else "stopped")
        raise
    follower.run(folder)
    print(outcome.return_value, flush=True)
    log.info("\nResults are in %s", runs.shown(folder))
