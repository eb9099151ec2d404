"""Hydra's launchers, made to run the recorded settings and to outlast a job that is killed."""

import copy
import os
from pathlib import Path
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.types import HydraContext
from hydra_plugins.hydra_joblib_launcher.joblib_launcher import JoblibLauncher
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher
from omegaconf import DictConfig, OmegaConf, open_dict

from riskfit.errors import InputError
from riskfit.jobs import gpus, job, runs
from riskfit.jobs.private import Callbacks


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


def _threads(count: int) -> Any:
    """Set the number of threads for the processes started inside the block."""
    return env_override({f"{library}_NUM_THREADS": str(count) for library in ("OMP", "MKL", "OPENBLAS")})


def _run_in_worker(config: DictConfig) -> None:
    gpus.take_turn(Path(HydraConfig.get().sweep.dir), cast(dict, OmegaConf.to_container(config)))
    job.run_queued(config)


class Pool:
    """The launcher that a sweep's config names."""

    def __init__(self, config: DictConfig, callbacks: Callbacks) -> None:
        settings = config.hydra.launcher
        for key in ("nodes", "tasks_per_node"):
            if settings.get(key, 1) != 1:
                raise InputError(f"hydra.launcher.{key} must be 1: each task would run the same job again.")
        if settings.get("n_jobs") == 0:
            raise InputError("hydra.launcher.n_jobs=0 would run nothing. Give a count, or -1 for every core.")
        context = HydraContext(cast(ConfigLoader, _FromRecord()), callbacks)
        task = _run_in_worker if settings._target_.endswith("JoblibLauncher") else job.run_queued
        self.launcher = Plugins.instance().instantiate_launcher(context, task, config)
        self.outlives = isinstance(self.launcher, BaseSubmititLauncher)  # its jobs survive this command
        self.width = 8 if self.outlives else 1  # how many trials a search runs at once, unless told
        if isinstance(self.launcher, JoblibLauncher):
            import joblib

            self.width = joblib.effective_n_jobs(settings.n_jobs)
        self._launched = self._workers = 0

    def run(self, folders: list[Path]) -> None:
        """Run the jobs queued in `folders`, and return once each has finished or failed."""
        if isinstance(self.launcher, BaseSubmititLauncher):
            from riskfit.jobs.cluster import run_array

            with _threads(self.launcher.params["cpus_per_task"] or 1):
                run_array(self.launcher, folders, self._launched)
        elif isinstance(self.launcher, JoblibLauncher):
            self._across_cores(self.launcher, folders)
        else:
            self._launch(folders)
        self._launched += len(folders)

    def close(self) -> None:
        """End joblib's workers, which stay between batches. A later sweep would find them in a stale folder."""
        if self._workers > 0:
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor(reuse=True).shutdown()

    def _launch(self, folders: list[Path]) -> None:
        for outcome in self.launcher.launch([[str(folder)] for folder in folders], self._launched):
            _ = outcome.return_value  # raises if a job could not even record its failure

    def _across_cores(self, launcher: JoblibLauncher, folders: list[Path]) -> None:
        import joblib
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        self._workers = max(self._workers, min(self.width, len(folders)))
        # With one worker joblib would use this process, which a killed job would take with it.
        launcher.joblib.update(n_jobs=max(self._workers, min(self.width, 2)), batch_size=1)

        def survives(folders: list[Path]) -> bool:
            try:
                self._launch(folders)
            except TerminatedWorkerError:
                return False
            return True

        with _threads(max(1, joblib.cpu_count() // self._workers)):
            while folders and not survives(folders):
                # Joblib kills every worker when one dies, and does not say which. Alone, a job shows itself.
                folders = [folder for folder in folders if not runs.read_record(folder).has_ended]
                suspects = [folder for folder in folders if runs.read_record(folder).status == "running"]
                for folder in suspects or folders[:1]:
                    if len(suspects) == 1 or not survives([folder]):
                        job.fail(
                            folder, runs.read_record(folder), "It was killed, perhaps for lack of memory."
                        )
                    folders.remove(folder)
