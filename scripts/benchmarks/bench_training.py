"""Each interval method's training, per member and epoch, beside plain Lightning and plain PyTorch.

riskfit's time includes preprocessing and calibration. That both learn the same weights is shown by
tests/intervals/test_stack.py; random starts and orders differ here, so the answers are not compared.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from benchmarks.harness import Job
from benchmarks.plain import Plain, with_lightning, with_pytorch
from clinics import METHODS, cohort_of, fit_on, plans, settings_for
from riskfit.experiment.intervals import goal_of

from riskfit.training import stacking

PAPERS_FEATURES = "AAJA EM gantryvel BI maxAP_v MAXJ maxRegs MCS minAP_v MFAS2 MUCP uniaccMLC".split()  # noqa: SIM905


def _job(name: str, *overrides: str, frame=None, plain: bool = True) -> Job:
    settings = settings_for(*overrides)
    cohort = settings.dataset.cohort(settings.threshold) if frame is None else cohort_of(frame)
    row_sets, goal = [fold.fit for fold in settings.split.folds(cohort, 0)], goal_of(settings)
    problem = settings.method.prepare(cohort, row_sets[0], goal, np.random.default_rng(0)).problem
    if most := settings.method.optimiser.rows_per_epoch:
        problem = replace(problem, inputs=problem.inputs[:most], target=problem.target[:most])
    epochs = 1 + 1000 * settings.batch_size // max(len(problem.target), settings.batch_size)

    def ours():
        stacking.recent.clear()
        fit_on(cohort, row_sets, settings)

    def baseline(train):
        return lambda: train(Plain(settings.method, problem, goal), epochs, settings.batch_size)

    peers = {"Lightning": baseline(with_lightning), "PyTorch": baseline(with_pytorch)} if plain else {}
    return Job(
        f"{name}: {len(problem.target):,} x {problem.inputs.shape[1]}",
        ours,
        peers,
        each=True,
        units=dict.fromkeys(peers, epochs) | {"riskfit": len(row_sets) * settings.members * settings.epochs},
    )


def jobs() -> Iterator[Job]:
    for method in METHODS:
        experiment = [] if method.startswith("certified") else ["experiment=he2024"]
        yield _job(method, f"method={method}", *experiment)
    twelve = settings_for().dataset.frame()[[*PAPERS_FEATURES, "gpr"]]
    keep_all = "method.preprocessing.select_below_p=null"
    yield _job(
        "ta_crc, the paper's 12 features", "method=ta_crc", "experiment=he2024", keep_all, frame=twelve
    )
    for rows, epochs in ((200, 1500), (20_000, 50)):
        overrides = "method=ta_crc", "experiment=he2024", f"epochs={epochs}"
        yield _job(f"ta_crc, {rows:,} plans", *overrides, frame=plans(rows))
    for members in (5, 50, 500, 5000) if torch.cuda.is_available() else ():
        overrides = "method=ta_crc", "experiment=he2024", "epochs=50", "trainer=gpu", f"members={members}"
        yield _job(f"ta_crc on a GPU, {3 * members:,} members", *overrides, plain=False)
