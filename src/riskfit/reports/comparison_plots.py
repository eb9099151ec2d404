"""The figures of a comparison."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, cycle, product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from riskfit.errors import InputError
from riskfit.reports.comparison import Row, check_metric, names_of, number_or_text, varying
from riskfit.reports.page import GREY, name_classes, plot
from riskfit.reports.wording import listing, shortened

TRAINING_SIZE = "training_size"
_COLOURS, _MARKERS = [colormaps["tab10"](index) for index in range(10)], "os^DvP"
_TRADES = [("sensitivity", "specificity"), ("coverage", "width"), ("aggregated_coverage", "size")]
_BARS = "Bars are the table's: a 95% interval or, without one, a standard deviation."
_MOST_NAMED = 20  # lines in a legend


@dataclass
class Figure:
    title: str
    note: str
    uri: str = ""
    files: Any = None

    @property
    def name(self) -> str:
        return re.sub(r"[^a-z0-9_]+", "-", self.title.lower()).strip("-")[:100]


@contextmanager
def _drawing(figure: Figure, rows: Sequence[Row], x: str, y: str) -> Iterator[Axes]:
    with plot(height=4.2, pdf=True) as drawing:
        yield drawing.axes
        drawing.axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))
        drawing.axes.grid(alpha=0.25)
        if any(row.simulated for row in rows):
            partly = not all(row.simulated for row in rows)
            drawing.axes.set_title(f"{'Partly s' if partly else 'S'}imulated data", size="small", loc="right")
    figure.uri, figure.files = drawing.uri, drawing.files


def _bar(row: Row, metric: str) -> list[list[float]]:
    value, spread = row.value(metric) or 0, row.spread(metric) or 0
    low, high = row.bounds(metric) or (value - spread, value + spread)
    return [[max(value - low, 0)], [max(high - value, 0)]]


def _legend(axes: Axes, entries: dict[str, Any]) -> None:
    if 0 < len(entries) <= _MOST_NAMED:  # a name that began with _ would be left out
        axes.legend(entries.values(), [f" {name}" for name in entries])


def _trade(rows: list[Row], shown: list[bool], x: str, y: str) -> Figure:
    """Colour shows the first label that differs, shape the second, and filling a certified run."""

    def styles(keys: list[str], choices: Sequence[Any]) -> tuple[list[str], dict[str, Any]]:
        names = names_of(rows, keys)
        found = dict(zip(dict.fromkeys(names), choices, strict=False))
        return names, found if keys and len(found) == len(set(names)) else {}

    first, *rest = varying(rows) or ["method"]
    (tinted, colours), (shaped, markers) = styles([first], _COLOURS), styles(rest[:1], _MARKERS)
    hollow = " Hollow points are not certified." * (x == "sensitivity")
    figure = Figure(f"{y} against {x}", f"One point for each row of the table. {_BARS}{hollow}")
    with _drawing(figure, rows, x, y) as axes:
        for row, tint, shape in compress(zip(rows, tinted, shaped, strict=True), shown):
            colour, point = colours.get(tint, GREY), np.array([row.value(x), row.value(y)])
            axes.errorbar(
                point[0],
                point[1],
                xerr=_bar(row, x),
                yerr=_bar(row, y),
                marker=markers.get(shape, "o"),
                color=colour,
                markerfacecolor="none" if hollow and row.value("certified") is False else colour,
                elinewidth=0.6,
            )
        entries = {
            name: Line2D([], [], color=colours[name], lw=4) for name in compress(tinted, shown) if colours
        }
        entries |= {name: Line2D([], [], color=GREY, marker=own, ls="") for name, own in markers.items()}
        _legend(axes, {name: line for name, line in entries.items() if name})
    return figure


def trades(rows: list[Row]) -> list[Figure]:
    """What is gained against what is guaranteed."""
    return [
        _trade(rows, shown, x, y)
        for x, y in _TRADES
        if any(shown := [row.value(x) is not None and row.value(y) is not None for row in rows])
    ]


def _places(rows: list[Row], key: str) -> list[str | None]:
    """Each row's value of a label or setting, or its training size."""
    if key == TRAINING_SIZE:
        if not any(row.scores for row in rows):
            raise InputError(
                "These runs do not store their training size. Give --x the setting that changes it."
            )
        return [
            str(statistics.fmean(s.training_size for s in row.scores)) if row.scores else None for row in rows
        ]
    if key in rows[0].labels:
        return [row.labels[key] or None for row in rows]
    if key == "seed" or not any(key in row.settings for row in rows):
        raise InputError(
            f"--x cannot be '{key}'. Choose from: {listing([*varying(rows), TRAINING_SIZE], 20)}."
        )
    return [None if row.settings.get(key) is None else str(row.settings[key]) for row in rows]


