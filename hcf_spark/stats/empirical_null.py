"""A regression whose residuals follow a mixture, so that it describes the unbiased evaluators alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from hcf_spark.stats.mixture import (
    MAX_ITERATIONS,
    Histogram,
    Mixture,
    build_histogram,
    build_mixture_grid,
    fit_weights,
)
from hcf_spark.stats.records import Record
from hcf_spark.stats.regression import TOLERANCE, BayesianRegression, LinearFit

NULL_PSEUDOCOUNT_RATE = 0.1  # pseudocount per evaluator: small biases and none are weakly identified
MAX_NULL_PSEUDOCOUNT = 30  # so that the null cannot absorb a biased minority of a large table
_SELECTION_INFLATION = 4  # calibrated on the scorecard's `40-evaluators`
_MIN_INFORMATION_SHARE = 0.1  # of a row's complete-data information, which keeps its weight positive


# (target, weight) -> each row's leave-one-out prediction and its variance, by weighted least squares
Predictor = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Observations(Record):
    raw: np.ndarray
    variance: np.ndarray
    model_variance: np.ndarray  # replaces `variance` in weights, because it is uncorrelated with `raw`
    noise: np.ndarray  # the variance of a rating, relative to the median


@dataclass(frozen=True)
class ResidualModel:
    """The distribution of residuals. `tau_squared` is added to the variance of every component."""

    mixture: Mixture
    tau_squared: float
    max_tau_squared: float | None = None  # None holds `mixture` and `tau_squared` fixed


@dataclass(frozen=True)
class MixtureFit:
    model: ResidualModel
    residual: np.ndarray  # leave-one-out
    prediction_variance: np.ndarray
    target: np.ndarray  # with `weight`, the least-squares problem that approximates the mixture's likelihood
    weight: np.ndarray


@dataclass(frozen=True)
class NullComponent:
    """The meta-regression of the unbiased evaluators, whose mixture weight is `share`."""

    fit: LinearFit
    share: float
    tau_squared: float  # residual variance beyond the sampling variances
    residuals: Histogram  # leave-one-out
    data_weight: float  # 0 where the null pseudocount is uncapped, and near 1 where it is negligible


def initialize_residual_model(rows: Observations, max_tau_squared: float) -> ResidualModel:
    """Return a grid of biases from 2 standard errors to the largest deviation, with `tau_squared` at 0."""
    se, deviation = np.sqrt(np.median(rows.variance)), np.abs(rows.raw - np.median(rows.raw)).max()
    mixture = build_mixture_grid(2 * se, max(deviation, 4 * se), size=6, relative_sd=1 / 3)
    return ResidualModel(mixture, 0.0, max_tau_squared)


def fit_mixture_regression(
    predict: Predictor, rows: Observations, model: ResidualModel, start: float = 0.0
) -> MixtureFit:
    """Fit by expectation propagation, from the least-squares fit shifted by `start`.

    Each row is judged by its leave-one-out residual, and weighted by its observed information. Plain EM would
    interpolate a few rows, label them null, and trust them fully.
    """
    mixture, tau_squared, previous = model.mixture, model.tau_squared, np.array(np.inf)
    target, weight = rows.raw + start, 1 / (rows.model_variance + (model.max_tau_squared or tau_squared))
    for _ in range(MAX_ITERATIONS):
        fitted, prediction_variance = predict(target, weight)
        residual, total = rows.raw - fitted, rows.variance + prediction_variance + tau_squared
        state = np.stack([fitted, np.sqrt(total)])
        # Under a fixed model every row must converge, so that none depends on the rest of its partition.
        change = (state - previous) ** 2 / total
        if (change.max() if model.max_tau_squared is None else change.mean()) < TOLERANCE**2:
            break
        previous = state
        if model.max_tau_squared is not None:
            mixture, _ = fit_weights(mixture, build_histogram(residual, total), _compute_pseudocount(rows))
        null_probability, score, information = _differentiate_likelihood(mixture, residual, total)
        if model.max_tau_squared is not None:
            tau_squared = _estimate_tau_squared(
                residual, total - tau_squared, rows.noise, null_probability, model.max_tau_squared
            )
        # Rows are updated in parallel and interact through their leverage, so the step is 1 / (1 + leverage).
        step = 1 - weight * prediction_variance / (1 + 2 * weight * prediction_variance)
        update = (
            step * _compute_importance(rows, total) * information / (1 - prediction_variance * information)
        )
        weight = (1 - step) * weight + update
        target = target + update / weight * (fitted + score / information - target)
    return MixtureFit(ResidualModel(mixture, tau_squared), residual, prediction_variance, target, weight)


def fit_null_component(
    regression: BayesianRegression, rows: Observations, start: float, max_tau_squared: float
) -> NullComponent:
    """Fit one market's regression, and average its constant over the uncertainty of the mixture's weights."""

    def predict(target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return regression.predict_leave_one_out(regression.fit(target, weight), target, weight)

    result = fit_mixture_regression(predict, rows, initialize_residual_model(rows, max_tau_squared), start)
    fit, variance = regression.fit(result.target, result.weight), rows.variance + result.prediction_variance
    total, pseudocount = variance + result.model.tau_squared, _compute_pseudocount(rows)
    sample = build_histogram(result.residual, total, _compute_importance(rows, total))
    location, location_variance, share = _estimate_null_location(
        result.model.mixture, sample, pseudocount, np.sqrt(fit.cov[0, 0])
    )
    fit.coef[0] += location
    fit.cov[0, 0] = max(fit.cov[0, 0], location_variance)
    # The covariance takes the choice of null rows as known. A wrong choice moves the other rows' fitted values
    # by a sum of squares proportional to h (1 − h), for the leverage h = p / J.
    leverage = min(len(fit.coef) / len(total), 1)
    cov = fit.cov * (1 + _SELECTION_INFLATION * leverage * (1 - leverage))
    return NullComponent(
        LinearFit(fit.coef, cov, max(fit.dof - (1 - share) * len(total), 2)),
        share,
        result.model.tau_squared,
        build_histogram(result.residual - location, variance),
        1 - pseudocount / (NULL_PSEUDOCOUNT_RATE * len(total)),
    )


def _compute_pseudocount(rows: Observations) -> float:
    return min(NULL_PSEUDOCOUNT_RATE * len(rows.raw), MAX_NULL_PSEUDOCOUNT)


def _compute_importance(rows: Observations, total: np.ndarray) -> np.ndarray:
    """Return the factor that replaces `variance` by `model_variance` in the weight 1 / `total`."""
    return total / (total - rows.variance + rows.model_variance)


def _differentiate_likelihood(
    prior: Mixture, residual: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's null probability, score, and observed information (Louis's formula) for its location."""
    responsibility = prior.compute_responsibilities(residual, variance)
    precision = 1 / (variance + prior.variances[:, None])
    scores = (residual - prior.means[:, None]) * precision
    score, complete, squares = (
        np.einsum("kn,kn->n", responsibility, each) for each in (scores, precision, scores**2)
    )
    return (
        responsibility[0],
        score,
        np.maximum(complete - squares + score**2, _MIN_INFORMATION_SHARE * complete),
    )


