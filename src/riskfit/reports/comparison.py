"""Tables of mean ± sd over many runs, as text, LaTeX and CSV."""

import statistics
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from riskfit.errors import InputError

_TRIAGE = ["sensitivity", "specificity", "reduction"]
_GUARANTEE = ["miss_bound", "certified"]
# A table's title, the metric that a row needs in order to appear in it, and its columns.
_TABLES = [
    (
        "Prospective: the cut-off is fixed before the test plans are seen",
        "sensitivity",
        [*_TRIAGE, *_GUARANTEE],
    ),
    ("Intervals and fit", "width", ["coverage", "coverage_failing", "width", "validation_mse"]),
    (
        "Retrospective: the best cut-off in hindsight, which no clinic can use",
        "retrospective_sensitivity",
        [f"retrospective_{name}" for name in _TRIAGE],
    ),
    ("Prediction sets", "size", ["accuracy", "coverage", "aggregated_coverage", "size"]),
]
_TWO_DECIMALS = {*_TRIAGE, "coverage_failing", "width"}


@dataclass(frozen=True)
class Row:
    labels: dict[str, str]
    runs: list[dict[str, Any]]  # the metrics of each seed
    simulated: bool

    def _defined(self, metric: str) -> list[float]:
        return [run[metric] for run in self.runs if run.get(metric) is not None]

    def has(self, metric: str) -> bool:
        return any(metric in run for run in self.runs)

    def value(self, metric: str) -> float | None:
        """The mean over seeds. A guarantee is only as good as that of the worst seed."""
        values = self._defined(metric)
        if metric == "certified":
            return all(run.get(metric) for run in self.runs) if values else None
        if metric == "miss_bound":
            return max(values) if len(values) == len(self.runs) else None
        return statistics.fmean(values) if values else None

    def sd(self, metric: str) -> float | None:
        """Over seeds; for a single seed, over the repeats of its split."""
        if len(self.runs) == 1:
            return self.runs[0].get(f"{metric}_sd")
        values = self._defined(metric)
        return statistics.stdev(values) if len(values) > 1 and metric not in _GUARANTEE else None

    def cell(self, metric: str) -> str:
        value, sd = self.value(metric), self.sd(metric)
        if value is None:
            return "none" if metric == "miss_bound" else "-"
        if metric == "certified":
            return "yes" if value else "no"
        digits = 2 if metric.removeprefix("retrospective_") in _TWO_DECIMALS else 3
        return f"{value:.{digits}f}" + ("" if sd is None else f" ± {sd:.{digits}f}")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    cells: list[list[str]]
    label_count: int  # how many of the first columns say which runs a row holds


def _metrics(rows: list[Row]) -> list[str]:
    names = dict.fromkeys(name for row in rows for run in row.runs for name in run)
    return [name for name in names if not (name.endswith("_sd") and name.removesuffix("_sd") in names)]


def _number_or_text(label: str) -> tuple[float, str]:
    try:
        return float(label), ""
    except ValueError:
        return float("inf"), label


def ordered(rows: list[Row], metric: str | None) -> list[Row]:
    """By a metric, lowest first; or else with the methods of one scenario together."""
    if metric is None:
        keys = sorted(
            rows[0].labels, key=lambda key: key not in ("dataset", "path", "target", "data", "split")
        )
        return sorted(rows, key=lambda row: [_number_or_text(row.labels[key]) for key in keys])
    if metric not in _metrics(rows):
        raise InputError(f"These runs have no metric '{metric}'. Choose from: {', '.join(_metrics(rows))}.")
    return sorted(rows, key=lambda row: (row.value(metric) is None, row.value(metric) or 0))


def varying(rows: list[Row]) -> list[str]:
    """The labels that differ among these rows."""
    return [key for key in rows[0].labels if len({row.labels[key] for row in rows}) > 1]


def _table(title: str, rows: list[Row], metrics: list[str]) -> Table:
    labels = {key: [row.labels[key] for row in rows] for key in dict.fromkeys(["method", *varying(rows)])}
    if all(row.simulated for row in rows):
        title += " (simulated data)"
    elif any(row.simulated for row in rows):
        labels["simulated"] = ["yes" if row.simulated else "no" for row in rows]
    if any(len(row.runs) > 1 for row in rows):
        labels["seeds"] = [str(len(row.runs)) for row in rows]
    shown = [
        name for name in metrics if any(row.value(name) is not None for row in rows) or name in _GUARANTEE
    ]
    columns = [*labels.values(), *([row.cell(name) for row in rows] for name in shown)]
    header = [*labels, *(name.removeprefix("retrospective_") for name in shown)]
    return Table(title, header, [list(line) for line in zip(*columns, strict=True)], len(labels))


def tables(rows: list[Row]) -> list[Table]:
    found = [
        _table(title, members, metrics)
        for title, needed, metrics in _TABLES
        if (members := [row for row in rows if row.has(needed)])
    ]
    others = [row for row in rows if not any(row.has(needed) for _, needed, _ in _TABLES)]
    found = [table for table in found if len(table.header) > table.label_count]
    return found + ([_table("Other runs", others, _metrics(others))] if others else [])


def notes(rows: list[Row]) -> list[str]:
    over = "repeats of the split"
    if any(len(row.runs) > 1 for row in rows):
        over = "seeds" if all(len(row.runs) > 1 for row in rows) else f"seeds; for one seed, over {over}"
    lines = [f"Mean ± standard deviation over {over}."]
    if any(row.has("miss_bound") for row in rows):
        lines.append(
            "miss_bound limits the chance of skipping a failing plan, if new failures resemble past ones."
        )
        lines.append(
            "A run is certified if that bound is at most its alpha. The others do not guarantee alpha."
        )
    return lines


def _layout(table: Table, style: str) -> str:
    align = ["left"] * table.label_count + ["right"] * (len(table.header) - table.label_count)
    return tabulate(table.cells, table.header, style, disable_numparse=True, colalign=align)


def as_text(rows: list[Row]) -> str:
    parts = []
    for table in tables(rows):
        parts += [table.title, _layout(table, "simple")]
    return "\n\n".join([*parts, "\n".join(notes(rows))])


def as_latex(rows: list[Row]) -> str:
    parts = ["% Needs \\usepackage{booktabs}."]
    for table in tables(rows):
        body = _layout(table, "latex_booktabs")
        caption = f"\\caption{{{table.title}. {notes(rows)[0]}}}"
        parts.append("\n".join(["\\begin{table}", "\\centering", caption, body, "\\end{table}"]))
    return "\n\n".join(parts).replace("±", "$\\pm$") + "\n"


def as_records(rows: list[Row]) -> list[dict[str, Any]]:
    """Every metric, unrounded, for a CSV file."""
    metrics = _metrics(rows)
    spread = {name for name in metrics if any(row.sd(name) is not None for row in rows)}
    records = []
    for row in rows:
        record: dict[str, Any] = row.labels | {"simulated": row.simulated, "seeds": len(row.runs)}
        for name in metrics:
            record[f"{name}_mean" if name in row.labels else name] = row.value(name)
            if name in spread:
                record[f"{name}_sd"] = row.sd(name)
        records.append(record)
    return records
