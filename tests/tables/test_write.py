import csv
import io

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from riskfit.tables import read_table, write_csv
from riskfit.tables.cells import BLANKS

IDS = ["=1+1", "+A", "-A1", "@SUM(A1)", "'=quoted", "'007", "007", "-1", '="7"', "<b>a,b</b>", "α;β"]


def test_formulas_stay_text_and_read_back(tmp_path):
    path = tmp_path / "worklist.csv"
    write_csv(pd.DataFrame({"id": IDS, "=score": -1.234}), path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbfid,'=score\n'=1+1,-1.234\n")
    with path.open(encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file) if row[0][0] in "=+-@"] == ["-1"]
    table = read_table(path)
    assert list(table.text("id")) == IDS
    assert set(table.numbers("=score")) == {-1.234}


texts = st.text("'\"=+-@,;\t\n|0a é", min_size=1, max_size=6).filter(
    lambda t: t == t.strip() and t not in BLANKS and bool(t.strip("'\"-"))
)


@settings(derandomize=True)
@given(st.lists(texts, min_size=1, max_size=4), st.floats(allow_nan=False, allow_infinity=False))
def test_round_trip(tmp_path_factory, ids, value):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    write_csv(pd.DataFrame({"id": ids, "decision": "skip", "score": value}), path)
    table = read_table(path)
    assert list(table.text("id")) == ids
    assert set(table.numbers("score")) == {value}


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", output)
    write_csv(pd.DataFrame({"id": ["α", None], "x": [1, 2]}), None)
    assert output.buffer.getvalue().decode() == "id,x\nα,1\n,2\n"


def test_output_redirected_in_a_legacy_code_page_opens_in_excel(monkeypatch, tmp_path):
    with (tmp_path / "list.csv").open("w", encoding="cp1252", newline="") as output:
        monkeypatch.setattr("sys.stdout", output)
        write_csv(pd.DataFrame({"id": ["前立腺"]}), None)
    assert (tmp_path / "list.csv").read_bytes() == "id\n前立腺\n".encode("utf-8-sig")
