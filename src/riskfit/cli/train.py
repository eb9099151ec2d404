"""`riskfit train`: Hydra's command line."""

import signal
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from riskfit.conf_dir import CONF

_HELP = """\
usage: riskfit train [-m] [GROUP=OPTION ...] [KEY=VALUE ...]

Train, calibrate and score a method. Results go to a new folder under outputs/, and to MLflow.

examples:
  riskfit train
  riskfit train method=ta_crc dataset=table dataset.path=plans.csv dataset.target=gpr_3_3
  riskfit train -m method=cp,crc seed=0,1,2 hydra/launcher=joblib
  riskfit train -m hydra/sweeper=optuna 'method.penalty=interval(1,30)' optimized_metric=tuning_specificity

groups:
{groups}

common keys:
  alpha, threshold, risk, confidence    what is bounded, and how tightly
  epochs, batch_size, members, seed     training
  split.repeats                         how often the rows are split afresh
  hydra.run.dir, hydra.sweep.dir        where results go; a sweep resumes in its folder
  tracking.uri, tracking=null           the MLflow store or server; or no tracking

flags:
  -m, --multirun          run every combination of comma-separated values
  -c, --cfg job           print every setting and its value, and run nothing
  -cd, --config-dir DIR   add a folder of your own configs
  --hydra-help            the rest of Hydra's flags
"""
_GROUPS = ("method", "dataset", "split", "labels", "experiment", "trainer")


def _help() -> str:
    options = {group: sorted(path.stem for path in (CONF / group).glob("*.yaml")) for group in _GROUPS}
    options["hydra/launcher"] = ["basic", "joblib", "slurm"]
    options["hydra/sweeper"] = ["basic", "optuna"]
    lines = (
        textwrap.fill(", ".join(names), 100, initial_indent=f"  {group:<16}", subsequent_indent=" " * 18)
        for group, names in options.items()
    )
    return _HELP.format(groups="\n".join(lines))


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Unwind and exit with 128 plus the signal. Left to itself, Lightning answers SIGTERM with status 0."""
    numbers = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
    ]
    before = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run(words: list[str]) -> int:
    if {"-h", "--help"} & set(words):
        print(_help(), end="")
        return 0

    from riskfit.jobs.command import Command
    from riskfit.tracking.tracker import tracker

    with Command(words) as command, exit_on_signals():
        if command.answer_query():
            return 0
        config = command.compose()
        if command.is_sweep(config):
            with tracker(command.tracking, Path(config.hydra.sweep.dir)) as follower:
                from riskfit.jobs.sweep import run_sweep

                return run_sweep(command, config, follower)
        from riskfit.jobs.single import run_single

        with (
            tempfile.TemporaryDirectory(prefix="riskfit-") as live,
            tracker(command.tracking, Path(config.hydra.run.dir)) as follower,
        ):
            run_single(command, config, follower, Path(live))
    return 0
