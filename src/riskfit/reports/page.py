"""Self-contained HTML pages: escaped text, inline style, and plots as embedded images."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

MOST_NAMED = 30  # classes, in a plot or a table
BLUE, ORANGE, RED, GREY = "#0072b2", "#e69f00", "#c4261d", "#7a828a"  # told apart with colour blindness too

_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a column name stays text
    "svg.fonttype": "none",
    "svg.hashsalt": "riskfit",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
# A plot is drawn this many inches wide at most, so that its labels can still be read when a phone shrinks it.
_WIDEST = 5.0
_TIGHT: Any = {"columnspacing": 1, "handletextpad": 0.4, "handlelength": 1.4}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("riskfit.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass
class Plot:
    axes: "Axes"
    uri: str = ""  # for `<img src>`, once the `with` block has ended
    files: dict[str, bytes] = field(default_factory=dict)  # by format


@contextmanager
def plot(width: float = _WIDEST, height: float = 3.8, pdf: bool = False) -> Iterator[Plot]:
    """Draw on `.axes` inside the block; afterwards `.uri` holds the picture."""
    import matplotlib as mpl  # slow to import, and a printed list has no plot
    from matplotlib.figure import Figure

    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from"
        )  # a browser draws the text in its own fonts
        figure = Figure(figsize=(min(width, _WIDEST), height * min(1, _WIDEST / width)), layout="constrained")
        drawing = Plot(figure.subplots())
        yield drawing
        _wrap_legend(figure)
        for kind, date in [("svg", "Date"), *[("pdf", "CreationDate")] * pdf]:
            file = io.BytesIO()
            figure.savefig(file, format=kind, dpi=150, metadata={date: None, "Creator": None})
            drawing.files[kind] = file.getvalue()
    drawing.uri = "data:image/svg+xml;base64," + base64.b64encode(drawing.files["svg"]).decode()


def _wrap_legend(figure: "Figure") -> None:
    """Move the legend above the plot, in as many columns as fit."""
    legend = next(filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]), None)
    if legend is None:
        return
    handles: Any = legend.legend_handles
    labels = [text.get_text() for text in legend.get_texts()]
    for columns in range(min(len(labels), 5), 0, -1):
        legend.remove()
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=columns, **_TIGHT)
        if legend.get_window_extent().width < figure.bbox.width:
            break
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi - 0.3)


def name_classes(axis: "Axis", names: Sequence[str]) -> None:
    """Label an axis with the classes or, where there are many, with some of their numbers."""
    if len(names) > MOST_NAMED:
        axis.get_major_locator().set_params(integer=True, nbins=6)  # type: ignore[call-arg]
        return
    labels = [name if len(name) <= 20 else f"{name[:19]}…" for name in names]
    crowded = axis.axis_name == "x" and max(map(len, labels)) * len(labels) > 36  # type: ignore[attr-defined]
    slant: Any = {
        "rotation": 90 if len(names) > 15 else 45,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    axis.set_ticks(range(len(names)), labels, size=min(11, 220 / len(names)), **slant if crowded else {})


def render(template: str | Path, **values: Any) -> str:
    """Fill a file of `templates/`, or the one at a path elsewhere. Pages extend `page.html`."""
    if isinstance(template, Path):
        return _TEMPLATES.from_string(template.read_text(encoding="utf-8")).render(values)
    return _TEMPLATES.get_template(template).render(values)
