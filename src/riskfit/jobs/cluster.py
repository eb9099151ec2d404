"""A job array on Slurm, through Hydra's submitit launcher."""

import getpass
import logging
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import submitit
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher, SlurmLauncher
from submitit.core.utils import FailedJobError

from riskfit.errors import InputError
from riskfit.jobs import job, runs

log = logging.getLogger(__name__)

_GRACE = 10  # seconds for a network file system to show what a job wrote as it ended


def _prepare_slurm(params: dict[str, Any], folders: list[Path]) -> None:
    if not shutil.which("sbatch"):
        raise InputError("Slurm's sbatch is not on PATH. On a workstation, use hydra/launcher=joblib.")
    settings = (dict(runs.flatten(runs.read_record(folder).config)) for folder in folders)
    needs_gpu = any(setting.get("trainer.device") == "cuda" for setting in settings)
    if needs_gpu and all(params[key] is None for key in ("gpus_per_node", "gpus_per_task", "gres")):
        params["gpus_per_node"] = 1


def _submit(launcher: BaseSubmititLauncher, folders: list[Path]) -> list[Any]:
    # The launcher ends by waiting for each job's results: for ever if Slurm keeps no accounts and the job
    # was killed, and otherwise no further than that job. So have it hand over the jobs themselves.
    try:
        with patch.object(submitit.Job, "results", lambda job: [job]):
            return list(launcher.launch([[str(folder)] for folder in folders], initial_job_idx=0))
    except FailedJobError as error:
        raise InputError(
            f"Slurm refused the jobs. Check the settings under hydra.launcher.\n{str(error).strip()}"
        ) from error


def _alive(tasks: list[submitit.Job]) -> set[str]:
    if not isinstance(tasks[0], submitit.SlurmJob):
        return {task.job_id for task in tasks if not task.done(force_check=True)}
    command = ["squeue", "--noheader", "--array", "--all", "--format=%i", f"--user={getpass.getuser()}"]
    queue = subprocess.run(command, capture_output=True, text=True)
    # A controller that does not answer says nothing about the jobs.
    return {task.job_id for task in tasks} if queue.returncode else set(queue.stdout.split())


def _wait(tasks: dict[Path, submitit.Job]) -> None:
    start = time.monotonic()
    gone_since: dict[Path, float] = {}
    while tasks:
        time.sleep(min(0.5 + (time.monotonic() - start) / 30, 30))  # a long wait spares the controller
        alive, now = _alive(list(tasks.values())), time.monotonic()
        for folder, task in list(tasks.items()):
            record = runs.read_record(folder)
            # A job that failed but is still in the queue may yet be requeued.
            if record.status == "finished" or (record.status == "failed" and task.job_id not in alive):
                del tasks[folder]
            elif task.job_id not in alive and now - gone_since.setdefault(folder, now) >= _GRACE:
                _fail(folder, record, tasks.pop(folder))


def _fail(folder: Path, record: runs.Record, task: submitit.Job) -> None:
    with (folder / runs.LOG).open("a", encoding="utf-8") as log:
        print(
            f"The output of job {task.job_id}:",
            task.stdout() or "none",
            task.stderr() or "",
            sep="\n",
            file=log,
        )
    job.fail(folder, record, "It ended without a result: cancelled, killed, or out of memory or time.")


def run_array(launcher: BaseSubmititLauncher, folders: list[Path]) -> None:
    on_slurm = isinstance(launcher, SlurmLauncher)
    if on_slurm:
        _prepare_slurm(launcher.params, folders)
    tasks = _submit(launcher, folders)
    array = tasks[0].job_id.partition("_")[0]
    if on_slurm:
        log.info("Submitted as Slurm job %s", array)
    try:
        _wait(dict(zip(folders, tasks, strict=True)))
    except SystemExit:
        if on_slurm:
            log.warning(
                "The jobs go on: `scancel %s` stops them, and `riskfit collect` logs them later.", array
            )
        raise
