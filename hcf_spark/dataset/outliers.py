"""Detection of evaluators who use another scale, use it in reverse, or rate at random.

Both statistics come from ratings demeaned by evaluator and trait value, so adding a bias changes neither.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hcf_spark.dataset.partitions import EvaluatorPartition, ItemPartition
from hcf_spark.dataset.statistics import MIN_RATING_COUNT
from hcf_spark.engine.interface import ShuffleOutput
from hcf_spark.stats.records import Record

ORDINARY, SCALE, REVERSED, NOISY = range(4)
_SLOPES = np.array([1, 0, -1])  # of ordinary, random and reversed evaluators, relative to the median
_MIN_Z = 3  # a one-sided false-positive rate of 0.13%
_SPREAD_QUANTILE = 0.8  # of the absolute deviations, so each test rejects at most a fifth of the evaluators
# Doubling the scale multiplies the variance by 4, and mapping 1-5 to 0-1 divides it by 16.
_MAX_VARIANCE_RATIO, _MIN_VARIANCE_RATIO = 3, 1 / 9
_MIN_UNEXPLAINED_SHARE = 1 / 4  # (1 − 1/k)² for a noiseless evaluator who multiplies the scale by k = 2
_MIN_OFFSET = 1.5  # in standard deviations; where ceiling raters are common, the ceiling is within about 1
ROUNDING_ERROR = 1e-7  # relative, of float32


class RaterVariances(Record):
    """Per rater."""

    variance: np.ndarray  # 0 for those who do not enter the consensus
    control_mean: np.ndarray


class Consensus(Record):
    """Per rating: statistics of the item's other raters."""

    count: np.ndarray
    mean: np.ndarray  # of their standardized ratings
    mean_variance: np.ndarray  # its sampling variance
    log_variance_sum: np.ndarray
    rating: np.ndarray  # their mean rating, without their treated-control gaps


class Scores(Record):
    """Per evaluator: two estimates, NaN if undefined, and their sampling variances."""

    log_variance: np.ndarray
    log_variance_error: np.ndarray
    peer_log_variance: np.ndarray  # the mean over the same items' other raters
    slope: (
        np.ndarray
    )  # of standardized ratings on the consensus: 1 is typical, 0 is random and -1 is reversed
    slope_error: np.ndarray
    unexplained_share: np.ndarray  # of the variance, after subtracting the other raters' mean rating
    offset: np.ndarray  # their mean control rating minus the other raters' mean rating
    n: np.ndarray


