"""Two processes, and a pretend second device. test_gpu.py has the tests that need a real one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from clinics import METHODS
from own_parts import ONE, PLAIN, TOY, run, weights

SGD = ["optimizer=sgd", "method.optimizer.lr=0.001"]  # Adam would hide a gradient of the wrong size
# Starting a process costs seconds, so one case does it as users do and the others fork where they can.
FORK = ["+trainer.strategy=ddp_fork"] if sys.platform == "linux" else []


@pytest.mark.parametrize(
    ("words", "strategy"),
    [
        (["method=conftr", *TOY, "optimizer=sgd"], []),  # with BatchNorm, and minibatches of 75 and 76 rows
        (["method=ta_crc", *ONE, *SGD, "batch_size=301", "callbacks=[early_stopping,checkpoint]"], FORK),
        (["method=crt", *ONE, *SGD, "batch_size=171"], FORK),
    ],
    ids=["conftr", "ta_crc", "crt"],
)
def test_two_processes_learn_what_one_does_on_the_joined_batch(words, strategy):
    one, two = run(*words, "epochs=2", PLAIN), run(*words, "epochs=2", "trainer.devices=2", *strategy)
    torch.testing.assert_close(weights(two), weights(one), atol=1e-5, rtol=1e-5)
    assert two.curves.keys() == one.curves.keys()
    for name, values in one.curves.items():
        assert len(values) == 2 and two.curves[name] == pytest.approx(values, rel=1e-4)


NUMBERS, CLASSES = (
    " ".join([*ONE, "method.rows_per_epoch=100"]),
    " ".join([*ONE, "dataset.training_rows=100", "dataset.pool=100"]),
)
STEPPED = [  # one for each objective and way
    *(f"method={name} {NUMBERS}" for name in ("cqr", "ct", "ta_crc", "certified_ta", "crt", "certified")),
    *(f"method={name} {NUMBERS} method.network.dropout=0.1" for name in ("cqr", "ct", "crt")),
    f"method=ta_crc {NUMBERS} callbacks=early_stopping trainer.gradient_clip_val=1",
    *(f"method={name} {CLASSES}" for name in ("thr", "conftr", "crt task=classification dataset=toy")),
]
OTHERS = [f"method={name} {NUMBERS}" for name in METHODS] + [
    f"method={name} {CLASSES}" for name in ("aps", "raps")
]
LONG, SHORT = " epochs=1 batch_size=50", " epochs=1 batch_size=101"


@pytest.fixture(scope="module")
def pretend():
    runs = dict.fromkeys(
        [*(words + SHORT for words in STEPPED + OTHERS), *(words + LONG for words in STEPPED)]
    )
    program = [sys.executable, Path(__file__).parents[1] / "pretend_gpu.py", *runs]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads(done.stdout)


def test_every_method_runs_on_a_second_device_with_no_read_at_each_step(pretend):
    assert all(found["operations"] > 20 and found["curves"]["loss"] for found in pretend.values())
    for words in STEPPED:
        few, many = pretend[words + SHORT], pretend[words + LONG]
        assert many["operations"] > few["operations"] and 0 < many["reads"] == few["reads"], words
    for words in STEPPED[2], STEPPED[-2]:
        assert pretend[words + LONG]["curves"]["loss"] == pytest.approx(
            run(*(words + LONG).split()).curves["loss"]
        )
