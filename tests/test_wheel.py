"""The wheel, built from the sdist, works away from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from plan_builder import write_vmat

ROOT = Path(__file__).parents[1]


def test_the_wheel_trains_fits_triages_and_reads_plans(tmp_path):
    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            list(map(str, words)), cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", ".", ROOT)
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        names = zipped.namelist() + tarred.getnames()
    assert not [name for name in names if name.endswith((".csv", ".dcm", ".mat", ".npy", ".json"))]

    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel)
    assert run(sys.executable, "-c", "from riskfit.conf_dir import CONF; print(CONF)").startswith(
        str(tmp_path.resolve())
    )
    riskfit = tmp_path / "site/bin/riskfit"
    assert "Certified" in run(riskfit, "train", "epochs=5", "tracking=null")
    run(riskfit, "example", ".")
    run(riskfit, "fit", "history.csv", "--target=gpr", "--all-measured", "-o", "model")
    assert ",skip," in run(riskfit, "triage", "model", "today.csv")
    assert write_vmat(tmp_path / "plan.dcm") in run(riskfit, "features", "plan.dcm")
