"""Hydra's launchers, made to run the recorded settings and to outlast a job that is killed."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from hydra_plugins.hydra_joblib_launcher.joblib_launcher import JoblibLauncher
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher
from omegaconf import DictConfig, OmegaConf, open_dict

from riskfit.errors import InputError
from riskfit.jobs import job, runs


class _FromRecord:
    """Stands in for Hydra's config loader, which would read the config files again when a job starts."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        (folder,) = sweep_overrides
        record = runs.read_record(Path(folder))
        config = OmegaConf.create(record.config | {"tracking": None})
        config.hydra = copy.deepcopy(master_config.hydra)
        with open_dict(config.hydra):
            config.hydra.sweep.subdir = os.path.relpath(folder, config.hydra.sweep.dir)
            config.hydra.overrides.task = record.overrides
            config.hydra.runtime.choices.update(record.choices)
        return config


def check_launcher(config: DictConfig) -> None:
    for key in ("nodes", "tasks_per_node"):
        if config.hydra.launcher.get(key, 1) != 1:
            raise InputError(f"hydra.launcher.{key} must be 1: each task would run the same job again.")
    if config.hydra.launcher.get("n_jobs") == 0:
        raise InputError("hydra.launcher.n_jobs=0 would run nothing. Give a count, or -1 for every core.")


def launch(config: DictConfig, callbacks: Callbacks, folders: list[Path]) -> None:
    """Run the jobs queued in `folders`, and return once each has finished or failed."""
    if not folders:
        return
    context = HydraContext(cast(ConfigLoader, _FromRecord()), callbacks)
    launcher = Plugins.instance().instantiate_launcher(context, job.run_queued, config)
    size = config.hydra.sweeper.max_batch_size or len(folders)
    for start in range(0, len(folders), size):
        batch = folders[start : start + size]
        if isinstance(launcher, BaseSubmititLauncher):
            from riskfit.jobs.cluster import run_array

            with _threads(launcher.params["cpus_per_task"] or 1):
                run_array(launcher, batch)
        elif isinstance(launcher, JoblibLauncher):
            _across_cores(launcher, batch)
        else:
            _run(launcher, batch)


def _threads(count: int) -> Any:
    """Set the number of threads for the processes started inside the block."""
    return env_override({f"{library}_NUM_THREADS": str(count) for library in ("OMP", "MKL", "OPENBLAS")})


def _run(launcher: Launcher, folders: Sequence[Path]) -> None:
    for outcome in launcher.launch([[str(folder)] for folder in folders], initial_job_idx=0):
        _ = outcome.return_value  # raises if a job could not even record its failure


def _across_cores(launcher: JoblibLauncher, folders: list[Path]) -> None:
    import joblib
    from joblib.externals.loky import get_reusable_executor
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    asked = joblib.effective_n_jobs(launcher.joblib["n_jobs"])
    workers = min(asked, len(folders))
    # With one worker joblib would use this process, which a killed job would take with it.
    launcher.joblib.update(n_jobs=max(workers, min(asked, 2)), batch_size=1)

    def survives(folders: list[Path]) -> bool:
        try:
            _run(launcher, folders)
        except TerminatedWorkerError:
            return False
        return True

    with _threads(max(1, joblib.cpu_count() // workers)):
        while folders and not survives(folders):
            # Joblib kills every worker when one dies, and does not say which. Alone, a job shows itself.
            folders = [folder for folder in folders if not runs.read_record(folder).has_ended]
            suspects = [folder for folder in folders if runs.read_record(folder).status == "running"]
            for folder in suspects or folders[:1]:
                if len(suspects) == 1 or not survives([folder]):
                    job.fail(folder, runs.read_record(folder), "It was killed, perhaps for lack of memory.")
                folders.remove(folder)
    get_reusable_executor(reuse=True).shutdown()  # or a later sweep would get workers with a stale folder
