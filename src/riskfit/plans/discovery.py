"""Which files to open. DICOM is told by its first bytes, since exports use any extension or none."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

NONE_FOUND = "No RT Plan was found. Export the plans as DICOM RT Plan files, and unzip archives."

_HEAD_BYTES = 132
# Without a preamble a file opens with a low tag of group 0000, 0002 or 0008, in either byte order.
_BARE_START = re.compile(rb"[\x02\x08]\0.\0|\0\x08\0.|\0\0\0\0\x04\0\0\0", re.DOTALL)


def starts_as_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return head[128:] == b"DICM" or bool(_BARE_START.match(head))


def named_as_dicom(path: Path) -> bool:
    """Whether the name promises a DICOM file, so that other content means damage and must be reported."""
    if path.name.startswith("."):  # such as the ._ companions that macOS writes
        return False
    if path.suffix[1:].isalpha():
        return path.suffix.lower() in (".dcm", ".dicom", ".ima")
    return bool(re.match(r"RP(?![A-Z])|RT[-_ ]?PLAN|\d+(\.\d+){3}", path.name.upper()))


def is_plan_input(path: Path) -> bool:
    """True for a folder or a DICOM file, even a damaged one. Anything else may be a table."""
    return path.is_dir() or named_as_dicom(path) or (path.is_file() and starts_as_dicom(path))


def files_under(folder: Path, visited: set[str]) -> Iterator[Path]:
    """Every file at any depth, by name. A folder that can't be listed is itself yielded, to be reported."""
    real = os.path.realpath(folder)
    if real in visited:  # links can form a loop
        return
    visited.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    for entry in entries:
        path = Path(entry.path)
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where permission is denied)
            yield from files_under(path, visited)
        elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            yield path  # a broken link too, but no pipe or device
