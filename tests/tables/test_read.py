"""Text files: encodings, separators and the rows around the plans."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from riskfit.errors import InputError
from riskfit.tables import delimited, grid, normal_name, read_table

HEADER = "Plan ID,machine,MU,G_3/2\n"
ROWS = ["007,TB1,1234.5,98.5\n", "008,TB2,850,94.25\n", "0109,TB1,2.125,100\n"]
CLEAN = HEADER + "".join(ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": "".join(f'"{row}"\n' for row in EUROPEAN.replace(";", '","').splitlines()),
    "sep line": "sep=;\n" + EUROPEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "mac lines": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "nul padding": CLEAN.replace("TB1", "TB1\0\0"),
    "titles": "QA log; all, 2024\n\nExported by:,AB,Machine:,all,Site:,North\nPlan,,Results,\n" + CLEAN,
    "merged header": "Plan ID,Delivery,,Result\n" + CLEAN.removeprefix("Plan ID"),
    "blank rows and columns": "".join(f",{row},\n,,,,,\n\n" for row in CLEAN.splitlines()),
    "units": HEADER + ",-,MU,%\n" + "".join(ROWS),
    "repeated header": HEADER + ROWS[0] + HEADER.upper() + ROWS[1] + ROWS[2],
    "summaries": CLEAN + "\nMean,,695.5,97.6\nSD,,1,2\nMax,,1234.5,100\n,Total,2086.625,\n",
    "subtotal": HEADER + ROWS[0] + "Subtotal,,1234.5,\n" + ROWS[1] + ROWS[2],
    "unlabelled summary": CLEAN + "\n,,695.5,97.6\n",
    "notes": HEADER + "January 2024\n" + "".join(ROWS) + "Checked by:,AB\nEnd of the report\n",
    "unused formulas": CLEAN + ",,#DIV/0!,#N/A\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "trailing separators": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("98.5", "98.5,"),
    "marked as text": CLEAN.replace("007", '="007"').replace("008", "'008"),
}


@pytest.mark.parametrize("expect", [(), ["g 3/2"]])
@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_like_the_clean_file(read, form, expect):
    table = read(SAME[form], expect)
    assert table.columns == ["Plan ID", "machine", "MU", "G_3/2"]
    assert list(table.text("plan_id")) == ["007", "008", "0109"]
    assert list(table.text("MACHINE")) == ["TB1", "TB2", "TB1"]
    assert list(table.numbers("mu")) == [1234.5, 850, 2.125]
    assert list(table.rates("G_3/2")) == [98.5, 94.25, 100]


@pytest.mark.parametrize("text", [CLEAN, EUROPEAN, SAME["tabs"], SAME["semicolons"]])
def test_one_row_reads_as_it_does_among_others(read, text):
    header, *rows = text.splitlines(keepends=True)
    whole = read(text)
    for place, row in enumerate(rows):
        if row.count(";") and "2.125" in row:
            continue  # alone, this one is ambiguous
        alone = read(header + row)
        assert alone.text("plan id") == whole.text("plan id")[place]
        assert alone.numbers("MU") == whole.numbers("MU")[place]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_unicode(read, encoding):
    table = read("Ganty-α;site\n1,5;ñ\n2;Sa\u0308ule\n", encoding=encoding)
    assert table.columns == ["Ganty-α", "site"]
    assert list(table.text("site")) == ["ñ", "Säule"]


@pytest.mark.parametrize("word", ["é", "Müller", "Größe", "ÉÈ", "Åå", "µ", "°", "€", "m²", "O’Neil"])
def test_short_windows_files(read, word):
    assert list(read(f"id;site\r\nP1;{word}\r\n", encoding="cp1252").text("site")) == [word]


def test_an_accent_late_in_a_long_windows_file(read):
    assert (
        read("id,site\n" + "P1,Lung\n" * 40_000 + "P2,Säule\n", encoding="cp1252").text("site")[-1] == "Säule"
    )


@pytest.mark.parametrize("block", [1, 30, 10_000])
def test_lines_count_blank_rows_and_line_breaks_in_cells(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    table = read('Title\n\nid,note,gpr\nA,"two\nlines, ""quoted""",99\n\nB,,98\nC\n')
    assert list(table.lines) == [4, 7, 8]
    assert list(table.text("note")) == ['two\nlines, "quoted"', "", ""]
    assert_array_equal(table.rates("gpr"), [99, 98, np.nan])


def test_rows_left_out_are_reported(read, monkeypatch):
    said = []
    monkeypatch.setattr("riskfit.tables.layout.log.warning", lambda text, *values: said.append(text % values))
    assert len(read("MU,gpr,id\n100,99,A\n200,98,B\n300,197,Total\n")) == 2
    assert "left out line 4" in said[0]


