"""Whole commands, start-up included, on simulated plans with 33 features. Memory is the process's peak."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Job, Peak
from clinics import plans
from plan_builder import write_vmat

SIZES = (1_000, 10_000, 100_000)
# A child's peak starts at its parent's size, so a small process stands between. It adds about 20 ms.
WATCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _python(folder: Path, *words: object, statuses: tuple[int, ...] = (0,), fresh: str | None = None):
    def call() -> Peak:
        if fresh:
            shutil.rmtree(folder / fresh, ignore_errors=True)
        every_core = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
        command = [sys.executable, "-S", "-c", WATCHER, sys.executable, *map(str, words)]
        status, kilobytes = map(int, subprocess.check_output(command, cwd=folder, env=every_core).split())
        if status not in statuses:
            raise SystemExit(f"Failed: {words}")
        return Peak(kilobytes / 1024)

    return call


def jobs() -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def riskfit(words: str, **options):
            return _python(folder, "-m", "riskfit", *words.split(), **options)

        yield Job("`--help`", riskfit("--help"))
        yield Job("`train --help`", riskfit("train --help"))
        yield Job("a usage error", riskfit("fit", statuses=(2,)))
        yield Job("`train`, the default run", riskfit("train"))
        for rows in (1, *SIZES):
            plans(rows, seed=rows).to_csv(folder / f"{rows}.csv", index=False)
        for rows in SIZES:
            words = f"fit {rows}.csv --target gpr --all-measured -o model{rows}"
            yield Job(f"`fit`, {rows:,} plans", riskfit(words, fresh=f"model{rows}"))
        imports = {"importing torch and pandas": _python(folder, "-c", "import torch, pandas")}
        yield Job("`triage`, 1 plan", riskfit("triage model1000 1.csv"), imports)
        for command in ("triage", "audit"):
            for rows in SIZES:
                yield Job(
                    f"`{command}`, {rows:,} plans",
                    riskfit(f"{command} model1000 {rows}.csv", statuses=(0, 3)),
                )
        for count in (100, 1_000):
            (folder / f"plans{count}").mkdir()
            for seed in range(count):
                write_vmat(folder / f"plans{count}/{seed}.dcm", seed, arcs=1, control_points=90)
            yield Job(f"`features`, {count:,} plans", riskfit(f"features plans{count}"))
        for runs in (10, 100):
            riskfit(
                f"train -m seed=range({runs}) epochs=1 split=pooled tracking=null hydra.sweep.dir=runs{runs}"
            )()
            yield Job(f"`report`, {runs} runs", riskfit(f"report runs{runs}"))
            yield Job(f"`collect`, {runs} runs", riskfit(f"collect runs{runs}", fresh="outputs"))
