"""Each row of a comparison against its baseline: the differences, and which of them are more than noise."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from riskfit.errors import InputError
from riskfit.metrics.differences import holm
from riskfit.reports.comparison import DATA, Row, Table, high_is_best, least_decimals, metrics_of, names_of
from riskfit.reports.wording import between, decimals, listing, number

_SHOWN = ["sensitivity", "specificity", "accuracy", "false_negatives", "coverage", "width", "size"]
_COMPARED = [*_SHOWN, "reduction", "coverage_failing", "aggregated_coverage", "mse"]
# What methods compete on, and the safety that a lead may have been bought with.
_CONTESTS = {"specificity": "sensitivity", "width": "coverage", "size": "aggregated_coverage"}


@dataclass(frozen=True)
class Difference:
    metric: str
    value: float
    bounds: tuple[float, float] | None

    @property
    def clear(self) -> bool:
        return self.bounds is not None and not self.bounds[0] <= 0 <= self.bounds[1]

    @property
    def better(self) -> bool:
        return (self.value > 0) == high_is_best(self.metric)

    def __str__(self) -> str:
        least = least_decimals(self.metric)
        if self.bounds is None:
            return number(self.value, decimals(self.value, least, self.value), sign="+")
        low, high = self.bounds
        places = decimals(max(-low, high), least, (high - low) / 5, min(abs(low), abs(high)) * self.clear)
        return f"{number(self.value, places, sign='+')} {between(low, high, places, '+')}"


@dataclass(frozen=True)
class Pair:
    row: Row
    baseline: Row
    differences: dict[str, Difference]


def _wanted(rows: list[Row], words: list[str]) -> dict[str, str]:
    """A word is a label's value, or `key=value`."""
    wanted = {}
    for word in words:
        key, _, value = word.partition("=")
        choices = [*((own, word) for own in rows[0].labels), (key, value), (key.rpartition(".")[2], value)]
        found = [(key, value) for key, value in choices if any(row.labels.get(key) == value for row in rows)]
        if not found:
            labels = sorted({item for row in rows for item in row.labels.items() if item[1]})
            known = [f"{key}=" * (key != "method") + value for key, value in labels]
            raise InputError(f"No finished run is '{word}'. Choose from: {listing(known, 20)}.")
        key, value = found[0]
        if key in wanted:
            raise InputError(f"--baseline gives {key} twice. Give one baseline.")
        wanted[key] = value
    return wanted


def partners(rows: list[Row], words: list[str]) -> list[tuple[Row, Row]]:
    """Each other row, with the baseline on its data whose settings are nearest to its own."""
    wanted = _wanted(rows, words)
    baselines = [row for row in rows if wanted.items() <= row.labels.items()]
    found = []
    for row in (row for row in rows if not wanted.items() <= row.labels.items()):
        nearest = defaultdict(list)
        for other in baselines:
            unlike = [
                key for key, value in other.labels.items() if key not in wanted and row.labels[key] != value
            ]
            if not any(key in DATA and not wanted.keys() & {*DATA} for key in unlike):
                nearest[sum(bool(other.labels[key]) for key in unlike)].append(other)
        if not nearest:
            continue
        first, *rivals = nearest[min(nearest)]
        if rivals:
            key = next(key for key, value in first.labels.items() if rivals[0].labels[key] != value)
            raise InputError(
                f"Several runs could be the baseline: {listing(names_of([first, *rivals]))}. "
                f"Say which, as in --baseline {' --baseline '.join(words)} --baseline {key}={first.labels[key]}"
            )
        found.append((row, first))
    if not found:
        raise InputError(
            f"No other run has the data and split of {' '.join(words)}, so there is nothing to compare with it. "
            "Add one, or leave out --baseline."
        )
    return found


