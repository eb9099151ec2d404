"""What calamine does not report about a sheet: which numbers are shown as 97.5% or as 007, and which
formulas have no saved value. Without that, a workbook would read differently from its CSV."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from xml.etree import ElementTree

from riskfit.tables.grid import MAX_BYTES, check_size

PERCENT = -1
MAX_SHEET_CELLS = 50_000_000  # calamine holds the whole rectangle up to the last filled row and column

Place = tuple[int, int]  # row and column, from 0


@dataclass
class Formats:
    shown: dict[Place, int] = field(default_factory=dict)  # PERCENT, or the digits that a number is padded to
    unsaved: list[Place] = field(default_factory=list)


@cache
def _shown_as(code: str) -> int:
    """For a number format; 0 if it changes nothing that matters. A quoted "%" is only a label."""
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", code):
        return PERCENT
    return len(code) if re.fullmatch("00+", code) else 0


class Xls:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def check_extent(self, sheet: str) -> None:
        """The format itself stops at 17 million cells."""

    def formats(self, sheet: str) -> Formats:
        import xlrd

        book = xlrd.open_workbook(
            file_contents=self._content, formatting_info=True, on_demand=True, logfile=io.StringIO()
        )
        styles = [_shown_as(book.format_map[style.format_key].format_str or "") for style in book.xf_list]
        cells = book.sheet_by_name(sheet)
        places = ((row, column) for row in range(cells.nrows) for column in range(cells.ncols))
        return Formats({place: how for place in places if (how := styles[cells.cell_xf_index(*place)])})


class Xlsx:
    """Sheets are searched with patterns, since parsing their XML in Python takes ten times as long."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        self._parts = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        self._book = ElementTree.fromstring(self._part("workbook.xml"))
        self._links = list(ElementTree.fromstring(self._part("_rels/workbook.xml.rels")))
        self._sheets: dict[str, bytes] = {}

    def _part(self, target: str) -> bytes:
        return self._archive.read(self._parts[(target[1:] if target[0] == "/" else f"xl/{target}").lower()])

    def _sheet(self, name: str) -> bytes:
        """Its XML, with no prefix on the tags, and with each cell's address as its first attribute."""
        if name not in self._sheets:
            entry = next(sheet for sheet in self._book.iterfind(".//{*}sheet") if sheet.get("name") == name)
            link = next(value for key, value in entry.items() if key.endswith("}id"))
            xml = self._part(next(each.attrib["Target"] for each in self._links if each.get("Id") == link))
            if prefix := re.search(rb"<(\w+:)worksheet", xml[:2000]):
                xml = xml.replace(b"<" + prefix[1], b"<").replace(b"</" + prefix[1], b"</")
            self._sheets = {name: _addressed(xml) if re.search(rb'<c(?! r=")[\s/>]', xml) else xml}
        return self._sheets[name]

    def check_extent(self, sheet: str) -> None:
        xml = self._sheet(sheet)
        last = _CELL.match(xml, max(0, xml.rfind(b"<c ", 0, xml.rfind(b"</c>") + 1)))
        if last and int(last[2]) * 26**3 > MAX_SHEET_CELLS:
            near = int(last[2]) * 27 * 26 <= MAX_SHEET_CELLS  # then columns up to ZZ need no look
            far = set(re.findall(rb'<c r="([A-Z]{%d,3})[^>]*[^/]>' % (3 if near else 2), xml))
            width = max((_column(letters) + 1 for letters in far), default=26)
            check_size(
                self._path, int(last[2]) * width, MAX_SHEET_CELLS, "cells up to a sheet's last row and column"
            )

    def formats(self, sheet: str) -> Formats:
        xml, found = self._sheet(sheet), Formats()
        if styles := {str(place).encode(): how for place, how in enumerate(self._styles) if how}:
            for style in re.finditer(rb"""s=["'](%s)["']""" % b"|".join(styles), xml):
                cell = _CELL.match(xml, xml.rfind(b"<", 0, style.start()))
                if (
                    cell
                    and xml[style.start() - 1 : style.start()].isspace()
                    and b">" not in xml[cell.end() : style.start()]
                ):
                    found.shown[_place(*cell.groups())] = styles[style[1]]
        if b"<f" in xml:
            # Programs that can't calculate write no value, or 0 and a request to calculate on opening.
            request = self._book.find("{*}calcPr[@fullCalcOnLoad]") is not None
            value = rb"<v\s*/>|<v>%s</v>" % (b"0?" if request else b"")
            pattern = _CELL.pattern + rb"([^>]*)>\s*<f\b(?:[^>]*/>|[^>]*>[^<]*</f>)\s*(%s)?\s*</c>" % value
            found.unsaved = [
                _place(letters, row)
                for letters, row, attributes, saved in re.findall(pattern, xml)
                if not (saved and re.search(rb"""t=["']str""", attributes))  # the empty text is a value
            ]
        return found

    @cached_property
    def _styles(self) -> list[int]:
        targets = [link.attrib["Target"] for link in self._links if link.get("Type", "").endswith("/styles")]
        if not targets:
            return []
        root = ElementTree.fromstring(self._part(targets[0]))
        codes = {"9": "0%", "10": "0.00%"}  # built in
        codes |= {
            each.attrib["numFmtId"]: each.attrib["formatCode"] for each in root.iterfind("{*}numFmts/*")
        }
        return [
            _shown_as(codes.get(style.get("numFmtId", ""), "")) for style in root.iterfind("{*}cellXfs/*")
        ]


