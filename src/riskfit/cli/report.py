"""`riskfit report`."""

import argparse
import logging
from pathlib import Path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="OUTPUT_DIR", help="a folder with runs at any depth")
    parser.add_argument(
        "--baseline",
        action="append",
        metavar="METHOD",
        help="test each run's difference from this method, or from KEY=VALUE; repeat it to narrow the choice",
    )
    parser.add_argument(
        "--x", metavar="KEY", help="plot against this setting, such as alpha, or training_size"
    )
    parser.add_argument("--y", metavar="METRIC", help="with --x: the metric to plot (default: the main ones)")
    parser.add_argument("--sort", metavar="METRIC", help="order the rows by this metric, best first")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="where the files go (default: OUTPUT_DIR)"
    )


def run(arguments: argparse.Namespace) -> int:
    import pandas as pd

    from riskfit.errors import InputError
    from riskfit.files import staged, write_text
    from riskfit.jobs.compare import compare
    from riskfit.jobs.runs import find_runs
    from riskfit.jobs.selection import rows_of
    from riskfit.reports import baseline, comparison, comparison_plots
    from riskfit.reports.latex import as_latex
    from riskfit.reports.page import render
    from riskfit.tables import write_csv

    if arguments.y and not arguments.x:
        raise InputError("--y needs --x, the setting to plot it against. Add one, such as --x alpha.")
    left_out: list[str] = []
    records = find_runs(arguments.folder)
    rows = comparison.ordered(compare(records, left_out, resampled=True), arguments.sort)
    partnered = baseline.partners(rows, arguments.baseline) if arguments.baseline else []
    figures = comparison_plots.along(rows, arguments.x, arguments.y) if arguments.x else []
    figures += comparison_plots.trades(rows) + comparison_plots.by_class(rows, partnered)
    pairs, notes = baseline.against(partnered), comparison.evidence(rows)
    differences = [baseline.as_table(pairs, arguments.baseline)] if pairs else []
    verdicts = baseline.verdicts(rows, pairs) if pairs else []
    if not pairs and sum(bool(row.scores) for row in rows) > 1:
        notes.append("To see what leads and what is noise, add --baseline METHOD.")
    apart = len({repr(rows_of(record)) for record in records.values() if record.status == "finished"}) > 1
    if arguments.sort and (apart or not arguments.sort.startswith("tuning_")):
        notes.append(
            "A setting that is chosen by this order loses its bound. Choose by a tuning_* metric, among runs that "
            "share their seed and rows."
        )
    tables = comparison.tables(rows, arguments.sort) + differences

    # The files come first, since the reader of the text, such as `head`, may not wait for its end.
    folder = arguments.output or arguments.folder
    values = {"tables": tables, "figures": figures, "verdicts": verdicts, "left_out": left_out}
    write_text(
        folder / "comparison.html",
        render("comparison.html", notes=notes + comparison.caveats(rows), **values),
    )
    write_text(folder / "comparison.tex", as_latex(tables))
    write_csv(pd.DataFrame(comparison.as_records(rows)), folder / "comparison.csv")
    if pairs:
        write_csv(baseline.as_frame(pairs), folder / "differences.csv")
    else:  # an earlier report's would pass for this one's
        (folder / "differences.csv").unlink(missing_ok=True)
    names = [figure.name for figure in figures]  # titles that differ only in case or accents share one
    for place, figure in enumerate(figures):
        name = figure.name + f"-{place + 1}" * (names.count(figure.name) > 1)
        for kind, content in figure.files.items():
            with staged(folder / "figures" / f"{name}.{kind}") as scratch:
                scratch.write_bytes(content)
    print(comparison.as_text(rows, tables, verdicts + notes), flush=True)
    beside = [".csv", ".tex", *["differences.csv"] * bool(pairs), *["figures"] * bool(figures)]
    log.info("\nWrote %s, and beside it: %s.", folder / "comparison.html", ", ".join(beside))
    return 0
