"""Sweeps through a real one-node Slurm, without accounting, in a network namespace of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from fake_study import (
    HERE,
    TRACKED,
    TRAIN,
    calls,
    finish,
    logged,
    margins,
    metric,
    read,
    start,
    statuses,
    wait_for,
)

SLURM = ("-m", "hydra/launcher=slurm", "hydra.sweep.dir=on slurm")
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=1
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=cpu Nodes=ALL Default=YES State=UP
"""


class Cluster:
    def __init__(self, holder, home):
        self.prefix = [
            "nsenter",
            f"--target={holder.pid}",
            "--net",
            "--uts",
            "env",
            f"SLURM_CONF={home}/slurm.conf",
        ]

    def run(self, *command):
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True).stdout.strip()

    def start(self, folder, *words, **variables):
        return start(folder, *words, prefix=self.prefix, **variables)


@pytest.fixture(scope="module")
def cluster():
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
    if os.geteuid() != 0 or not all(map(shutil.which, programs)):
        pytest.skip("needs root, and Debian's slurm-wlm, munge and iproute2")
    if subprocess.run(["unshare", "--net", "--uts", "true"]).returncode:
        pytest.skip("needs the right to make a network namespace")

    with ExitStack() as stack:

        def daemon(*command, output=subprocess.DEVNULL):
            process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short enough for a socket's path
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # or slurmd dies probing for cgroups
        # The namespace lasts as long as this process. With 127.0.0.1 alone, srun cannot resolve the host.
        setup = (
            "hostname localhost; ip link set lo up; ip addr add 127.0.0.2/8 dev lo; echo ready; exec sleep 1h"
        )
        holder = daemon("unshare", "--net", "--uts", "sh", "-ec", setup, output=subprocess.PIPE)
        assert holder.stdout.readline() == b"ready\n"
        cluster = Cluster(holder, home)

        cluster.run("mungekey", "--create", f"--keyfile={home}/key")
        files = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "log", "seed")]
        daemon(*cluster.prefix, "munged", "--foreground", "--force", f"--socket={home}/munge.sock", *files)
        wait_for((home / "munge.sock").exists)
        daemon(*cluster.prefix, "slurmctld", "-D")
        daemon(*cluster.prefix, "slurmd", "-D")
        wait_for(lambda: cluster.run("sinfo", "--noheader", "--format=%t") == "idle")
        yield cluster
        cluster.run("scancel", "--partition=cpu")
        wait_for(lambda: not cluster.run("squeue", "--noheader"))


def waiting_jobs(folder):
    return [path.name.removeprefix("waiting-") for path in folder.glob("waiting-*")]


def test_the_real_pipeline_gives_the_same_numbers_as_here(cluster, riskfit, tmp_path):
    words = ("train", "-m", "method=crc,ta_crc", "split=pooled", "split.repeats=1", "epochs=5")
    process = cluster.start(tmp_path, *words, *SLURM)
    assert riskfit(*words, "hydra.sweep.dir=here", "tracking=null").returncode == 0
    done = finish(process)

    assert done.returncode == 0, done.stderr
    results = sorted(Path("here").glob("*/metrics.json")) + sorted(Path("here").glob("*/predictions.csv"))
    assert len(results) == 4
    for path in results:
        assert Path("on slurm", *path.parts[1:]).read_bytes() == path.read_bytes()
    assert logged("outputs/mlflow.db") == [("crc", "FINISHED"), ("ta_crc", "FINISHED")]


def test_jobs_that_fail_or_are_cancelled_leave_the_others_to_finish(cluster, tmp_path):
    process = cluster.start(tmp_path, *TRACKED, *SLURM, "method.act=wait,raise,null")
    (job,) = wait_for(lambda: waiting_jobs(tmp_path))
    wait_for(lambda: ("first act=wait", "RUNNING") in logged(tmp_path / "outputs/mlflow.db"))
    wait_for(lambda: margins(tmp_path / "outputs/mlflow.db").count(1) == 3)
    cluster.run("scancel", job)
    done = finish(process)

    assert done.returncode == 1
    assert "2 of 3 jobs failed" in done.stderr
    log = done.stderr.partition("  first act=wait: ")[2].splitlines()[0]
    assert "CANCELLED" in (tmp_path / log).read_text()
    assert logged(tmp_path / "outputs/mlflow.db") == [
        ("first act=null", "FINISHED"),
        ("first act=raise", "FAILED"),
        ("first act=wait", "FAILED"),
    ]


def test_a_requeued_trial_is_waited_for_whatever_squeue_is_set_to_show(cluster, tmp_path):
    words = "hydra/sweeper=optuna hydra.sweeper.n_trials=1 optimized_metric=tuning_width method=tunable"
    words += " method.x=interval(0,0.5) method.act=wait hydra.launcher.max_num_timeout=1"
    hiding = {"SQUEUE_STATES": "S", "SQUEUE_NAMES": "other", "USER": "nobody", "LOGNAME": "nobody"}
    process = cluster.start(tmp_path, *TRAIN, *SLURM, *words.split(), **hiding)
    wait_for(lambda: waiting_jobs(tmp_path))
    job = cluster.run("squeue", "--noheader", "--format=%i")
    cluster.run("scancel", "--signal=USR2", job)
    wait_for(lambda: cluster.run("squeue", "--noheader", "--format=%T") == "PENDING")
    time.sleep(11)  # longer than the grace for a job that has left the queue
    (tmp_path / "go").touch()
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    done = finish(process)

    assert done.returncode == 0, done.stderr
    assert "Best of 1" in done.stdout
    assert [read(path)["attempts"] for path in tmp_path.rglob("run.json")] == [2]


def test_squeue_asks_the_cluster_that_sbatch_was_sent_to(monkeypatch):
    from riskfit.jobs.cluster import _clusters

    assert _clusters({"additional_parameters": {"clusters": "far"}}) == ["--clusters=far"]
    monkeypatch.setenv("SBATCH_CLUSTERS", "near")
    assert _clusters({"additional_parameters": {}}) == ["--clusters=near"]


def test_queued_jobs_keep_their_config_and_outlive_the_command(cluster, tmp_path):
    shutil.copytree(HERE / "conf", tmp_path / "my")
    words = ("-cd", "my", "method.act=wait", "seed=0,1", "hydra.launcher.array_parallelism=1")
    process = cluster.start(tmp_path, *TRAIN, *SLURM, *words)
    wait_for(lambda: waiting_jobs(tmp_path))
    (tmp_path / "my/method/first.yaml").write_text("skill: 0.1\nact: null")
    process.send_signal(signal.SIGTERM)
    stopped = finish(process)
    (tmp_path / "go").touch()

    assert stopped.returncode == 143
    assert "The jobs go on: `scancel " in stopped.stderr
    wait_for(lambda: not cluster.run("squeue", "--noheader"))
    assert set(statuses(tmp_path).values()) == {"finished"}
    assert calls(tmp_path) == ["0.5 0", "0.5 1"]
    assert set(metric(tmp_path, "threads").values()) == {1}


@pytest.mark.parametrize(
    ("word", "message"),
    [("hydra.launcher.partition=absent", "invalid partition"), ("trainer=gpu", "Invalid generic resource")],
)
def test_a_refusal_shows_what_sbatch_said(cluster, tmp_path, word, message):
    done = finish(cluster.start(tmp_path, "train", "tracking=null", *SLURM, word))

    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
