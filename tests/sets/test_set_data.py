import json
from pathlib import Path

import numpy as np
import pytest
import torch
from clinics import dataset_of

from riskfit.data.augmentation import Augmentation
from riskfit.errors import InputError

SCORES = "method=thr dataset=scores dataset.probabilities=p.npy"
ROWS = np.array([[0.5, 0.25, 0.25], [0.125, 0.125, 0.75], [0.25, 0.75, 0]])


@pytest.fixture
def load(configure):
    return lambda line: dataset_of(configure(line))


def test_idx_keeps_the_pool_last_and_a_holdout_never_touches_it(load, write_idx):
    write_idx("train", np.arange(30) % 10)
    write_idx("t10k", [9] * 8, zipped=False)
    line = "method=thr dataset=mnist dataset.folder=. dataset.pool=12"
    whole, tuning = load(line), load(f"{line} dataset.holdout=6")
    assert whole.inputs.shape == (38, 1, 4, 4) and whole.training_rows == 26
    assert ((whole.inputs[:, 0, 0, 0] + 1) * 127.5).round().equal(torch.tensor(whole.targets).float())
    assert tuning.inputs.equal(whole.inputs[:26]) and tuning.training_rows == 20


def test_emnist_keeps_as_many_of_each_letter(load, write_idx):
    write_idx("emnist-byclass-train", np.arange(200) % 62)
    write_idx("emnist-byclass-test", [10] * 50)
    letters = load("method=thr dataset=emnist dataset.folder=. dataset.pool=20 dataset.per_class=3")
    assert np.bincount(letters.targets).tolist() == [3] * 52 and "".join(letters.classes[24:28]) == "YZab"


def test_missing_or_broken_images_say_what_to_do(load, write_idx):
    line = "method=thr dataset=fashion_mnist dataset.folder=."
    with pytest.raises(InputError, match="apt install dataset-fashion-mnist"):
        load(line)
    write_idx("train", [0] * 9)
    write_idx("t10k", [0] * 9, zipped=False)
    with pytest.raises(InputError, match="left to train on"):
        load(line)
    cut = Path("t10k-images-idx3-ubyte")
    cut.write_bytes(cut.read_bytes()[:-1])
    with pytest.raises(InputError, match="Cannot read t10k-images"):
        load(line)


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs Debian's dataset-fashion-mnist"
)
def test_fashion_mnist_has_the_published_sizes(configure):
    settings = configure("experiment=stutz2022")
    examples = dataset_of(settings)
    sizes = {
        (len(fold.train), len(fold.test))
        for fold in settings.split.folds(examples, np.arange(55_000, 70_000), 0)
    }
    assert examples.training_rows == 55_000 and sizes == {(5000, 10_000)}


def test_labels_may_be_classes_counts_plausibilities_or_rankings(load):
    np.save("p.npy", ROWS)
    np.save("classes.npy", np.array([0, 2, 1], ">u2"))
    np.save("counts.npy", (ROWS * 8).astype(int))
    Path("rankings.json").write_text(json.dumps([[[[0], [1, 2]]], [[[2]]], [[[1]], [[1], [0]]]]))
    names = ("classes.npy", "counts.npy", "p.npy", "rankings.json")
    classes, counts, shares, rankings = (load(f"{SCORES} dataset.labels={name}").targets for name in names)
    assert classes.tolist() == [0, 2, 1] and counts.tolist() == shares.tolist() == ROWS.tolist()
    assert rankings[2].tolist() == [0.2, 0.8, 0]


@pytest.mark.parametrize(
    "style",
    [{}, {"delimiter": ","}, {"delimiter": ";"}, {"delimiter": ";", "header": "\ufeffa;b;c", "comments": ""}],
)
def test_text_files_read_as_arrays_do(load, style):
    np.savetxt("p.csv", ROWS, encoding="utf-8", **style)
    Path("y.csv").write_text(",label\n0,0\n1,2\n2,1\n")
    examples = load("method=thr dataset=scores dataset.probabilities=p.csv dataset.labels=y.csv")
    assert examples.inputs.tolist() == ROWS.tolist() and examples.targets.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (ROWS - 1, [0, 1, 2], "dataset.logits=true"),
        (ROWS * [np.nan, 1, 1], [0, 1, 2], "NaN"),
        (ROWS, [1, 2, 3], "there are 3 classes"),
        (ROWS, [0, 1], "3 examples but 2 labels"),
        (ROWS, ROWS / 2, "sum to 1"),
        (ROWS, np.eye(3) * [1, 0, 1], "no annotation"),
        (ROWS, np.array([0, 1, 2], dtype=object), "Cannot read y.npy"),
    ],
)
def test_bad_scores_are_refused(load, rows, labels, message):
    np.save("p.npy", rows)
    np.save("y.npy", labels)
    with pytest.raises(InputError, match=message):
        load(f"{SCORES} dataset.labels=y.npy")


def test_a_table_gives_classes_features_and_groups(load, caplog):
    rows = ["a,1.5,x,Cat", "a,,y,cat", "b,2,X,Dog", "c,3,y,", "d,4,x,DOG", "e,5,x,Cat"]
    Path("t.csv").write_text("\n".join(["id,weight,coat,label", *rows]))
    examples = load("method=thr dataset=table dataset.path=t.csv dataset.target=label")
    assert examples.classes == ["Cat", "Dog"] and examples.targets.tolist() == [0, 0, 1, 1, 0]
    assert np.nan_to_num(examples.inputs.numbers[:3, 0], nan=-1).tolist() == [1.5, -1, 2]
    assert examples.inputs.categories[:3, 0].tolist() == ["x", "y", "x"]
    assert examples.units.tolist() == [0, 0, 1, 2, 3] and "line 5" in caplog.text
    with pytest.raises(InputError, match="holds no classes"):
        load("method=thr dataset=table dataset.path=t.csv dataset.target=weight")


def augment(images, **changes):
    torch.manual_seed(0)
    return Augmentation(**{"flip": 0, "shift": 0, "cutout": 0, "noise": 0, **changes})(images)


def test_augmentations_do_what_they_say():
    dot = torch.zeros(300, 2, 7, 9)
    dot[:, :, 3, 2] = 1
    assert augment(dot).equal(dot) and augment(dot, flip=1).equal(dot.flip(3))
    moved = augment(dot, shift=1).nonzero()[:, 2:].unique(dim=0).tolist()
    assert moved == [[row, column] for row in (2, 3, 4) for column in (1, 2, 3)]
    assert (augment(dot + 1, cutout=3) == 0).sum((2, 3)).max() == 9
    assert (augment(dot, noise=0.3) - dot).std() == pytest.approx(0.3, abs=0.01)
    with pytest.raises(InputError, match="Only images"):
        augment(dot.flatten(1), shift=1)
