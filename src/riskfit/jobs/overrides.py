"""Overrides as people type them. Hydra's grammar wants quotes around many a path and column name."""

import os
import re
import shlex
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from riskfit.errors import InputError


def parse(word: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(word)
    except HydraException:
        return None


def _quote(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def _quote_each(items: str) -> str:
    stripped = (item.strip() for item in items.split(","))
    return ",".join(item if parse(f"key={item}") else _quote(item) for item in stripped)


def as_text(key: str, value: str) -> str:
    """What to type in a shell so that `value` stays one piece of text."""
    return shlex.quote(f"{key}={_quote(value)}")


def repair(word: str, multirun: bool) -> str:
    """Add the quotes that Hydra needs wherever the meaning is plain, or else say what to type."""
    key, equals, value = word.partition("=")
    if value.startswith("~/"):  # a shell leaves this alone after a key with a dot
        return f"{key}={_quote(str(Path(value).expanduser()))}"
    # Commas are text in a file's name, and in a setting that no sweep can vary.
    is_text = key.startswith(("hydra.", "tracking.")) or os.path.exists(value)  # noqa: PTH110  (any length)
    if parsed := parse(word):
        return f"{key}={_quote(value)}" if parsed.is_sweep_override() and is_text else word
    if not equals or not parse(f"{key}=0"):
        raise InputError(
            f"'{word}' is not of the form key=value. Put no spaces around =, and quote a value that "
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
    one = as_text(key, value.strip("'\""))
    raise InputError(f'Cannot read {word}. For one value type {one}; for several, \'{key}="one","two"\'.')
