"""Run every command once, as a user would and with no shell, to try riskfit on another system or Python.

    python scripts/tour.py FOLDER [STEP ...]

FOLDER takes the files, and may be on another drive or a share. Named steps use what earlier ones left there.
"""

import csv
import http.client
import json
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

RISKFIT = Path(sysconfig.get_path("scripts"), "riskfit")
WINDOWS = sys.platform == "win32"
TINY = ("split=pooled", "split.repeats=1")
MACHINE = "Linac B"


def riskfit(*words: object, status: int = 0) -> str:
    """Both streams, which are redirected, and so in a legacy code page on Windows."""
    done = subprocess.run([RISKFIT, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    text = done.stdout.decode("utf-8", "replace")
    assert done.returncode == status and "Traceback" not in text and "To log later" not in text, text
    return text


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def open_as_in_excel(path: Path) -> Iterator[None]:
    import win32file

    access, share = win32file.GENERIC_READ | win32file.GENERIC_WRITE, win32file.FILE_SHARE_READ
    with closing(win32file.CreateFile(str(path), access, share, None, win32file.OPEN_EXISTING, 0, None)):
        yield


def fit(here: Path) -> None:
    riskfit("example", here)
    (here / "model").mkdir()
    flags = ["--target", "gpr", "--all-measured", "--always-measure", "site=brain SRS"]
    riskfit("fit", here / "history.csv", *flags, "-o", here / "model")
    assert (here / "model/report.html").stat().st_size


def triage(here: Path) -> None:
    command = ("triage", here / "model", here / "today.csv", "-o")
    with open_as_in_excel(here / "today.csv") if WINDOWS else nullcontext():
        for kind in ("csv", "xlsx", "html"):
            riskfit(*command, here / f"list.{kind}")
    assert {row["decision"] for row in rows(here / "list.csv")} == {"skip", "measure"}
    if WINDOWS:
        with open_as_in_excel(here / "list.xlsx"):
            assert "open in Excel" in riskfit(*command, here / "list.xlsx", status=1)


def audit(here: Path) -> None:
    model = here / "model"
    riskfit("audit", model, here / "since.csv", "-o", here / "audit.html")
    riskfit("hold", model, "--machine", MACHINE, "--reason", "new MLC, γ ≥ 95")
    assert "new MLC" in riskfit("status", model)
    riskfit("release", model, "--machine", MACHINE, "--reason", "results as before")
    assert "No holds" in riskfit("status", model)


def features(here: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from plan_builder import write_vmat

    for seed in range(2):
        write_vmat(here / f"plans/{seed}.dcm", seed, label=f"Płuco{seed}", patient_id=f"P{seed}")
    log = "Patient ID,Plan Name,Pass (%)\nP0,Płuco0,99.1\nP1,Płuco1,93.5\n"
    (here / "log.csv").write_text(log, encoding="utf-8")
    plans = here / "plans" / ("*.dcm" if WINDOWS else "")  # Windows' shells leave patterns to the program
    text = riskfit("features", plans, "--qa-log", here / "log.csv")
    assert "Płuco1" in text and "93.5" in text, text


def on_history(here: Path) -> tuple[str, ...]:
    table = ("dataset=table", f"dataset.path={here / 'history.csv'}", "dataset.target=gpr")
    return (*table, *TINY, f"tracking.uri={here / 'mlflow.db'}")


def train(here: Path) -> None:
    riskfit("train", *on_history(here), "epochs=2", f"hydra.run.dir={here / 'runs/network'}")
    riskfit("predict", here / "runs/network", here / "today.csv", "-o", here / "network.csv")
    assert len(rows(here / "network.csv")) == len(rows(here / "today.csv"))
    assert list(here.glob("mlflow-artifacts/**/MLmodel"))


def lightning(here: Path) -> None:
    folder = here / "runs/lightning"
    riskfit("train", *on_history(here), "epochs=2", "callbacks=checkpoint", f"hydra.run.dir={folder}")
    assert list(folder.rglob("*.ckpt"))


def boosting(here: Path) -> None:
    riskfit("train", *on_history(here), "learner=boosting", f"hydra.run.dir={here / 'runs/boosting'}")
    riskfit("predict", here / "runs/boosting", here / "today.csv", "-o", here / "boosting.csv")
    assert len(rows(here / "boosting.csv")) == len(rows(here / "today.csv"))


def finished(folder: Path) -> int:
    return sum(json.loads(path.read_bytes())["status"] == "finished" for path in folder.glob("*/run.json"))


def sweep(here: Path) -> None:
    jobs = ("method=cp,crc", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "epochs=2")
    riskfit("train", "-m", *on_history(here), *jobs, f"hydra.sweep.dir={here / 'runs/sweep'}")
    assert finished(here / "runs/sweep") == 2


def search(here: Path) -> None:
    trials = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "method.penalty=interval(1,30)")
    goal = ("optimized_metric=tuning_specificity", "epochs=2")
    riskfit("train", "-m", *on_history(here), *trials, *goal, f"hydra.sweep.dir={here / 'runs/search'}")
    assert finished(here / "runs/search") == 2


def report(here: Path) -> None:
    riskfit("report", here / "runs/sweep", "--baseline", "cp")
    assert rows(here / "runs/sweep/differences.csv")


def collect(here: Path) -> None:
    assert " 0 logged" in riskfit("collect", here / "runs", "--uri", here / "mlflow.db")
    assert " 2 logged" in riskfit("collect", here / "runs/sweep", "--uri", here / "other.db", "--models")


def answers(port: int | None) -> bool:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        try:
            connection.request("GET", "/api/2.0/mlflow/experiments/get-by-name?experiment_name=riskfit")
            return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextmanager
def ended_afterwards(process: subprocess.Popen) -> Iterator[None]:
    if WINDOWS:  # where Ctrl-C needs a console, so all that it starts is ended at once
        import win32job

        job = win32job.CreateJobObject(None, "")
        win32job.AssignProcessToJobObject(job, int(process._handle))
    try:
        yield
    finally:
        win32job.TerminateJobObject(job, 1) if WINDOWS else process.terminate()


def ui(here: Path) -> None:
    command = [RISKFIT, "ui", "--uri", here / "mlflow.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, ended_afterwards(server):
        port = urlsplit(server.stdout.readline()).port
        assert port and answers(port)
    assert not answers(port)


STEPS = (fit, triage, audit, features, train, lightning, boosting, sweep, search, report, collect, ui)


def main(folder: str, *chosen: str) -> int:
    steps = {step.__name__: step for step in STEPS}
    here, failed = Path(folder).absolute() / "QA (Łódź), 100% #1", False  # a name that tries every parser
    for name in chosen or steps:
        try:
            steps[name](here)
            print(f"{name}: passed", flush=True)
        except Exception:
            failed = True
            print(f"{name}: FAILED", flush=True)
            traceback.print_exc()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
