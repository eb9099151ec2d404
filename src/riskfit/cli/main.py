"""The `riskfit` command."""

import argparse
import atexit
import gc
import glob
import importlib
import io
import logging
import sys
from pathlib import Path

from riskfit.errors import InputError

# Each names a module here with `add_arguments(parser)` and `run(arguments) -> exit status`.
COMMANDS = {
    "features": "compute complexity features from DICOM RT Plans",
    "fit": "fit a triage model to past plans and their measured passing rates",
    "triage": "say which new plans may skip measurement",
    "audit": "check a model against plans measured since it was fitted",
    "status": "show a model's holds, its next audit and the spot checks without a result",
    "hold": "stop a model, or one machine, from skipping",
    "release": "lift holds, with a reason",
    "example": "write simulated files with which to try fit, triage and audit",
    "train": "train, calibrate and score a method (Hydra; see riskfit train --help)",
    "predict": "predict for new rows with the model that a run kept",
    "report": "compare all the runs under a folder",
    "collect": "log the runs under a folder to MLflow",
    "ui": "browse runs in the MLflow UI",
}


def _expand_patterns(arguments: argparse.Namespace) -> None:
    """Windows' shells leave `*.dcm` to the program. No file's name there holds * or ?, but it may hold [."""
    for name, value in vars(arguments).items():
        if isinstance(value, list) and all(isinstance(item, Path) for item in value):
            found = {path: sorted(glob.glob(str(path).replace("[", "[[]"))) for path in value}  # noqa: PTH207
            setattr(arguments, name, [Path(each) for path in value for each in found[path] or [path]])


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["train"]:  # Hydra parses its own flags
        from riskfit.cli import train

        return train.run(words[1:])
    parser = argparse.ArgumentParser(prog="riskfit", description="Models under conformal risk control.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if words[:1] == [name]:
            module = importlib.import_module(f"riskfit.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    if sys.platform == "win32":
        _expand_patterns(arguments)
    return arguments.run(arguments)


def main(words: list[str] | None = None) -> int:
    # The libraries make so many lasting objects that collecting garbage takes a third of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected, it may be in a code page that lacks a letter
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("riskfit")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    try:
        return _dispatch(sys.argv[1:] if words is None else words)
    except InputError as error:
        log.error("error: %s", error)
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        return 141
    except OSError as error:
        log.error("error: %s", f"{error.filename}: {error.strerror}." if error.filename else error)
    except KeyboardInterrupt:
        return 130
    return 1
