"""Overrides as people type them. Hydra's grammar wants quotes around many a path and column name."""

import itertools
import os
import re
import shlex
import subprocess
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from riskfit.errors import InputError

MAX_JOBS = 10_000

# Unquoted, Hydra would take some of a path's backslashes for escapes.
_WINDOWS_PATH = re.compile(r"(^|[\[,]\s*)([A-Za-z]:|\\|\.\.?|~)\\")


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def covers(key: str, other: str) -> bool:
    """Whether `other` is `key` or lies beneath it."""
    return other == key or other.startswith((f"{key}.", f"{key}/", f"{key}@"))


def hide_password(text: str) -> str:
    """Addresses without their user and their query, where a secret may go by any name."""
    return re.sub(r"(://[^\s\"'?;]*)[?;][^\s\"'=]*=[^\s\"']*", r"\1", re.sub(r"://(?!/).*@", "://", text))


def for_shell(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def values_of(item: Override) -> list[str]:
    """The values of a list, range or glob, as they would be typed."""
    values = list(itertools.islice(item.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise InputError(f"The sweep has no jobs: {item.input_line} is empty.")
    if len(values) > MAX_JOBS:
        raise InputError(f"{item.input_line} makes more than {MAX_JOBS:,} jobs. Run it in parts.")
    return values


def parse(word: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(word)
    except HydraException:
        return None


def _quote(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def _quote_each(items: str) -> str:
    stripped = (item.strip() for item in items.split(","))
    return ",".join(
        _quote(item) if _WINDOWS_PATH.match(item) or not parse(f"key={item}") else item for item in stripped
    )


def as_text(key: str, value: str) -> str:
    """What to type in a shell so that `value` stays one piece of text."""
    return for_shell(f"{key}={_quote(value)}")


def _spell_out(match: re.Match[str]) -> str:
    item = parse(f"key={match[0]}")
    return f"choice({','.join(values_of(item))})" if item else match[0]


def repair(word: str, multirun: bool) -> str:
    """Add the quotes that Hydra needs wherever the meaning is plain, or else say what to type."""
    if len(word) > 1 and word[0] == word[-1] == "'":  # Windows' Command Prompt leaves single quotes in
        word = word[1:-1]
    key, equals, value = word.partition("=")
    if _WINDOWS_PATH.search(value):  # as in D:\runs\${seed}, where the backslash is no escape
        value = value.replace("\\${", "/${")
    if value.startswith(("~/", f"~{os.sep}")):  # a shell leaves this alone after a key with a dot
        return f"{key}={_quote(str(Path(value).expanduser()))}"
    # Commas are text in a file's name, and in a setting that no sweep can vary.
    is_text = key.startswith(("hydra.", "tracking.")) or os.path.exists(value)  # noqa: PTH110  (any length)
    if (parsed := parse(word)) and not _WINDOWS_PATH.search(value):
        if parsed.is_range_sweep() and "sort" in value:  # Hydra sorts range(7,0,-3) into 3, 6, 9
            return f"{key}={re.sub(r'range *[(][^()]*[)]', _spell_out, value)}"
        return f"{key}={_quote(value)}" if parsed.is_sweep_override() and is_text else word
    if not equals or not parse(f"{key}=0"):
        raise InputError(
            f"'{hide_password(word)}' is not of the form key=value. Put no spaces around =, and quote a value that "
            "has spaces: 'dataset.path=my plans.csv'."
        )
    if value.startswith("[") and value.endswith("]"):
        repaired = f"{key}=[{_quote_each(value[1:-1])}]"
    elif not (multirun and "," in value) or is_text:
        repaired = f"{key}={_quote(value)}"
    elif not re.search(r"[(\[{][^)\]}]*,", value):  # no comma inside brackets
        repaired = f"{key}={_quote_each(value)}"
    else:
        repaired = word
    if parse(repaired) and not value.startswith(("'", '"')):
        return repaired
    one, word = as_text(key, hide_password(value).strip("'\"")), hide_password(word)
    raise InputError(f'Cannot read {word}. For one value type {one}; for several, \'{key}="one","two"\'.')
