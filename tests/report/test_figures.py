import numpy as np
import pytest

from hcf_spark.errors import InputError, SettingsError
from hcf_spark.report.figures import CHARTS, draw_figure
from hcf_spark.report.style import draw_chart
from report import fakes

ROWS = fakes.make_effects(200)
RUN = fakes.make_run(ROWS)
SAMPLE = fakes.make_report_data(ROWS).sample


def draw_artists(name, sample=SAMPLE):
    axes = draw_chart(CHARTS[name].build(sample, RUN.summary)).axes[0]
    return {artist.get_label(): artist for artist in [*axes.lines, *axes.collections]}


def test_densities_hold_the_weighted_mass_and_mean():
    weighted = SAMPLE.assign(weight=np.where(SAMPLE.theta > 0, 5.0, 1.0))
    for label, column in [("Adjusted", "theta"), ("Naive", "naive_theta")]:
        grid, density = draw_artists("densities", weighted)[label].get_data()
        assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)
        mean = np.average(weighted[column], weights=weighted.weight)
        assert np.trapezoid(grid * density, grid) == pytest.approx(mean, abs=0.005)


@pytest.mark.parametrize(("name", "x"), [("naive_vs_adjusted", "naive_theta"), ("funnel", "se")])
def test_the_flagged_are_marked_at_their_estimates(name, x):
    np.testing.assert_allclose(
        draw_artists(name)["Flagged"].get_offsets(), SAMPLE[SAMPLE.flagged][[x, "theta"]]
    )


def test_intervals_keep_rare_flags_when_thinned():
    sample = fakes.make_report_data(fakes.make_effects(3000, biased=0.005)).sample
    artists = draw_artists("intervals", sample)
    assert len(artists["Flagged, with 95% interval"].get_offsets()) == sample.flagged.sum() > 0
    assert len(artists["Not flagged, with 95% interval"].get_offsets()) <= 250


def test_an_outlying_naive_gap_does_not_flatten_the_intervals():
    sample = SAMPLE.assign(naive_theta=SAMPLE.naive_theta.mask(SAMPLE.index == 5, 500))
    off_scale = draw_artists("intervals", sample)["Naive gap, off the scale"]
    assert len(off_scale.get_offsets()) == 1
    assert off_scale.axes.get_ylim()[1] < 3


@pytest.mark.parametrize("name", CHARTS)
def test_a_single_evaluator_can_be_drawn_for_a_notebook(name):
    assert draw_chart(CHARTS[name].build(SAMPLE[:1], RUN.summary))._repr_png_().startswith(b"\x89PNG")


def test_an_unknown_name_or_an_empty_run_raises():
    with pytest.raises(SettingsError, match="densities, naive_vs_adjusted, intervals, funnel"):
        draw_figure("pie", RUN, None)
    with pytest.raises(InputError, match="nothing to draw"):
        draw_figure("funnel", fakes.make_run(ROWS, theta=None), None)


def test_a_figure_of_one_trait_has_only_its_rows():
    rows = ROWS.assign(trait=["new", "home"] * 100)
    by_trait = dict(list(rows.groupby("trait")))
    run = fakes.make_run(rows, traits={name: fakes.make_run(own).summary for name, own in by_trait.items()})
    effects = fakes.make_tables(effects=rows)["effects"]
    flagged = draw_figure("funnel", run, effects, "home").axes[0].collections[-1]
    assert list(flagged.get_offsets()[:, 1]) == sorted(by_trait["home"].query("flagged").theta)
    with pytest.raises(SettingsError, match="no trait `old`: choose from home, new"):
        draw_figure("funnel", run, effects, "old")
