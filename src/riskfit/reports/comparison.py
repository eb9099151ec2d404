"""Many runs as the rows of tables."""

import math
import statistics
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from riskfit.errors import InputError
from riskfit.reports.wording import at_most, between, decimals, listing, number, shortened

if TYPE_CHECKING:
    from riskfit.metrics.differences import Sample
    from riskfit.metrics.resampling import Scores

DATA = ("dataset", "path", "target", "probabilities", "inputs", "data", "split", "threshold")  # labels
_TRIAGE = ["sensitivity", "specificity", "reduction"]
_BOUNDS = ["miss_bound", "risk_bound"]
_GUARANTEE = ["miss_bound", "certified"]
# A table's title, the metric that a row needs in order to appear in it, and its columns.
_TABLES = [
    ("Prospective: the cut-off is fixed before the test rows are seen", "sensitivity", _TRIAGE + _GUARANTEE),
    ("Intervals and fit", "width", ["coverage", "coverage_failing", "worst_group_coverage", "width", "mse"]),
    (
        "Retrospective: the best cut-off in hindsight, which cannot be used on new rows",
        "retrospective_sensitivity",
        [f"retrospective_{name}" for name in _TRIAGE],
    ),
    (
        "Prediction sets",
        "size",
        ["accuracy", "coverage", "aggregated_coverage", "worst_group_coverage", "size"],
    ),
    ("Sets of several labels", "false_negatives", ["false_negatives", "coverage", "size", "empty"]),
]
_TWO_DECIMALS = {*_TRIAGE, "coverage_failing", "width"}
_BEST_HIGH = {*_TRIAGE, "coverage", "accuracy", "certified", "effective"}  # words of a metric's name


def high_is_best(metric: str) -> bool:
    return bool(_BEST_HIGH & set(metric.split("_"))) and not metric.endswith("_sd")


def least_decimals(metric: str) -> int:
    return 2 if metric.removeprefix("retrospective_") in _TWO_DECIMALS else 3


@dataclass(frozen=True)
class Row:
    labels: dict[str, str]
    runs: list[dict[str, Any]]  # the metrics of each seed
    simulated: bool
    settings: dict[str, Any] = field(default_factory=dict)  # of the first seed, under their full keys
    scores: list["Scores"] = field(default_factory=list)  # of every seed, or none
    samples: dict[str, "Sample"] = field(default_factory=dict)

    def _defined(self, metric: str) -> list[float]:
        return [run[metric] for run in self.runs if run.get(metric) is not None]

    def has(self, metric: str) -> bool:
        return any(metric in run for run in self.runs)

    def value(self, metric: str) -> float | None:
        """The mean over seeds. A guarantee is only as good as that of the worst seed."""
        values = self._defined(metric)
        if metric == "certified":
            return all(run.get(metric) for run in self.runs) if values else None
        if metric in (*_BOUNDS, "width") and len(values) < len(self.runs):  # no bound, or an infinite width
            return None
        return max(values) if metric in _BOUNDS else statistics.fmean(values) if values else None

    def sd(self, metric: str) -> float | None:
        """Over seeds; for a single seed, over the repeats of its split."""
        if len(self.runs) == 1:
            return self.runs[0].get(f"{metric}_sd")
        values = self._defined(metric)
        return statistics.stdev(values) if len(values) > 1 and metric not in _BOUNDS + _GUARANTEE else None

    def spread(self, metric: str) -> float | None:
        """Over repeats and seeds together. The seeds' means can agree although their repeats do not."""
        within, sd = self._defined(f"{metric}_sd"), self.sd(metric)
        if sd is None or len(self.runs) == 1 or not within:
            return sd
        return math.hypot(sd, math.hypot(*within) / math.sqrt(len(within)))

    def bounds(self, metric: str) -> tuple[float, float] | None:
        value = self.value(metric)
        return self.samples[metric].bounds(value) if metric in self.samples and value is not None else None

    @property
    def ambiguous(self) -> bool:
        """Whether its labels are plausibilities, so that the coverage that is promised is the aggregated one."""
        return self.value("aggregated_coverage") not in (None, self.value("coverage")) and not self.has(
            "false_negatives"
        )

    def infinite(self, metric: str) -> bool:
        return metric == "width" and self.value(metric) is None and self.value("coverage") is not None

    def places(self, metric: str) -> int:
        """Enough decimals that no spread reads as 0, no share as all or none, and a quantity keeps three digits."""
        value, bounds = self.value(metric) or 0, self.bounds(metric)
        apart = [value, 1 - value] if high_is_best(metric) else [value / 100 if abs(value) < 0.1 else 0]
        spread = (bounds[1] - bounds[0]) / 2 if bounds else self.spread(metric) or 0
        return decimals(value, least_decimals(metric), *apart, spread)

    def cell(self, metric: str, places: int) -> str:
        value, spread = self.value(metric), self.spread(metric)
        if value is None:
            return "none" if metric in _BOUNDS else "infinite" if self.infinite(metric) else "-"
        if metric == "certified":
            return "yes" if value else "no"
        if metric in _BOUNDS:
            return at_most(value)
        if bounds := self.bounds(metric):
            return f"{number(value, places)} {between(*bounds, places)}"
        return number(value, places) + ("" if spread is None else f" ± {number(spread, places)}")