def against(partnered: list[tuple[Row, Row]]) -> list[Pair]:
    """Holm's correction is over all the pairs, for each metric."""
    pairs = [Pair(row, baseline, {}) for row, baseline in partnered]
    known = metrics_of([pair.row for pair in pairs])
    for metric in [name for name in known if name in _COMPARED] or known:
        sampled = []
        for pair in pairs:
            own, other = pair.row.value(metric), pair.baseline.value(metric)
            if own is not None and other is not None:
                own = other if math.isclose(own, other) else own  # the same sum, in another order
                pair.differences[metric] = Difference(metric, own - other, None)
                if metric in pair.row.samples and metric in pair.baseline.samples:
                    sampled.append(
                        (pair, (own - other, pair.row.samples[metric], pair.baseline.samples[metric]))
                    )
        for (pair, (value, *_)), bounds in zip(sampled, holm([test for _, test in sampled]), strict=True):
            pair.differences[metric] = Difference(metric, value, bounds)
    return pairs


def as_frame(pairs: list[Pair]) -> pd.DataFrame:
    """`differences.csv`."""
    lines: list[list[Any]] = [
        [*pair.row.labels.values(), each.metric, each.value, *(each.bounds or (None, None))]
        for pair in pairs
        for each in pair.differences.values()
    ]
    return pd.DataFrame(lines, columns=[*pairs[0].row.labels, "metric", "difference", "low", "high"])


def as_table(pairs: list[Pair], words: list[str]) -> Table:
    found = list(dict.fromkeys(name for pair in pairs for name in pair.differences))
    shown = [name for name in _SHOWN if name in found] or found
    if any(pair.row.ambiguous for pair in pairs):
        shown = [f"aggregated_{name}" if name == "coverage" else name for name in shown]
    columns = {
        name: [f"{own}{'*' * own.clear}" if (own := pair.differences.get(name)) else "-" for pair in pairs]
        for name in shown
    }
    legend = "A difference has a paired 95% interval, with Holm's correction. * marks one that leaves out 0."
    legend *= any(each.bounds for pair in pairs for each in pair.differences.values())
    rows, baselines = [pair.row for pair in pairs], [pair.baseline for pair in pairs]
    return Table.of(f"Differences from {' '.join(words)}", rows, columns, legend, baselines)


def _judged(pair: Pair, metric: str) -> tuple[str, str]:
    """Where a row stands, and its name with the figures. A lead is given with what it cost."""
    found, safety = pair.differences[metric], pair.differences.get(_CONTESTS[metric])
    unlike = [key for key, value in pair.row.labels.items() if value not in ("", pair.baseline.labels[key])]
    name = names_of([pair.row], unlike or ["method"])[0]
    if not found.clear:
        return "within noise" if found.bounds else "not tested", name
    cost = ""
    if found.better and safety and safety.clear and not safety.better:
        cost = f", at a lower {safety.metric.removeprefix('aggregated_')}"
    elif found.better and pair.baseline.value("certified") and not pair.row.value("certified"):
        cost = ", but not certified"
    return "ahead" if found.better else "behind", f"{name} ({found}{cost})"


def verdicts(rows: list[Row], pairs: list[Pair]) -> list[str]:
    """A sentence for each baseline, on what leads and what is noise."""
    names, sentences = dict(zip(map(id, rows), names_of(rows), strict=True)), []
    for baseline in {id(pair.baseline): pair.baseline for pair in pairs}.values():
        metric = next((name for name in _CONTESTS if baseline.value(name) is not None), "")
        own = [pair for pair in pairs if pair.baseline is baseline and metric in pair.differences]
        kinds: dict[str, list[str]] = {"ahead": [], "behind": [], "within noise": [], "not tested": []}
        for pair in sorted(own, key=lambda pair: -abs(pair.differences[metric].value)):
            kind, text = _judged(pair, metric)
            kinds[kind].append(text)
        parts = [
            f"{listing(each)} {'are' if each[1:] else 'is'} {kind}" for kind, each in kinds.items() if each
        ]
        if kinds["within noise"] and not kinds["ahead"]:
            parts.insert(0, "nothing clearly leads")
        if parts:
            sentences.append(f"In {metric}, against {names[id(baseline)]}: {'; '.join(parts)}.")
    paired = {id(row) for pair in pairs for row in (pair.row, pair.baseline)}
    if alone := [name for key, name in names.items() if key not in paired]:
        sentences.append(f"Nothing on the same data and split was compared with {listing(alone)}.")
    return sentences