def test_plans_that_resemble_summaries_or_notes_stay(read):
    table = read("id,MU,gpr\nTotal body,1,99\nMax,2,98\nSD,3,97\nLung SBRT\nP9\n")
    assert list(table.text("id")) == ["Total body", "Max", "SD", "Lung SBRT", "P9"]
    assert len(read("id,modulation,gpr\n1,average,99\n2,high,93\n3,average,98\n")) == 3


def test_duplicate_and_empty_headers(read):
    table = read(",id,gpr,id,gpr\n0,A,99,A,91\n")
    assert table.columns == ["(column 1)", "id", "gpr (column 3)", "gpr (column 4)"]
    with pytest.raises(InputError, match="Rename all but one"):
        table.find("gpr")


@pytest.mark.parametrize("expect", [(), ["3/2"]])
def test_a_criterion_as_a_column_name(read, expect):
    assert read("id,MU,3/2\nA,100,99\n", expect).rates("3/2") == [99]


def test_names(read):
    assert normal_name(" Plan_ID") == normal_name("plan id") == normal_name("PlanID")
    assert normal_name("area_1_5") != normal_name("area_15")
    table = read("Pass,Pass (%),gpr_3_3\n1,2,3\n")
    assert [table.find("pass"), table.find("PASS(%)"), table.has("GPR 3 3")] == ["Pass", "Pass (%)", True]
    with pytest.raises(InputError, match="Did you mean 'gpr_3_3'"):
        table.find("gpr_3_2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no plans"),
        ("Doe,TB1,98.5\nRoe,TB1,pending\n", "no row of column names"),
        (HEADER + "007,TB1,1,234,98.5\n", "line 2: 5 cells, but the header has 4"),
        ("id,MU,gpr,note\nA,1,99,\nB,2,98,\nC,1,234,97,\n", "line 4: 5 cells"),
        (CLEAN.replace("TB2", '"TB2'), "line 3: a cell opens with a quotation mark"),
        (CLEAN + "MU,machine,Plan ID,G_3/2\n1,TB1,A,99\n", "line 5: a second header row"),
        ("%PDF-1.7\nstream\n", "not a table"),
        ("\0" * 128 + "DICM\2\0\0\0UL\4\0", "not a table"),
        ("PK\3\4broken", "damaged"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "none.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_table(path)


def test_size_limits(read):
    with pytest.raises(InputError, match="more than 2,000,000 rows"):
        read("x\n" + "1\n" * (grid.MAX_ROWS + 1))
    with pytest.raises(InputError, match="more than 5,000 columns"):
        read("a," * 5001 + "\n" + "1," * 5001)


def test_reading_text_loads_no_heavy_library(tmp_path):
    (tmp_path / "qa.csv").write_text(CLEAN)
    code = "import sys, riskfit.tables as t; t.read_table('qa.csv')"
    code += "; print({'openpyxl', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"


JAPANESE = "id,部位\n計画①,前立腺\n計画②、頭,頭頸部\n"


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("cp932", JAPANESE),
        ("cp1251", "id,site\nПлан,Таз\n"),
        ("cp936", "id,x\n计划,头\n"),
        ("cp950", "id,x\n計畫,頭\n"),
        ("cp949", "id,x\n계획,머리\n"),
        ("cp874", "id,x\nแผน,หัว\n"),
        ("cp1250", "id,x\nPłuco,Głowa\n"),
    ],
)
def test_the_code_page_is_this_computers_or_given(tmp_path, monkeypatch, page, text):
    path, first = tmp_path / "qa.csv", text.split()[1].split(",")[0]
    path.write_bytes(text.encode(page))
    assert read_table(path, encoding=page).text("id")[0] == first
    monkeypatch.setattr("locale.getencoding", lambda: page)
    said = []
    monkeypatch.setattr("riskfit.tables.text.log.warning", lambda text, *values: said.append(text % values))
    assert read_table(path).text("id")[0] == first and "was read as" in said.pop()
    path.write_bytes(text.encode())
    assert read_table(path).text("id")[0] == first and not said


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        (None, "--encoding"),
        ("utf-8", "line 1: the text is not utf-8"),
        ("sjiss", "not a known"),
        ("hex", "not a known"),
    ],
)
def test_no_letter_is_replaced(tmp_path, encoding, message):
    (tmp_path / "qa.csv").write_bytes(JAPANESE.encode("cp932"))
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "qa.csv", encoding=encoding)
