"""Step 5: fit each market's meta-regression on a sample of evaluators, and adjust every evaluator's gap."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pandas.util import hash_array

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import Markets, estimate_item_sampling_factors
from hcf_spark.dataset.partitions import EvaluatorMetadata
from hcf_spark.dataset.scale import Scale
from hcf_spark.dataset.trait_levels import TraitLevel
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.errors import InputError
from hcf_spark.methods.calibrated.dml import FitDiagnostics, Gaps
from hcf_spark.methods.calibrated.gaps import MIN_POOLED_EVALUATORS, RawGaps
from hcf_spark.methods.calibrated.meta_regression import (
    AdjustedGaps,
    MetaRegression,
    adjust_gaps,
    combine_variances,
    compute_model_variance,
    estimate_variance_scale,
    fit_meta_regression,
)
from hcf_spark.methods.calibrated.regressors import Regressors, fit_regressors
from hcf_spark.methods.calibrated.small_markets import (
    SmallMarketGaps,
    SmallMarketThetas,
    adjust_small_markets,
    fit_shared_prior,
)
from hcf_spark.methods.estimates import GroupMembers, Thetas, TraitEstimates
from hcf_spark.schema import Status
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.inference import compute_interval
from hcf_spark.stats.records import Record
from hcf_spark.stats.status import MIN_OVERLAP, TESTED, demote_status
from hcf_spark.summary import Interval, Market

# All tests share the error of `tau_squared`: with 5,000 peers, an FDR of 1/10 can reach 1/6.
MAX_PEER_SAMPLE_SIZE, _MIN_PEER_SAMPLE_SIZE = 20_000, 5000
_SAMPLE_CELLS = 25_000_000  # bounds driver memory, at one covariance matrix per peer


@dataclass(frozen=True)
class _Comparison:
    """The assignment of markets to models: one for each listed item-level market, and two that are pooled."""

    trait: int
    listed: int  # market count, and the model index of the small item-level markets
    level: TraitLevel
    include_untested: bool  # whether evaluators who are not tested count as peers

    @property
    def pair_model(self) -> int:
        """The model index of all pair-level markets, whose evaluators are compared within items."""
        return self.listed + 1

    def get_model_index(self, market: np.ndarray | None) -> np.ndarray:
        assert market is not None
        return np.where(self.level.is_pair_level(market), self.pair_model, np.minimum(market, self.listed))


class _SmallMarketCount(Record):
    small_markets: np.ndarray


def compare_with_peers(
    dataset: RatingDataset, markets: Markets, raw: RawGaps, als: AlsParameters
) -> TraitEstimates:
    engine = dataset.engine
    counts = dataset.statistics.evaluator_counts
    level = markets.levels[raw.trait]
    inputs: dict[str, PartitionedDataset] = {
        "metadata": markets.metadata,
        "gaps": raw.gaps,
        "diagnostics": raw.diagnostics,
    }
    plan = _Comparison(
        raw.trait, markets.listed, level, counts.grouped > 0 and counts.testable < MIN_POOLED_EVALUATORS
    )
    listed_models = plan.get_model_index(np.arange(plan.listed)).tolist()
    model_indices = sorted(
        {*listed_models, *[plan.pair_model] * (level.pair_level or bool(level.exceptions))}
    )
    has_item_level = not level.pair_level or bool(level.exceptions)
    population = (
        counts.modeled
        if plan.include_untested
        else min(markets.testable)
        if has_item_level
        else counts.testable
    )
    capacity = _SAMPLE_CELLS // (len(model_indices) * raw.feature_cov[-1].size)
    size = min(max(capacity, _MIN_PEER_SAMPLE_SIZE), MAX_PEER_SAMPLE_SIZE)
    peers = engine.sample(partial(_sample_peers, plan), population, size, **inputs)
    reference = (
        engine.sample(partial(_sample_references, plan), counts.references, size, **inputs)
        if counts.references
        else None
    )
    models, shared_variance = {}, 0.0
    for index in model_indices:
        market_peers, panel = (
            gaps and gaps.take(np.flatnonzero(plan.get_model_index(gaps.market) == index))
            for gaps in (peers, reference)
        )
        if market_peers and len(market_peers.raw) and (panel is None or len(panel.raw) >= 2):
            models[index] = fit_meta_regression(
                market_peers, raw.feature_cov[min(index, plan.listed)], index == plan.pair_model, panel
            )
            error = adjust_gaps(market_peers, models[index]).shared_error.sum(0) / len(peers.raw)
            shared_variance += float(error @ error)
    if reference and len(peers.raw) and not models:
        raise InputError(
            "fewer than 2 of the `reference` evaluators share items with the others and have overlap: "
            "the panel must rate the same items as those who are audited"
        )
    if has_item_level and markets.unlisted and reference is None and len(peers.raw):
        inputs["small"] = _fit_small_markets(dataset, markets, raw, plan, peers, inputs)
    thetas, members, small_counts = engine.materialize_all(
        partial(_compute_thetas, plan, models, dataset.scale), **inputs
    )
    small_count = round(engine.collect(small_counts).small_markets.sum()) if "small" in inputs else 0

    if not models:  # the statuses say why
        return TraitEstimates(
            thetas,
            als,
            "same_items" if level.pair_level else "majority",
            members=members,
            weights=raw.weights,
        )
    unit = float(
        dataset.scale.compute_unit(np.array(dataset.statistics.variables["rating"].mean), np.zeros(()))
    )
    # The summary describes the largest market that has the table's level and a decided zero.
    primary = models[
        min(models, key=lambda k: ((k == plan.pair_model) != level.pair_level, models[k].zero == "undecided"))
    ]
    listing: list[Market] = []
    if has_item_level and (len(model_indices) > 1 or small_count):
        item_factors = estimate_item_sampling_factors(dataset, markets, raw.trait)
        for market, model in enumerate(map(models.get, listed_models)):
            zero, gap = (
                (model.zero, _compute_shared_gap(model, unit, item_factors[market]))
                if model
                else ("undecided", None)
            )
            listing.append(Market(markets.testable[market], markets.examples[market], zero, gap))
    return TraitEstimates(
        thetas,
        als,
        primary.zero,
        tuple(replace(bloc, theta=unit * bloc.theta) for bloc in primary.blocs),
        shared_variance,
        members,
        raw.weights,
        tuple(listing),
        small_count,
    )


def _compute_shared_gap(model: MetaRegression, unit: float, item_factor: float) -> Interval | None:
    """Return the regression's constant, with an interval that allows for the sampling of the market's items."""
    if model.shared_gap is None or model.shared_gap_se is None:
        return None
    slopes = model.regressors.mean_slopes
    variance = model.shared_gap_se**2 + item_factor * float(slopes @ model.regressors.feature_cov @ slopes)
    return compute_interval(unit * model.shared_gap, unit * variance**0.5)


def _fit_small_markets(
    dataset: RatingDataset,
    markets: Markets,
    raw: RawGaps,
    plan: _Comparison,
    sample: Gaps,
    inputs: dict[str, PartitionedDataset],
) -> PartitionedDataset[SmallMarketThetas]:
    regressors = fit_regressors(sample, raw.feature_cov[-1], with_taste=True)
    peers = dataset.engine.materialize(
        partial(_shuffle_small_markets, plan, regressors, estimate_variance_scale(sample)), **inputs
    )
    shared = fit_shared_prior(
        dataset.engine.sample(_sample_whole_markets, markets.unlisted, _MIN_PEER_SAMPLE_SIZE, peers=peers)
    )
    return dataset.engine.map_partitions(partial(adjust_small_markets, shared), peers=peers)


def _shuffle_small_markets(
    plan: _Comparison,
    regressors: Regressors,
    variance_scale: float,
    metadata: EvaluatorMetadata,
    gaps: Gaps,
    diagnostics: FitDiagnostics,
    partition: Partition,
) -> ShuffleOutput[SmallMarketGaps]:
    rows = np.flatnonzero(
        (plan.get_model_index(gaps.market) == plan.listed) & (diagnostics.overlap >= MIN_OVERLAP)
    )
    gaps = gaps.take(rows)
    assert gaps.market is not None
    # Drop the last regressor, `peer_gap`: the market's own constant replaces it.
    peers = SmallMarketGaps(
        raw=gaps.raw,
        variance=gaps.variance,
        model_variance=compute_model_variance(gaps, variance_scale),
        noise=gaps.noise / regressors.noise,
        global_index=partition.to_global_index(rows),
        market=gaps.market,
        design=regressors.build_design(gaps)[:, :-1],
        is_peer=metadata.is_peer[diagnostics.local_index[rows]],
    )
    return partition.shuffle(peers, hash_array(peers.market).view(np.int64))


def _sample_whole_markets(peers: SmallMarketGaps, quota: int) -> SmallMarketGaps:
    last = np.sort(peers.market)[:quota].max(initial=0)
    return peers.take(np.flatnonzero(peers.market <= last))


def _sample_each_market(
    plan: _Comparison, gaps: Gaps, diagnostics: FitDiagnostics, eligible: np.ndarray, quota: int
) -> Gaps:
    """Return the first `quota` eligible evaluators of each model."""
    index = plan.get_model_index(gaps.market)
    eligible = eligible[diagnostics.local_index] & (diagnostics.overlap >= MIN_OVERLAP)
    return gaps.take(
        np.concatenate([np.flatnonzero(eligible & (index == k))[:quota] for k in range(plan.pair_model + 1)])
    )


def _sample_peers(
    plan: _Comparison, metadata: EvaluatorMetadata, gaps: Gaps, diagnostics: FitDiagnostics, quota: int
) -> Gaps:
    eligible = ~metadata.reference if plan.include_untested else metadata.status[:, plan.trait] == TESTED
    return _sample_each_market(plan, gaps, diagnostics, eligible & metadata.is_peer, quota)


def _sample_references(
    plan: _Comparison, metadata: EvaluatorMetadata, gaps: Gaps, diagnostics: FitDiagnostics, quota: int
) -> Gaps:
    return _sample_each_market(plan, gaps, diagnostics, metadata.reference, quota)


def _adjust_by_market(
    plan: _Comparison,
    models: dict[int, MetaRegression],
    gaps: Gaps,
    small: SmallMarketThetas | None,
    partition: Partition,
) -> tuple[AdjustedGaps, np.ndarray]:
    """Return the adjusted gaps (NaN without a model), and whether each market's zero is decided."""
    model_index = plan.get_model_index(gaps.market)
    width = max((len(model.fit.coef) for model in models.values()), default=0)
    theta, variance, dof, taste_gap = np.full((4, len(model_index)), np.nan)
    shared = np.zeros((len(model_index), width))
    for index, model in models.items():
        rows = np.flatnonzero(model_index == index)
        adjusted = adjust_gaps(gaps.take(rows), model)
        theta[rows], variance[rows], shared_error, dof[rows], taste_gap[rows] = adjusted.arrays().values()
        shared[rows, : len(model.fit.coef)] = shared_error
    if small:
        rows = partition.to_local_index(small.global_index)
        theta[rows] = small.theta
        (variance[rows], dof[rows]) = combine_variances(
            gaps.take(rows), small.peer_variance, small.peer_count
        )
    undecided = [index for index, model in models.items() if model.zero == "undecided"]
    return AdjustedGaps(theta, variance, shared, dof, taste_gap), ~np.isin(model_index, undecided)


