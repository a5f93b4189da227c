"""Matplotlib figures: their shared style, and the renderer of a `Chart`."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from hcf_spark.report.charts import MARKERS, Chart
from hcf_spark.report.colors import GRID, INK, MUTED

_FONT_SIZE = 9
_POINTS_PER_PIXEL = 0.75


class NotebookFigure(Figure):
    """A figure that a notebook can display without pyplot."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def create_figure(width: float = 5.0, height: float = 3.9) -> Figure:
    return NotebookFigure(figsize=(width, height), layout="constrained")


def draw_chart(chart: Chart, note: str = "") -> Figure:
    """Render `chart` with Matplotlib, with `note` below it."""
    figure = create_figure()
    axes = figure.add_subplot()
    for layer in chart.visible_layers:
        x, y, width = np.transpose(layer.x), np.transpose(layer.y), layer.width * _POINTS_PER_PIXEL
        options: dict[str, Any] = {
            "color": layer.color,
            "alpha": layer.opacity,
            "label": layer.label or None,
            "zorder": 2,
        }
        if layer.shape == "area":
            axes.fill(x, y, linewidth=0, **options)
        elif layer.shape in MARKERS:
            size, linewidth = (width**2, 0) if layer.shape in "oD" else (12, width)
            axes.scatter(x, y, size, marker=layer.shape, linewidths=linewidth, **options)
        else:
            axes.plot(x, y, linestyle=layer.shape, linewidth=width, **options)
    for name, axis in {"x": chart.x, "y": chart.y}.items():
        axes.set(**{f"{name}scale": "log" if axis.is_log else "linear", f"{name}lim": (axis.start, axis.end)})
        ticks = axis.choose_ticks()
        getattr(axes, f"{name}axis").set_ticks(list(ticks), list(ticks.values()))
    axes.minorticks_off()
    format_axes(axes, chart.x.label, chart.y.label)
    add_legend(figure)
    if note:
        figure.supxlabel(note, fontsize=7.5, color=INK, wrap=True)
    return figure


def format_axes(axes: Axes, xlabel: str, ylabel: str) -> None:
    """Label the axes, and mute the spines, ticks and grid."""
    axes.set_xlabel(xlabel, fontsize=_FONT_SIZE + 0.5, color=INK)
    axes.set_ylabel(ylabel, fontsize=_FONT_SIZE + 0.5, color=INK)
    axes.tick_params(which="both", labelsize=_FONT_SIZE, length=0, labelcolor=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.grid(color=GRID, linewidth=0.6)
    axes.set_axisbelow(True)


def add_legend(figure: Figure, columns: int = 2) -> None:
    """Add a legend above the axes, where it covers no data."""
    legend = figure.legend(
        loc="outside upper left",
        ncols=columns,
        frameon=False,
        fontsize=_FONT_SIZE,
        labelcolor=INK,
        handletextpad=0.5,
        columnspacing=1.2,
    )
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):  # a fixed size and opacity, whatever the data's markers have
            handle.set(sizes=[26], alpha=1)
