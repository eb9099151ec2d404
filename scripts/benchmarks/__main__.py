"""Run the named benchmark modules, or all of them, on one thread."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

from benchmarks.harness import row
from tabulate import tabulate

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

found = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name.startswith("bench_")]
for module in [f"bench_{name}" for name in sys.argv[1:]] or found:
    if module not in found:
        sys.exit(f"Choose from: {', '.join(name.removeprefix('bench_') for name in found)}.")
    rows = [row(job) for job in importlib.import_module(f"benchmarks.{module}").jobs()]
    print(f"\n{module.removeprefix('bench_')}\n\n{tabulate(rows, 'keys', 'github')}", flush=True)
