"""`riskfit train -m`: fix every job's settings, run those that are missing, and account for each."""

import logging
import shlex
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from hydra._internal.callbacks import Callbacks
from omegaconf import DictConfig, OmegaConf

from riskfit.errors import InputError
from riskfit.files import write_text
from riskfit.jobs import job, naming, runs
from riskfit.jobs.command import Command
from riskfit.jobs.compare import compare
from riskfit.jobs.launchers import check_launcher, launch
from riskfit.jobs.overrides import repair
from riskfit.jobs.runs import Record
from riskfit.jobs.store import Tracking
from riskfit.jobs.tracker import tracker
from riskfit.progress import progress_bar
from riskfit.reports.comparison import as_text, ordered

log = logging.getLogger(__name__)


def _plan(command: Command, config: DictConfig) -> dict[Path, Record]:
    jobs = command.jobs(config)
    hash_once = cache(job.hash_input)
    planned: dict[Path, Record] = {}
    with progress_bar("Composing", len(jobs), "job") as bar:
        for number, overrides in enumerate(jobs):
            composed = command.compose_job(config, overrides)
            composed.hydra.job.id = composed.hydra.job.num = number
            with command.explained(overrides):
                record = job.plan(composed, hash_once)
                folder = Path(
                    config.hydra.sweep.dir, composed.hydra.sweep.subdir or naming.name_folder(record)
                )
            if planned.setdefault(folder, record).config != record.config:
                raise InputError(f"Different jobs would share the folder {folder}. Drop hydra.sweep.subdir.")
            bar.update()
    for record, name in zip(planned.values(), naming.name_jobs(list(planned.values())), strict=True):
        record.name = name
    return planned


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


def _identify(root: Path, config: DictConfig) -> runs.Sweep:
    """A sweep is its folder: resumed, it keeps its parent run in MLflow."""
    path = root / ".sweep-id"
    if not path.exists():
        write_text(path, runs.new_id())
    chosen = config.hydra.runtime.choices.get("experiment")
    words = ["sweep", chosen if chosen != "none" else None, "/".join(root.parts[-2:])]
    return runs.Sweep(id=path.read_text(), name=" ".join(filter(None, words)))


def _queue(folder: Path, record: Record) -> bool:
    """Put a job's record in its folder, unless the folder holds that very job's results."""
    try:
        earlier = runs.read_record(folder)
    except (FileNotFoundError, runs.Damaged):
        earlier = None
    if earlier and (earlier.config, earlier.inputs) == (record.config, record.inputs):
        if earlier.status == "finished" and all((folder / name).exists() for name in runs.RESULTS):
            return False
        record.id = earlier.id  # so that it takes the earlier attempt's place in MLflow
    record.write(folder)
    for name in runs.RESULTS:
        (folder / name).unlink(missing_ok=True)
    return True


@contextmanager
def _watching(folders: list[Path], track: Callable[[Path], None]) -> Iterator[None]:
    """Count and track the jobs as they end. Only their folders say so under every launcher."""
    untracked, over = list(folders), threading.Event()

    def look(last: bool = False) -> None:
        failed = 0
        for folder in untracked[:]:
            status = runs.read_record(folder).status
            if status == "finished" or (status == "failed" and last):  # until then, Slurm may requeue it
                untracked.remove(folder)
                track(folder)
            elif status == "failed":
                failed += 1
        bar.update(len(folders) - len(untracked) + failed - bar.n)

    def watch() -> None:
        while not over.wait(0.5 + len(untracked) / 50):
            look()

    with progress_bar("Sweep", len(folders), "job") as bar:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
            look(last=True)


def _summarise(root: Path, records: dict[Path, Record]) -> int:
    finished = {folder: record for folder, record in records.items() if record.status == "finished"}
    if finished:
        for warning in dict.fromkeys(text for record in finished.values() for text in record.warnings):
            log.warning(warning)
        print(as_text(ordered(compare(finished), None)), flush=True)
        log.info("\nFor HTML, CSV and LaTeX: riskfit report %s", shlex.quote(runs.shown(root)))
    failures = defaultdict(list)
    for folder, record in records.items():
        if folder not in finished:
            failures[record.error].append(f"  {record.name}: {runs.shown(folder / runs.LOG)}")
    if not failures:
        return 0
    log.error("\nerror: %d of %d jobs failed.", len(records) - len(finished), len(records))
    for reason, jobs in failures.items():
        log.error("\n".join([reason or "It never ran.", *jobs]))
    log.error(_resuming(root))
    return 1


def _resuming(root: Path) -> str:
    word = shlex.quote(repair(f"hydra.sweep.dir={runs.shown(root)}", multirun=False))
    return f"To run only what is missing, repeat the command with {word}"


def run_sweep(command: Command, config: DictConfig) -> int:
    root = Path(config.hydra.sweep.dir)
    with command.explained(command.overrides):
        tracking = Tracking.from_config(config)
        check_launcher(config)
    with tracker(tracking, root) as track:
        planned = _plan(command, config)
        with _sole_use(root):
            OmegaConf.save(config, root / "multirun.yaml")
            sweep = _identify(root, config)
            missing = []
            for folder, record in planned.items():
                record.sweep = sweep
                if _queue(folder, record):
                    missing.append(folder)
                else:
                    track(folder)  # in case it never reached MLflow
            log.info("Running %d of %d jobs in %s", len(missing), len(planned), runs.shown(root))
            callbacks = Callbacks(config)
            callbacks.on_multirun_start(config=config, config_name=command.name)
            try:
                with _watching(missing, track):
                    launch(config, callbacks, missing)
            except SystemExit:
                log.error("Stopped. %s", _resuming(root))
                raise
            callbacks.on_multirun_end(config=config, config_name=command.name)
            return _summarise(root, {folder: runs.read_record(folder) for folder in planned})
