import numpy as np
import pandas as pd
import pytest

from riskfit.experiment.settings import compose_settings


@pytest.fixture
def frame():
    """A simulated table whose noise grows with `age` and differs by `site`."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.uniform(0, 1, 600), "b": rng.integers(5, size=600)})
    rows["site"] = rng.choice(["North", "South"], 600)
    noise = (0.1 + rows.age) * np.where(rows.site == "North", 0.3, 1) * rng.normal(size=600)
    return rows.assign(truth=3 * rows.age + rows.b, y=3 * rows.age + rows.b + noise)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The result of a line of overrides on a table whose target is `y`."""
    monkeypatch.chdir(tmp_path)

    def result(table, line):
        table.to_csv("t.csv", index=False)
        words = f"task=regression dataset=table dataset.path=t.csv dataset.target=y {line}".split()
        settings = compose_settings(words)
        return settings.pipeline(settings)

    return result