def _column(rows: list[Row], metric: str) -> list[str]:
    """To the same decimal place, unless the rows are on different scales."""
    places = [row.places(metric) for row in rows]
    alike = max(places) - min(places) <= 2
    return [row.cell(metric, max(places) if alike else own) for row, own in zip(rows, places, strict=True)]


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    cells: list[list[str]]
    label_count: int  # how many of the first columns say which runs a row holds
    legend: str  # how to read a cell

    @classmethod
    def of(
        cls,
        title: str,
        rows: list[Row],
        columns: dict[str, list[str]],
        legend: str,
        others: Sequence[Row] = (),
    ) -> "Table":
        """Labelled by what differs among `rows` and `others`."""
        keys = ["method", *varying([*rows, *others])]
        labels = {key: shortened([row.labels[key] for row in rows]) for key in keys}
        if all(row.simulated for row in rows):
            title += " (simulated data)"
        elif any(row.simulated for row in rows):
            labels["simulated"] = ["yes" if row.simulated else "no" for row in rows]
        if any(len(row.runs) > 1 for row in rows):
            labels["seeds"] = [str(len(row.runs)) for row in rows]
        cells = [list(line) for line in zip(*labels.values(), *columns.values(), strict=True)]
        return cls(title, [*labels, *columns], cells, len(labels), legend)

    def text(self) -> str:
        align = ["left"] * self.label_count + ["right"] * (len(self.header) - self.label_count)
        return f"{self.title}\n\n" + tabulate(self.cells, self.header, disable_numparse=True, colalign=align)


def metrics_of(rows: Sequence[Row]) -> list[str]:
    names = dict.fromkeys(name for row in rows for run in row.runs for name in run)
    return [name for name in names if not (name.endswith("_sd") and name.removesuffix("_sd") in names)]


def check_metric(rows: Sequence[Row], metric: str) -> None:
    if metric not in metrics_of(rows):
        raise InputError(f"These runs have no metric '{metric}'. Choose from: {', '.join(metrics_of(rows))}.")


def number_or_text(label: str) -> tuple[float, str]:
    try:
        return (value, "") if math.isfinite(value := float(label)) else (math.inf, label)
    except ValueError:
        return math.inf, label


def ordered(rows: list[Row], metric: str | None) -> list[Row]:
    """By a metric, best first; or else with the methods of one scenario together."""
    if metric is None:
        keys = sorted(rows[0].labels, key=lambda key: key not in DATA)
        return sorted(rows, key=lambda row: [number_or_text(row.labels[key]) for key in keys])
    check_metric(rows, metric)
    sign = -1 if high_is_best(metric) else 1
    return sorted(rows, key=lambda row: (row.value(metric) is None, sign * (row.value(metric) or 0)))


def varying(rows: Sequence[Row]) -> list[str]:
    """The labels that differ among these rows."""
    return [key for key in rows[0].labels if len({row.labels[key] for row in rows}) > 1]


def names_of(rows: Sequence[Row], keys: Sequence[str] | None = None) -> list[str]:
    """Such as `crc alpha=0.05`."""
    keys = list(dict.fromkeys(["method", *varying(rows)])) if keys is None else keys
    columns = {key: shortened([row.labels[key] for row in rows]) for key in keys}
    return [
        " ".join(f"{key}=" * (key != "method") + own[place] for key, own in columns.items() if own[place])
        for place in range(len(rows))
    ]


def _legend(cells: list[str]) -> str:
    kinds = {
        "[": "Brackets hold a 95% interval, from resampled rows.",
        "±": "± is the standard deviation over repeats and seeds.",
    }
    return "\n".join(text for mark, text in kinds.items() if any(mark in cell for cell in cells))


