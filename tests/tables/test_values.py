"""Numbers, rates, dates and flags."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from riskfit.errors import InputError
from riskfit.tables import Table


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e-3", "+2", "−3.5", ".5", "1,5E+11"], [0.001, 2, -3.5, 0.5, 1.5e11]),
        (["N/A", "", "#DIV/0!", "NaN", "-", "None", "1"], [nan] * 6 + [1]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "0.125"], [1.234, 0.125]),
        (["1.234"], [1.234]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "1.234,00"], [1234, 1234]),
        (["1,234", "2,0"], [1.234, 2]),
        (["1 234,5", "1\u00a0234", "1'234.5"], [1234.5, 1234, 1234.5]),
        (["１２３４．５", "2"], [1234.5, 2]),
        (["99.5", "98,5"], [99.5, 98.5]),
        (["2.0 mm", "3mm", "4"], [2, 3, 4]),
        (["45%", "0.5"], [0.45, 0.5]),
        (["45%", "50"], [45, 50]),
    ],
)
def test_numbers(column, cells, values):
    assert_array_equal(column(*cells).numbers("x"), values)


def test_a_column_named_in_percent_keeps_its_scale(column):
    assert column("45%", name="open (%)").numbers("open (%)") == [45]


@pytest.mark.parametrize(
    "cell", ["inf", "-Infinity", "1e999", "pending", "<5", "1,2,3", "12 34", "2 cm", "0x10"]
)
def test_an_unreadable_cell_is_refused_by_line(column, cell):
    table = column("1 mm" if "cm" in cell else "1", cell, "3 mm" if "cm" in cell else "3")
    assert table.is_numeric("x")
    with pytest.raises(InputError, match=f"line 3, column 'x': ('{cell}'|the cell) is not a number"):
        table.numbers("x")
    assert_array_equal(table.numbers("x", strict=False), [1, nan, 3])


def test_other_columns_settle_a_separator(read):
    assert read("MU\tgpr\n1,234\t98.5\n").numbers("MU") == [1234]
    assert read("MU\tgpr\n1,234\t98,5\n").numbers("MU") == [1.234]
    assert read("MU;gpr\n1.234;98,5\n").numbers("MU") == [1234]


@pytest.mark.parametrize("text", ['MU,gpr\n"1,234",98\n', "MU;gpr\n1.234;98\n", "MU;a;b\n1,234;1.5;2,5\n"])
def test_an_unsettled_separator_is_refused(read, text):
    with pytest.raises(InputError, match=r"line 2, column 'MU': '1.234' could have a decimal mark"):
        read(text).numbers("MU")
    assert np.isnan(read(text).numbers("MU", strict=False))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["98.5%", "95 %", "100", "N/A"], [98.5, 95, 100, nan]),
        (["0.57", "0.95", "1"], [57, 95, 100]),
        (["0,985", "97,5%"], [98.5, 97.5]),
        (["0%", "0.5%", "99"], [0, 0.5, 99]),
    ],
)
def test_rates(column, cells, values):
    assert_array_equal(column(*cells).rates("x"), values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["99", "-1", "98"], "error code"),
        (["0.99", "999", "0.98"], "error code"),
        (["99", "9850%", "98"], "from 0 to 100"),
        (["99", "0", "98"], "no result"),
        (["99", "0.97", "98"], "scale of the other rates, 0 to 100"),
        (["0.99", "97", "0.98"], "scale of the other rates, 0 to 1"),
    ],
)
def test_bad_rates(column, cells, message):
    with pytest.raises(InputError, match=f"line 3, .*{message}"):
        column(*cells).rates("x")
    assert_array_equal(column(*cells).rates("x", strict=False), [99, nan, 98])


def test_taken_rows_read_as_in_the_whole_table(read):
    table = read("MU\tdate\tgpr\n1,234\t01/02/2024\t99\n2,5\t13/02/2024\t-1\n")
    for first in (table.take([0]), table.take(np.array([True, False])), table.take([1, 0]).take([1])):
        assert (len(first), first.lines, first.numbers("MU"), first.rates("gpr")) == (1, [2], [1.234], [99])
        assert first.dates("date") == np.datetime64("2024-02-01")
    assert len(table.take([]).text("MU")) == 0


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *((cell, "2021-01-12") for cell in ("2021-01-12", "2021/1/12", "20210112", "44208", "12.01.2021")),
        *((cell, "2021-01-12") for cell in ("12-Jan-21", "January 12th, 2021", "mardi 12 janvier 2021")),
        ("12 Jan 2021 09:36:50", "2021-01-12T09:36:50"),
        ("2021-01-12T23:30:00.5-05:00", "2021-01-12T23:30"),
        ("1/13/2021 1:05 PM", "2021-01-13T13:05"),
        ("13/1/21 12:05 am", "2021-01-13T00:05"),
        ("44208.5", "2021-01-12T12:00"),
        ("3/3/2021", "2021-03-03"),
        ("N/A", "NaT"),
    ],
)
def test_dates(column, cell, moment):
    assert_array_equal(column(cell, "2020-01-01").dates("x")[0], np.datetime64(moment, "s"))


def test_the_order_of_day_and_month_is_shown_or_given(column, read):
    with pytest.raises(InputError, match=r"line 2, column 'x': the cell .* --date-order dmy"):
        column("01/02/2024").dates("x")
    assert column("01/02/2024").dates("x", day_first=True) == np.datetime64("2024-02-01")
    assert column("01/02/2024").dates("x", day_first=False) == np.datetime64("2024-01-02")
    assert column("01/02/2024", "01/13/2024").dates("x")[0] == np.datetime64("2024-01-02")
    assert read("date,planned\n01/02/2024,30/01/2024\n").dates("date") == np.datetime64("2024-02-01")


@pytest.mark.parametrize(
    ("cells", "day_first", "message"),
    [
        (["13/01/2024", "01/13/2024"], None, "day first and the month first"),
        (["13/01/2024"], False, "with the month first"),
        (["2024-02-30"], None, "is not a date"),
        (["soon"], None, "is not a date"),
    ],
)
def test_bad_dates(column, cells, day_first, message):
    with pytest.raises(InputError, match=message):
        column(*cells).dates("x", day_first)


def test_flags(column):
    assert_array_equal(column("Yes", "x", "TRUE", "1.0", "no", "0", "").flags("x"), [1, 1, 1, 1, 0, 0, nan])
    with pytest.raises(InputError, match="the cell is neither yes nor no"):
        column("maybe").flags("x")


@pytest.mark.parametrize("cell", ["Jansen", "Doe^Jane", "1950-03-04", "7304918 ?", "山田"])
def test_messages_quote_no_name_number_or_birth_date(column, cell):
    for method in ("numbers", "rates", "flags"):
        with pytest.raises(InputError, match="'x': the cell is "):
            getattr(column("1", cell), method)("x")


@pytest.mark.parametrize(
    "cell", ["FAIL", "<90", "88.1*", "≥ 95 %", "88,1 (échec)", "不合格", "88.1¹", "91 / 99"]
)
@pytest.mark.parametrize("error_codes", [False, True])
def test_a_verdict_bound_or_footnote_is_no_rate(column, cell, error_codes):
    with pytest.raises(InputError, match=r"line 3, .* no verdict, bound or footnote"):
        column("99%", cell, "98%").rates("x", error_codes=error_codes)


@pytest.mark.parametrize("mark", ['""""', "〃", "''", "idem", "”"])
def test_a_ditto_mark_continues_the_row_above(column, mark):
    assert list(column("A", mark, mark, "", "B").text("x")) == ["A", "A", "A", "", "B"]


