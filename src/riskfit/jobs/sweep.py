"""`riskfit train -m`: fix every job's settings, run those that are missing, and account for each."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf
from tqdm import tqdm

from riskfit.errors import InputError
from riskfit.files import write_text
from riskfit.jobs import job, naming, planning, runs, selection
from riskfit.jobs.command import Command
from riskfit.jobs.launchers import Pool
from riskfit.jobs.overrides import key_of
from riskfit.jobs.private import Callbacks
from riskfit.jobs.runs import Record
from riskfit.jobs.summary import resuming, summarise
from riskfit.progress import progress_bar

log = logging.getLogger(__name__)


@contextmanager
def _sole_use(root: Path) -> Iterator[None]:
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another sweep that is using %s", runs.shown(root))
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _queue(folder: Path, record: Record) -> bool:
    """Put a job's record in its folder, unless the folder holds that very job's results."""
    try:
        earlier = runs.read_record(folder)
    except (FileNotFoundError, runs.Damaged):
        earlier = None
    if earlier and (earlier.config, earlier.inputs) == (record.config, record.inputs):
        if runs.is_whole(folder, earlier):
            return False
        record.id = earlier.id  # so that it takes the earlier attempt's place in MLflow
        if earlier.status == "finished":
            log.warning("warning: the results in %s are damaged, so that job runs again.", runs.shown(folder))
        else:
            record.attempts = earlier.attempts
    if not record.attempts:  # only the same, unfinished job may go on from these
        runs.remove(folder, runs.CHECKPOINTS, runs.LIVE_CURVES)
    record.write(folder)
    runs.remove(folder, *runs.RESULTS, runs.MODEL)
    return True


class _Sweep:
    def __init__(self, command: Command, config: DictConfig, follower: runs.Follower) -> None:
        self.command, self.config, self.follower = command, config, follower
        self.root = Path(config.hydra.sweep.dir)
        self.plan = partial(planning.plan, command, config, hash_input=cache(job.hash_input))
        self.planned: dict[Path, Record] = {}
        with command.explained(command.overrides):
            self.callbacks = Callbacks(config)
            self.pool = Pool(config, self.callbacks)

    def _add(self, jobs: list[tuple[Path, Record]]) -> list[Path]:
        """The folders of the jobs that are new to this command."""
        known = len(self.planned)
        for folder, record in jobs:
            if self.planned.setdefault(folder, record).config != record.config:
                raise InputError(f"Different jobs would share the folder {folder}. Drop hydra.sweep.subdir.")
            job.check_folder(folder, record, "hydra.sweep.dir", runs.CHECKPOINTS)
        return list(self.planned)[known:]

    def grid(self) -> int:
        every, jobs = planning.grid(self.command.space(self.config)), []
        with progress_bar("Composing", len(every), "job") as bar:
            for number, overrides in enumerate(every):
                jobs.append(self.plan(overrides, number))
                bar.update()
        folders, records = self._add(jobs), list(self.planned.values())
        for record, name in zip(records, naming.name_jobs(records), strict=True):
            record.name = name
            if metric := record.config.get(selection.METRIC):
                selection.direction(metric)
        planning.check_used(self.command, [record for _, record in jobs])
        with self._under_way(search=False):
            missing = self._queue(folders)
            log.info("Running %d of %d jobs in %s", len(missing), len(folders), runs.shown(self.root))
            with progress_bar("Sweep", len(missing), "job") as bar:
                self._run(missing, self.config.hydra.sweeper.max_batch_size, bar)
            return self._conclude()

    def search(self) -> int:
        from riskfit.jobs.search import Search

        with self.command.explained(self.command.overrides):
            search = Search(self.config, self.command.space(self.config), self.plan)
        planning.check_used(self.command, search.examples)
        with self._under_way(search=True):
            log.info("Searching with %d trials in %s", search.settings.n_trials, runs.shown(self.root))
            with progress_bar("Search", search.settings.n_trials, "trial") as bar:

                def run(jobs: list[tuple[Path, Record]]) -> None:
                    missing = self._queue(self._add(jobs))
                    bar.update(len(jobs) - len(missing))
                    self._run(missing, None, bar)

                search.run(run, self.pool.width)
            return self._conclude(search.direction)

    @contextmanager
    def _under_way(self, search: bool) -> Iterator[None]:
        with _sole_use(self.root):
            OmegaConf.save(self.config, self.root / "multirun.yaml")
            path = (
                self.root / ".sweep-id"
            )  # a sweep is its folder: resumed, it keeps its parent run in MLflow
            if not path.exists():
                write_text(path, runs.new_id())
            chosen = self.config.hydra.runtime.choices.get("experiment")
            name = " ".join(
                filter(None, ["sweep", chosen != "none" and chosen, "/".join(self.root.parts[-2:])])
            )
            self.identity = runs.Sweep(id=path.read_text(encoding="utf-8"), name=name, search=search)
            self.follower.sweep(self.identity, "running")
            self.callbacks.on_multirun_start(config=self.config, config_name=self.command.name)
            try:
                with closing(self.pool):
                    yield
            except SystemExit:
                self.follower.sweep(self.identity, "stopped")
                log.error("Stopped. %s", resuming(self.root))
                raise
            except Exception as error:
                if not isinstance(error, BrokenPipeError):  # only the summary's reader has gone
                    self.follower.sweep(self.identity, "failed")
                raise

    def _queue(self, folders: list[Path]) -> list[Path]:
        missing = []
        for folder in folders:
            self.planned[folder].sweep = self.identity
            if _queue(folder, self.planned[folder]):
                missing.append(folder)
            else:
                self.follower.run(folder)  # in case it never reached MLflow
        return missing

    def _run(self, folders: list[Path], batch_size: int | None, bar: tqdm) -> None:
        size = batch_size if batch_size and batch_size > 0 else len(folders) or 1
        for start in range(0, len(folders), size):
            batch = folders[start : start + size]
            with self._watching(batch, bar):
                try:
                    self.pool.run(batch)
                except BaseException:
                    for folder in [] if self.pool.outlives else batch:
                        if (record := runs.read_record(folder)).status == "running":
                            job.end(folder, record, "stopped")
                    raise

    @contextmanager
    def _watching(self, folders: list[Path], bar: tqdm) -> Iterator[None]:
        """Count and announce the jobs as they start and end. Only their folders say so under every launcher."""
        statuses: dict[Path, str] = dict.fromkeys(folders, "queued")
        written: dict[Path, int] = {}
        over, before = threading.Event(), bar.n

        def look() -> None:
            for folder in [folder for folder, status in statuses.items() if status != "finished"]:
                with suppress(OSError, InputError):
                    time = (folder / runs.RECORD).stat().st_mtime_ns
                    if time != written.get(folder) or statuses[folder] != "queued" or over.is_set():
                        written[folder], status = time, runs.read_record(folder).status
                        if status != statuses[folder]:
                            statuses[folder] = status
                            self.follower.run(folder, self.pool.outlives)
            bar.update(before + sum(status in ("finished", "failed") for status in statuses.values()) - bar.n)

        def watch() -> None:
            while not over.wait(0.5 + len(folders) / 2000):
                look()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
            look()

    def _conclude(self, direction: selection.Direction | None = None) -> int:
        self.callbacks.on_multirun_end(config=self.config, config_name=self.command.name)
        records = {folder: runs.read_record(folder) for folder in self.planned}
        for folder, record in records.items():  # an earlier command may have run it, with other words
            planned = self.planned[folder]
            typed = {key: why for key, why in record.unused.items() if key in map(key_of, planned.overrides)}
            record.name, record.overrides, record.unused = (
                planned.name,
                planned.overrides,
                planned.unused | typed,
            )
        status = runs.sweep_status(list(records.values()), self.identity.search)
        self.follower.sweep(self.identity, status)
        summarise(self.root, records, status == "finished")
        selection.print_best(self.command, records, direction)
        return int(status != "finished")


def run_sweep(command: Command, config: DictConfig, follower: runs.Follower) -> int:
    """Run a grid or a search, and return the exit status."""
    sweeper = str(config.hydra.sweeper._target_)
    if sweeper == "riskfit.jobs.search.Search":
        return _Sweep(command, config, follower).search()
    if not sweeper.endswith(".BasicSweeper"):
        raise InputError("riskfit has two sweepers. Choose hydra/sweeper=basic or hydra/sweeper=optuna.")
    return _Sweep(command, config, follower).grid()
