"""A single run, and the command line."""

import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from fake_study import HERE, TRAIN, read

from riskfit.progress import listening


def test_a_run_writes_its_folder_and_prints_its_summary(riskfit, tmp_path):
    (tmp_path / "data.txt").write_text("0.1")
    done = riskfit(*TRAIN, "method=second", "dataset.path=data.txt", "epochs=${batch_size}")

    assert done.returncode == 0
    assert done.stdout == "specificity 0.884 on gpr from None\n"
    (folder,) = tmp_path.glob("outputs/*/*")
    assert str(folder.relative_to(tmp_path)) in done.stderr
    metrics, record = read(folder / "metrics.json"), read(folder / "run.json")
    assert (metrics["sensitivity"], metrics["width"], metrics["certified"]) == (0.9, None, True)
    assert (folder / "predictions.csv").read_text(encoding="utf-8-sig").splitlines()[1] == "0,PLAN-0,skip"
    assert read(folder / "curves.json")["loss"] == [None, 1.0]
    assert "A report" in (folder / "report.html").read_text()
    assert (folder / ".hydra" / "overrides.yaml").exists()
    assert (record["format"], record["status"], record["fingerprint"]) == (2, "finished", "data-0.1")
    assert (record["choices"]["method"], record["config"]["epochs"]) == ("second", 8)
    assert record["name"] == "second numbers path=data.txt epochs=8"
    assert {"python", "riskfit", "torch"} <= set(record["versions"])
    assert not record["simulated"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("alpah=0.2", "There is no setting 'alpah'. Did you mean 'alpha'?"),
        ("+alpah=0.2", "There is no setting 'alpah'."),
        ("+split.typo=1", "There is no setting 'split.typo'."),
        ("quantile=cheap", "There is no setting 'quantile'."),
        ("metod=first", "Did you mean 'method'?"),
        ("skill=1", "Did you mean 'method.skill'?"),
        ("split=pooled split.k=3", "`riskfit train split=pooled --cfg job`"),
        ("split=pooledd", "There is no split 'pooledd'. Choose from: kfold, "),
        ("+experiment=none", "Type experiment=NAME, without +."),
        ("alpha=1.5", "alpha=1.5: Input should be less than 1. Try 0.1."),
        ("confidence=nan", "confidence=nan: Input should be a finite number."),
        ("alpha 0.1", "'alpha' is not of the form key=value."),
        ("~seed", "seed: Field required."),
        ("seed=0,1", "Add -m"),
        ("dataset.target=???", "dataset.target needs a value."),
        ("tracking={url:x}", "tracking takes tracking.uri"),
        ("hydra/launcher=slurm", "only takes effect in a sweep. Add -m."),
        ("-m hydra/launcher=slurm hydra.launcher.tasks_per_node=2", "tasks_per_node must be 1"),
        ("-m seed=range(0,100000000)", "more than 10,000 jobs"),
        ("-m seed=0,1 hydra.sweep.subdir=same", "Different jobs would share the folder"),
        ("-m method=first,third", "There is no method 'third'."),
        ("--experimental-rerun config.pickle", "loads no pickled config"),
        ("hydra/sweeper=optuna", "only takes effect in a sweep. Add -m."),
        ("-m method=first,second method.x=1", "There is no setting 'method.x'."),
        ("-m seed=range(0,0)", "has no jobs"),
        ("method.act=refuse", "No plan fails."),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_run(riskfit, tmp_path, words, message):
    done = riskfit(*TRAIN, *words.split())

    assert done.returncode == 1
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert not list(tmp_path.glob("outputs/*/*"))


@pytest.mark.parametrize("name", ["GPR 3 mm", "G_3/2", "Ganty-α", "GPR (3%, 2mm)", "a=b", "it's #1 & 2"])
def test_names_need_no_quotes_of_their_own(riskfit, name):
    assert f"on {name} from" in riskfit(*TRAIN, f"dataset.target={name}").stdout


def test_lists_and_sweeps_of_awkward_names(riskfit, tmp_path):
    assert (
        "['G_3/2', 'Ganty-α', 'a (b)']" in riskfit(*TRAIN, "dataset.features=[G_3/2, Ganty-α, a (b)]").stdout
    )
    table = riskfit(*TRAIN, "-m", "dataset.target=Ganty-α,Ganty-β").stdout
    assert "Ganty-α" in table
    assert "Ganty-β" in table


@pytest.mark.parametrize("flags", [[], ["-m"]])
@pytest.mark.parametrize("path", ["plans, 2024.txt", "dane ż, a=b (1).txt"])
def test_awkward_paths(riskfit, tmp_path, flags, path):
    (tmp_path / path).write_text("0.2")
    done = riskfit(*TRAIN, f"dataset.path={path}", *flags, "hydra.run.dir=ż, 1", "hydra.sweep.dir=ż, 1")

    assert done.returncode == 0
    (record,) = (tmp_path / "ż, 1").rglob("run.json")
    assert read(record)["fingerprint"] == "data-0.2"


@pytest.mark.parametrize(("flags", "name"), [([], "gamma 3,2"), (["-m"], "GPR (3%, 2mm)")])
def test_what_the_message_says_to_type_works(riskfit, tmp_path, flags, name):
    refusal = riskfit(*TRAIN, *flags, f"dataset.target={name}").stderr
    typed = shlex.split(refusal[refusal.index("'dataset.target=\"") :])[0].rstrip(".;")

    assert riskfit(*TRAIN, *flags, typed).returncode == 0
    (record,) = tmp_path.rglob("run.json")
    assert read(record)["config"]["dataset"]["target"] == name


def test_a_failed_run_leaves_the_earlier_one_in_its_folder(riskfit, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "kept").rglob("*.*") if path.is_file()}

    riskfit(*TRAIN, "hydra.run.dir=kept")
    before = contents()
    assert riskfit(*TRAIN, "hydra.run.dir=kept", "method.act=refuse").returncode == 1
    assert contents() == before


