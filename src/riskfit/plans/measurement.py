"""How a table's passing rates were measured. Rates from two criteria or detectors are different quantities.

Columns are told by their cells wherever the cells can tell, so that the header's language does not matter.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from riskfit.errors import InputError
from riskfit.tables.names import normal_name, words
from riskfit.tables.table import Table

_NUMBER = r"(\d\d?(?:[.,]\d+)?)"
_PERCENT, _MM = r"(?:%|pct|p)", "(?:mm|мм|㎜|毫米)"
_BETWEEN = r"[^\d]{0,12}?"
_BOTH = re.compile(
    rf"(?<![\d.]){_NUMBER}\s*{_PERCENT}{_BETWEEN}{_NUMBER}\s*{_MM}|(?<![\d.]){_NUMBER}\s*{_MM}{_BETWEEN}{_NUMBER}\s*%"
)
_BARE = re.compile(r"(?<![\d./])([1-7](?:[.,][05])?)\s*%?\s*[/_ -]\s*([1-5](?:[.,][05])?)(?![\d./]|_\d)")
_LOCAL = r"lo[ck]a+l"
_NORMALISATION = re.compile(rf"({_LOCAL}|globa+l)e?( dos[ei]s?| gamma| max\w*)?$", re.IGNORECASE)
_DETECTOR = (
    r"(srs)?(arccheck|mapcheck|delta4|octavius|matrixx|epid|myqa|compass|dolphin|perfraction|mobius"
    r"|(ebt\d?)?film)"
)
_VENDOR = r"^(sunnuclear|snc|scandidos|ptw|iba|varian|elekta|gafchromic)(?=.)"
_EPID = r"portaldosimetr(y|ie)|portalimager|^(portal|pdip|pd)$"
_MOST_SETTINGS = 12  # different cells in a column of settings

# Names, for the cells that do not speak for themselves. Each pattern searches a name's `words`.
_CRITERIA = r"[ck]riter|^gamma (settings?|param)"
_DOSE = (
    rf"^(dd|δ ?d|(dose )?diff(erence)?|gamma dos[ei]s?)( %)?$"
    rf"|\b(dd|dos[ei]s?)\b.*({_CRITERIA}|toler)|[ck]riter.*dos[ei]"
)
_DISTANCE = (
    r"\bdta\b|^(gamma )?(dist|distan[cz][ei]?a?|abstand|afstand)( mm)?$|dist.*[ck]riter|[ck]riter.*dist"
)
_DETECTOR_NAME = (
    r"^(qa |measurement |measuring )?(dete[ck]t(o|eu)re?|rivelatore)( name| type| model)?$"
    r"|^(qa|measur\w+) device$|^messgerat$"
)
_OTHER_SETTING = (
    r"^((low )?(dose )?threshold|th|use global|meas uncertainty|use van dyk|dose type|comparison type"
    r"|gamma dose info)( %)?$"
)


@dataclass(frozen=True)
class Measurement:
    """Each is None where the table does not say. Equal settings are equal strings, however they were spelled."""

    detector: str | None = None  # lower case, without spaces or the maker's name: "arccheck"
    criterion: str | None = None  # "3%/2mm", or "3%/2mm local"


def one_measurement(table: Table, target: str, where: bool = False) -> Measurement:
    """The detector and gamma criterion of the rates in `target`, from its header or the other columns.

    Raises InputError if the rows that have a rate differ in either, or in another setting of the analysis.
    With `where`, the message offers the --where option.

    Example:
        one_measurement(read_table(Path("qa.csv")), "gpr_3_2")  # Measurement(None, "3%/2mm")
    """
    target = table.find(target)
    if table.columns and (unrated := table.text(target) == "").any():  # criteria as headings between the rows
        first = table.columns[0]
        headings = [cell for cell in table.take(unrated).counts(first) if _BOTH.search(cell.casefold())]
        if len(set(headings) - set(table.take(~unrated).counts(first))) > 1:
            _single(table, first, Counter(headings), _criterion, where=False)
    measured = table.take(table.text(target) != "")
    columns = {
        name: cells for name in table.columns if name != target and (cells := _few_cells(measured, name))
    }

    def single(name: str, read: Callable[[str], str | None]) -> str | None:
        return _single(table, name, columns[name], read, where)

    pairs = [
        single(name, lambda cell: _criterion(cell, whole=True))
        for name in columns
        if _holds_criteria(name, columns[name], len(measured))
    ]
    dose, distance = ([single(name, _setting) for name in names] for names in _halves(table, columns))
    pairs += [f"{dose[0]}%/{distance[0]}mm"] if dose and distance else []
    local = False
    for name, cells in columns.items():
        if _share(cells, _NORMALISATION.match) > 0.5:
            local |= single(name, _normalisation) == "local"
        elif re.search(_OTHER_SETTING, words(name)):
            value = single(name, _setting) or ""
            local |= bool(re.search(_LOCAL, value)) or (
                "global" in words(name) and value in ("no", "false", "0")
            )
    criterion = next(filter(None, [_criterion(target), *pairs]), "").partition(",")[0]
    if criterion and local and "local" not in criterion:
        criterion += " local"

    detectors = [
        single(name, _detector) for name in columns if _holds_detectors(name, columns[name], len(measured))
    ]
    named = re.search(_DETECTOR, _detector(target))
    return Measurement(next(filter(None, [*detectors, named and named[0]]), None), criterion or None)


def same_setting(cell: str, other: str) -> bool:
    """Whether two spellings mean one value, as for --where."""
    if _is_detector(cell):
        return _detector(cell) == _detector(other)
    if _NORMALISATION.match(cell) and _NORMALISATION.match(other):
        return _normalisation(cell) == _normalisation(other)
    if _BOTH.search(cell.casefold()) or _BOTH.search(other.casefold()):
        return _criterion(cell, whole=True) == _criterion(other, whole=True)
    return _setting(cell) == _setting(other)


def _setting(cell: str) -> str:
    """3, 3.0 and 3,0 % are one setting."""
    text = re.sub(r"\d+([.,]\d+)?", lambda number: _plain(number[0]), cell.casefold())
    return re.sub(r"^([\d.]+)(%|mm)$", r"\1", "".join(text.split()))


def _plain(number: str) -> str:
    return f"{float(number.replace(',', '.')):.15g}"


def _few_cells(table: Table, name: str) -> Counter[str]:
    """How often each cell occurs; empty for a column that varies too much to be a setting."""
    if len(set(table.take(slice(200)).text(name))) > 3 * _MOST_SETTINGS:
        return Counter()
    return table.counts(name)


def _share(cells: Counter[str], test: Callable[[str], object]) -> float:
    return sum(count for cell, count in cells.items() if test(cell)) / cells.total()


def _criterion(text: str, whole: bool = False) -> str | None:
    """With `whole`, a low-dose threshold follows after a comma."""
    text = text.casefold()
    if found := _BOTH.search(text.replace("_", " ")):
        dose, distance = found[1] or found[4], found[2] or found[3]
    elif found := _BARE.search(text):
        dose, distance = found.groups()
    else:
        return None
    local = " local" if re.search(rf"{_LOCAL}|(?<![a-z])l(oc)?(?![a-z])", text) else ""
    threshold = re.search(rf"{_NUMBER}\s*%|th\w*\W*{_NUMBER}", text[found.end() :]) if whole else None
    cut = f", threshold {_plain(threshold[1] or threshold[2])}%" if threshold else ""
    return f"{_plain(dose)}%/{_plain(distance)}mm{local}{cut}"


def _holds_criteria(name: str, cells: Counter[str], rows: int) -> bool:
    if _share(cells, lambda cell: _BOTH.search(cell.casefold())) > 0:
        return _share(cells, _criterion) > 0.5 or bool(re.search(_CRITERIA, words(name)))
    counts = any(re.fullmatch(r"1\s*/\s*[2-9]", cell) for cell in cells)  # as in arc 1/2
    bare = _share(cells, lambda cell: "/" in cell and _BARE.fullmatch(cell)) == 1 and 2 * cells.total() > rows
    return (bare and not counts) or bool(re.search(_CRITERIA, words(name)) and _share(cells, _criterion))


def _halves(table: Table, columns: dict[str, Counter[str]]) -> tuple[list[str], list[str]]:
    """The columns of the dose difference and of the distance, where a log gives each its own."""
    small = [
        name
        for name, cells in columns.items()
        if all(re.fullmatch(r"\d|10|\d\.5", _setting(cell)) for cell in cells)
        and set(map(_setting, cells)) - {"0"}
    ]
    named = [[name for name in small if re.search(pattern, words(name))] for pattern in (_DOSE, _DISTANCE)]
    marked = [
        [name for name in small if re.search(unit, f"{words(name)} {next(iter(columns[name]))}")]
        for unit in (r"[%％]|^dos(e|is)\w*( \d|$)", r"(?<![a-z])(mm|мм)\b")
    ]
    # Under other names, a percentage counts beside millimetres. Either alone may be a property of the plan.
    beside = [
        (dose, distance)
        for dose in named[0] or marked[0]
        for distance in named[1] or marked[1]
        if abs(table.columns.index(dose) - table.columns.index(distance)) == 1
    ]
    dose, distance = ([name] for name in beside[0]) if beside else ([], [])
    return named[0] or dose, named[1] or distance


def _normalisation(cell: str) -> str:
    return "local" if re.search(_LOCAL, cell.casefold()) else "global"


def _detector(cell: str) -> str:
    return re.sub(
        _EPID, "epid", re.sub(_VENDOR, "", re.sub(r"\W", "", normal_name(re.sub("[®™]", "", cell))))
    )


def _is_detector(cell: str) -> bool:
    return bool(
        re.fullmatch(
            rf"{_DETECTOR}(\d+d?|srs|phantom|plus|fff|evolution|resolution|dosimetry)*", _detector(cell)
        )
    )


def _holds_detectors(name: str, cells: Counter[str], rows: int) -> bool:
    if re.search(_DETECTOR_NAME, words(name)):
        return True
    known = _share(cells, _is_detector) if len(cells) <= _MOST_SETTINGS else 0
    # Cells merged over a plan's beams leave most rows blank, but so do remarks that mention a detector.
    return known >= 0.25 and cells.total() > rows * (0.1 if known == 1 else 0.5)


def _single(
    table: Table, name: str, cells: Counter[str], read: Callable[[str], str | None], where: bool
) -> str | None:
    """The one setting that a column holds. The message quotes only what can be nothing but a setting."""
    kinds: Counter[str] = Counter()
    for cell, count in cells.items():
        if kind := read(cell):
            kinds[kind] += count
    if len(kinds) < 2:
        return next(iter(kinds), None)
    safe = r"[\d.]{1,4}|[\d.]+%/[\d.]+mm( local)?(, threshold [\d.]+%)?|local|global"
    shown = {kind: kind if re.fullmatch(safe, kind) or _is_detector(kind) else "" for kind in kinds}
    counted = [f"{shown[kind]} in {n} row{'s' * (n > 1)}" for kind, n in kinds.most_common(6) if shown[kind]]
    found = ", ".join(counted) if all(shown.values()) else f"{len(kinds)} different values"
    choice = shown[kinds.most_common(1)[0][0]] or "VALUE"
    cure = "Keep the rows of one, in a table of their own"
    if where:
        cure = f'Choose, as in --where "{name}={choice}"'
    raise InputError(
        f"{table.path}: the measured rows differ in '{name}' ({found}). A model takes one set of criteria and "
        f"one detector. {cure}. If the column is no setting of the measurement, remove it"
        + ("." if where else f', or fit with --drop "{name}".')
    )
