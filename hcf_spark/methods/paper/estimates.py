"""The `paper` method: Algorithm 1 as published, and a bootstrap that re-estimates its embeddings."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import Markets
from hcf_spark.dataset.partitions import Covariates, EvaluatorMetadata, EvaluatorPartition, Profiles
from hcf_spark.engine.interface import Factors, PartitionedDataset, to_dense_factors
from hcf_spark.errors import InputError
from hcf_spark.methods.estimates import Thetas, TraitEstimates
from hcf_spark.methods.paper import embeddings
from hcf_spark.methods.paper.dml import EvaluatorData, PartiallyLinearModel
from hcf_spark.methods.paper.embeddings import Values
from hcf_spark.methods.paper.learners import make_learners
from hcf_spark.schema import Status
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.controls import encode_controls
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.status import MIN_OVERLAP, TESTED, demote_status
from hcf_spark.stopwatch import Stopwatch

if TYPE_CHECKING:
    from hcf_spark.config import Settings


class Failures(Record):
    example: Text
    failed: np.ndarray
    fitted: np.ndarray


def build_paper_model(settings: "Settings") -> PartiallyLinearModel:
    """Return the per-evaluator model. It validates the learners, so call it before any heavy work."""
    learners = make_learners(settings.rating_learner, settings.trait_learner)
    return PartiallyLinearModel(learners, settings.dml_folds, settings.repetitions, settings.seed)


def run_paper_method(
    model: PartiallyLinearModel,
    dataset: RatingDataset,
    markets: Markets,
    settings: "Settings",
    stage: Stopwatch,
) -> list[TraitEstimates]:
    with stage("Choose the rank"):
        dataset = embeddings.restore_intercepts(dataset)
        als = embeddings.choose_als(dataset, settings)
    with stage("Learn taste from control ratings"):
        factors = embeddings.factorize_controls(dataset, als).evaluators
    with stage("Learn items, leaving each fold out"):
        features = embeddings.fit_item_features(dataset, als, max(settings.fold_choices))
    with stage("Run DoubleML for each evaluator"):
        inputs: dict[str, PartitionedDataset[Any]] = {
            "ratings": dataset.evaluators,
            "metadata": markets.metadata,
            "factors": factors,
        }
        inputs |= {"profiles": dataset.profiles, "covariates": dataset.covariates}
        fit = partial(_fit_partition, model, als.rank, dataset.control_levels)
        thetas, failures = dataset.engine.materialize_all(fit, **inputs, items=features)
        report_failures(dataset.engine.collect(failures))
    if settings.bootstrap:
        with stage("Bootstrap"):
            thetas = _bootstrap(dataset, fit, inputs, thetas, als, settings)
    return [TraitEstimates(thetas, als, "as_published")]


def iter_evaluator_data(
    rank: int,
    control_levels: tuple[int, ...],
    ratings: EvaluatorPartition,
    metadata: EvaluatorMetadata,
    factors: Factors | None,
    profiles: Profiles,
    covariates: Covariates,
    items: Values,
) -> Iterator[EvaluatorData]:
    """Yield each tested evaluator's input to DoubleML."""
    modeled_rows = np.flatnonzero(ratings.is_modeled[ratings.evaluator])  # the rows of `items`
    order = np.argsort(ratings.evaluator[modeled_rows], kind="stable")
    bounds = np.searchsorted(ratings.evaluator[modeled_rows[order]], np.arange(ratings.size + 1))
    values, dense_factors = ratings.restore_ratings(), to_dense_factors(factors, ratings.size, rank)[0]
    for local_index in np.flatnonzero(metadata.status[:, 0] == TESTED):
        positions = order[bounds[local_index] : bounds[local_index + 1]]
        rows = modeled_rows[positions]
        controls = encode_controls(covariates.controls[rows], control_levels)
        yield EvaluatorData(
            int(profiles.hash[local_index]),
            values[rows],
            ratings.traits[rows] > 0,
            dense_factors[local_index],
            items.values[positions],
            controls,
        )


