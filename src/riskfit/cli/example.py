"""riskfit example: simulated files to practise on."""

import argparse
import logging
from pathlib import Path

from riskfit.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where to write them")


def run(arguments: argparse.Namespace) -> int:
    from riskfit.clinic.example import example_tables
    from riskfit.tables import write_csv

    tables = {arguments.folder / name: frame for name, frame in example_tables().items()}
    for path in tables:
        if path.exists():
            raise InputError(f"{path} already exists. Give a new folder.")
    for path, frame in tables.items():
        write_csv(frame, path)
        log.info("%s: %d simulated plans", path, len(frame))
    return 0
