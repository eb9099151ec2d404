"""Output that is written whole or not at all."""

import errno
import json
import math
import os
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from riskfit.errors import InputError

T = TypeVar("T")

SCRATCH_PREFIX = ".riskfit-"
_HERE = f"{SCRATCH_PREFIX}{zlib.crc32(socket.gethostname().encode()):08x}-"  # this computer's scratch
_ABANDONED = 3600  # seconds; a write takes a few
_IN_USE = "Close it if it is open in Excel or another program, or check that you may write there"
_TAKEN = "Another command may have written there first. Give another name"
_CURES = {
    errno.ENOSPC: "Make room on the disk, or write elsewhere",
    errno.EACCES: _IN_USE,
    errno.EPERM: _IN_USE,
    errno.ENOTEMPTY: _TAKEN,
    errno.EEXIST: _TAKEN,
}


class WriteError(InputError, OSError):
    """An output could not be written, and what was there before is unchanged."""

    def __init__(self, path: Path, cause: OSError) -> None:
        cure = _CURES.get(cause.errno or 0, "Check the folder, or write elsewhere")
        super().__init__(f"Cannot write {path}: {cause.strerror or cause}. {cure}.")
        self.path, self.cause, self.errno = path, cause, cause.errno

    def __reduce__(self) -> tuple[type, tuple[Path, OSError]]:  # a sweep's jobs send their errors back
        return WriteError, (self.path, self.cause)


def patiently(action: Callable[[], T]) -> T:
    """Windows moves no file, nor its folder, for the moment in which a virus scanner or anything else reads it."""
    for _ in range(20):
        with suppress(PermissionError):
            return action()
        time.sleep(0.05)
    return action()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it becomes `path` only if the block succeeds.

    A folder replaces only an empty one. A failure to write is a WriteError that names `path`.
    """
    real = Path(os.path.realpath(path))
    try:
        with suppress(FileExistsError):  # a file in the way is reported below, as no folder
            real.parent.mkdir(parents=True)
        _remove_abandoned(real.parent)
        with _scratch_folder(real.parent) as scratch:
            yield scratch / real.name
            patiently(lambda: _move(scratch / real.name, real))
    except OSError as error:
        raise WriteError(path, error.cause if isinstance(error, WriteError) else error) from error


def _move(made: Path, path: Path) -> None:
    with suppress(OSError):  # what is replaced keeps its permissions, where the drive has any
        if made.is_dir() == path.is_dir():
            shutil.copymode(path, made)
    if not (made.is_dir() and path.is_dir()):
        made.replace(path)
        return
    path.rmdir()  # Windows replaces no folder. This fails unless it is empty
    try:
        made.rename(path)
    except OSError:
        path.mkdir(exist_ok=True)
        raise


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Not from mkdtemp: on Windows its owner-only permissions stay with a file that is moved out of it."""
    scratch = parent / f"{_HERE}{secrets.token_hex(4)}"
    scratch.mkdir()
    try:
        with _lock(scratch):
            (scratch / "locked").mkdir()  # only now can a free lock mean that the writer is dead
            yield scratch / "locked"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _lock(scratch: Path) -> Iterator[bool]:
    """Whether the lock was had. The system frees it when its process dies. Some drives have no locks."""
    from filelock import FileLock

    with ExitStack() as held:
        try:
            held.enter_context(FileLock(scratch / "lock", timeout=0))
        except (OSError, NotImplementedError):
            yield False
        else:
            yield True


def _remove_abandoned(parent: Path) -> None:
    """What killed commands left. Locks may not reach across computers, so there only age tells."""
    for scratch in parent.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            dead = time.time() - scratch.stat().st_mtime > _ABANDONED
            if scratch.name.startswith(_HERE) and (scratch / "locked").exists():
                with _lock(scratch) as dead:
                    pass
            if dead:
                shutil.rmtree(scratch)


def write_text(path: Path, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, values: dict[str, Any]) -> None:
    """Write strict JSON: a top-level NaN or infinity becomes null."""
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()}
    write_text(path, json.dumps(finite, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_output(output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output file that would replace an input or a folder, or is in use."""
    if output is None or not output.exists():
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give -o a file name, such as {output / 'plans.csv'}.")
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is one of the inputs and would be lost. Give -o another name.")
    if output.is_file():
        try:
            output.open("r+b").close()
        except PermissionError as error:
            raise WriteError(output, error) from None
