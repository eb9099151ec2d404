"""`riskfit train` around a quick fake pipeline, and ways to see what it did."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent
TRACKED = ("train", "--config-dir", HERE / "conf", "--config-name", "study")
TRAIN = (*TRACKED, "tracking=null")


def start(folder, *words, prefix=(), **variables):
    """Start a command in a process of its own."""
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "riskfit", *map(str, words)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(HERE.parent)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=150)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def statuses(root):
    return {read(path)["name"]: read(path)["status"] for path in Path(root).rglob("run.json")}


def metric(root, name):
    """Each finished run's value, by the run's name."""
    paths = Path(root).rglob("metrics.json")
    return {read(path.with_name("run.json"))["name"]: read(path)[name] for path in paths}


def calls(folder):
    """The skill and seed of each run of the pipeline so far."""
    return (folder / "calls.txt").read_text().splitlines()


def query(database, text):
    """Empty until the store has been made."""
    if not Path(database).exists():
        return []
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        return connection.execute(text).fetchall()


def sweeps(database):
    return [status for (status,) in query(database, "SELECT status FROM runs WHERE name LIKE 'sweep%'")]


def margins(database):
    """The epochs logged of the curve, over all runs."""
    text = "SELECT step FROM metrics WHERE key = 'training/margin' ORDER BY step"
    return [step for (step,) in query(database, text)]


def logged(database):
    """The names and statuses of a store's runs, without the sweeps' parent runs."""
    assert query(database, "PRAGMA integrity_check") in ([], [("ok",)])
    text = "SELECT name, status FROM runs WHERE lifecycle_stage = 'active' AND name NOT LIKE 'sweep%'"
    return sorted(query(database, text))
