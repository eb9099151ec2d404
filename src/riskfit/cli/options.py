"""Options that several commands share."""

import argparse
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from riskfit.errors import InputError
from riskfit.files import check_output
from riskfit.plans.discovery import starts_as_dicom

if TYPE_CHECKING:
    from riskfit.clinic.ledger import Ledger
    from riskfit.clinic.model import Model
    from riskfit.clinic.sampling import History


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not (equals and name.strip()):
        raise argparse.ArgumentTypeError("needs a name, = and a value")
    return name.strip(), value.strip()


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write the date as year-month-day, such as 2026-03-31") from None


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL_DIR", help="the folder that riskfit fit wrote")


def model_and_ledger(arguments: argparse.Namespace) -> tuple["Model", "Ledger"]:
    from riskfit.clinic.ledger import Ledger
    from riskfit.clinic.model import Model

    return Model.load(arguments.model), Ledger.open(arguments.model)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of words")


def add_hold(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--machine", metavar="M", help="only this machine; default: all")
    parser.add_argument("--reason", required=True, metavar="TEXT", help="for the ledger; name no patient")


def add_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--id", metavar="COLUMN", help="rows that share it are one plan; default: found by name"
    )


def add_history(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(
        "which plans are an unbiased sample",
        "The ledger says it once there are lists. So does a spot_check column: yes or no since triage began, "
        "and blank before.",
    )
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--all-measured", action="store_true", help="every plan was measured, whatever its score"
    )
    either.add_argument("--triage-since", type=_day, metavar="DATE", help="every plan before this day was")
    group.add_argument(
        "--worklists",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="CSV",
        help="old worklists, or folders of them, which say which plans were spot checks",
    )
    add_date_order(parser)
    return group


def add_date_order(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--date-order", choices=("dmy", "mdy"), help="how to read dates such as 2/5/2026")


def history(arguments: argparse.Namespace, ledgers: Sequence["Ledger"] = ()) -> "History":
    from riskfit.clinic.sampling import History
    from riskfit.tables import DAY_FIRST

    return History(
        arguments.all_measured,
        arguments.triage_since,
        arguments.worklists,
        DAY_FIRST.get(arguments.date_order),
        ledgers,
    )


def check_csv_output(output: Path | None, inputs: list[Path]) -> None:
    check_output(output, inputs)
    if output and output.is_file() and starts_as_dicom(output):  # as inside one of the folders given
        raise InputError(f"{output} is a DICOM file and would be lost. Give the output another name.")


def check_model_output(output: Path | None, model: Path, inputs: list[Path]) -> None:
    """As `check_csv_output`, and it must not harm the model or its ledger."""
    check_csv_output(output, [*inputs, *model.glob("*.json"), model / "report.html", model / "missed.csv"])
    if output and output.resolve().is_relative_to((model / "ledger").resolve()):
        raise InputError(
            f"{output} is in the model's ledger, where only riskfit writes. Give -o another place."
        )
