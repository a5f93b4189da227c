"""The summary of a run, from the partitions' aggregates."""

from dataclasses import replace
from math import isnan, nan, sqrt
from typing import TYPE_CHECKING

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import Markets
from hcf_spark.methods.estimates import Thetas, TraitEstimates
from hcf_spark.results.aggregates import Measure, describe_estimates
from hcf_spark.results.conclusions import CONCLUSIONS
from hcf_spark.results.effects import Inference, compute_held_out_r2
from hcf_spark.results.overall_gap import add_overall_gap, estimate_overall_gaps, is_rate
from hcf_spark.results.tables import Results
from hcf_spark.stats.inference import compute_interval
from hcf_spark.stats.shrinkage import estimate_biased_share
from hcf_spark.stats.status import count_statuses, require_testable
from hcf_spark.summary import Diagnostics, Estimates, Interval, Summary

if TYPE_CHECKING:
    from hcf_spark.config import Settings
    from hcf_spark.preprocessing.prepare import PreparedRatings


def summarize(
    prepared: "PreparedRatings",
    dataset: RatingDataset,
    markets: Markets,
    inference: Inference,
    results: Results,
    settings: "Settings",
) -> Summary:
    statistics, statuses = dataset.statistics, inference.counts.statuses.sum(0)

    def summarize_traits(traits: list[int]) -> Summary:
        first = statistics.traits[traits[0]]
        estimate = inference.estimates[traits[0]]
        sample = inference.samples[traits[0]]
        theta, naive, overlap, counts, flagged_size = (
            describe_estimates(inference.aggregates, traits, measure) for measure in Measure
        )
        # The share requires calibrated standard errors and an identified zero.
        share_is_known = theta and estimate.zero not in ("undecided", "as_published") and len(traits) == 1
        return Summary(
            method=settings.method,
            item_factors=settings.item_factors,
            rank=estimate.als.rank,
            penalty=estimate.als.penalty,
            fdr=settings.fdr,
            min_effect=settings.min_effect,
            trait_level="pair" if first.pair_level else "item",
            zero=estimate.zero,
            rows_read=prepared.rows_read,
            rows_used=statistics.rating_count,
            set_aside=dataset.set_aside,
            evaluators=int(statuses[0].sum()),
            statuses=count_statuses(statuses[traits].sum(0)),
            ratings_tested=round(counts.mean * counts.count / len(traits)) if counts else 0,
            variables=statistics.variables,
            theta=theta,
            naive=naive,
            diagnostics=Diagnostics(
                markets.blocks,
                markets.largest_block_share,
                first.both_ways_share,
                overlap.median if overlap else None,
                _compute_held_out_r2(sample),
                first.mixed_items,
                dataset.scale.offset is not None,
                dataset.ambiguous_group_count,
                dataset.design.paired,
            ),
            blocs=estimate.blocs,
            biased_share=estimate_biased_share(sample.theta / sample.unit, sample.se / sample.unit)
            if share_is_known
            else None,
            average_effect=_estimate_average_effect(theta, estimate),
            groups=describe_estimates(results.groups, traits, Measure.THETA),
            engine=dataset.engine.name,
            reading=prepared.reading,
            markets=estimate.markets,
            small_markets=estimate.small_markets,
            cost=results.costs[traits[0]] if len(traits) == 1 else None,
            mostly_taste=int(inference.counts.mostly_taste[:, traits].sum()),
            changed=int(inference.counts.changed[:, traits].sum()) if statistics.time_span else None,
            time_span=statistics.time_span,
            stray_dates=statistics.stray_dates if statistics.time_span else None,
            rating_sketch=statistics.sketch,
            rater_quality=dataset.rater_quality,
            alternative=settings.alternative,
            trait_label=settings.trait_label if len(statistics.traits) == 1 else None,
            margin=inference.margin,
            conclusions=dict(
                zip(CONCLUSIONS, inference.counts.conclusions[:, traits].sum((0, 1)).tolist(), strict=True)
            ),
            typical_flagged_bias=flagged_size.median if flagged_size else None,
        )

    overall = summarize_traits(list(range(len(statistics.traits))))
    if overall.groups is None:
        require_testable(overall.statuses, settings)
    if settings.method == "paper":
        return overall
    gaps = estimate_overall_gaps(dataset, is_rate(dataset, settings.weight is not None))
    if len(gaps) == 1:
        return add_overall_gap(overall, gaps[0], dataset.design)
    by_trait = {
        trait.name: replace(
            add_overall_gap(summarize_traits([k]), gaps[k], dataset.design), rating_sketch=None
        )
        for k, trait in enumerate(statistics.traits)
    }
    return replace(overall, traits=by_trait, blocs=(), average_effect=None)


def _compute_held_out_r2(sample: Thetas) -> float | None:
    r2 = nan if sample.held_out_sse is None else float(compute_held_out_r2(sample.held_out_sse.sum(0)))
    return None if isnan(r2) else r2


def _estimate_average_effect(theta: Estimates | None, estimate: TraitEstimates) -> Interval | None:
    if theta is None or theta.count < 2 or estimate.zero not in ("same_items", "reference", "randomized"):
        return None
    return compute_interval(
        theta.mean, sqrt(theta.sd**2 / theta.count + estimate.shared_variance), theta.count - 1
    )