def report_failures(failures: Failures) -> None:
    failed, fitted = failures.failed.sum(), failures.fitted.sum()
    if not failed:
        return
    message = f"DoubleML failed for {failed:,} of {fitted:,} evaluators, the first with {failures.example[0]}"
    if failed == fitted:
        raise InputError(f"{message}. Check the learners, `dml_folds`, `min_treated` and `controls`")
    logging.getLogger(__name__).warning(message)


def _fit_partition(
    model: PartiallyLinearModel,
    rank: int,
    control_levels: tuple[int, ...],
    replication: int | None = None,
    **inputs: Any,
) -> tuple[Thetas, Failures]:
    results = [model.fit(data, replication) for data in iter_evaluator_data(rank, control_levels, **inputs)]
    theta, se, overlap, scale = np.reshape(
        [(f.theta, f.se, f.overlap, f.confounding_scale) for f in results], (-1, 4)
    ).T
    status = demote_status(np.full(len(results), TESTED), np.isnan(theta), Status.FIT_FAILED)
    status = demote_status(status, overlap < MIN_OVERLAP, Status.NO_OVERLAP)
    local_index = np.flatnonzero(inputs["metadata"].status[:, 0] == TESTED)
    dof = np.full(len(results), np.inf)  # a z-test
    failures, ones = [fit.failure for fit in results if fit.failure], np.ones(len(results), np.int8)
    return (
        Thetas(
            local_index,
            0 * ones,
            status,
            theta,
            se,
            dof,
            overlap,
            scale,
            unit=ones,
            decided=ones > 0,
            half=ones,
        ),
        Failures(pa.array(failures[:1], pa.string()), np.array([len(failures)]), np.array([len(results)])),
    )


def _bootstrap(
    dataset: RatingDataset,
    fit: partial[Any],
    inputs: dict[str, PartitionedDataset[Any]],
    thetas: PartitionedDataset[Thetas],
    als: AlsParameters,
    settings: "Settings",
) -> PartitionedDataset[Thetas]:
    """Resample the peers behind the item factors, and each evaluator's ratings, in every replication.

    Evaluator factors are not refitted: they are constant within an evaluator, so they cannot affect the estimate.
    """
    sums: dict[str, PartitionedDataset[Values]] = {}
    for replication in range(settings.bootstrap):
        with dataset.engine.open_temporary_scope() as engine:
            scoped = replace(dataset, engine=engine)
            restarted = replace(als, seed=als.seed + 1 + replication)
            peers = embeddings.resample_peers(scoped, settings.seed, replication)
            features = embeddings.fit_item_features(
                scoped, restarted, max(settings.fold_choices), training_items=peers
            )
            replicate, _ = engine.materialize_all(partial(fit, replication), **inputs, items=features)
            sums = {
                "sums": dataset.engine.materialize(
                    _add_replication, thetas=thetas, replicate=replicate, **sums
                )
            }
    return dataset.engine.materialize(
        partial(_set_bootstrap_errors, settings.bootstrap), thetas=thetas, **sums
    )


def _add_replication(thetas: Thetas, replicate: Thetas, sums: Values | None = None) -> Values:
    change = replicate.theta - thetas.theta
    powers = np.nan_to_num(np.stack([np.isfinite(change), change, change**2], axis=1))
    return Values(powers + (sums.values if sums else 0))


def _set_bootstrap_errors(replications: int, thetas: Thetas, sums: Values) -> Thetas:
    count, total, squares = sums.values.T
    is_sufficient = count >= max(2, replications / 2)
    count = np.where(is_sufficient, count, np.nan)
    status = demote_status(thetas.status, ~is_sufficient, Status.FIT_FAILED)
    return replace(
        thetas, status=status, se=np.sqrt((squares - total**2 / count) / (count - 1)), dof=count - 1
    )
