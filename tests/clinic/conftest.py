import io

import pandas as pd
import pytest
from clinics import plans

from riskfit.cli.main import main


@pytest.fixture(scope="session")
def model(tmp_path_factory):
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
def triage(riskfit, tmp_path):
    """The worklist for a frame of plans."""

    def run(model, frame, *flags):
        frame.to_csv(tmp_path / "new.csv", index=False)
        done = riskfit("triage", model, "new.csv", *flags)
        assert done.returncode == 0, done.stderr
        return pd.read_csv(io.StringIO(done.stdout), dtype={"id": str})

    return run
