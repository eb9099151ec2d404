"""Output that is written whole or not at all."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from riskfit.errors import InputError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it becomes `path` only if the block succeeds."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".riskfit-", dir=path.parent))
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch)


def write_text(path: Path, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, values: dict[str, Any]) -> None:
    """Write strict JSON: a top-level NaN or infinity becomes null."""
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()}
    write_text(path, json.dumps(finite, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_output(output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output file that would replace an input or a folder."""
    if output is None or not output.exists():
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give -o a file name, such as {output / 'plans.csv'}.")
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is one of the inputs and would be lost. Give -o another name.")
