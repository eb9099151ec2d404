import pytest

from riskfit.tables import read_table


@pytest.fixture
def read(tmp_path):
    """Read text as a table file."""

    def run(text, expect=(), encoding="utf-8"):
        path = tmp_path / "qa.csv"
        path.write_bytes(text.encode(encoding))
        return read_table(path, expect)

    return run


@pytest.fixture
def column(read):
    """A table with these cells in its column `x`."""

    def make(*cells, separator="\t", name="x"):
        return read(f"id{separator}{name}\n" + "".join(f"P{n}{separator}{c}\n" for n, c in enumerate(cells)))

    return make
