import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from hcf_spark.methods.calibrated.dml import Gaps
from hcf_spark.methods.calibrated.meta_regression import adjust_gaps, fit_meta_regression

SHIFT = np.array([0.4, -0.3, 0.2, 0.0])
FEATURE_COV = np.eye(4)
SHARED = 0.25


def simulate_gaps(bias, seed=0, se=0.15):
    """Return raw gaps of shared gap + slopes × item shift + bias + noise."""
    rng, count = np.random.default_rng(seed), len(bias)
    estimated = rng.normal(size=(count, 4))
    estimated -= estimated.mean(0)
    slopes = estimated + 0.1 * rng.normal(size=estimated.shape)
    variance = (se * rng.uniform(0.6, 1.4, count)) ** 2
    return Gaps(
        raw=SHARED + slopes @ SHIFT + bias + np.sqrt(variance) * rng.normal(size=count),
        variance=variance,
        dof=np.full(count, 200.0),
        noise=np.ones(count),
        slopes=estimated,
        slope_cov=np.tile(0.01 * np.eye(4), (count, 1, 1)),
        factor_gap=np.sqrt(1 / 50 + 1 / 150) * rng.normal(size=(count, 4)),
        co_treated_gap=np.zeros((count, 4)),
        peer_gap=0.02 * rng.normal(size=count),
        n=np.full(count, 200),
        n_treated=np.full(count, 50),
        unit_variance=variance,
    )


def make_bias(share, count=2000, effect=-0.6):
    return effect * (np.arange(count) < share * count)


def fit_and_adjust(gaps, pair_level=False, reference=None):
    model = fit_meta_regression(gaps, FEATURE_COV, pair_level, reference)
    return model, adjust_gaps(gaps, pickle.loads(pickle.dumps(model)))


def compute_coverage(adjusted, bias):
    return np.mean(np.abs(adjusted.theta - bias) <= 1.96 * np.sqrt(adjusted.variance))


@pytest.mark.parametrize("share", [0, 0.1, 0.3])
def test_zero_is_the_unbiased_majority(share):
    bias = make_bias(share)
    model, adjusted = fit_and_adjust(simulate_gaps(bias))
    assert model.zero == "majority"
    assert abs(model.shared_gap - SHARED) < min(0.02, 3 * model.shared_gap_se)
    assert 0.935 < compute_coverage(adjusted, bias) < 0.97
    assert len(model.blocs) == (2 if share == 0.3 else 0)


@pytest.mark.parametrize("share", [0.45, 0.5, 0.55])
def test_two_even_blocs_leave_zero_undecided(share):
    model, _ = fit_and_adjust(simulate_gaps(make_bias(share)))
    assert model.zero == "undecided"
    assert model.blocs[0].share == pytest.approx(max(share, 1 - share), abs=0.04)
    assert abs(model.blocs[0].theta - model.blocs[1].theta) == pytest.approx(0.6, abs=0.04)


def test_without_a_bloc_zero_is_the_average_peer():
    bias = np.random.default_rng(1).normal(size=1000)
    model, adjusted = fit_and_adjust(simulate_gaps(bias))
    assert (model.zero, model.blocs) == ("average", ())
    assert abs(adjusted.theta.mean()) < 0.02
    assert compute_coverage(adjusted, bias) > 0.93


def test_a_hundred_evaluators_do_not_overfit_the_null_component():
    covered = []
    for seed in range(10):
        bias = np.random.default_rng(seed + 99).normal(size=100) * (np.arange(100) < 20)
        covered.append(compute_coverage(fit_and_adjust(simulate_gaps(bias, seed, se=0.03))[1], bias))
    assert np.mean(covered) > 0.935


def test_many_regressors_find_no_majority_when_all_are_biased():
    zeros = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        slopes, none = rng.normal(size=(60, 20)), np.zeros((60, 20))
        gaps = simulate_gaps(np.zeros(60), seed, se=0.1)
        gaps = replace(gaps, raw=0.3 * slopes.sum(1) + rng.normal(size=60), slopes=slopes)
        gaps = replace(gaps, slope_cov=np.zeros((60, 20, 20)), factor_gap=none, co_treated_gap=none)
        zeros.append(fit_meta_regression(gaps, np.eye(20), False).zero)
    assert zeros.count("majority") <= 2


def test_residual_confounding_widens_the_intervals():
    gaps = simulate_gaps(0.12 * np.random.default_rng(1).normal(size=2000))
    _, adjusted = fit_and_adjust(gaps)
    p = 2 * stats.norm.sf(np.abs(adjusted.theta) / np.sqrt(adjusted.variance))
    assert compute_coverage(adjusted, 0) > 0.935
    assert (stats.false_discovery_control(p) <= 0.1).sum() <= 2


def test_a_pair_level_trait_keeps_its_shared_bias():
    gaps = simulate_gaps(np.zeros(500))
    model, adjusted = fit_and_adjust(gaps, pair_level=True)
    assert (model.zero, model.shared_gap) == ("same_items", None)
    assert adjusted.theta.mean() == pytest.approx(gaps.raw.mean(), abs=0.01)


