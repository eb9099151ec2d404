import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from clinics import dataset_of

from riskfit.conf_dir import CONF
from riskfit.errors import InputError
from riskfit.experiment.pipeline import study
from riskfit.models.networks import mlp, resnet

QUICK = "epochs=5 split.repeats=1"
TABLE = "dataset=table dataset.path=t.csv dataset.target=label epochs=5 batch_size=32"
CUSTOM = "network=custom method.network._target_=torch.nn.Linear +method.network.in_features=2"


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=400)
    frame = pd.DataFrame(
        {"id": [f"case-{row // 2}" for row in range(400)], "period": np.arange(400) // 300 + 1}
    )
    frame["a"], frame["b"] = (1000 * (np.eye(3)[classes, :2] * 3 + rng.normal(size=(400, 2)))).T
    frame["label"] = np.array(["<b>cat</b>", "$dog^$", "emu"])[classes]
    frame.loc[::50, "a"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)


@pytest.mark.parametrize(
    "method", ["thr", "aps", "raps", "conftr", "conftr quantile=cheap smooth_score=aps score=aps"]
)
def test_each_method_covers_the_toy_problem(run, method):
    result = run(f"method={method} {QUICK}")
    metrics, rows = result.metrics, result.predictions
    assert metrics["aggregated_coverage"] == pytest.approx(0.9, abs=0.015)
    assert metrics["accuracy"] > 0.9 and metrics["size"] < 2
    assert [rows["size"].mean(), rows["covered"].mean()] == pytest.approx(
        [metrics["size"], metrics["coverage"]]
    )
    assert rows["id"].is_unique and len(rows) == 2000 and len(result.curves["loss"]) == 5
    assert "simulated" in result.summary and "Voted against aggregated" in result.report


def test_conformal_training_alone_shrinks_the_sets(run):
    line = f"method=conftr {QUICK} dataset.ambiguous=false method.objective.cross_entropy=0"
    assert run(line).metrics["size"] < 1.9 < run(f"{line} method.optimizer.lr=0").metrics["size"]


def test_a_penalty_lowers_confusion_and_a_weight_shrinks_its_class(run):
    line = f"method=conftr {QUICK} method.objective.cross_entropy=0"
    line += " method.groups=[{name:a,classes:[0]},{name:b,classes:[1]}]"
    plain = run(line).metrics
    apart = run(line + " method.objective.penalties=[{truth:[0],included:[1],weight:2}]").metrics
    weighted = run(line + " method.objective.class_weights=[{classes:[0],weight:10}]").metrics
    assert apart["miscoverage_1_to_2"] < plain["miscoverage_1_to_2"] - 0.1
    assert weighted["group_1_size"] < plain["group_1_size"] - 0.1


def test_voted_labels_are_not_said_to_cover_the_rest(run):
    result = run(f"method=thr labels=voted {QUICK}")
    assert result.metrics["aggregated_coverage"] < 0.75 and "coverage is not guaranteed" in result.report


def test_a_warning_of_every_fold_shows_once(run, caplog):
    result = run("method=thr epochs=1 labels=ecdf alpha=0.05")
    assert caplog.text.count("Every set is full") == result.report.count("Every set is full") == 1


def test_the_seed_decides_everything_and_members_differ(run):
    first, again, other = (
        run(f"method=aps epochs=1 split=pooled members=2 seed={seed}") for seed in (0, 0, 1)
    )
    assert first.predictions.equals(again.predictions) and first.fingerprint == again.fingerprint
    assert first.metrics != other.metrics and first.metrics["size_sd"] > 0


def test_a_table_trains_calibrates_and_tests_on_separate_groups(configure, table):
    settings = configure(f"method=aps {TABLE} split.repeats=1 split.k=2")
    examples = dataset_of(settings)
    for fold in (test.fold for test in study(examples, settings).evaluation.tests):
        parts = [set(examples.ids[rows]) for rows in (fold.train, fold.calibration, fold.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 200
    result = settings.pipeline(settings)
    assert result.metrics["accuracy"] > 0.8 and result.metrics["coverage"] > 0.83
    assert "case-1" in set(result.predictions["id"]) and "case-" not in result.report
    assert "&lt;b&gt;cat" in result.report and "<b>" not in result.report


@pytest.mark.parametrize("split", ["shift", "time"])
def test_a_shifted_split_promises_nothing(run, table, split):
    assert (
        "Nothing is guaranteed: this split"
        in run(f"method=thr {TABLE} split={split} split.repeats=1").summary
    )


def test_scores_calibrate_without_training(run):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(600, 1, 40)) * 3 + rng.normal(size=(600, 4, 40))
    np.save("p.npy", logits)
    np.save("y.npy", (logits[:, 0] + rng.gumbel(size=(600, 40))).argmax(1))
    line = "dataset=scores dataset.probabilities=p.npy dataset.labels=y.npy dataset.logits=true"
    result = run(f"method=raps {line}")
    assert result.metrics["coverage"] == pytest.approx(0.9, abs=0.03) and not result.curves
    full = run(f"method=thr {line} alpha=0.001")
    assert full.metrics["size"] == 40 and "too few for alpha" in full.report
    with pytest.raises(InputError, match="needs inputs"):
        run(f"method=conftr {line}")


def test_a_users_own_network_trains(run):
    assert (
        run(f"method=conftr epochs=15 split=pooled {CUSTOM} +method.network.out_features=3").metrics[
            "accuracy"
        ]
        > 0.85
    )


def test_only_the_last_layer_of_given_weights_changes(run):
    options = {"activation": "relu", "batch_norm": True, "dropout": 0, "shared": True}
    given = mlp([2], 3, units=64, layers=2, hidden=None, **options).state_dict()
    safetensors.torch.save_file(given, "w.safetensors")
    result = run(f"method=conftr {QUICK} method.weights=w.safetensors method.last_layer=true")
    (network,) = result.predictor.scorer.model.members
    changed = {key for key, value in network.state_dict().items() if not value.equal(given[key])}
    assert changed == {"7.weight", "7.bias"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("method=thr dataset=simulated", "has no classes"),
        ("method=thr split=shift", "no column 'period'"),
        ("method=thr method.last_layer=true", "needs a trained network"),
        ("method=thr method.weights=absent.safetensors", "Cannot load"),
        ("method=thr network=resnet", "needs images"),
        (f"method=thr {CUSTOM} +method.network.out_features=5", r"shape \(batch, 3\)"),
        (f"method=thr {CUSTOM}", "out_features"),
        (f"method=thr {CUSTOM} +method.network.out_features=3 method.network._partial_=false", "_partial_"),
        ("method=thr optimizer=sgd method.optimizer.lr=1e30", "diverged"),
        ("method=thr method.optimizer.lr=-1", "Cannot build method.optimizer"),
        ("method=thr epochs=1 labels=ecdf method.per_class=true", "not defined by class"),
        ("method=thr threshold=3", "no threshold"),
        ("method=thr risk=among_failing", "no risk of skips"),
        ("method=thr task=regression", "predicts sets"),
        ("method=aps task=multilabel", "sum to 1"),
        ("method=thr batch_size=1", "batches of 2"),
        ("method=conftr method.objective.class_weights=[{classes:[cat],weight:2}]", "no class 'cat'"),
    ],
)
def test_unsuitable_settings_are_refused(run, line, message):
    with pytest.raises(InputError, match=message):
        run(line)


@pytest.mark.parametrize("experiment", sorted(path.stem for path in (CONF / "experiment").glob("stutz2022*")))
def test_each_published_recipe_runs_on_a_fixture(run, write_idx, experiment):
    if any(word in experiment for word in ("cifar", "class_weight", "miscoverage")):
        np.save("x.npy", np.random.default_rng(0).integers(256, size=(100, 8, 8, 3), dtype=np.uint8))
        np.save("y.npy", np.arange(100) % (100 if "cifar100" in experiment or "mis" in experiment else 10))
        data = (
            "dataset.inputs=x.npy dataset.labels=y.npy dataset.training_rows=40 method.pretraining.epochs=1"
        )
        data += " method.network.channels=2 method.network.blocks=[1,1]"
    else:
        for part in ("train", "t10k"):
            write_idx(part, np.arange(50) % 10)
        for part in ("train", "test"):
            write_idx(f"emnist-byclass-{part}", np.arange(62))
        data = "dataset.folder=. dataset.pool=60" + " method.pretraining.epochs=1" * ("tuned" in experiment)
    result = run(f"experiment={experiment} {data} epochs=1 members=1 split.repeats=1 alpha=0.2")
    assert len(result.predictions) == 40 and np.isfinite(result.curves["loss"]).all()


def test_the_recipe_is_the_published_one_and_the_command_line_wins(configure):
    baseline, conftr = (configure(f"experiment=stutz2022 method={name}").method for name in ("thr", "conftr"))
    assert (baseline.optimizer.keywords["lr"], conftr.optimizer.keywords["lr"]) == (0.05, 0.01)
    assert conftr.objective.keywords["quantile"].averaged and conftr.objective.keywords["alpha"] == 0.01
    cheap = configure("experiment=stutz2022 quantile=cheap").method.objective
    assert cheap.keywords["quantile"].neighbours == 4
    assert configure("experiment=stutz2022 dataset=toy").dataset.radius == 1


@pytest.mark.parametrize(("bottleneck", "layers"), [(False, 34), (True, 50)])
def test_resnets_have_their_depth(bottleneck, layers):
    network = resnet([3, 8, 8], 10, [3, 4, 6, 3], 1, bottleneck)
    weighted = [
        name for name, value in network.named_parameters() if value.ndim > 1 and "shortcut" not in name
    ]
    assert len(weighted) == layers and network(torch.zeros(2, 3, 8, 8)).shape == (2, 10)
