"""One evaluator's two charts."""

from datetime import datetime

import numpy as np

from hcf_spark.report import colors
from hcf_spark.report.charts import Chart, Layer, build_interval_layer, fit_axis

_MAX_MARKERS = 300  # treated and control each
_MAX_JITTERED_VALUES = 12
_MAX_DATE_TICKS = 4
_PERIOD_DAYS = {"week": 7, "month": 30.4, "quarter": 91.3, "year": 365.2}


def plot_ratings(ratings: np.ndarray, kinds: dict[bool, str]) -> str:
    """Plot `rating` against `expected`, with a line at the mean residual of each of `kinds`."""
    if not len(ratings := ratings[~np.isnan(ratings["expected"])]):
        return ""
    given, expected, treated = ratings["rating"], ratings["expected"], ratings["treated"]
    steps, rng = np.diff(np.unique(given)), np.random.default_rng(0)
    jitter = 0.16 * steps.min() if 0 < len(steps) < _MAX_JITTERED_VALUES else 0.0
    jittered = given + rng.uniform(-jitter, jitter, len(given))
    limits, layers = np.array([expected.min(), expected.max()]), []
    for value, marker, color in [(False, "o", colors.MUTED), (True, "D", colors.FLAGGED)]:
        if len(indices := np.flatnonzero(treated == value)):
            sample = rng.permutation(indices)[:_MAX_MARKERS]
            layers.append(Layer(marker, expected[sample], jittered[sample], color, kinds[value], 5.5, 0.75))
            layers.append(Layer("-", limits, limits + (given - expected)[indices].mean(), color, width=2))
    layers.append(Layer("--", limits, limits, colors.INK, "As expected"))
    caption = (
        "Each mark is a rating. The solid lines show how far each kind lies from the expected on average."
    )
    if jitter:
        caption += " Marks are moved a little up or down, so that equal ratings can be told apart."
    if max(treated.sum(), (~treated).sum()) > _MAX_MARKERS:
        caption += f" At most {_MAX_MARKERS} of each kind are drawn, chosen at random."
    y = fit_axis("Rating given", *(layer.y for layer in layers))
    return Chart(layers, fit_axis("Rating expected without bias", limits), y, caption).render_svg()


def plot_periods(periods: np.ndarray, period: str | None, changed_at: datetime | None) -> str:
    """Plot `theta` and its 95% interval at the midpoint of each `period`. `periods` is sorted by date."""
    if not len(periods := periods[~np.isnan(periods["theta"] + periods["se"])]):
        return ""
    theta, half_width, starts = periods["theta"], 1.96 * periods["se"], periods["period"].astype(int)
    day_count = _PERIOD_DAYS.get(period or "", 0)
    change_days = [np.datetime64(changed_at.date()).astype(int)] if changed_at else []
    ticks: dict[float, str] = {}
    for start, date in zip(starts, periods["period"], strict=True):
        if not ticks or start - max(ticks) >= (np.ptp(starts) + day_count) / _MAX_DATE_TICKS:
            ticks[start] = str(date)
    x = fit_axis("Date", starts, starts + day_count, change_days, ticks=ticks)
    y = fit_axis("Bias, in rating units", theta - half_width, theta + half_width, 0)
    midpoints = starts + day_count / 2
    layers = [
        Layer("-", [x.start, x.end], [0, 0], colors.INK),
        build_interval_layer(midpoints, theta - half_width, theta + half_width, colors.ADJUSTED, 1.5),
        Layer("o", midpoints, theta, colors.ADJUSTED, "Bias", 7),
        Layer("--", change_days * 2, [y.start, y.end], colors.FLAGGED, "Likeliest change", 1.5),
    ]
    caption = (
        "Each mark is at the middle of its period, with a 95% interval. A period needs both kinds of rating."
    )
    return Chart(layers, x, y, caption).render_svg()
