"""A job array on Slurm, through Hydra's submitit launcher."""

import logging
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher, SlurmLauncher
from submitit.core.utils import FailedJobError

from riskfit.errors import InputError
from riskfit.jobs import gpus, job, runs

log = logging.getLogger(__name__)

_GRACE = 10  # seconds for a network file system to show what a job wrote as it ended


def _slurm_params(params: dict[str, Any], folders: list[Path]) -> dict[str, Any]:
    if not shutil.which("sbatch"):
        raise InputError("Slurm's sbatch is not on PATH. On a workstation, use hydra/launcher=joblib.")
    wanted = max(gpus.wanted(runs.read_record(folder).config) for folder in folders)
    if wanted and all(params[key] is None for key in ("gpus_per_node", "gpus_per_task", "gres")):
        return params | {"gpus_per_node": wanted}
    return params


def _submit(launcher: BaseSubmititLauncher, folders: list[Path], first: int) -> list[submitit.Job]:
    # `launcher.launch` keeps the jobs to itself and waits for each one's results: for ever if Slurm keeps no
    # accounts and the job was killed, and otherwise no further than that job. So submit as it would.
    kind = "slurm" if isinstance(launcher, SlurmLauncher) else "local"
    params = _slurm_params(launcher.params, folders) if kind == "slurm" else launcher.params
    params = {key if hasattr(BaseQueueConf, key) else f"{kind}_{key}": value for key, value in params.items()}
    requeues = {key: params.pop(key) for key in list(params) if key.endswith("max_num_timeout")}
    executor = submitit.AutoExecutor(params.pop("submitit_folder"), kind, **requeues)
    executor.update_parameters(**params)
    state = Singleton.get_state()
    calls = [([str(path)], "hydra.sweep.dir", n, str(n), state) for n, path in enumerate(folders, first)]
    try:
        return executor.map_array(launcher, *zip(*calls, strict=True))
    except FailedJobError as error:
        raise InputError(
            f"Slurm refused the jobs. Check the settings under hydra.launcher.\n{str(error).strip()}"
        ) from error


def _clusters(params: dict[str, Any]) -> list[str]:
    """The flag with which squeue and scancel reach the cluster that sbatch was sent to."""
    extra = params.get("additional_parameters") or {}
    names = extra.get("clusters") or extra.get("cluster") or os.environ.get("SBATCH_CLUSTERS")
    return [f"--clusters={names}"] if names else []


def _alive(tasks: list[submitit.Job], clusters: list[str]) -> set[str]:
    if not isinstance(tasks[0], submitit.SlurmJob):
        return {task.job_id for task in tasks if not task.done(force_check=True)}
    array = tasks[0].job_id.partition("_")[0]
    command = ["squeue", "--noheader", "--array", "--all", "--format=%i", f"--jobs={array}", *clusters]
    # A user's own defaults for squeue, such as SQUEUE_STATES=R, would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    queue = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=environment)
    if queue.returncode and "Invalid job id" not in queue.stderr:
        return {task.job_id for task in tasks}  # a controller that does not answer says nothing about them
    return set(queue.stdout.split())


def _wait(tasks: dict[Path, submitit.Job], clusters: list[str]) -> None:
    start = time.monotonic()
    gone_since: dict[Path, float] = {}
    while tasks:
        time.sleep(min(0.5 + (time.monotonic() - start) / 30, 30))  # a long wait spares the controller
        alive, now = _alive(list(tasks.values()), clusters), time.monotonic()
        for folder, task in list(tasks.items()):
            record = runs.read_record(folder)
            # A job that failed but is still in the queue may yet be requeued.
            if record.status == "finished" or (record.status == "failed" and task.job_id not in alive):
                del tasks[folder]
            elif task.job_id in alive:
                gone_since.pop(folder, None)
            elif now - gone_since.setdefault(folder, now) >= _GRACE:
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


def run_array(launcher: BaseSubmititLauncher, folders: list[Path], first: int) -> None:
    on_slurm, clusters = isinstance(launcher, SlurmLauncher), _clusters(launcher.params)
    tasks = _submit(launcher, folders, first)
    array = tasks[0].job_id.partition("_")[0]
    if on_slurm:
        log.info("Submitted as Slurm job %s", array)
    try:
        _wait(dict(zip(folders, tasks, strict=True)), clusters)
    except SystemExit:
        if on_slurm:
            cancel = " ".join(["scancel", *clusters, array])
            log.warning("The jobs go on: `%s` stops them, and `riskfit collect` logs them later.", cancel)
        raise
