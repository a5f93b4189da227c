"""Step 5 for markets that are too small or too many for a meta-regression each.

Each market has its own constant and slopes. All share the slopes' prior and the residuals' mixture, which is that of
a large market. Theta is the evaluator's leave-one-out residual.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from hcf_spark.engine.interface import Partition, ShuffleOutput
from hcf_spark.methods.calibrated.meta_regression import NARROW_CONFOUNDING_SHARE
from hcf_spark.stats.empirical_null import (
    Observations,
    ResidualModel,
    fit_mixture_regression,
    initialize_residual_model,
)
from hcf_spark.stats.ragged import Groups, matvec
from hcf_spark.stats.records import Record
from hcf_spark.stats.ridge import Moments, Prior, compute_moments, fit_prior, initialize_prior

MIN_PEER_COUNT = 6
# The prediction variance takes the priors and the choice of null rows as known. Calibrated on `cohorts`.
_PREDICTION_INFLATION = 2
_EM_STEPS = 3  # of the coefficients' prior, per update of the weights


class SmallMarketGaps(Observations):
    global_index: np.ndarray  # of the row in its partition's `Gaps`
    market: np.ndarray
    design: np.ndarray
    is_peer: np.ndarray


class SmallMarketThetas(Record):
    global_index: np.ndarray
    theta: np.ndarray  # NaN with too few peers
    peer_variance: np.ndarray
    peer_count: np.ndarray
    market_size: np.ndarray


@dataclass(frozen=True)
class SharedPrior:
    coefficients: Prior
    residuals: ResidualModel
    tau_squared: float  # for the standard errors


def fit_shared_prior(sample: SmallMarketGaps) -> SharedPrior | None:
    """Fit the prior on a sample of whole markets. Return None if all are too small."""
    sample = sample.take(np.flatnonzero(sample.is_peer & (_count_peers(sample) >= MIN_PEER_COUNT)))
    if not len(sample.raw):
        return None
    markets = _group_by_market(sample)
    prior = initialize_prior(
        _compute_weighted_moments(markets, sample, sample.raw, 1 / sample.model_variance)
    )

    def refit_and_predict(target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal prior
        moments = _compute_weighted_moments(markets, sample, target, weight)
        prior = replace(fit_prior(moments, _EM_STEPS, prior), noise=1.0)  # the weights are precisions
        return _predict_leave_one_out(markets, sample, prior, target, weight)

    max_tau_squared = (
        np.median(sample.variance) + NARROW_CONFOUNDING_SHARE**2 * markets.demean(sample.raw).var()
    )
    fit = fit_mixture_regression(
        refit_and_predict, sample, initialize_residual_model(sample, max_tau_squared)
    )
    # The mixture attributes the tails of the confounding to bias, so standard errors use the median over all peers.
    excess = fit.residual**2 / special.chdtri(1, 0.5) - sample.variance - fit.prediction_variance
    return SharedPrior(prior, fit.model, max(float(np.median(excess)), fit.model.tau_squared))


def adjust_small_markets(
    shared: SharedPrior | None, peers: SmallMarketGaps, partition: Partition
) -> ShuffleOutput[SmallMarketThetas]:
    markets, count = _group_by_market(peers), _count_peers(peers)
    theta, peer_variance = np.full((2, len(count)), np.nan)
    if shared and len(rows := np.flatnonzero(count >= MIN_PEER_COUNT)):
        compared = peers.take(rows)
        predict = partial(_predict_leave_one_out, _group_by_market(compared), compared, shared.coefficients)
        fit = fit_mixture_regression(predict, compared, shared.residuals)
        theta[rows] = fit.residual
        peer_variance[rows] = _PREDICTION_INFLATION * fit.prediction_variance + shared.tau_squared
    thetas = SmallMarketThetas(peers.global_index, theta, peer_variance, count, markets.counts[markets.codes])
    return partition.shuffle(thetas, peers.global_index)


def _group_by_market(peers: SmallMarketGaps) -> Groups:
    codes, markets = pd.factorize(peers.market)
    return Groups(codes, len(markets))


def _count_peers(peers: SmallMarketGaps) -> np.ndarray:
    """Return the number of other peers in each evaluator's market."""
    markets = _group_by_market(peers)
    return markets.sum(peers.is_peer)[markets.codes] - peers.is_peer


def _compute_weighted_moments(
    markets: Groups, peers: SmallMarketGaps, target: np.ndarray, weight: np.ndarray
) -> Moments:
    return compute_moments(markets, peers.design * np.sqrt(weight)[:, None], target * np.sqrt(weight))


def _predict_leave_one_out(
    markets: Groups, peers: SmallMarketGaps, prior: Prior, target: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each evaluator's leave-one-out prediction and its variance."""
    weight = weight * peers.is_peer
    moments = _compute_weighted_moments(markets, peers, target, weight)
    penalty = np.pad(np.linalg.inv(prior.cov[1:, 1:]), (1, 0))
    cov = np.linalg.inv(moments.gram + penalty)  # the constant is unpenalized, so zero is not pooled
    fitted = np.vecdot(matvec(cov, moments.xy + penalty @ prior.mean)[markets.codes], peers.design)
    variance = np.empty(len(weight))
    for stack in markets.stacks(peers.design.shape[1]):
        design = stack.take(peers.design)
        stack.put(variance, np.vecdot(design @ cov[stack.members], design))
    variance /= np.maximum(1 - weight * variance, 1e-6)
    return fitted - variance * weight * (target - fitted), variance
