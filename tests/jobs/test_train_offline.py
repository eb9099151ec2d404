"""Nothing connects anywhere, in any process, outside a test run too."""

import subprocess
import sys

import pytest
from fake_study import HERE, logged

from riskfit.tracking.store import OFFLINE


@pytest.fixture
def network_log(tmp_path, monkeypatch):
    """Call it in the test itself: pytest sets PYTEST_CURRENT_TEST again once the fixtures are ready."""

    def watch():
        for name in ("CI", "PYTEST_CURRENT_TEST", *OFFLINE):  # each of them would quieten MLflow
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PYTHONPATH", str(HERE / "no_network"))
        monkeypatch.setenv("NETWORK_LOG", str(tmp_path / "network.log"))
        return tmp_path / "network.log"

    return watch


def test_the_watch_sees_an_attempt(network_log):
    log = network_log()
    subprocess.run(
        [sys.executable, "-c", "import socket; socket.getaddrinfo('127.0.0.1', 0)"], capture_output=True
    )
    assert log.read_text().startswith("attempt: socket.getaddrinfo")


def test_train_fit_and_triage_connect_nowhere(network_log, riskfit, riskfit_process, tmp_path):
    riskfit("example", "practice")
    log = network_log()
    for command in (
        "train epochs=2 split=pooled split.repeats=1",
        "fit practice/history.csv --target gpr --all-measured -o model",
        "triage model practice/today.csv",
    ):
        done = riskfit_process(*command.split())
        assert done.returncode == 0, done.stderr

    assert logged(tmp_path / "outputs/mlflow.db")[0][1] == "FINISHED"
    assert set(log.read_text().splitlines()) == {"telemetry client: None"}