def _table(title: str, rows: list[Row], metrics: list[str]) -> Table:
    if not any(row.ambiguous for row in rows):
        metrics = [name for name in metrics if name != "aggregated_coverage"]
    columns = {
        name.removeprefix("retrospective_" * title.startswith("Retro")): _column(rows, name)
        for name in metrics
        if name in _GUARANTEE or any(row.value(name) is not None or row.infinite(name) for row in rows)
    }
    return Table.of(title, rows, columns, _legend([cell for own in columns.values() for cell in own]))


def tables(rows: list[Row], sort: str | None = None) -> list[Table]:
    """The metric that the rows are sorted by is always shown."""
    tuning = [name for name in metrics_of(rows) if name.startswith("tuning_")]
    kinds = [(title, [needed], metrics) for title, needed, metrics in _TABLES]
    kinds.append(("Tuning: on rows that neither train, calibrate nor test", tuning, tuning))
    if sort and not any(sort in metrics for *_, metrics in kinds):
        kinds.insert(0, (f"Sorted by {sort}", [sort], [sort]))
    others = [row for row in rows if not any(row.has(needed) for _, needed, _ in _TABLES)]
    found = []
    for title, needed, metrics in kinds:
        members = [row for row in rows if any(map(row.has, needed))]
        if members := [row for row in members if needed != ["size"] or not row.has("false_negatives")]:
            found.append(_table(title, members, metrics))
    found += [_table("Other runs", others, metrics_of(others))] if others else []
    return [table for table in found if len(table.header) > table.label_count]


def _counted(rows: list[Row], metric: str, what: str) -> list[str]:
    counts = [row.samples[metric].count for row in rows if metric in row.samples]
    if not counts:
        return []
    span = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    return [f"{span} {what}{'s' * (max(counts) != 1)}"]


def evidence(rows: list[Row]) -> list[str]:
    """What the intervals rest on, and which rows have none, or approximate ones."""
    lines, names = [], names_of(rows)
    tested = _counted(rows, "mse", "tested row") or _counted(rows, "size", "tested row")
    if counts := _counted(rows, "sensitivity", "failing row") + tested:
        lines.append(
            f"This rests on {' among '.join(counts)}. A row counts once, however often it is tested."
        )
    if near := [
        name for name, row in zip(names, rows, strict=True) if not all(s.own_rule for s in row.scores)
    ]:
        lines.append(
            f"The intervals of {listing(near)} are approximate: their rule cannot be set again from stored "
            "scores, so their margins move as far as the rank rule's would."
        )
    if lacking := [name for name, row in zip(names, rows, strict=True) if not row.scores]:
        lines.append(
            f"There are no intervals for {listing(lacking)}: a run of format 1, or of a pipeline of your own, "
            "stores no scores, and test outcomes alone would hide the noise of its threshold."
        )
    return lines


def caveats(rows: list[Row]) -> list[str]:
    return [
        "miss_bound limits the chance of skipping a failing row, if new failures resemble past ones.",
        "A run is certified if that bound is at most its alpha. The others do not guarantee alpha.",
    ] * any(row.has("miss_bound") for row in rows)


def as_text(rows: list[Row], shown: Sequence[Table] = (), said: Sequence[str] = ()) -> str:
    """The tables that are `shown`, by default those of `rows`; how to read them; and what is `said`."""
    shown = shown or tables(rows)
    legends = dict.fromkeys(line for table in shown for line in table.legend.splitlines())
    texts = [
        "\n".join(textwrap.fill(line, 110) for line in part) for part in ([*legends, *caveats(rows)], said)
    ]
    return "\n\n".join(filter(None, [*(table.text() for table in shown), *texts]))


def as_records(rows: list[Row]) -> list[dict[str, Any]]:
    """Every metric, unrounded, for a CSV file."""
    records: list[dict[str, Any]] = [
        row.labels | {"simulated": row.simulated, "seeds": len(row.runs)} for row in rows
    ]
    for name in metrics_of(rows):
        bounds = [row.bounds(name) or (None, None) for row in rows]
        columns = {f"{name}_sd": [row.sd(name) for row in rows]}
        if any(len(row.runs) > 1 for row in rows):
            columns[f"{name}_spread"] = [row.spread(name) for row in rows]
        columns |= {f"{name}_low": [low for low, _ in bounds], f"{name}_high": [high for _, high in bounds]}
        columns = {key: own for key, own in columns.items() if any(value is not None for value in own)}
        for place, (row, record) in enumerate(zip(rows, records, strict=True)):
            record[f"{name}_mean" if name in row.labels else name] = row.value(name)
            record |= {key: own[place] for key, own in columns.items()}
    return records