@pytest.mark.parametrize(
    "path", [r"C:\new\(1)\a.csv", r"\\server\share\a b.csv", r"..\[x]\a.csv", "D:/a.csv"]
)
def test_windows_paths_keep_their_backslashes(riskfit, tmp_path, path):
    assert f"on {path} from" in riskfit(*TRAIN, f"dataset.target={path}").stdout
    riskfit(*TRAIN, "-m", f"dataset.target={path},{path}2", "hydra.sweep.dir=two")
    targets = {read(record)["config"]["dataset"]["target"] for record in tmp_path.glob("two/*/run.json")}
    assert targets == {path, f"{path}2"}


def test_overrides_as_windows_command_prompt_passes_them(riskfit):
    done = riskfit(*TRAIN, r"'dataset.target=D:\runs\${seed}'", "seed=3")
    assert r"on D:\runs/3 from" in done.stdout


def test_a_model_that_no_run_saved_is_never_replaced(riskfit, tmp_path):
    for skill in (0.1, 0.2):
        assert riskfit(*TRAIN, f"method.skill={skill}", "hydra.run.dir=twice").returncode == 0
    assert (tmp_path / "twice/model/skill.txt").read_text() == "0.2"
    (tmp_path / "twice/run.json").unlink()
    assert "would replace" in riskfit(*TRAIN, "hydra.run.dir=twice").stderr


def test_results_never_replace_the_input(riskfit, tmp_path):
    (tmp_path / "predictions.csv").write_text("0")
    assert "would replace" in riskfit(*TRAIN, "dataset.path=predictions.csv", "hydra.run.dir=.").stderr
    assert "would replace predictions.csv" in riskfit(*TRAIN, "hydra.run.dir=.").stderr
    assert (tmp_path / "predictions.csv").read_text() == "0"


@pytest.mark.parametrize(
    ("file", "text", "word", "message"),
    [
        ("split/kfold.yaml", "k: 2", "seed=1", "kfold.yaml is ignored"),
        ("experiment/mine.yaml", "alpha: 0.2", "experiment=mine", "# @package _global_"),
        ("experiment/mine.yaml", "# @package _global_\nalpah: 0.2", "experiment=mine", "no setting 'alpah'"),
        ("experiment/mine.yaml", "a: [", "experiment=mine", "not valid YAML"),
    ],
)
def test_a_users_config_never_goes_unheeded_in_silence(riskfit, tmp_path, file, text, word, message):
    shutil.copytree(HERE / "conf", tmp_path / "my")
    (tmp_path / "my" / file).parent.mkdir()
    (tmp_path / "my" / file).write_text(text)
    assert message in riskfit(*TRAIN, "--config-dir", "my", word).stderr


def test_hydras_queries_run_nothing(riskfit, tmp_path):
    assert "alpha: 0.3" in riskfit(*TRAIN, "alpha=0.3", "--cfg", "job").stdout
    assert "method/first" in riskfit(*TRAIN, "--info", "defaults").stdout
    assert "--multirun" in riskfit("train", "--hydra-help").stdout
    assert not list(tmp_path.iterdir())


def test_help_lists_the_choices_and_imports_nothing_slow():
    script = "import sys; from riskfit.cli.main import main; main(['train', '-h']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "kfold" in output
    assert not {"hydra", "torch", "mlflow", "pandas"} & set(output.splitlines()[-1].split())


def test_the_gpu_trainer_without_a_gpu(riskfit):
    import torch

    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    done = riskfit("train", "trainer=gpu", "tracking=null")
    assert done.returncode == 1
    assert "needs a CUDA GPU" in done.stderr


@pytest.mark.parametrize("flags", [[], ["-m", "seed=0,1"]])
def test_sigterm_inside_lightning_exits_non_zero(riskfit, tmp_path, flags):
    with listening(lambda *_: signal.raise_signal(signal.SIGTERM)):  # at the end of the first epoch
        assert riskfit("train", "method=crc", "split=pooled", "tracking=null", *flags).returncode == 143
    assert not list(tmp_path.rglob("metrics.json"))


def test_the_numbers_do_not_depend_on_the_cores_that_a_launcher_gives(riskfit):
    import torch

    before = torch.get_num_threads()
    try:
        for cores in (1, 2):
            torch.set_num_threads(cores)
            words = f"experiment=he2024 method=ta_crc epochs=15 tracking=null hydra.run.dir={cores}"
            riskfit("train", *words.split())
    finally:
        torch.set_num_threads(before)
    assert read("2/curves.json") == read("1/curves.json")
    assert read("2/metrics.json")["width"] == pytest.approx(read("1/metrics.json")["width"], rel=1e-13)
