import gzip

import numpy as np
import pytest

from riskfit.experiment.settings import compose_settings


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """The settings for a line of overrides, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    return lambda line: compose_settings(line.split())


@pytest.fixture
def run(configure):
    def result(line):
        settings = configure(line)
        return settings.pipeline(settings)

    return result


@pytest.fixture
def write_idx(tmp_path):
    """Write a part of random 4x4 images whose first pixel is their label."""

    def write(part, labels, zipped=True):
        images = np.random.default_rng(0).integers(256, size=(len(labels), 4, 4))
        images[:, 0, 0] = labels
        for kind, array in (("images", images), ("labels", np.asarray(labels))):
            data = (
                bytes([0, 0, 8, array.ndim])
                + np.array(array.shape, ">u4").tobytes()
                + array.astype("u1").tobytes()
            )
            name = f"{part}-{kind}-idx{array.ndim}-ubyte" + ".gz" * zipped
            (tmp_path / name).write_bytes(gzip.compress(data) if zipped else data)

    return write
