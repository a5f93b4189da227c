"""The paper's Figures 5 to 10, which are about its simulations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hcf_spark.report import colors, style
from hcf_spark.simulate.labour import Labour, Latent

OLS = "OLS"
_METHOD_STYLES: dict[str, dict[str, Any]] = {
    OLS: {"color": colors.NAIVE, "marker": "s"},
    "paper": {"color": colors.OTHER, "marker": "^"},
    "calibrated": {"color": colors.ADJUSTED, "marker": "o"},
}
_DEFAULT_STYLE: dict[str, Any] = {"color": colors.MUTED, "marker": "v"}
_TITLE_STYLE = {"fontsize": 10, "color": colors.INK, "loc": "left"}
_PLANE = ("Dimension 1", "Dimension 2")


def sort_methods(methods: Iterable[str]) -> list[str]:
    """Return OLS first, then `paper` and its variants, then the default."""
    return sorted(set(methods), key=lambda method: (method == "calibrated", method))


def draw_latent_spaces(design: Labour) -> Figure:
    """Draw Figures 5 and 9: applicants by trait and employers by bias, in the first two dimensions."""
    latent, figure = design.latent(), style.create_figure(9, 4.2)
    applicants, employers = figure.subplots(1, 2)
    _plot_applicants(applicants, latent, design.separate_clusters)
    colormap = {"cmap": "PuOr", "norm": CenteredNorm(), "edgecolors": colors.MUTED}
    scatter = employers.scatter(*latent.preferences[:, :2].T, c=latent.theta, **colormap)
    bar = figure.colorbar(scatter, ax=employers)
    bar.set_label("True bias, before rescaling", fontsize=9)
    bar.ax.tick_params(labelsize=9)
    for axes, title in [(applicants, "Applicants' characteristics"), (employers, "Employers' preferences")]:
        axes.set_title(title, **_TITLE_STYLE)
        axes.locator_params(nbins=6)
        style.format_axes(axes, *_PLANE)
    style.add_legend(figure, columns=4)
    return figure


def _plot_applicants(axes: Axes, latent: Latent, show_centers: bool) -> None:
    palette = np.array([colors.ADJUSTED, colors.NAIVE])
    indices = np.random.default_rng(0).permutation(len(latent.treated))[:3000]  # neither group on top
    points = latent.characteristics[:, :2]
    x, y = points[indices].T
    axes.scatter(x, y, s=5, c=palette[latent.treated[indices]], alpha=0.5, linewidths=0)
    means = np.array([points[latent.treated == value].mean(axis=0) for value in (0, 1)])
    centers = np.split((latent.centres[:, :2] if show_centers else means).T, 2, axis=1)
    kind = "cluster centres" if show_centers else "mean"
    for group, color, marker, (x, y) in zip(["Control", "Treated"], palette, "oD", centers, strict=True):
        axes.scatter(x, y, s=40, c=color, marker=marker, edgecolors=colors.INK, label=f"{group}, and {kind}")
    if not show_centers:
        arrow = {"arrowstyle": "-|>", "color": colors.INK, "linewidth": 2, "shrinkA": 5, "shrinkB": 5}
        axes.annotate("", means[1], means[0], arrowprops=arrow)


def draw_estimates_against_truth(designs: dict[str, pd.DataFrame]) -> Figure:
    """Draw Figures 6, 7 and 10: a row of panels per design and a column per method, for the first seed."""
    methods = sort_methods([OLS, *pd.concat(designs.values()).method])
    figure = style.create_figure(2.8 * len(methods), 2.8 * len(designs))
    panels = figure.subplots(len(designs), len(methods), sharex=True, sharey=True, squeeze=False)
    for row, (title, estimates) in zip(panels, designs.items(), strict=True):
        first = estimates[estimates.seed == estimates.seed.min()]
        naive = first.drop_duplicates("evaluator").assign(theta=lambda rows: rows.naive_theta)
        for axes, method in zip(row, methods, strict=True):
            _plot_against_truth(axes, naive if method == OLS else first[first.method == method], method)
            axes.set_title(f"{method}, {title}", **_TITLE_STYLE)
    return figure


def _plot_against_truth(axes: Axes, rows: pd.DataFrame, method: str) -> None:
    axes.scatter(
        rows.true_theta, rows.theta, s=14, alpha=0.8, lw=0, **_METHOD_STYLES.get(method, _DEFAULT_STYLE)
    )
    axes.axline((0, 0), slope=1, color=colors.INK, linestyle="--", linewidth=0.9)
    note = f"RMSE {np.sqrt(((rows.theta - rows.true_theta) ** 2).mean()):.4f}" if len(rows) else "not run"
    axes.text(0.04, 0.96, note, transform=axes.transAxes, va="top", fontsize=9, color=colors.INK)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    style.format_axes(axes, "True theta", "Estimate")
    axes.label_outer()


def draw_accuracy_by_shift(scores: pd.DataFrame) -> Figure:
    """Draw Figure 8, with coverage added: means over seeds, for the scores that have a `shift`."""
    measures = {
        "correlation": "Correlation with the truth",
        "rmse": "RMSE",
        "coverage": "Coverage of 95% intervals",
    }
    means = scores.groupby(["method", "shift"])[list(measures)].mean()
    figure = style.create_figure(9, 3.2)
    panels = figure.subplots(1, len(measures))
    for axes, (measure, label) in zip(panels, measures.items(), strict=True):
        for method in sort_methods(means.index.unique("method")):
            name = method if axes is panels[0] else None
            axes.plot(means.loc[method, measure], label=name, **_METHOD_STYLES.get(method, _DEFAULT_STYLE))
        axes.set_xticks(means.index.unique("shift"))
        style.format_axes(axes, "Shift δ", label)
    panels[1].set_ylim(bottom=0)
    panels[2].set_ylim(0, 1.03)
    panels[2].axhline(0.95, color=colors.INK, linestyle=":", linewidth=0.9)
    style.add_legend(figure, columns=4)
    return figure
