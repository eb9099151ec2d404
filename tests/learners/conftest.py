import numpy as np
import pandas as pd
import pytest

from riskfit.experiment import parts
from riskfit.experiment.settings import compose_settings

QUICK = {
    "auto": ["epochs=3", "method.learner.boosting.rounds=30", "method.learner.forest.n_estimators=10"],
    "boosting": ["method.learner.rounds=250"],
    "forest": ["method.learner.n_estimators=30"],
}


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    """A simulated table, and its file. `guess`, `low`, `high` and the `p` columns are an existing model's outputs."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(900, 3)), columns=list("abc"))
    guess = 2 * frame.a + frame.b.abs()
    y, chance = guess + 0.4 * rng.normal(size=len(frame)), 1 / (1 + np.exp(4 * (1 - guess)))
    frame = frame.assign(y=y, guess=guess, low=guess - 0.5, high=guess + 0.5, p0=1 - chance, p1=chance)
    frame = frame.assign(kind=1 * (y > 1), wide=1 * (frame.b > 0), tiny=1e-6 * (5000 - y), exact=frame.a)
    frame.to_csv(path := tmp_path_factory.mktemp("learners") / "rows.csv", index=False)
    return frame, path


@pytest.fixture
def prepare(rows):
    """The dataset and settings of one quick fold."""

    def prepared(learner, method, *overrides):
        words = (
            ["task=classification", "dataset.target=kind"]
            if method == "thr"
            else ["task=regression", "dataset.target=y"]
        )
        words += ["dataset=table", f"dataset.path='{rows[1].as_posix()}'", "split=pooled", "split.repeats=1"]
        words += ["split.test_share=0.4", f"method={method}", f"learner={learner}", *QUICK.get(learner, [])]
        words += ["dataset.features=[a,b,c]"] * (learner != "given") + ["threshold=0"] * (
            method == "certified"
        )
        settings = compose_settings(list({w.partition("=")[0]: w for w in [*words, *overrides]}.values()))
        return parts.task_of(settings).load(settings.dataset), settings

    return prepared
