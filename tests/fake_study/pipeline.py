"""A pipeline whose numbers follow from its settings and its input file, and which misbehaves on request."""

import logging
import os
import random
import signal
from pathlib import Path

import pandas as pd

from fake_study import wait_for
from riskfit.component import Component
from riskfit.errors import InputError
from riskfit.experiment.result import Result


class Numbers(Component):
    path: Path | None
    target: str
    features: list[str] | None


def misbehave(act):
    if act == "raise":
        raise RuntimeError("a bug near plan PLAN-0")
    if act == "refuse":
        raise InputError("No plan fails.")
    if act == "warn":
        logging.getLogger("riskfit.fake").warning("warning: a column is constant.")
    if act == "die":  # once another job is under way
        wait_for(lambda: list(Path().glob("waiting-*")))
        os.kill(os.getpid(), signal.SIGKILL)
    if act == "exit":  # as Lightning does after SIGTERM
        raise SystemExit
    if act == "wait":
        job = os.path.expandvars("${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}")
        Path(f"waiting-{job}").touch()
        wait_for(Path("go").exists)


def run(settings):
    with Path("calls.txt").open("a") as calls:
        print(settings.method["skill"], settings.seed, file=calls)
    misbehave(settings.method["act"])
    data = settings.dataset.path.read_text() if settings.dataset.path else "0"
    specificity = settings.method["skill"] + float(data) + random.Random(settings.seed).random() / 10
    metrics = {
        "sensitivity": 0.9,
        "sensitivity_sd": 0.02,
        "specificity": specificity,
        "specificity_sd": 0.03,
        "retrospective_sensitivity": 1.0,
        "retrospective_specificity": specificity / 2,
        "coverage": 0.95,
        "width": float("nan"),
        "miss_bound": settings.alpha,
        "certified": True,
        "threads": int(os.environ["OMP_NUM_THREADS"]),
    }
    return Result(
        metrics=metrics,
        predictions=pd.DataFrame({"repeat": 0, "id": ["PLAN-0", "PLAN-1"], "decision": ["skip", "measure"]}),
        curves={"margin": [1 / (epoch + 1) for epoch in range(settings.epochs)], "loss": [float("inf"), 1.0]},
        summary=f"specificity {specificity:.3f} on {settings.dataset.target} from {settings.dataset.features}",
        report="<!doctype html><title>Fake</title><h1>A report of a fake run</h1>",
        fingerprint=f"data-{data}",
        simulated=settings.dataset.path is None,
    )