def _estimate_tau_squared(
    residual: np.ndarray,
    variance: np.ndarray,
    noise: np.ndarray,
    null_probability: np.ndarray,
    max_tau_squared: float,
) -> float:
    """Return the posterior mean of the null variance `tau_squared`, under a flat prior on tau.

    Two models are averaged: constant, and proportional to `noise`. A ceiling effect reduces both noise and
    confounding, so the constant model alone would underestimate `tau_squared` for the other evaluators.
    """
    grid, log_likelihoods = max_tau_squared * np.linspace(0, 1, 41) ** 2, []
    for scale in (np.ones_like(noise), noise):
        sample = build_histogram(np.abs(residual) / np.sqrt(scale), variance / scale, null_probability)
        total = sample.variance + grid[:, None]
        deviance = (sample.estimate**2 / total + np.log(total)) @ sample.counts + null_probability @ np.log(
            scale
        )
        log_likelihoods.append(-deviance / 2)
    return float(special.softmax(log_likelihoods).sum(0) @ grid)


def _estimate_null_location(
    prior: Mixture, sample: Histogram, pseudocount: float, se: float
) -> tuple[float, float, float]:
    """Return the posterior mean and variance of the null's location, and its weight, profiling out the weights."""
    locations = se * np.sinh(np.linspace(-3, 3, 25))
    mixtures, log_posteriors = zip(
        *(
            fit_weights(prior, sample._replace(estimate=sample.estimate - each), pseudocount)
            for each in locations
        ),
        strict=True,
    )
    posterior = special.softmax(log_posteriors + np.log(np.gradient(locations)))
    mean = posterior @ locations
    return (
        float(mean),
        float(posterior @ (locations - mean) ** 2),
        float(posterior @ [each.weights[0] for each in mixtures]),
    )
