"""The comparison of many runs as one HTML page."""

from typing import Any

from matplotlib import colormaps
from matplotlib.lines import Line2D

from riskfit.reports.comparison import Row, notes, tables, varying
from riskfit.reports.page import GREY, plot, render

_MARKERS = "os^DvP"
_PLOTS = [("sensitivity", "specificity"), ("aggregated_coverage", "size")]


def _scatter(rows: list[Row], x: str, y: str) -> str:
    """Colour shows the first label that differs, shape the second, and filling a certified run."""

    def styles(key: str, choices: list[Any]) -> dict[str, Any]:
        values = dict.fromkeys(row.labels[key] for row in rows)
        return dict(zip(values, choices, strict=False)) if len(values) <= len(choices) else {}

    first, *rest = varying(rows) or ["method"]
    colours = styles(first, [colormaps["tab10"](index) for index in range(10)])
    markers = styles(rest[0], list(_MARKERS)) if rest else {}
    with plot(height=4.6) as drawing:
        axes = drawing.axes
        for row in rows:
            colour = colours.get(row.labels[first], GREY)
            point: Any = (row.value(x), row.value(y))
            axes.errorbar(
                point[0],
                point[1],
                xerr=row.sd(x),
                yerr=row.sd(y),
                marker=markers.get(row.labels[rest[0]], "o") if rest else "o",
                markersize=7,
                color=colour,
                markerfacecolor="none" if row.value("certified") is False else colour,
                elinewidth=0.6,
            )
        legend = [(f"{first} {name}", Line2D([], [], color=colour, lw=4)) for name, colour in colours.items()]
        for name, marker in markers.items():
            legend.append((f"{rest[0]} {name}", Line2D([], [], color=GREY, marker=marker, ls="")))
        if legend:
            names, handles = zip(*legend, strict=True)
            axes.figure.legend(handles, [name[-40:] for name in names], loc="outside right upper")
        axes.set(xlabel=x.replace("_", " ").capitalize(), ylabel=y.capitalize())
        axes.grid(alpha=0.25)
        if any(row.simulated for row in rows):
            axes.set_title(
                "Simulated data" if all(row.simulated for row in rows) else "Partly simulated data"
            )
    return drawing.uri


def as_html(rows: list[Row]) -> str:
    plots = [
        {"x": x, "y": y, "uri": _scatter(points, x, y), "certified": points[0].has("certified")}
        for x, y in _PLOTS
        if (points := [row for row in rows if row.value(x) is not None and row.value(y) is not None])
    ]
    return render("comparison.html", tables=tables(rows), notes=notes(rows), plots=plots)