def _lines(rows: list[Row], places: list[str]) -> dict[str, list[tuple[str, Row]]]:
    """Rows share a line if they differ only in the labels that move them along the axis."""

    def moves(key: str) -> bool:
        seen = defaultdict(set)
        for row, place in zip(rows, places, strict=True):
            seen[tuple(value for own, value in row.labels.items() if own != key)].add(place)
        return any(len(own) > 1 for own in seen.values())

    moving = [key for key in varying(rows) if moves(key)]
    moving = [key for key in moving if key != "method"] or moving
    lines = defaultdict(list)
    names = names_of(rows, [key for key in varying(rows) if key not in moving])
    for name, place, row in zip(names, places, rows, strict=True):
        lines[name].append((place, row))
    return lines


def _along(rows: list[Row], places: list[str], key: str, metric: str) -> Figure:
    ticks = sorted(set(places), key=number_or_text)
    at = {tick: number_or_text(tick)[0] for tick in ticks}
    numeric = all(map(math.isfinite, at.values()))
    at = at if numeric else {tick: place for place, tick in enumerate(ticks)}
    figure, entries = Figure(f"{metric} against {key}", _BARS), {}
    with _drawing(figure, rows, key, metric) as axes:
        styles = cycle(product(_MARKERS, _COLOURS))
        for (name, points), (marker, colour) in zip(_lines(rows, places).items(), styles, strict=False):
            points.sort(key=lambda point: at[point[0]])
            entries[name] = axes.errorbar(
                [at[place] for place, _ in points],
                np.array([row.value(metric) for _, row in points]),
                np.hstack([_bar(row, metric) for _, row in points]),
                marker=marker,
                color=colour,
                linestyle="-" if numeric else "",
                elinewidth=0.6,
                capsize=2,
            )[0]
        if key == "alpha" and metric in ("sensitivity", "coverage", "aggregated_coverage"):
            entries["1 − α"] = axes.plot([*at.values()], [1 - x for x in at.values()], ":", color="black")[0]
        if not numeric:
            axes.set_xticks(
                range(len(ticks)), shortened(ticks), rotation=30, ha="right", rotation_mode="anchor"
            )
            axes.margins(x=0.15)
        elif 0 < at[ticks[0]] <= at[ticks[-1]] / 50:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        _legend(axes, {name: line for name, line in entries.items() if name})
    return figure


def along(rows: list[Row], key: str, metric: str | None) -> list[Figure]:
    """A metric, or each of the main ones, against a setting."""
    if metric:
        check_metric(rows, metric)
    placed = [(row, place) for row, place in zip(rows, _places(rows, key), strict=True) if place is not None]
    if len({place for _, place in placed}) < 2:
        raise InputError(
            f"{key} does not differ among these runs. Choose from: {listing(varying(rows), 20) or 'none'}."
        )
    figures = []
    promised = "aggregated_coverage" if any(row.ambiguous for row in rows) else "coverage"
    for name in (
        [metric] if metric else ["sensitivity", "specificity", promised, "width", "false_negatives", "size"]
    ):
        if own := [(row, place) for row, place in placed if row.value(name) is not None]:
            figures.append(_along([row for row, _ in own], [place for _, place in own], key, name))
    if not figures:
        raise InputError(f"There is nothing to plot against {key}. Name a metric that has values, with --y.")
    return figures


def by_class(rows: list[Row], partnered: list[tuple[Row, Row]]) -> list[Figure]:
    """The change in set size by true class, as in Stutz et al. 2022. One figure for each baseline."""

    def sizes(row: Row) -> Any:
        classes = {tuple(scores.classes) for scores in row.scores}
        return (
            np.mean([scores.class_size for scores in row.scores], 0)
            if len(classes) == 1 and all(classes)
            else None
        )

    figures, names = [], dict(zip(map(id, rows), names_of(rows), strict=True))
    for baseline in {id(other): other for _, other in partnered}.values():
        base = sizes(baseline)
        own = [
            row for row, other in partnered if other is baseline and np.shape(sizes(row)) == np.shape(base)
        ]
        if base is None or not own:
            continue
        note = "The mean set size of each class's rows, as a change from the baseline's. Below 0 is smaller."
        figures.append(Figure(f"set size by class, against {names[id(baseline)]}", note))
        with _drawing(figures[-1], own, "true class", "change in set size (%)") as axes:
            entries, width = {}, 0.8 / len(own)
            for place, (row, colour) in enumerate(zip(own, cycle(_COLOURS))):
                change, at = 100 * (sizes(row) / np.where(base > 0, base, np.nan) - 1), np.arange(len(base))
                entries[names[id(row)]] = (
                    axes.bar(at + (place + 0.5) * width - 0.4, change, width, color=colour)
                    if len(base) * len(own) <= 100
                    else axes.plot(at, change, ".", color=colour, markersize=3, rasterized=True)[0]
                )
            axes.axhline(0, color="black", linewidth=0.8)
            name_classes(axes.xaxis, baseline.scores[0].classes.tolist())
            _legend(axes, entries)
    return figures
