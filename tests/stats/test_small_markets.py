from dataclasses import replace

import numpy as np
import pytest

from hcf_spark.engine.interface import Partition
from hcf_spark.methods.calibrated.small_markets import SmallMarketGaps, adjust_small_markets, fit_shared_prior

SE = 0.2


def simulate_markets(biased_share, market_count=40, size=15):
    """Return gaps with a constant and two slopes per market, and the bias of -5 `SE` or 0 that each contains."""
    rng, count = np.random.default_rng(0), market_count * size
    market, bias = np.arange(count) // size, -5 * SE * (rng.random(count) < biased_share)
    design = np.column_stack([np.ones(count), rng.normal(0, 0.2, (count, 2))])
    raw = np.vecdot(design, rng.normal(size=(market_count, 3))[market]) + rng.normal(bias, SE)
    variance, ones = np.full(count, SE**2), np.ones(count)
    return SmallMarketGaps(raw, variance, variance, ones, np.arange(count), market, design, ones > 0), bias


def compute_thetas(gaps, shared=None):
    return adjust_small_markets(shared or fit_shared_prior(gaps), gaps, Partition(0, 1)).record.theta


def test_a_biased_minority_does_not_move_zero():
    gaps, bias = simulate_markets(0.2)
    assert np.mean(compute_thetas(gaps) - bias) == pytest.approx(0, abs=0.15 * SE)


def test_an_evaluator_who_is_no_peer_is_tested_and_moves_nobody():
    gaps, _ = simulate_markets(0)
    is_peer = gaps.global_index % 5 > 0
    gaps = replace(gaps, is_peer=is_peer)
    shifted = replace(gaps, raw=gaps.raw + SE * ~is_peer)
    np.testing.assert_allclose(compute_thetas(shifted) - compute_thetas(gaps), SE * ~is_peer, atol=0.01 * SE)


def test_theta_does_not_depend_on_the_other_markets_of_its_partition():
    gaps, _ = simulate_markets(0.2)
    shared = fit_shared_prior(gaps)
    halves = [compute_thetas(gaps.take(rows), shared) for rows in (slice(300), slice(300, None))]
    np.testing.assert_allclose(np.concatenate(halves), compute_thetas(gaps, shared), atol=0.02 * SE)
