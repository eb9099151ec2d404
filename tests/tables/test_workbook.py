import re
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pytest
import xlwt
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


def test_empty_locked_and_cut_off_workbooks(workbook):
    path = workbook([])
    whole = path.read_bytes()
    for content, message in [
        (whole, "is empty"),
        (whole[:999], "damaged"),
        (b"\xd0\xcf\x11\xe0", "damaged"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_table(path)


def rewrite(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet], changes = re.subn(pattern, replacement, parts[sheet])
    assert changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


FORMATTED = [["id", "open (%)", "gpr"], [7, 0.45, 0.975], [123456789012, 50, 97.5]]


def check_formatted(path):
    table = read_table(path)
    assert list(table.text("id")) == ["007", "123456789012"]
    assert list(table.numbers("open (%)")) == [45, 50]
    assert list(table.rates("gpr")) == [97.5, 97.5]


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [(r' r="\w+"', "")],
        [(r'<c (r="\w+") ([^>]*)>', r"<c \2 \1>")],
        [(r"<(/?)(?=\w)", r"<\1x:"), ("xmlns=", "xmlns:x=")],
    ],
    ids=["plain", "no addresses", "addresses last", "prefixed tags"],
)
def test_xlsx_formats_from_any_writer(workbook, changes):
    path = workbook(FORMATTED, formats={"A2": "000", "B2": "0%", "C2": "0.0%"})
    for change in changes:
        rewrite(path, *change)
    check_formatted(path)


def test_xls_formats(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("QA")
    for row, cells in enumerate(FORMATTED):
        for column, value in enumerate(cells):
            code = ("000", "0%", "0.0%")[column] if row == 1 else "General"
            sheet.write(row + 2, column + 1, value, xlwt.easyxf(num_format_str=code))
    book.save(tmp_path / "qa.xls")
    check_formatted(tmp_path / "qa.xls")


def ods(path, *rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    blank = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    margin = '<table:table-cell table:number-columns-repeated="3"/>'
    body = "".join(f"<table:table-row>{margin}{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="QA">'
            f"{blank}{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


def ods_cell(value, shown=None):
    kind = "string" if isinstance(value, str) else "percentage" if "%" in (shown or "") else "float"
    stored = "" if kind == "string" else f' office:value="{value}"'
    return f'<table:table-cell office:value-type="{kind}"{stored}><text:p>{shown or value}</text:p></table:table-cell>'


def test_ods_formats_and_formulas(tmp_path):
    rows = [list(map(ods_cell, row)) for row in FORMATTED]
    rows[1] = list(map(ods_cell, FORMATTED[1], ["007", "45 %", "98%"]))
    check_formatted(ods(tmp_path / "qa.ods", *rows))
    rows[2][2] = '<table:table-cell table:formula="of:=1+1"/>'
    with pytest.raises(InputError, match="line 5: a formula has no saved value"):
        read_table(ods(tmp_path / "qa.ods", *rows))


@pytest.mark.parametrize("row", [["B", 200, "=80+8"], ["=A2", "=B2", "=C2"]])
def test_a_formula_without_a_value_is_refused(workbook, row):
    path = workbook([*PLANS, row])
    with pytest.raises(InputError, match="line 3: a formula has no saved value"):
        read_table(path)
    rewrite(path, r"<v ?/>|<v></v>", "<v>0</v>")  # as XlsxWriter does
    with pytest.raises(InputError, match="line 3: a formula has no saved value"):
        read_table(path)
    rewrite(path, "<v>0</v>", "<v>88</v>")
    assert list(read_table(path).rates("gpr")) == [99, 88]


def test_a_formula_may_give_the_empty_text(workbook):
    path = workbook([*PLANS, ["B", 200, '=""']])
    rewrite(path, '<c r="C3"', '<c r="C3" t="str"')
    assert_array_equal(read_table(path).rates("gpr"), [99, np.nan])


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(workbook):
    path = workbook([*PLANS, ["x"]])
    rewrite(path, r'<row r="3"><c r="A3"', '<row r="1000000"><c r="XFD1000000"')
    with pytest.raises(InputError, match="more than 50,000,000 cells"):
        read_table(path)
