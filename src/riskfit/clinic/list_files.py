"""A worklist as a file, in the format that its name asks for."""

from pathlib import Path

import pandas as pd

from riskfit.clinic.worklist import Worklist
from riskfit.files import write_text
from riskfit.tables import write_csv

_WIDTHS = {"id": 30, "reason": 70, "label": 22, "file": 22, "machine": 16}  # in characters; else 14


def write_worklist(worklist: Worklist, path: Path | None) -> None:
    """CSV keeps the order given. A workbook or a page is for people, and starts with the plans to measure."""
    suffix = path.suffix.lower() if path else ""
    if path and suffix == ".xlsx":
        _write_workbook(_for_people(worklist), path)
    elif path and suffix in (".html", ".htm"):
        from riskfit.reports.page import render

        plans = _for_people(worklist).fillna("").to_dict("records")
        write_text(
            path, render(Path(__file__).parent / "templates/worklist.html", list=worklist, plans=plans)
        )
    else:
        write_csv(worklist.plans, path)


def _for_people(worklist: Worklist) -> pd.DataFrame:
    plans = worklist.plans.assign(machine=worklist.machines)
    leading = [name for name in ("id", "patient_id", "label", "machine") if name in plans]
    plans = plans[[*leading, *plans.columns.drop(leading)]]
    return plans.sort_values(["decision", "machine"], kind="stable")  # "measure" sorts before "skip"


def _write_workbook(plans: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("worklist")
    sheet.freeze_panes, sheet.print_title_rows = "A2", "1:1"
    sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    for place, name in enumerate(plans, 1):
        sheet.column_dimensions[get_column_letter(place)].width = _WIDTHS.get(name, 14)
    bold, shaded = Font(bold=True), PatternFill("solid", fgColor="FDF4E1")
    wrapped = Alignment(wrap_text=True, vertical="top")

    def cell(value: object, **style: object) -> Cell:
        if isinstance(value, str):
            made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
            made.data_type = "s"  # or a text that starts with = would be a formula
        else:
            made = WriteOnlyCell(sheet, None if pd.isna(value) else value)
        for name, setting in style.items():
            setattr(made, name, setting)
        return made

    sheet.append([cell(name, font=bold) for name in plans])
    for row in plans.itertuples(index=False):
        fill = {"fill": shaded} if row.decision == "measure" else {}
        sheet.append([cell(value, alignment=wrapped, **fill) for value in row])
    book.save(path)
