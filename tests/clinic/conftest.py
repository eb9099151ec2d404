import io
import shutil
from datetime import date, timedelta

import pandas as pd
import pytest
from clinics import plans

from riskfit.cli.main import main
from riskfit.clinic import clock


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """A model of 600 simulated plans that always measures the site SRS."""
    folder = tmp_path_factory.mktemp("fitted")
    frame = plans(600).assign(
        site=["lung", "prostate", "SRS"] * 200, gpr_2_2=90, **{"Patient Name": "Roe^Kim"}
    )
    frame.to_csv(folder / "history.csv", index=False)
    words = [folder / "history.csv", "--target=gpr", "--all-measured", "--always-measure=site=srs"]
    assert main(["fit", *map(str, words), "-o", str(folder / "model")]) == 0
    return folder / "model"


@pytest.fixture
def model(fitted, tmp_path_factory):
    """A copy of it, so that no test sees another's ledger."""
    return shutil.copytree(fitted, tmp_path_factory.mktemp("copy") / "model")


@pytest.fixture
def go_to(monkeypatch):
    """Set the clock to a day, or to so many days from the real one."""

    def go(day):
        day = date.today() + timedelta(day) if isinstance(day, int) else day
        monkeypatch.setattr(clock, "today", lambda: day)
        return day

    return go


@pytest.fixture
def triage(riskfit, tmp_path):
    """The worklist for a frame of plans."""

    def run(model, frame, *flags):
        frame.to_csv(tmp_path / "new.csv", index=False)
        done = riskfit("triage", model, "new.csv", *flags)
        assert done.returncode == 0, done.stderr
        return pd.read_csv(io.StringIO(done.stdout), dtype={"id": str})

    return run
