"""A chart as layers on two axes, and its rendering as SVG. `style.draw_chart` renders it with Matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hcf_spark.report.templating import render_template

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 466, 8, 268
# By Matplotlib's marker name: the SVG path drawn at each point, and its line cap. PDF export drops a stroke
# of length zero.
MARKERS = {
    "o": ("h.1", "round"),
    "D": ("l.1 .1", "square"),
    "x": ("m-2-2l4 4m0-4l-4 4", "butt"),
    "|": ("m0-3v6", "butt"),
}


class Layer(NamedTuple):
    shape: str  # a key of `MARKERS`; "-" or "--" for lines, one per row of `x` and `y`; or "area"
    x: Any
    y: Any
    color: str
    label: str = ""
    width: float = 1.0  # of the stroke in pixels, which is the diameter of the markers "o" and "D"
    opacity: float = 1.0
    list_indices: Sequence[int] = ()  # for each marker, its evaluator's index in the report's list


@dataclass(frozen=True)
class Axis:
    label: str
    start: float
    end: float
    ticks: dict[float, str] | None = None  # by default, round numbers
    is_log: bool = False

    def to_pixels(self, values: ArrayLike, first_pixel: int, last_pixel: int) -> np.ndarray:
        transform = np.log if self.is_log else np.positive
        start, end = transform([self.start, self.end])
        fraction = (transform(np.asarray(values, float)) - start) / (end - start)
        return first_pixel + fraction * (last_pixel - first_pixel)

    def choose_ticks(self) -> dict[float, str]:
        """Return tick labels by value."""
        if self.ticks is not None:
            return self.ticks
        low, high = sorted([self.start, self.end])
        if self.is_log and high > 5 * low:
            powers = 10 ** np.arange(np.floor(np.log10(low)), np.log10(high))
            values = np.outer(powers, (1, 2, 5) if high < 300 * low else (1,)).ravel()
            return {value: f"{value:g}" for value in values if low <= value <= high}
        min_step = (high - low) / 7
        power = int(np.floor(np.log10(min_step)))
        step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= min_step)
        decimals = max(-int(np.floor(np.log10(step) + 1e-9)), 0)
        values = step * np.arange(np.ceil(low / step), high / step)
        return {value: f"{value:z,.{decimals}f}" for value in values}


@dataclass(frozen=True)
class Chart:
    layers: list[Layer]  # back to front
    x: Axis
    y: Axis
    caption: str

    @property
    def visible_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if np.size(layer.x)]

    def render_svg(self) -> str:
        """Return a `<figure>` element with the legend, the SVG and the caption."""
        ticks = [
            dict(zip(axis.to_pixels(list(labels), *pixels).round().astype(int), labels.values(), strict=True))
            for axis, pixels in [(self.x, (_LEFT, _RIGHT)), (self.y, (_BOTTOM, _TOP))]
            for labels in [axis.choose_ticks()]
        ]
        paths = [(layer, self._format_path(layer)) for layer in self.visible_layers]
        frame = _LEFT, _RIGHT, _TOP, _BOTTOM
        return render_template(
            "chart.html", chart=self, paths=paths, ticks=ticks, frame=frame, markers=MARKERS
        )

    def _format_path(self, layer: Layer) -> str:
        x, y = self.x.to_pixels(layer.x, _LEFT, _RIGHT), self.y.to_pixels(layer.y, _BOTTOM, _TOP)
        if layer.shape in MARKERS:
            return "".join(map(("M{:.0f} {:.0f}" + MARKERS[layer.shape][0]).format, x.tolist(), y.tolist()))
        lines = zip(np.atleast_2d(x).tolist(), np.atleast_2d(y).tolist(), strict=True)
        return "".join("M" + " ".join(map("{:.1f} {:.1f}".format, *line)) for line in lines)


def fit_axis(label: str, *values: ArrayLike, ticks: dict[float, str] | None = None) -> Axis:
    """Return a linear axis that spans `values` with a 5% margin."""
    joined = np.concatenate([np.ravel(each) for each in values])
    low, high = np.nanmin(joined), np.nanmax(joined)
    margin = 0.05 * (high - low) or 1.0
    return Axis(label, low - margin, high + margin, ticks)


def build_interval_layer(x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str, width: float) -> Layer:
    return Layer("-", np.column_stack([x, x]), np.column_stack([low, high]), color, "", width, 0.5)