def test_a_pair_level_adjustment_that_falls_short_is_extended():
    gaps = simulate_gaps(np.zeros(1000))
    rng = np.random.default_rng(1)
    liked = gaps.slopes * rng.uniform(0, 0.4, (1000, 1))  # treated items suit each evaluator's own taste
    unseen = (gaps.slopes * liked).sum(1)
    raw = 0.3 + unseen + np.sqrt(gaps.variance) * rng.normal(size=1000)
    _, adjusted = fit_and_adjust(replace(gaps, raw=raw, factor_gap=gaps.factor_gap + liked), pair_level=True)
    assert raw.mean() > 1
    assert adjusted.theta.mean() == pytest.approx(0.3, abs=0.08)
    assert compute_coverage(adjusted, 0.3) > 0.94


def simulate_countries(seed):
    """Return unbiased judges for whom step 4 adjusted half of the country shift, with sampling and slope error."""
    rng, gaps = np.random.default_rng(seed), simulate_gaps(np.zeros(2000), seed, se=0.1)
    seen_style = 0.2 * rng.normal(size=(40, 4))[rng.integers(40, size=2000)]
    factor_gap = gaps.factor_gap + seen_style
    taste_error = 0.3 * rng.normal(size=(2000, 4))
    slope_cov = np.tile(0.3**2 * np.eye(4), (2000, 1, 1))
    missed = np.vecdot(gaps.slopes + taste_error, seen_style) + np.vecdot(taste_error, factor_gap)
    return replace(
        gaps,
        raw=missed + np.sqrt(gaps.variance) * rng.normal(size=2000),
        variance=gaps.variance + 0.3**2 * np.square(factor_gap).sum(1),
        slope_cov=slope_cov,
        factor_gap=factor_gap,
        co_treated_gap=seen_style + 0.05 * rng.normal(size=(2000, 4)),
    )


@pytest.mark.parametrize("seed", range(3))
def test_co_treated_gaps_reduce_pair_level_error(seed):
    gaps = simulate_countries(seed)
    _, unpooled = fit_and_adjust(replace(gaps, co_treated_gap=0 * gaps.co_treated_gap), pair_level=True)
    _, pooled = fit_and_adjust(gaps, pair_level=True)
    assert pooled.theta.std() < 0.9 * unpooled.theta.std()
    assert min(compute_coverage(unpooled, 0), compute_coverage(pooled, 0)) > 0.935


def test_uninformative_co_treated_gaps_have_negligible_effect():
    gaps = simulate_countries(0)
    _, unpooled = fit_and_adjust(replace(gaps, co_treated_gap=0 * gaps.co_treated_gap), pair_level=True)
    _, shuffled = fit_and_adjust(replace(gaps, co_treated_gap=gaps.co_treated_gap[::-1]), pair_level=True)
    assert np.quantile(np.abs(shuffled.theta - unpooled.theta) / np.sqrt(unpooled.variance), 0.95) < 0.1


def test_a_gap_that_a_whole_cohort_shows_is_not_bias():
    bias, cohort_gap = make_bias(0.1), np.tile(np.random.default_rng(1).normal(size=40), 50)
    gaps = simulate_gaps(bias + cohort_gap)
    _, adjusted = fit_and_adjust(replace(gaps, peer_gap=gaps.peer_gap + cohort_gap))
    assert np.std(adjusted.theta - bias) < 0.18
    assert compute_coverage(adjusted, bias) > 0.935


@pytest.mark.parametrize("pair_level", [False, True])
def test_reference_evaluators_reveal_a_bias_that_all_others_share(pair_level):
    bias = make_bias(1)
    few, many = (
        fit_and_adjust(simulate_gaps(bias), pair_level, simulate_gaps(np.zeros(n), seed=5)) for n in (15, 200)
    )
    assert many[0].zero == "reference"
    assert many[1].theta.mean() == pytest.approx(-0.6, abs=0.04)
    assert compute_coverage(many[1], bias) > 0.93
    assert few[0].shared_gap_se > 2 * many[0].shared_gap_se


@pytest.mark.parametrize("count", [1, 2, 5, 20])
@pytest.mark.parametrize("pair_level", [False, True])
def test_few_evaluators_get_finite_wide_intervals(count, pair_level):
    gaps = simulate_gaps(np.zeros(count))
    _, adjusted = fit_and_adjust(gaps, pair_level)
    assert np.isfinite([adjusted.theta, adjusted.variance]).all()
    if pair_level:  # no shared gap is taken out, so few peers can cost nothing
        np.testing.assert_allclose(adjusted.theta, gaps.raw, atol=0.1)
        return
    _, among_many = fit_and_adjust(simulate_gaps(np.zeros(2000)))
    added = np.mean(adjusted.variance - gaps.variance)
    added_by_many = np.median(among_many.variance) - 0.15**2
    assert added > 0.15**2 / count + added_by_many / 2  # at least the error of the mean of so few
    assert compute_coverage(adjusted, 0) >= 0.9


