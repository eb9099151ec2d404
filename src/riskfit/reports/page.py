"""Self-contained HTML pages: escaped text, inline style, and plots as embedded images."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, RED, GREY = "#0072b2", "#e69f00", "#c4261d", "#7a828a"  # told apart with colour blindness too

_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a column name stays text
    "svg.fonttype": "none",
    "svg.hashsalt": "riskfit",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("riskfit.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass
class Plot:
    axes: Axes
    uri: str = ""  # for `<img src>`, once the `with` block has ended


@contextmanager
def plot(width: float = 7.5, height: float = 3.8) -> Iterator[Plot]:
    """Draw on `.axes` inside the block; afterwards `.uri` holds the picture."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        drawing = Plot(figure.subplots())
        yield drawing
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    drawing.uri = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    """Fill a file of `templates/`. Pages extend `page.html`."""
    return _TEMPLATES.get_template(template).render(values)