_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"')


@cache
def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1


def _place(letters: bytes, row: bytes) -> Place:
    return int(row) - 1, _column(letters)


def _addressed(xml: bytes) -> bytes:
    """A row or cell that gives no address follows the one before it."""
    from openpyxl.utils import get_column_letter

    row = column = 0

    def rewritten(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        given = re.search(rb"""\sr=["']([A-Z]*)(\d+)""", tag[2])
        if tag[1] == b"row":
            row, column = int(given[2]) if given else row + 1, 0
            return tag[0]
        column = _column(given[1]) + 1 if given else column + 1
        return b'<c r="%s%d"%s' % (get_column_letter(column).encode(), row, tag[2])

    return re.sub(rb"<(row|c)\b([^>]*)", rewritten, xml)


class Ods:
    """Each cell states its type and holds its text as shown."""

    _TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
    _TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._sheets: dict[str, Formats] = {}
        for sheet, rows, columns, cell in self._filled_cells(archive):
            check_size(
                path, rows.stop * columns.stop, MAX_SHEET_CELLS, "cells up to a sheet's last row and column"
            )
            found, kind = self._sheets.setdefault(sheet, Formats()), cell.get(self._TYPE)
            text = cell.findtext("{*}p", "") if kind == "float" else ""
            if how := PERCENT if kind == "percentage" else len(text) * bool(re.fullmatch(r"0\d+", text)):
                found.shown |= {(row, column): how for row in rows for column in columns}
            elif kind is None and not len(cell):
                found.unsaved.append((rows.start, columns.start))

    def _filled_cells(
        self, archive: zipfile.ZipFile
    ) -> Iterator[tuple[str, range, range, ElementTree.Element]]:
        sheet, rows, table = "", range(0), self._TABLE
        for event, element in ElementTree.iterparse(archive.open("content.xml"), ("start", "end")):
            if event == "start" and element.tag == f"{table}table":
                sheet, rows = element.get(f"{table}name", ""), range(0)
            elif event == "end" and element.tag == f"{table}table-row":
                rows = range(rows.stop, rows.stop + int(element.get(f"{table}number-rows-repeated", 1)))
                columns = range(0)
                for cell in element:
                    repeats = int(cell.get(f"{table}number-columns-repeated", 1))
                    columns = range(columns.stop, columns.stop + repeats)
                    if cell.get(self._TYPE) or cell.get(f"{table}formula"):
                        yield sheet, rows, columns, cell
                element.clear()

    def check_extent(self, sheet: str) -> None:
        """Checked on opening, when calamine reads every sheet."""

    def formats(self, sheet: str) -> Formats:
        return self._sheets.get(sheet, Formats())


def open_formats(path: Path, content: bytes) -> Xls | Xlsx | Ods:
    if not content.startswith(b"PK"):
        return Xls(content)
    archive = zipfile.ZipFile(io.BytesIO(content))
    check_size(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes unpacked")
    return (Ods if "content.xml" in archive.namelist() else Xlsx)(path, archive)
