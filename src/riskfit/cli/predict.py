"""riskfit predict: a run's model on new rows."""

import argparse
import logging
from pathlib import Path

from riskfit.cli.encoding import add_encoding
from riskfit.errors import InputError
from riskfit.files import check_output

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run_dir", type=Path, metavar="RUN_DIR", help="the folder of one run of riskfit train"
    )
    parser.add_argument(
        "new", type=Path, metavar="NEW", help="a table, or an array if the run had dataset=arrays"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="CSV", help="default: standard output")
    parser.add_argument(
        "--trust", action="store_true", help="import and run a class of your own that the model names"
    )
    add_encoding(parser)


def run(arguments: argparse.Namespace) -> int:
    from riskfit.jobs.runs import MODEL, RECORD, RESULTS, SCORES

    if arguments.output and arguments.output.suffix.lower() in (".xlsx", ".xls", ".ods", ".html"):
        raise InputError(f"riskfit predict writes CSV. Give -o {arguments.output.with_suffix('.csv')}.")
    folder = arguments.run_dir
    kept = [*(folder / name for name in (*RESULTS, RECORD, SCORES)), *folder.glob("model/*")]
    check_output(
        arguments.output, [arguments.new, *kept, *(folder.glob("*") if folder.name == MODEL else ())]
    )

    from riskfit.data.array_files import read_array
    from riskfit.models.saving import load
    from riskfit.tables import read_table, write_csv

    predictor = load(folder, arguments.trust)
    if predictor.columns is None:
        rows = read_array(arguments.new, arguments.encoding)
    else:
        rows = read_table(arguments.new, list(predictor.columns), arguments.encoding)  # type: ignore[assignment]
    write_csv(predictor.predict(rows), arguments.output)
    log.info("%s", predictor.certificate.statement())
    return 0
