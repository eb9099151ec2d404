"""riskfit audit: a saved model against plans measured since."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from riskfit.cli import options

ALARM = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"An alarm exits with status {ALARM}."
    parser.add_argument("model", type=Path, metavar="MODEL_DIR", help="the folder that riskfit fit wrote")
    parser.add_argument("table", type=Path, metavar="MEASURED_TABLE", help="plans measured since the fit")
    parser.add_argument("--json", action="store_true", help="print JSON instead of words")
    parser.add_argument("--target", metavar="COLUMN", help="default: the column that the model was fitted to")
    options.add_id(parser)
    options.add_history(parser)


def run(arguments: argparse.Namespace) -> int:
    from riskfit.clinic.audit import audit
    from riskfit.clinic.audit_text import describe
    from riskfit.clinic.model import Model
    from riskfit.tables import read_table

    model = Model.load(arguments.model)
    target = arguments.target or model.target
    table = read_table(arguments.table, expect=[target])
    found = audit(model, table, options.history(arguments), target, arguments.id)
    print(json.dumps(asdict(found), indent=2, allow_nan=False) if arguments.json else describe(found))
    return ALARM if found.status == "alarm" else 0