def _compute_thetas(
    plan: _Comparison,
    models: dict[int, MetaRegression],
    scale: Scale,
    metadata: EvaluatorMetadata,
    gaps: Gaps,
    diagnostics: FitDiagnostics,
    partition: Partition,
    small: SmallMarketThetas | None = None,
) -> tuple[Thetas, GroupMembers, _SmallMarketCount]:
    adjusted, decided = _adjust_by_market(plan, models, gaps, small, partition)
    if metadata.scale_error is not None:
        # The predicted gap is in the peers' scale: an unbiased evaluator who reverses it shows the opposite gap.
        added = metadata.scale_error[diagnostics.local_index] * (gaps.raw - adjusted.theta) ** 2
        adjusted = replace(adjusted, variance=adjusted.variance + added)
    small_count = np.sum(~np.isnan(small.theta) / small.market_size) if small else 0
    thetas, members = build_thetas(plan.trait, scale, metadata, gaps, diagnostics, adjusted, decided)
    return thetas, members, _SmallMarketCount.single(small_markets=small_count)


def build_thetas(
    trait: int,
    scale: Scale,
    metadata: EvaluatorMetadata,
    gaps: Gaps,
    diagnostics: FitDiagnostics,
    adjusted: AdjustedGaps,
    decided: np.ndarray,
) -> tuple[Thetas, GroupMembers]:
    """Return the estimates in rating units with their statuses, and the evaluators who can be pooled in a group."""
    no_overlap = diagnostics.overlap < MIN_OVERLAP
    is_disconnected = np.isnan(adjusted.theta)
    local_index = diagnostics.local_index
    status = demote_status(
        demote_status(metadata.status[local_index, trait], no_overlap, Status.NO_OVERLAP),
        is_disconnected,
        Status.DISCONNECTED,
    )
    unit = scale.compute_unit(diagnostics.treated_mean, np.nan_to_num(adjusted.theta))
    thetas = Thetas(
        local_index=local_index,
        trait=np.full(len(local_index), trait, np.int8),
        status=status,
        theta=unit * adjusted.theta,
        se=unit * np.sqrt(adjusted.variance),
        dof=adjusted.dof,
        overlap=diagnostics.overlap.clip(max=1),
        confounding_scale=unit * diagnostics.confounding_scale,
        unit=unit,
        decided=decided,
        half=metadata.half[local_index],
        raw_theta=unit * gaps.raw,
        taste_gap=unit * adjusted.taste_gap,
        held_out_sse=diagnostics.held_out_sse,
        noise=gaps.noise,
        sampling_variance=unit**2 * gaps.variance,
        scale_moments=diagnostics.scale_moments,
        change_p=diagnostics.change_p,
        changed_at=diagnostics.changed_at,
    )
    assert gaps.market is not None
    members = GroupMembers(
        local_index,
        gaps.market,
        gaps.n,
        gaps.n_treated,
        adjusted.theta,
        adjusted.variance,
        adjusted.shared_error,
        unit,
        decided,
    )
    poolable = (
        ~(no_overlap | is_disconnected)
        & (metadata.grouped & metadata.is_peer & ~metadata.reference)[local_index]
    )
    return thetas, members.take(np.flatnonzero(poolable))