@pytest.mark.parametrize(
    "kind",
    [
        "int64",
        "uint8",
        "float32",
        "Int64",
        "Float64",
        "bool",
        "boolean",
        "category",
        object,
        "int64[pyarrow]",
    ],
)
def test_a_frame_of_any_type_gives_numbers(kind):
    table = Table.from_frame(pd.DataFrame({"x": [1, 0]}).astype(kind), Path("simulated"))
    assert list(table.numbers("x")) == [1, 0]


def test_a_frame_may_have_gaps():
    frame = pd.DataFrame(
        {
            "id": [123456789012345.0, nan],
            "big": pd.array([2**60 + 1, None], "Int64"),
            "flag": [True, None],
            "level": pd.Categorical([1.234, None]),
            "kind": pd.Categorical(["a", None]),
            "none": [None, None],
        }
    )
    table = Table.from_frame(frame, Path("simulated"))
    assert [table.text(name)[0] for name in frame] == [
        "123456789012345",
        str(2**60 + 1),
        "True",
        "1.234",
        "a",
        "",
    ]
    assert {table.text(name)[1] for name in frame} == {""}
    assert (table.numbers("flag")[0], table.numbers("level")[0]) == (1, 1.234)


def test_a_frame_keeps_its_exact_values():
    values = np.random.default_rng(0).lognormal(0, 9, 3)
    frame = pd.DataFrame(
        {"id": ["007", None, "9"], "x": values, "y": [1.234, nan, 2], "z": ["0,5", "1", "2"]}
    )
    table = Table.from_frame(frame.assign(day=pd.Timestamp("2024-02-01"), spot=True), Path("simulated"))
    assert list(table.text("id")) == ["007", "", "9"]
    assert_array_equal(table.numbers("x"), values)
    assert_array_equal(table.numbers("y"), [1.234, nan, 2])
    assert (table.dates("day")[0], table.flags("spot")[0]) == (np.datetime64("2024-02-01"), 1)