@pytest.mark.parametrize("unit", [1e-3, 100])
def test_results_scale_with_the_ratings(unit):
    gaps = simulate_gaps(make_bias(0.25, 300))
    in_rating_units = {name: unit * getattr(gaps, name) for name in ("raw", "factor_gap", "peer_gap")}
    scaled = replace(gaps, variance=unit**2 * gaps.variance, noise=unit**2 * gaps.noise, **in_rating_units)
    adjusted = adjust_gaps(scaled, fit_meta_regression(scaled, unit**2 * FEATURE_COV, False))
    np.testing.assert_allclose(adjusted.theta / unit, fit_and_adjust(gaps)[1].theta, atol=1e-6)
    np.testing.assert_allclose(adjusted.variance / unit**2, fit_and_adjust(gaps)[1].variance, rtol=1e-5)


def test_low_noise_evaluators_do_not_deflate_tau_squared():
    """A ceiling effect reduces both noise and confounding for a third of the evaluators."""
    rng, count, tau = np.random.default_rng(0), 20_000, 0.12
    noise = np.where(np.arange(count) % 3 == 0, 0.1, 1.0)
    gaps = simulate_gaps(np.zeros(count))
    variance = gaps.variance * noise
    raw = SHARED + gaps.slopes @ SHIFT + rng.normal(0, np.sqrt(variance + tau**2 * noise))
    model, _ = fit_and_adjust(
        replace(gaps, raw=raw, variance=variance, noise=noise, slope_cov=0 * gaps.slope_cov)
    )
    assert np.sqrt(model.tau_squared) == pytest.approx(tau, rel=0.15)


def simulate_rare_event_gaps(seed, count=1000):
    """Return the gaps of unbiased evaluators who record a few events in 50 treated and 150 control ratings."""
    rng, gaps = np.random.default_rng(seed), simulate_gaps(np.zeros(count), seed)
    sizes = np.array([[50], [150]])
    rates = rng.binomial(sizes, 0.01, (2, count)) / sizes
    squares, unit_variance = sizes * rates * (1 - rates), np.full(count, 1 / 50 + 1 / 150)
    noise = (squares.sum(0) + 8 * 0.01) / (198 + 8)
    variance = np.maximum((squares / sizes**2).sum(0), noise * unit_variance)
    gaps = replace(gaps, raw=rates[0] - rates[1], variance=variance, noise=noise, unit_variance=unit_variance)
    return replace(gaps, slope_cov=0 * gaps.slope_cov)


@pytest.mark.parametrize("has_reference", [False, True])
def test_theta_is_unbiased_for_rare_events(has_reference):
    gaps = simulate_rare_event_gaps(0, 4000)
    model, adjusted = fit_and_adjust(
        gaps, reference=simulate_rare_event_gaps(1, 4000) if has_reference else None
    )
    assert abs(model.shared_gap) < 3 * model.shared_gap_se
    assert abs(adjusted.theta.mean()) < 0.06 * gaps.raw.std()


def test_confounding_that_few_peers_cannot_fit_is_not_flagged():
    """Twenty unbiased evaluators have 14 slopes, which miss most of the confounding's variance."""
    flag_counts = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        slopes, zeros = rng.normal(size=(20, 14)), np.zeros((20, 14))
        slopes[:, 3:] *= 0.1
        raw = 0.05 * slopes.sum(1) + rng.normal(0, 0.55, 20)
        gaps = replace(simulate_gaps(np.zeros(20), seed, se=0.1), raw=raw, slopes=slopes)
        gaps = replace(gaps, slope_cov=np.zeros((20, 14, 14)), factor_gap=zeros, co_treated_gap=zeros)
        adjusted = adjust_gaps(gaps, fit_meta_regression(gaps, np.eye(14), False))
        p = 2 * stats.t.sf(np.abs(adjusted.theta) / np.sqrt(adjusted.variance), adjusted.dof)
        flag_counts.append(np.sum(stats.false_discovery_control(p) <= 0.1))
    assert np.count_nonzero(flag_counts) <= 2


def test_own_group_taste_that_shrinkage_removed_from_the_slopes_is_not_bias():
    rng, gaps = np.random.default_rng(0), simulate_gaps(np.zeros(2000), se=0.1)
    country_gap = 0.3 * rng.normal(size=(40, 4))[rng.integers(40, size=2000)]
    # The true slopes lean toward the country's factor gap by 2 × `country_gap`, of which step 4 kept half.
    gaps = replace(
        gaps,
        raw=np.square(country_gap).sum(1) + np.sqrt(gaps.variance) * rng.normal(size=2000),
        slopes=gaps.slopes + country_gap,
        factor_gap=gaps.factor_gap + country_gap,
        co_treated_gap=country_gap,
    )
    assert abs(fit_and_adjust(gaps, pair_level=True)[1].theta.mean()) < 0.1 * gaps.raw.mean()
