"""The look that all charts share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from gemmladder.report.tables import title
from gemmladder.report.view import View
from gemmladder.results.records import KernelInfo

SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 5,
    "savefig.dpi": 160,
    "svg.fonttype": "none",
    "svg.hashsalt": "gemmladder",
    "text.parse_math": False,  # a `$` in a kernel's name stays a `$`
}
# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers serve in greyscale.
COLOURS = ("#999999", "#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#0072B2", "#D55E00", "#6B5B00")
MARKERS = "PovD^s<>"
INK, FAINT, ALARM = "#222222", "#666666", "#B2182B"


def colour(kernel: KernelInfo) -> str:
    """A level keeps its colour in every chart."""
    return COLOURS[(kernel.level or 0) % len(COLOURS)]


def marker(kernel: KernelInfo) -> str:
    return MARKERS[(kernel.level or 0) % len(MARKERS)]


def new_figure(view: View, panels: int, key: str, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    """A titled figure, two panels to a row, whose footer says where its figures came from."""
    columns, rows = min(panels, 2), (panels + 1) // 2
    figure = Figure(figsize=(9 if panels > 1 else 6.6, 0.7 + height * rows), layout="constrained")
    figure.suptitle(title(view), fontweight="bold", fontsize=11)
    figure.supxlabel(f"{key}\n{view.conditions}", fontsize=7.5, color=FAINT, wrap=True)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]


def plain_numbers(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())
