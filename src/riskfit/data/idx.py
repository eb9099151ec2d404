"""Fashion-MNIST, MNIST, EMNIST and other image sets in the IDX format."""

import gzip
import zlib
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from riskfit.component import Component
from riskfit.conformal.classes import as_labels
from riskfit.data.dataset import Dataset, pixels
from riskfit.data.task import Reader, require_classes
from riskfit.errors import InputError


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    """An IDX file of unsigned bytes, gzipped if its name says so."""
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if data[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"it is not IDX bytes in {dimensions} dimensions")
        shape = np.frombuffer(data, ">u4", dimensions, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Fetch it again.") from error


class IdxDataset(Component):
    """The last `pool` images of the two parts calibrate and test, and the others train."""

    title: str
    folder: Path
    source: str  # how to get the files
    parts: list[str]  # such as "train", for train-images-idx3-ubyte and train-labels-idx1-ubyte
    names: list[str]
    first_label: NonNegativeInt  # images with a lower label are dropped
    per_class: PositiveInt | None  # keep a fixed random sample of this many of each class
    pool: PositiveInt
    holdout: NonNegativeInt  # above 0, this many training images replace the pool, for tuning

    def load(self, task: Reader) -> Dataset:
        require_classes(task, self.title)
        images, labels = self._read("images-idx3", 3), self._read("labels-idx1", 1)
        if len(images) != len(labels):
            raise InputError(
                f"{self.folder} has {len(images)} images but {len(labels)} labels. {self.source}"
            )
        rows = np.flatnonzero(labels >= self.first_label)
        if self.per_class:
            rows = np.random.default_rng(0).permutation(rows)
            kept = [np.flatnonzero(labels[rows] == k)[: self.per_class] for k in np.unique(labels[rows])]
            rows = np.random.default_rng(1).permutation(rows[np.concatenate(kept)])
        if self.holdout:
            rows = rows[: -self.pool]
        training_rows = len(rows) - (self.holdout or self.pool)
        if training_rows < 2:
            raise InputError(
                f"No image of {self.title} is left to train on. Lower dataset.pool or dataset.holdout."
            )
        classes = as_labels(labels[rows] - self.first_label, len(rows), len(self.names))
        return Dataset(
            title=f"{self.title}, rows held out of its training set" if self.holdout else self.title,
            inputs=pixels(images[rows]),
            targets=classes.numpy(),
            classes=self.names,
            training_rows=training_rows,
        )

    def _read(self, kind: str, dimensions: int) -> np.ndarray:
        arrays = []
        for part in self.parts:
            plain = self.folder.expanduser() / f"{part}-{kind}-ubyte"
            path = plain if plain.is_file() else Path(f"{plain}.gz")
            if not path.is_file():
                raise InputError(
                    f"{self.title} is not in {self.folder}: {path.name} is missing. {self.source}"
                )
            arrays.append(read_idx(path, dimensions))
        return np.concatenate(arrays)