@dataclass(frozen=True)
class _Spread:
    """The median of an estimate over evaluators, and its variance between ordinary ones."""

    median: float
    variance: float

    def standardize(self, estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
        return (estimate - self.median) / np.sqrt(self.variance + error)


@dataclass(frozen=True)
class OutlierModel:
    log_variance: _Spread
    slope: _Spread
    counts: tuple[int, ...] = (1, 0, 0)  # of sampled evaluators with each of `_SLOPES`

    def classify(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """Return each evaluator's reason, and the larger of their two z-scores."""
        scale_z = self.log_variance.standardize(scores.log_variance, scores.log_variance_error)
        slope_z = self.slope.standardize(scores.slope, scores.slope_error)
        # A whole market may have its own scale, so the evaluator must also differ from their items' other raters.
        ratios = np.exp(
            [scores.log_variance - self.log_variance.median, scores.log_variance - scores.peer_log_variance]
        )
        is_wide = (scale_z > _MIN_Z) & (ratios.min(0) > _MAX_VARIANCE_RATIO)
        # Ratings also vary little at the scale's ceiling, and by chance if there are few.
        is_shifted = scores.offset**2 > _MIN_OFFSET**2 * np.exp(scores.peer_log_variance)
        is_narrow = (
            (scale_z < -_MIN_Z)
            & (ratios.max(0) < _MIN_VARIANCE_RATIO)
            & (scores.n >= MIN_RATING_COUNT)
            & is_shifted
        )
        # Where items differ only by taste, there is no consensus to disagree with.
        has_consensus = self.slope.standardize(np.zeros(()), scores.slope_error) < -1
        midpoint = self.slope.median / 2
        disagrees = has_consensus & (slope_z < -_MIN_Z) & (scores.slope < midpoint)
        reason = np.select(
            [disagrees & (scores.slope < -midpoint), disagrees, is_wide | is_narrow],
            [REVERSED, NOISY, SCALE],
            ORDINARY,
        )
        # Rating a wider or narrower range of items than their other raters changes both statistics too.
        reason[scores.unexplained_share < _MIN_UNEXPLAINED_SHARE] = ORDINARY
        return reason, np.fmax(np.abs(scale_z), -slope_z)

    def estimate_scale_error(self, scores: Scores, reason: np.ndarray) -> np.ndarray:
        """Return E[(k − 1)²], where an evaluator shows k times any difference between items that their peers show.

        An ordinary evaluator with few ratings may be an undetected outlier, with the posterior probability.
        """
        slopes = _SLOPES[:, None]
        z = self.slope.standardize(scores.slope + (1 - slopes) * self.slope.median, scores.slope_error)
        with np.errstate(divide="ignore"):
            posterior = special.softmax(np.log(self.counts)[:, None] - np.nan_to_num(z) ** 2 / 2, axis=0)
        sd_ratio = np.exp((scores.log_variance - scores.peer_log_variance) / 2)
        factor = np.select([reason == SCALE, reason == REVERSED], [sd_ratio, -sd_ratio], 0)
        # Step 5 regresses on the evaluator's own slopes, and misses only the share by which they are shrunk.
        shrinkage = np.nan_to_num(scores.slope_error / (scores.slope_error + self.slope.variance), nan=1)
        undetected = shrinkage**2 * np.sum(posterior * (slopes - 1) ** 2, axis=0)
        return np.where(reason == ORDINARY, undetected, (factor - 1) ** 2)


def fit_outlier_model(sample: Scores) -> OutlierModel:
    model = OutlierModel(
        _estimate_spread(sample.log_variance, sample.log_variance_error),
        _estimate_spread(sample.slope, sample.slope_error),
    )
    counts = np.bincount(model.classify(sample)[0], minlength=4).tolist()
    return replace(
        model, counts=(len(sample.n) + 1 - counts[NOISY] - counts[REVERSED], counts[NOISY], counts[REVERSED])
    )


def estimate_variances(ratings: EvaluatorPartition) -> np.ndarray:
    """Return each evaluator's variance within trait values; 0 if it is only rounding error."""
    variance = ratings.evaluators.sum(np.square(ratings.y, dtype=float)) / _count_dof(ratings)
    return variance * (variance > np.square(ROUNDING_ERROR * ratings.intercepts).sum(1))


def compute_consensus(ratings: ItemPartition, raters: RaterVariances) -> ShuffleOutput[Consensus]:
    is_used = raters.variance > 0
    variance = np.where(is_used, raters.variance, 1)
    standardized = ratings.y * (is_used / np.sqrt(variance))[ratings.rater]
    count, total, squares, log_variance_sum = (
        ratings.sum_other_peers(values).astype(np.float32)
        for values in (is_used[ratings.rater], standardized, standardized**2, np.log(variance)[ratings.rater])
    )
    mean = total / np.maximum(count, 1)
    mean_variance = (squares - mean * total) / np.maximum(count * (count - 1), 1)
    rating = ratings.sum_other_peers(
        (ratings.y + raters.control_mean[ratings.rater]) * is_used[ratings.rater]
    ) / np.maximum(count, 1)
    return ratings.send_to_evaluators(Consensus(count, mean, mean_variance, log_variance_sum, rating))


def score_evaluators(ratings: EvaluatorPartition, consensus: Consensus) -> Scores:
    evaluators, variance = ratings.evaluators, estimate_variances(ratings)
    variance[variance == 0] = np.nan
    standardized = ratings.y / np.sqrt(variance)[ratings.evaluator]
    weight = 1 - 1 / np.maximum(consensus.count, 1)  # `mean_variance` needs two raters
    mean = ratings.regression.residualize(consensus.mean)
    signal = weight * (mean**2 - consensus.mean_variance)  # unbiased for the squared true consensus
    residual = weight * standardized * mean - signal
    signal_sum, dof = evaluators.sum(signal), _count_dof(ratings)
    signal_sum[signal_sum <= 0] = np.nan
    # Each sampling variance is the larger of the one for normal ratings and the empirical one.
    slope_error = (
        np.maximum(evaluators.sum((weight * mean) ** 2), evaluators.sum(residual**2)) / signal_sum**2
    )
    kurtosis_error = evaluators.sum(np.square(standardized**2)) / dof**2 - 1 / np.maximum(
        evaluators.counts, 1
    )
    peer_count, has_peers = evaluators.sum(consensus.count), consensus.count > 0
    return Scores(
        np.log(variance),
        np.maximum(2 / dof, kurtosis_error),
        evaluators.sum(consensus.log_variance_sum) / np.where(peer_count > 0, peer_count, np.nan),
        1 + evaluators.sum(residual) / signal_sum,
        slope_error,
        evaluators.sum(ratings.regression.residualize(ratings.y - consensus.rating) ** 2) / dof / variance,
        ratings.intercepts[:, 0]
        - evaluators.sum(consensus.rating * has_peers) / np.maximum(evaluators.sum(has_peers), 1),
        evaluators.counts,
    )


def _count_dof(ratings: EvaluatorPartition) -> np.ndarray:
    return np.maximum(ratings.evaluators.counts - 1 - ratings.regression.varies.sum(1), 1)


def _estimate_spread(estimate: np.ndarray, error: np.ndarray) -> _Spread:
    """Return the least variance at which the z-scores' `_SPREAD_QUANTILE` is at most the normal distribution's."""
    is_defined = ~np.isnan(estimate)
    if not is_defined.any():
        return _Spread(np.nan, np.nan)
    median = np.median(estimate[is_defined])
    excess = (estimate - median) ** 2 / special.chdtri(1, 1 - _SPREAD_QUANTILE) - error
    return _Spread(float(median), max(float(np.quantile(excess[is_defined], _SPREAD_QUANTILE)), 0))
