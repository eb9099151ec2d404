"""riskfit fit: a table of measured plans to a model folder."""

import argparse
import csv
import logging
import sys
from pathlib import Path

from riskfit.cli import options
from riskfit.errors import InputError

log = logging.getLogger(__name__)

_UNSAID = """Say which plans are an unbiased sample. Once triage is in use a log holds mostly flagged plans,
and a model calibrated on it misses more than it claims. Give one of:
  --all-measured       every plan was measured, whatever it looked like
  --triage-since DATE  triage began then; add --worklists with the old worklists, to count their spot checks
  a spot_check column  yes or no for each plan since triage began, and blank before"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table", type=Path, metavar="TABLE", help="CSV, TSV or xlsx of past plans and results"
    )
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the measured gamma passing rate")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL_DIR", help="a new folder")
    options.add_id(parser)
    parser.add_argument(
        "--features", metavar="A,B", help="default: all columns but IDs, dates and results of the measurement"
    )
    parser.add_argument("--machine", metavar="COLUMN", help="each plan's machine; default: found by name")
    parser.add_argument(
        "--alpha", type=float, metavar="A", help="the share of failing plans that may be missed (0.1)"
    )
    parser.add_argument(
        "--confidence",
        type=float,
        metavar="C",
        help="such as 0.95: keep this very model within alpha, that surely",
    )
    parser.add_argument("--threshold", type=float, metavar="T", help="a plan fails below this rate (95)")
    parser.add_argument(
        "--always-measure",
        type=options.setting,
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="plans that never skip, such as site=SRS; may repeat",
    )
    options.add_history(parser)


def _ask_all_measured() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    question = "Was every plan of this period measured, with none skipped on a model's or a person's advice?"
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.output
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a model is never replaced. Give -o a new folder.")

    from riskfit.clinic.rules import Rule, matching_any
    from riskfit.data.cohort import Cohort
    from riskfit.tables import assign_roles, read_table

    table = read_table(arguments.table, expect=[arguments.target])
    features = None
    if arguments.features is not None:
        features = [name.strip() for name in next(csv.reader([arguments.features])) if name.strip()]
    roles = assign_roles(table, arguments.target, arguments.id, None, features, machine=arguments.machine)
    history = options.history(arguments)
    unbiased = history.unbiased(table, roles.target, roles.id, roles.date)
    if unbiased is None and not _ask_all_measured():
        raise InputError(_UNSAID)
    rules = [Rule.of(table, roles, *rule) for rule in arguments.always_measure]

    from riskfit.experiment.fit import fit_model
    from riskfit.experiment.settings import compose_settings

    given = {key: getattr(arguments, key) for key in ("alpha", "confidence", "threshold")}
    settings = compose_settings([f"{key}={value}" for key, value in given.items() if value is not None])
    cohort = Cohort.from_table(
        table,
        roles,
        settings.threshold,
        unbiased=True if unbiased is None else unbiased,
        always_measured=matching_any(rules, table),
        keep_patchy=features is not None,
        day_first=history.day_first,
    )
    fit = fit_model(cohort, settings, rules)
    fit.save(folder)
    log.info(
        "%s\n\nSaved model %s. Read %s next.",
        fit.report.text(),
        fit.model.fingerprint,
        folder / "report.html",
    )
    return 0
