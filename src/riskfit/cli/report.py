"""`riskfit report`."""

import argparse
import logging
from pathlib import Path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="OUTPUT_DIR", help="a folder with runs at any depth")
    parser.add_argument("--sort", metavar="METRIC", help="order the rows by this metric, lowest first")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="where comparison.html, .csv and .tex go (default: OUTPUT_DIR)",
    )


def run(arguments: argparse.Namespace) -> int:
    from riskfit.jobs.compare import compare
    from riskfit.jobs.runs import find_runs
    from riskfit.reports.comparison import as_latex, as_records, as_text, ordered

    rows = ordered(compare(find_runs(arguments.folder)), arguments.sort)
    print(as_text(rows), flush=True)

    import pandas as pd

    from riskfit.files import write_text
    from riskfit.reports.comparison_page import as_html
    from riskfit.tables import write_csv

    page = (arguments.output or arguments.folder) / "comparison.html"
    write_text(page, as_html(rows))
    write_text(page.with_suffix(".tex"), as_latex(rows))
    write_csv(pd.DataFrame(as_records(rows)), page.with_suffix(".csv"))
    log.info("\nWrote %s, and .csv and .tex beside it.", page)
    return 0
