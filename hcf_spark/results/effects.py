"""Step 6: tests and q-values, and the rows of `effects`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import MarketAssignment, Markets
from hcf_spark.dataset.partitions import EvaluatorMetadata, EvaluatorPartition, OriginalRatings, Profiles
from hcf_spark.dataset.statistics import hash_ratings
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.engine.table import ResultTable
from hcf_spark.methods.estimates import Thetas, TraitEstimates
from hcf_spark.results.aggregates import EstimateAggregates, Measure, aggregate_estimates
from hcf_spark.results.conclusions import CONCLUSIONS, EquivalenceTest, choose_margin, plan_equivalence_test
from hcf_spark.results.multiple_testing import (
    MultipleTestingModel,
    apply_sign_error_floor,
    assign_trait_weights,
    estimate_null_share,
    estimate_p_cutoff,
    fit_testing_model,
)
from hcf_spark.results.ranks import (
    RankRequest,
    RankResponse,
    extract_q_values,
    partition_by_range,
    rank_range,
)
from hcf_spark.schema import EFFECTS
from hcf_spark.stats.inference import (
    HypothesisTest,
    compute_robustness_value,
    compute_robustness_value_alpha,
)
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.sketch import build_evaluator_sketches
from hcf_spark.stats.status import STATUSES, TESTED

if TYPE_CHECKING:
    from hcf_spark.config import Settings

THETA, NAIVE, CHANGE, EQUIVALENCE = _FAMILIES = range(4)  # of tests
_SAMPLE_SIZE = 10_000
_PROFILE_COLUMNS = "group", "copy_of", "agreement", "noise_sd", "severity", "ring"
_MIN_TASTE_Z = 3  # standard errors


class OutcomeCounts(Record):
    """By partition and trait."""

    statuses: np.ndarray
    mostly_taste: np.ndarray
    changed: np.ndarray
    conclusions: np.ndarray


class Decisions(Record):
    """One row per row of `Thetas`."""

    q: np.ndarray  # by family; NaN where there is no test
    flagged: np.ndarray
    conclusion: np.ndarray  # an index into CONCLUSIONS
    mostly_taste: np.ndarray
    shrunk: np.ndarray  # posterior mean and variance, on the model scale
    shrunk_variance: np.ndarray
    wrong_sign: np.ndarray


@dataclass(frozen=True)
class Inference:
    effects: ResultTable
    estimates: list[TraitEstimates]
    thetas: PartitionedDataset[Thetas]  # of all traits
    decisions: PartitionedDataset[Decisions]
    models: list[MultipleTestingModel]
    samples: list[Thetas]  # of the tested peers, for each trait
    counts: OutcomeCounts
    aggregates: EstimateAggregates
    margin: float


def flag_evaluators(
    dataset: RatingDataset, markets: Markets, estimates: list[TraitEstimates], settings: "Settings"
) -> Inference:
    """Test every evaluator, controlling one false discovery rate over all traits, and build `effects`."""
    engine = dataset.engine
    test = HypothesisTest(settings.fdr, settings.min_effect, settings.alternative)
    testable = dataset.statistics.evaluator_counts.testable
    samples = [
        engine.sample(
            _sample_tested, testable, _SAMPLE_SIZE, thetas=estimate.thetas, metadata=markets.metadata
        )
        for estimate in estimates
    ]
    models = assign_trait_weights(
        [fit_testing_model(test, sample, settings.method == "calibrated") for sample in samples], samples
    )
    for trait, estimate in enumerate(estimates):
        # Residual confounding, or an error that all tests share, needs the slack of the plain rule.
        if (dataset.design.has_known_zero and not estimate.shared_variance) or estimate.zero == "reference":
            models[trait] = replace(
                models[trait], null_share=estimate_null_share(models[trait], samples[trait])
            )
    cutoff = estimate_p_cutoff(models, samples)
    margin = (
        settings.margin
        or settings.min_effect
        or choose_margin(samples, dataset.statistics.variables["rating"])
    )
    equivalence = plan_equivalence_test(margin, models, samples)
    thetas = engine.union(*(estimate.thetas for estimate in estimates))
    inputs: dict[str, PartitionedDataset] = {
        "thetas": thetas,
        "metadata": markets.metadata,
        "profiles": dataset.profiles,
    }
    response = engine.map_partitions(
        rank_range,
        requests=engine.map_partitions(partial(_request_ranks, models, equivalence, cutoff), **inputs),
    )
    decisions, counts, aggregates = engine.materialize_all(
        partial(_decide_tests, models), **inputs, response=response
    )
    columns = partial(_build_columns, models, equivalence, cutoff, get_trait_names(dataset), markets.listed)
    effects = engine.create_table(
        EFFECTS,
        columns,
        **inputs,
        decisions=decisions,
        assignment=markets.assignment,
        ratings=dataset.evaluators,
        original=dataset.original_ratings,
    )
    return Inference(
        effects,
        estimates,
        thetas,
        decisions,
        models,
        samples,
        engine.collect(counts),
        engine.collect(aggregates),
        margin,
    )


def get_trait_names(dataset: RatingDataset) -> Text:
    return pa.array([trait.name for trait in dataset.statistics.traits])


def to_timestamps(seconds: np.ndarray) -> np.ndarray:
    """Convert Unix seconds to timestamps, with NaT for non-finite values."""
    return np.where(np.isfinite(seconds), np.round(seconds * 1e6), np.nan).astype("M8[us]")


def compute_held_out_r2(held_out_sse: np.ndarray) -> np.ndarray:
    """Return R² from the squared errors with and without the covariates, or NaN if the ratings do not vary."""
    squares, baseline = held_out_sse.T
    return 1 - squares / np.where(baseline > 0, baseline, np.nan)


def _sample_tested(thetas: Thetas, metadata: EvaluatorMetadata, quota: int) -> Thetas:
    is_eligible = (thetas.status == TESTED) & metadata.is_peer[thetas.local_index]
    return thetas.take(np.flatnonzero(is_eligible)[:quota])


def _split_by_trait(thetas: Thetas, traits: int) -> list[Thetas]:
    return [thetas.take(np.flatnonzero(thetas.trait == trait)) for trait in range(traits)]


def _compute_naive_p(test: HypothesisTest, thetas: Thetas, profiles: Profiles) -> np.ndarray:
    cells = thetas.local_index, thetas.trait
    return test.compute_p_value(
        profiles.naive_theta[cells], profiles.naive_se[cells], profiles.naive_dof[cells]
    )


def _request_ranks(
    models: list[MultipleTestingModel],
    equivalence: EquivalenceTest,
    cutoff: float,
    thetas: Thetas,
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    partition: Partition,
) -> ShuffleOutput[RankRequest]:
    p, rows = np.full((len(thetas.theta), len(_FAMILIES)), np.nan), np.flatnonzero(thetas.status == TESTED)
    tested = thetas.take(rows)
    p[rows, THETA] = np.concatenate(
        [*map(MultipleTestingModel.compute_weighted_p, models, _split_by_trait(tested, len(models)))]
    )
    # A flagged row is never cleared, so it must not count toward the false discovery rate of those who are.
    p[rows, EQUIVALENCE] = np.maximum(equivalence.compute_p_value(tested), p[rows, THETA] <= cutoff)
    p[rows, NAIVE] = _compute_naive_p(models[0].test, tested, profiles)
    if tested.change_p is not None:
        p[rows, CHANGE] = tested.change_p
    return partition_by_range(p, partition)


def _merge_statuses(thetas: Thetas, metadata: EvaluatorMetadata) -> np.ndarray:
    status = metadata.status.copy()
    status[thetas.local_index, thetas.trait] = thetas.status
    return status


def _decide_tests(
    models: list[MultipleTestingModel],
    thetas: Thetas,
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    response: RankResponse,
    partition: Partition,
) -> tuple[Decisions, OutcomeCounts, EstimateAggregates]:
    fdr = models[0].test.fdr
    q = extract_q_values((len(thetas.theta), len(_FAMILIES)), response)
    tested = thetas.status == TESTED
    shrunk, variance, wrong_sign = np.hstack(
        [*map(MultipleTestingModel.compute_posterior, models, _split_by_trait(thetas, len(models)))]
    )
    if thetas.raw_theta is not None:  # the paper method uses plain Benjamini–Hochberg
        q[:, THETA] = apply_sign_error_floor(q[:, THETA], wrong_sign)
    flagged, mostly_taste = (q[:, THETA] <= fdr) & thetas.decided, tested & _is_mostly_taste(thetas)
    conclusion = np.argmax([flagged, q[:, EQUIVALENCE] <= fdr, tested], axis=0).astype(np.int8)
    by_trait = tested & (thetas.trait == np.arange(len(models))[:, None])
    measures = {
        Measure.THETA: (thetas.theta, flagged),
        Measure.FLAGGED_SIZE: (np.where(flagged, np.abs(thetas.theta), np.nan), flagged),
        Measure.NAIVE: (profiles.naive_theta[thetas.local_index, thetas.trait], q[:, NAIVE] <= fdr),
        Measure.OVERLAP: (thetas.overlap, flagged),
        Measure.RATINGS: (metadata.n[thetas.local_index].astype(float), flagged),
    }
    aggregates = [
        aggregate_estimates(trait, measure, values[rows], flags[rows], partition.count)
        for trait, rows in enumerate(by_trait)
        for measure, (values, flags) in measures.items()
    ]
    counts = OutcomeCounts.single(
        statuses=[
            np.bincount(status, minlength=len(STATUSES)) for status in _merge_statuses(thetas, metadata).T
        ],
        mostly_taste=np.bincount(thetas.trait[mostly_taste], minlength=len(models)),
        conclusions=[np.bincount(conclusion[rows], minlength=len(CONCLUSIONS)) for rows in by_trait],
        changed=np.bincount(thetas.trait[q[:, CHANGE] <= fdr], minlength=len(models)),
    )
    return (
        Decisions(q, flagged, conclusion, mostly_taste, shrunk, variance, wrong_sign),
        counts,
        EstimateAggregates.join(aggregates),
    )


def _is_mostly_taste(thetas: Thetas) -> np.ndarray:
    taste_gap = 0 if thetas.taste_gap is None else thetas.taste_gap
    with_taste = np.abs(thetas.theta + taste_gap)
    return (with_taste > _MIN_TASTE_Z * thetas.se) & (np.abs(thetas.theta) < with_taste / 2)


def _build_columns(
    models: list[MultipleTestingModel],
    equivalence: EquivalenceTest,
    cutoff: float,
    traits: Text,
    listed: int,
    thetas: Thetas,
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    decisions: Decisions,
    assignment: MarketAssignment,
    ratings: EvaluatorPartition,
    original: OriginalRatings,
) -> dict[str, Any]:
    status = _merge_statuses(thetas, metadata)
    rows = np.flatnonzero(thetas.status == TESTED)
    test = models[0].test
    thetas, decisions = thetas.take(rows), decisions.take(rows)
    cells = (thetas.local_index, thetas.trait)
    (evaluator_index, trait) = np.divmod(np.arange(status.size), len(traits))

    def scatter_column(values: np.ndarray) -> np.ndarray:
        column = np.full(status.shape, False if values.dtype == bool else np.nan)
        column[cells] = values
        return column.ravel()

    critical_t = np.hstack(
        [
            model.compute_critical_t(part, cutoff)
            for model, part in zip(models, _split_by_trait(thetas, len(models)), strict=True)
        ]
    )
    growth = equivalence.estimate_growth(
        test, thetas, critical_t, decisions.shrunk * thetas.unit, decisions.shrunk_variance * thetas.unit**2
    )
    growth[decisions.conclusion != CONCLUSIONS.index("inconclusive")] = np.nan
    estimates = {
        **test.build_columns(thetas.theta, thetas.se, thetas.dof),
        "q_value": decisions.q[:, THETA],
        "flagged": decisions.flagged,
        "naive_theta": profiles.naive_theta[cells],
        "naive_se": profiles.naive_se[cells],
        "naive_p_value": _compute_naive_p(test, thetas, profiles),
        "naive_q_value": decisions.q[:, NAIVE],
        "raw_theta": thetas.raw_theta,
        "shrunk_theta": decisions.shrunk * thetas.unit,
        "wrong_sign_probability": decisions.wrong_sign,
        "detectable_effect": test.compute_detectable_effect(thetas.se, thetas.dof, critical_t.max(0)),
        "equivalence_q_value": decisions.q[:, EQUIVALENCE],
        "ratings_needed": np.ceil((growth - 1) * metadata.n[thetas.local_index]),
        "robustness_value_alpha": compute_robustness_value_alpha(
            thetas.theta, thetas.se, thetas.confounding_scale, thetas.scale_moments
        ),
        "held_out_r2": None if thetas.held_out_sse is None else compute_held_out_r2(thetas.held_out_sse),
        "robustness_value": compute_robustness_value(thetas.theta, thetas.confounding_scale),
        "overlap": thetas.overlap,
        "taste_gap": thetas.taste_gap,
        "mostly_taste": decisions.mostly_taste,
        "change_q_value": decisions.q[:, CHANGE],
    }
    changed_at = np.where(
        decisions.q[:, CHANGE] <= test.fdr, np.nan if thetas.changed_at is None else thetas.changed_at, np.nan
    )
    sketches = build_evaluator_sketches(ratings.evaluator, hash_ratings(original), (status == TESTED).any(1))
    return {
        "rating_sketch": sketches.take(evaluator_index),
        "evaluator": profiles.id.take(evaluator_index),
        "trait": traits.take(trait),
        "status": pa.array(STATUSES).take(status.ravel()),
        "conclusion": pa.array(CONCLUSIONS).take(
            pa.array(scatter_column(decisions.conclusion), from_pandas=True).cast(pa.int8())
        ),
        "n": metadata.n[evaluator_index],
        "n_treated": profiles.n_treated.ravel(),
        **{
            name: values.take(evaluator_index)
            for name, values in profiles.arrays().items()
            if name in _PROFILE_COLUMNS
        },
        "market": assignment.to_market_number(listed)[evaluator_index],
        "changed_at": to_timestamps(scatter_column(changed_at)),
        **{name: scatter_column(values) for name, values in estimates.items() if values is not None},
    }
