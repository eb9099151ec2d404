"""riskfit status: where a model stands today."""

import argparse
import json
from dataclasses import asdict

from riskfit.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from riskfit.clinic.status import Status

    status = Status.of(*options.model_and_ledger(arguments))
    print(json.dumps(asdict(status), indent=2, default=str) if arguments.json else status.describe())
    return 0
