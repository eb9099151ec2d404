"""riskfit fit: a table of measured plans to a model folder."""

import argparse
import csv
import logging
import math
import sys
from contextlib import suppress
from pathlib import Path

from riskfit.cli import options
from riskfit.cli.encoding import add_encoding
from riskfit.errors import InputError

log = logging.getLogger(__name__)

_HIGH_DOSE = 5  # Gy a fraction


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in next(csv.reader([text]), []) if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("needs the names of columns, with commas between them")


def _dose(text: str) -> float:
    with suppress(ValueError):
        if (dose := math.inf if text.lower() == "none" else float(text.replace(",", "."))) > 0:
            return dose
    raise argparse.ArgumentTypeError("needs a dose above 0 in Gy, or the word none")


def _per_1000(text: str) -> float:
    with suppress(ValueError):
        if 0.001 <= (rate := float(text)) <= 100:
            return rate
    raise argparse.ArgumentTypeError("needs a number from 0.001 to 100, such as 5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table", type=Path, metavar="TABLE", help="CSV, TSV or xlsx of past plans and results"
    )
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the measured gamma passing rate")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL_DIR", help="a new folder")
    options.add_id(parser)
    for flag, meaning in {
        "--features": "the only features; default: numbers, and the machine, site, technique and energy",
        "--keep": "more features, which you know to be there before a plan is measured",
        "--drop": "columns to ignore, such as those filled in after measuring",
    }.items():
        parser.add_argument(flag, type=_names, action="extend", metavar="A,B", help=meaning)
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
        "--action-limit",
        type=float,
        metavar="A",
        help="plans below it get a bound of their own, and alarm if cleared (the threshold less 5)",
    )
    parser.add_argument(
        "--pool-machines", action="store_true", help="the machines are matched: one cut-off and bound for all"
    )
    parser.add_argument(
        "--missed-per-1000",
        type=_per_1000,
        metavar="R",
        help="with few failing plans: bound those that are skipped, per 1,000 of all plans",
    )
    parser.add_argument(
        "--always-measure",
        action="append",
        default=[],
        metavar="RULE",
        help='plans that never skip, such as site=SRS, label~SBRT or "dose_per_fraction>=3"; may repeat',
    )
    parser.add_argument(
        "--high-dose",
        type=_dose,
        metavar="GY",
        help=f"plans with this dose_per_fraction or more never skip ({_HIGH_DOSE}); or none",
    )
    add_encoding(parser)
    options.add_history(parser).add_argument(
        "--ledger",
        type=Path,
        action="append",
        default=[],
        metavar="OLD_MODEL",
        help="an earlier model whose lists to read, if it is not beside the new one; may repeat",
    )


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

    from riskfit.clinic.cohort import Cohort
    from riskfit.clinic.rules import REJECTED_RULE, dose_column, matching_any, rules_of
    from riskfit.clinic.sampling import earlier_ledgers
    from riskfit.plans.columns import DOSE_COLUMN
    from riskfit.tables import assign_roles, read_table

    table = read_table(arguments.table, expect=[arguments.target], encoding=arguments.encoding)
    choices = {key: getattr(arguments, key) for key in ("id", "features", "machine", "drop", "keep")}
    roles = assign_roles(table, arguments.target, **choices)
    history = options.history(arguments, earlier_ledgers(folder, arguments.ledger))
    unbiased = history.for_fit(table, roles, _ask_all_measured)
    if math.isfinite(arguments.high_dose or math.inf) and not dose_column(table):
        table.find(DOSE_COLUMN)  # or the limit would have nothing to act on
    rules = rules_of(arguments.always_measure, table, roles, arguments.high_dose or _HIGH_DOSE)

    from riskfit.clinic.bounds import Policy
    from riskfit.clinic.fit import fit_model
    from riskfit.clinic.holds import holds_in_force
    from riskfit.clinic.ledger import Ledger
    from riskfit.clinic.model_report import NOT_CURED
    from riskfit.experiment.parts import task_of
    from riskfit.experiment.settings import compose_settings

    given = {key: getattr(arguments, key) for key in ("alpha", "confidence", "threshold")}
    settings = compose_settings([f"{key}={value}" for key, value in given.items() if value is not None])
    threshold, limit = task_of(settings).threshold, arguments.action_limit
    if limit is not None and not 1 < limit <= threshold:
        raise InputError(
            f"--action-limit is a passing rate no higher than the threshold of {threshold:g}; got {limit:g}."
        )
    policy = Policy(**{key: getattr(arguments, key) for key in Policy.model_fields})
    cohort = Cohort.from_table(
        table,
        roles,
        threshold,
        unbiased=unbiased,
        always_measured=matching_any([*rules, REJECTED_RULE], table),
        day_first=history.day_first,
    )
    fit = fit_model(cohort, settings, rules, policy, inherited := history.inherited())
    fit.save(folder)
    history.start_ledger(folder, table, roles, unbiased)
    log.info(
        "%s\n\nSaved model %s. Read %s next.",
        fit.report.text(),
        fit.model.fingerprint,
        folder / "report.html",
    )
    for hold in holds_in_force(fit.model, Ledger.open(folder)):
        log.warning("HOLD: %s.", hold)
    if (older := len(history.holds()) - len(inherited)) > 0:
        log.warning(
            "warning: holds on older models, which do not pass on: %d. riskfit status names them.", older
        )
    if inherited:
        log.warning("%s If the cause is gone, or the table starts after it, run riskfit release.", NOT_CURED)
    return 0
