"""The paper's Figures 2 to 4 and a funnel plot, from a sample of the tested evaluators sorted by `theta`."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from hcf_spark.engine.table import ResultTable
from hcf_spark.errors import InputError, SettingsError
from hcf_spark.monitoring.comparability import get_trait_columns
from hcf_spark.report import colors
from hcf_spark.report.charts import Axis, Chart, Layer, build_interval_layer, fit_axis
from hcf_spark.report.data import sample_tested
from hcf_spark.summary import Run, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_BARS = 250
_THETA_LABEL = "Adjusted estimate (theta)"
_MARKER_COLORS = {"o": colors.ADJUSTED, "D": colors.FLAGGED, "x": colors.NAIVE, "|": colors.NAIVE}


class ChartType(NamedTuple):
    title: str
    build: Callable[[pd.DataFrame, Summary], Chart]


def draw_figure(name: str, run: Run, effects: ResultTable, trait: str | None = None) -> "Figure":
    """Draw the chart `name` for one `trait`, or for all."""
    from hcf_spark.report.style import draw_chart  # imports Matplotlib, which the report does not need

    if name not in CHARTS:
        raise SettingsError(f"there is no figure `{name}`: choose from {', '.join(CHARTS)}")
    if trait is not None:
        if trait not in (traits := run.summary.traits or dict.fromkeys(get_trait_columns(run), run.summary)):
            raise SettingsError(f"the run has no trait `{trait}`: choose from {', '.join(traits)}")
        run = replace(run, summary=traits[trait])
        effects = effects.filter("trait", [trait]) if len(traits) > 1 else effects
    if not run.summary.tested:
        raise InputError("no evaluator was tested alone, so there is nothing to draw: see `group_effects`")
    sample = sample_tested(effects, run)
    caveat = "Method paper: these flags are not calibrated. " if run.summary.method == "paper" else ""
    return draw_chart(CHARTS[name].build(sample, run.summary), caveat + describe_sample(sample, run.summary))


def describe_sample(sample: pd.DataFrame, summary: Summary) -> str:
    if len(sample) >= summary.tested:
        return ""
    note = f"Drawn from a random sample of {len(sample):,} of the {summary.tested:,} tested evaluators."
    if sample.weight.nunique() == 1:
        return note
    flagged = f"{sample.flagged.sum():,} of {summary.flagged:,}"
    return f"{note} It holds more than its share of the flagged: {flagged}."


def _build_densities(sample: pd.DataFrame, summary: Summary) -> Chart:
    low, high = np.nanquantile(sample[["naive_theta", "theta"]].to_numpy(), [0.001, 0.999])
    margin = 0.15 * (high - low) or 1.0
    x = Axis("Gap between treated and control ratings", min(low - margin, 0), max(high + margin, 0))
    grid, layers = np.linspace(x.start, x.end, 400), []
    curves = [("naive_theta", "Naive", colors.NAIVE, "--"), ("theta", "Adjusted", colors.ADJUSTED, "-")]
    for column, label, color, shape in curves:
        valid = sample.dropna(subset=column)
        density = _estimate_density(valid[column].to_numpy(), valid.weight.to_numpy(), grid)
        layers.append(Layer("area", np.pad(grid, 1, "edge"), np.pad(density, 1), color, opacity=0.16))
        layers.append(Layer(shape, grid, density, color, label, 2.2))
    y = Axis("Density of evaluators", 0, 1.05 * max(layer.y.max() for layer in layers), ticks={})
    caption = (
        "Each curve is the spread of the estimates over evaluators. What differs between the two is the "
        "adjustment for item quality and taste."
    )
    return Chart([*layers, Layer("-", [0, 0], [0, y.end], colors.INK)], x, y, caption)


def _estimate_density(values: np.ndarray, weights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return a Gaussian kernel density estimate, with Silverman's outlier-robust bandwidth."""
    if not len(values):
        return np.zeros_like(grid)
    quartiles = np.quantile(values, [0.25, 0.75], weights=weights, method="inverted_cdf")
    spread = min(values.std(), np.ptp(quartiles) / 1.34)
    width = max(0.9 * spread * len(values) ** -0.2, 2 * (grid[1] - grid[0]))
    kernels = np.exp(-0.5 * ((grid[:, None] - values) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    return np.average(kernels, axis=1, weights=weights)


def _build_naive_vs_adjusted(sample: pd.DataFrame, summary: Summary) -> Chart:
    valid = sample.dropna(subset="naive_theta").assign(x=sample.naive_theta, y=sample.theta)
    naive_flagged = valid.naive_q_value <= summary.fdr
    x, y = fit_axis("Naive gap", valid.x, 0), fit_axis(_THETA_LABEL, valid.y, 0)
    limits = np.array([x.start, x.end])
    layers = [
        Layer("-", [limits, [0, 0]], [[0, 0], [y.start, y.end]], colors.MUTED),
        _build_markers(valid, ~valid.flagged & ~naive_flagged, "o", "Neither"),
        _build_markers(valid, ~valid.flagged & naive_flagged, "x", "Accused by naive gap only"),
        _build_markers(valid, valid.flagged, "D", "Flagged"),
        Layer("--", limits, limits, colors.INK, "No adjustment"),
    ]
    if valid.x.nunique() > 2:
        coefficients = np.polyfit(valid.x, valid.y, 1, w=np.sqrt(valid.weight))
        layers.append(Layer("-", limits, np.polyval(coefficients, limits), colors.INK, "Fitted line"))
    caption = (
        "One mark per evaluator. The further from the dashed line, the more of the naive gap the adjustment "
        "explains. Crosses would be accused on their mean ratings, and are not flagged."
    )
    return Chart(layers, x, y, caption)


def _build_intervals(sample: pd.DataFrame, summary: Summary) -> Chart:
    quantiles = (sample.weight.cumsum() - sample.weight / 2) / sample.weight.sum()
    shown = _select_evenly_spaced(sample.assign(x=quantiles, y=sample.theta))
    low, high = min(shown.ci_low.min(), 0), max(shown.ci_high.max(), 0)
    # Naive gaps can be many times `theta`, so they are clipped to near the intervals' range.
    naive = shown.assign(y=shown.naive_theta.clip(low - (high - low) / 3, high + (high - low) / 3))
    layers = [
        _build_markers(naive, naive.y == naive.naive_theta, "x", "Naive gap"),
        _build_markers(naive, (naive.y - naive.naive_theta).abs() > 0, "|", "Naive gap, off the scale"),
    ]
    width = np.clip(160 / len(shown), 0.8, 2.5)
    for mask, marker, label in [(~shown.flagged, "o", "Not flagged"), (shown.flagged, "D", "Flagged")]:
        rows = shown[mask]
        layers.append(build_interval_layer(rows.x, rows.ci_low, rows.ci_high, _MARKER_COLORS[marker], width))
        layers.append(_build_markers(shown, mask, marker, f"{label}, with 95% interval"))
    count_note = f" ({len(shown):,} shown)" if len(shown) < summary.tested else ""
    ticks = {share: f"{share:.0%}" for share in np.linspace(0, 1, 6).tolist()}
    x = fit_axis(f"Evaluators, from lowest to highest theta{count_note}", 0, 1, ticks=ticks)
    layers.append(Layer("-", [x.start, x.end], [0, 0], colors.INK))
    caption = (
        "Each bar is the range of bias that an evaluator's ratings allow. Among the unbiased, one bar in "
        "twenty misses zero by chance; the flags allow for how many were tested."
    )
    return Chart(layers, x, fit_axis(_THETA_LABEL, low, high, naive.y), caption)


def _select_evenly_spaced(ranked: pd.DataFrame) -> pd.DataFrame:
    """Return `_MAX_BARS` evenly spaced rows, plus all flagged rows if they are few."""
    if len(ranked) <= _MAX_BARS:
        return ranked
    indices = ranked.x.searchsorted(np.linspace(0, ranked.x.iloc[-1], _MAX_BARS))
    mask = np.isin(np.arange(len(ranked)), indices)
    return ranked[mask | ranked.flagged] if ranked.flagged.sum() <= _MAX_BARS / 5 else ranked[mask]


def _build_funnel(sample: pd.DataFrame, summary: Summary) -> Chart:
    valid = sample.assign(x=sample.se, y=sample.theta)[sample.se > 0]
    errors = np.geomspace(valid.se.max() * 1.1, valid.se.min() / 1.1, 100)
    inner, outer = (summary.min_effect + NormalDist().inv_cdf(1 - tail) * errors for tail in (0.025, 0.001))
    outline = np.r_[errors, errors[::-1]], np.r_[inner, -inner[::-1]]
    layers = [
        Layer("area", *outline, colors.MUTED, "Chance: 95% inside", opacity=0.22),
        Layer("--", errors, outer, colors.INK, "Chance: 99.8% inside"),
        Layer("--", errors, -outer, colors.INK),
        _build_markers(valid, ~valid.flagged, "o", "Not flagged"),
        _build_markers(valid, valid.flagged, "D", "Flagged"),
        Layer("-", errors[[0, -1]], [0, 0], colors.INK),
    ]
    x = Axis("Standard error (more precise to the right)", errors[0], errors[-1], is_log=True)
    caption = (
        "Unbiased evaluators scatter inside the funnel, most widely on the left, where they have few "
        "ratings. A large estimate there is weak evidence."
    )
    return Chart(layers, x, fit_axis(_THETA_LABEL, valid.y, inner, -inner), caption)


def _build_markers(rows: pd.DataFrame, mask: pd.Series, marker: str, label: str) -> Layer:
    """Return a layer of `rows[mask]` at their `x` and `y`. More `rows` give smaller and fainter markers."""
    size, opacity = (np.interp(np.log10(len(rows) + 1), [2, 3.6], ends) for ends in ([5.5, 3], [0.9, 0.55]))
    rows, width = rows[mask], size if marker in "oD" else 1.2
    list_indices = list(rows.get("list_index", ()))
    return Layer(marker, rows.x, rows.y, _MARKER_COLORS[marker], label, width, opacity, list_indices)


CHARTS = {
    "densities": ChartType("How large the gaps are", _build_densities),
    "naive_vs_adjusted": ChartType("Who a naive comparison would accuse", _build_naive_vs_adjusted),
    "intervals": ChartType("How sure each estimate is", _build_intervals),
    "funnel": ChartType("Who stands out from chance", _build_funnel),
}
