"""Training, per member and epoch, beside plain Lightning and plain PyTorch.

riskfit's time includes encoding the rows and building the networks. That both learn the same weights is shown by
tests/training/test_stack.py; the rows' order differs here, so the answers are not compared.
"""

import math
from collections.abc import Iterator

import torch
from benchmarks.harness import Job
from benchmarks.plain import Plain, PlainClassifier, with_lightning, with_pytorch
from clinics import settings_for
from own_parts import ONE, custom, training_sets

from riskfit.errors import InputError
from riskfit.training import stack

PEER_STEPS = 600


def _job(name: str, *overrides: str, peers: bool = True) -> Job:
    settings = settings_for(*overrides)
    learner, sets = training_sets(settings)
    kind, members = (PlainClassifier, 1) if sets[0].dataset.classes else (Plain, settings.members)
    rows = learner.visited(len(sets[0].drawn[0]))
    epochs = math.ceil(PEER_STEPS / math.ceil(rows / settings.batch_size))

    def ours():
        stack.recent.clear()
        list(learner.fit(sets))

    def baseline(train):
        return lambda: train(kind(learner, sets[0]), epochs, settings.batch_size)

    others = {"Lightning": baseline(with_lightning), "PyTorch": baseline(with_pytorch)} if peers else {}
    return Job(
        f"{name}: {len(sets) * members} on {rows:,} rows",
        ours,
        others,
        each=True,
        units=dict.fromkeys(others, epochs) | {"riskfit": len(sets) * members * settings.epochs},
    )


def jobs() -> Iterator[Job]:
    yield _job("ta_crc, He et al.", "method=ta_crc", "experiment=he2024")
    for method in ("cp", "cqr", "ct"):
        yield _job(f"{method}, He et al., 300 epochs", f"method={method}", "experiment=he2024", "epochs=300")
    yield _job("certified, the default", "method=certified")
    wide = "method.network.hidden=[64,64]", "method.network.activation=relu"
    yield _job("ta_crc, He et al., 64-64", "method=ta_crc", "experiment=he2024", "epochs=150", *wide)
    for method in ("cp", "cqr"):
        romano = "task=regression", "split=pooled", "split.repeats=20", "method.partition.share=0.5"
        yield _job(f"{method}, as Romano et al., 64-64", f"method={method}", *romano)
    for method in ("cp", "ta_crc"):
        yield _job(
            f"{method}, a custom network", f"method={method}", *ONE, *custom("TwoLayers"), "epochs=100"
        )
    try:
        yield _job(
            "conftr, Fashion-MNIST", "experiment=stutz2022", "members=1", "split.repeats=1", "epochs=2"
        )
    except InputError as error:
        print(f"No row for Fashion-MNIST: {error}")
    for members in (5, 50, 500, 5000) if torch.cuda.is_available() else ():
        overrides = "method=ta_crc", "experiment=he2024", "epochs=50", "trainer=gpu", f"members={members}"
        yield _job("ta_crc on a GPU", *overrides, peers=False)
