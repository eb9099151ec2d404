"""Arrays in text files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from riskfit.errors import InputError
from riskfit.tables.arrays import read_numbers

VALUES = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture
def numbers(tmp_path):
    def read(text):
        (tmp_path / "x.txt").write_bytes(text.encode())
        return read_numbers(tmp_path / "x.txt").tolist()

    return read


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savetxt(path, VALUES),
        lambda path: np.savetxt(path, VALUES, fmt="%26.18e", header="a b c", footer="end"),
        lambda path: np.savetxt(path, VALUES, header="a b c", comments=""),
        lambda path: np.savetxt(path, VALUES, delimiter=", ", newline="\r\n"),
        lambda path: pd.DataFrame(VALUES).to_csv(path),
        lambda path: pd.DataFrame(VALUES, columns=[*"abc"]).to_csv(path, encoding="utf-16"),
        lambda path: pd.DataFrame(VALUES).to_csv(path, sep=";", decimal=",", header=False, index=False),
        lambda path: pd.DataFrame(VALUES).to_csv(path, decimal=",", header=False, index=False),
    ],
)
def test_every_form_is_exact(tmp_path, save):
    save(tmp_path / "x.csv")
    assert_array_equal(read_numbers(tmp_path / "x.csv"), VALUES)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,5;2,25", [1.5, 2.25]),
        ("1,5 2,25\n3 4\n", [[1.5, 2.25], [3, 4]]),
        ("0,3\n1,2\n", [[0, 3], [1, 2]]),
        ("\ufeff2\n0\n\n1\n", [2, 0, 1]),
        ("true label\n2\n0\n", [[2], [0]]),
        ("1.234 2.000\n", [1.234, 2]),
    ],
)
def test_shapes(numbers, text, values):
    assert numbers(text) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        ("1,5\n2\n", "line 2: 1 numbers"),
        ("1;2\n3;x\n", "line 2, column '2'"),
        ("a,b\n1,cat\n", "column 'b' holds text"),
    ],
)
def test_refusals(numbers, text, message):
    with pytest.raises(InputError, match=message):
        numbers(text)
