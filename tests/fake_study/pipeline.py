"""A pipeline whose numbers follow from its settings and its input file, and which misbehaves on request."""

import logging
import os
import random
import signal
import warnings
from pathlib import Path

import pandas as pd

from fake_study import wait_for
from riskfit.component import Component
from riskfit.errors import InputError
from riskfit.experiment.result import Result
from riskfit.progress import report_epoch


class Numbers(Component):
    path: Path | None
    target: str
    features: list[str] | None


class Predictor:
    """Adds the skill to a column."""

    columns, shape, id_column = {"count": "number", "site": "text"}, (2,), "plan"

    def __init__(self, skill):
        self.skill = skill

    def save(self, path):
        path.mkdir()
        (path / "skill.txt").write_text(str(self.skill))

    @classmethod
    def load(cls, path):
        return cls(float((path / "skill.txt").read_text()))

    def predict(self, rows):
        return pd.DataFrame({"id": rows.get("plan"), "predicted": rows["count"] + self.skill})


def misbehave(act):
    if act == "raise":
        raise RuntimeError("a bug near plan PLAN-0")
    if act == "refuse":
        raise InputError("No plan fails.")
    if act == "warn":
        logging.getLogger("riskfit.fake").warning("warning: a column is constant.")
    if act == "caution":
        warnings.warn("my loss is odd", stacklevel=1)
    if act == "die":  # once another job is under way
        wait_for(lambda: list(Path().glob("waiting-*")))
        os.kill(os.getpid(), signal.SIGKILL)
    if act == "exit":  # as Lightning does after SIGTERM
        raise SystemExit
    if act == "wait":
        job = os.path.expandvars("${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}")
        Path(f"waiting-{job}").touch()
        wait_for(Path("go").exists)
    if act == "grow":  # an epoch for each file that the test makes
        for epoch in (2, 3):
            wait_for(Path(f"epoch-{epoch}").exists)
            report_epoch(epoch, {"margin": 1 / epoch})
        wait_for(Path("go").exists)


def run(settings):
    with Path("calls.txt").open("a") as calls:
        print(settings.method["skill"], settings.seed, file=calls)
    report_epoch(1, {"margin": 1.0, "loss": float("inf")})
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
    if "x" in settings.method:
        if settings.method["x"] > 0.9:
            raise InputError("It diverged.")
        error = (settings.method["x"] - 0.3) ** 2
        metrics |= {"tuning_specificity": 1 - error, "tuning_width": error}
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        metrics["first_gpu"] = int(visible.split(",")[0])
    return Result(
        predictor=Predictor(settings.method["skill"]),
        metrics=metrics,
        predictions=pd.DataFrame({"repeat": 0, "id": ["PLAN-0", "PLAN-1"], "decision": ["skip", "measure"]}),
        curves={"margin": [1 / (epoch + 1) for epoch in range(settings.epochs)], "loss": [float("inf"), 1.0]},
        summary=f"specificity {specificity:.3f} on {settings.dataset.target} from {settings.dataset.features}",
        report="<!doctype html><title>Fake</title><h1>A report of a fake run</h1>",
        fingerprint=f"data-{data}",
        simulated=settings.dataset.path is None,
    )
