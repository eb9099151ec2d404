"""From a file to its bytes, and from bytes to text."""

import codecs
import locale
import logging
import re
from pathlib import Path

import chardet

from riskfit.errors import InputError
from riskfit.tables.grid import MAX_BYTES, check_size

log = logging.getLogger(__name__)

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_DETECTOR_NAMES = {"cp936": "gb18030", "cp950": "big5"}


def read_bytes(path: Path) -> bytes:
    try:
        check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
        return path.read_bytes()
    except PermissionError:
        cure = (
            "Give the path of a file"
            if path.is_dir()
            else "Close it if it is open in Excel, or ask for access"
        )
        raise InputError(f"Cannot read {path}: permission is denied. {cure}.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the path of a CSV or .xlsx file."
        ) from None


def _code_page() -> str:
    """This computer's Windows code page. No detector tells several apart in a table that is mostly numbers."""
    own = locale.getencoding().lower()
    return _DETECTOR_NAMES.get(own, own) if re.fullmatch(r"cp(874|932|936|949|950|125\d)", own) else "cp1252"


def decode(path: Path, content: bytes, encoding: str | None) -> str:
    """The text, or an InputError: no letter is ever replaced."""
    if encoding and content.startswith(codecs.BOM_UTF8):  # as riskfit's own files, read beside a clinic's
        encoding = "utf-8"
    page = _code_page()
    used = (
        encoding
        or chardet.detect(
            content, include_encodings=[*_UNICODE, page], no_match_encoding=page, max_bytes=len(content) + 1
        )["encoding"]
    )
    if not used:
        raise InputError(f"{path} is not a table that riskfit can read. Save it as CSV UTF-8 or as .xlsx.")
    try:
        text = content.decode(used)
    except LookupError:
        raise InputError(
            f"'{used}' is not a known encoding. Give one such as utf-8, cp1251 or cp932."
        ) from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}, line {line}: the text is not {used}{'' if encoding else ' or Unicode'}. Give its "
            "encoding, as in --encoding cp932, or save it as CSV UTF-8."
        ) from None
    if not (encoding or used.lower() in _UNICODE or content.isascii()):
        log.warning(
            "%s is not Unicode, and was read as %s. If letters look wrong, give --encoding.", path, used
        )
    return text.removeprefix("\ufeff")
