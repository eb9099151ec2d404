from datetime import datetime

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from riskfit.errors import InputError
from riskfit.tables import read_table

PLANS = [["id", "MU", "gpr"], ["A", 100, 99]]


@pytest.fixture
def workbook(tmp_path):
    def make(*sheets, formats=None, hidden=()):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for place, rows in enumerate(sheets):
            sheet = book.create_sheet()
            sheet.sheet_state = "hidden" if place in hidden else "visible"
            for row in rows:
                sheet.append(row)
        for cell, code in (formats or {}).items():
            sheet[cell].number_format = code
        book.save(tmp_path / "qa.xlsx")
        return tmp_path / "qa.xlsx"

    return make


def test_cells_read_as_they_are_shown(workbook):
    rows = [
        ["QA log"],
        [],
        [None, "id", "date", "MCS", "typed", "gpr"],
        [None, 7, datetime(2024, 2, 1), 1.234, "2,5", 0.57],
        [None, "008", datetime(2024, 2, 2, 9, 30), "#DIV/0!", "1,234", 97.5],
        [None, 12, None, 2, 3, 94],
        [None, "Mean", None, "=AVERAGE(D4:D6)"],
    ]
    table = read_table(workbook(rows, formats={"B4": "000", "F4": "0.0%", "F6": '0"%"'}))
    assert list(table.lines) == [4, 5, 6]
    assert list(table.text("id")) == ["007", "008", "12"]
    assert_array_equal(table.dates("date"), np.array(["2024-02-01", "2024-02-02T09:30", "NaT"], "M8[s]"))
    assert_array_equal(table.numbers("MCS"), [1.234, np.nan, 2])
    assert list(table.numbers("typed")) == [2.5, 1.234, 3]
    assert list(table.rates("gpr")) == [57, 97.5, 94]


def test_the_sheet_with_the_expected_columns_is_read(workbook):
    path = workbook([], [["a", "b", "c", "d"], [1, 2, 3, 4]], PLANS)
    assert read_table(path, ["GPR"]).columns == PLANS[0]


def test_two_sheets_of_plans_are_refused_unless_one_is_hidden(workbook):
    with pytest.raises(InputError, match="sheets 1 and 2 each hold"):
        read_table(workbook(PLANS, PLANS), ["gpr"])
    assert list(read_table(workbook(PLANS, [PLANS[0], ["B", 1, 98]], hidden=[0])).text("id")) == ["B"]


def test_empty_old_and_cut_off_workbooks(workbook):
    path = workbook([])
    whole = path.read_bytes()
    for content, message in [
        (whole, "is empty"),
        (whole[:999], "damaged"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_table(path)
