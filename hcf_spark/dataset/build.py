"""Construction of the partitioned dataset from preprocessed rows."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import lcm
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.dataset.by_evaluator import PackingPlan, pack_evaluators
from hcf_spark.dataset.by_item import pack_items
from hcf_spark.dataset.copies import estimate_agreement, find_copies
from hcf_spark.dataset.design import Design
from hcf_spark.dataset.group_membership import count_ambiguous
from hcf_spark.dataset.partitions import (
    Covariates,
    EvaluatorMetadata,
    EvaluatorPartition,
    ItemPartition,
    Links,
    OriginalRatings,
    Profiles,
)
from hcf_spark.dataset.repeated_pairs import is_paired
from hcf_spark.dataset.scale import Scale, choose_scale
from hcf_spark.dataset.statistics import (
    DatasetStatistics,
    EvaluatorAggregates,
    EvaluatorCounts,
    combine_aggregates,
)
from hcf_spark.engine.interface import Engine, PartitionedDataset
from hcf_spark.errors import InputError
from hcf_spark.schema import SetAside
from hcf_spark.stats.status import count_statuses, require_testable
from hcf_spark.summary import RaterQuality

if TYPE_CHECKING:
    from hcf_spark.config import Settings
    from hcf_spark.preprocessing.prepare import PreparedRatings

MAX_RATERS_PER_PARTITION = 100_000  # per item; this many determine its factors precisely
MAX_RATINGS_PER_EVALUATOR = 5_000_000


@dataclass(frozen=True)
class RatingDataset:
    engine: Engine
    statistics: DatasetStatistics
    set_aside: dict[str, int]
    ambiguous_group_count: int
    control_levels: tuple[int, ...]
    scale: Scale
    design: Design
    evaluators: PartitionedDataset[EvaluatorPartition]
    metadata: PartitionedDataset[EvaluatorMetadata]
    profiles: PartitionedDataset[Profiles]
    covariates: PartitionedDataset[Covariates]
    original_ratings: PartitionedDataset[OriginalRatings]
    evaluator_links: PartitionedDataset[Links]
    items: PartitionedDataset[ItemPartition]
    item_links: PartitionedDataset[Links]
    rater_quality: RaterQuality = field(default_factory=RaterQuality)


def build_dataset(
    engine: Engine, prepared: "PreparedRatings", settings: "Settings", as_given: bool = False
) -> RatingDataset:
    """Partition the preprocessed rows. With `as_given`, the scale is linear."""
    min_counts = settings.min_treated, settings.min_control, settings.min_ratings
    folds = lcm(*settings.fold_choices)  # a multiple of every candidate fold count
    columns = prepared.rows.column_names
    plan = PackingPlan(
        len(prepared.traits),
        folds,
        min_counts,
        prepared.control_levels,
        MAX_RATERS_PER_PARTITION,
        Scale(),
        Design(
            settings.randomized,
            has_strata="stratum" in columns,
            has_items=prepared.has_items,
            has_reference="reference" in columns,
        ),
    )
    rows = engine.add_hashes(
        prepared.rows, [name for name in ("evaluator", "item", "owner", "stratum") if name in columns]
    )
    if "owner" in columns:
        rows = rows.map(_fill_owner_hash)
    pack = partial(engine.partition_rows, rows=rows, key="evaluator_hash")
    packed = pack(partial(pack_evaluators, plan))
    by_evaluator = engine.collect(packed[-2])
    if is_paired(by_evaluator.trait_values.sum(0)):
        plan = replace(plan, design=replace(plan.design, paired=True))
        packed = pack(partial(pack_evaluators, plan))
        by_evaluator = engine.collect(packed[-2])
    *_, accounts, _, ambiguity = packed
    _check_evaluators(by_evaluator, settings, plan.design)
    ambiguous_count = (
        count_ambiguous(engine.collect(ambiguity), settings.group_by) if settings.group_by else 0
    )

    # Copies and the log scale are detected after packing. Both are rare, and need a second pass.
    rating, item = by_evaluator.sampled_ratings, pd.factorize(by_evaluator.sampled_items)[0]
    scale = plan.scale if as_given else choose_scale(rating, item, by_evaluator.moments[:, 3].min())
    copies, copy_counts = engine.materialize_all(
        partial(find_copies, estimate_agreement(rating, item)), accounts=accounts
    )
    if engine.collect(copy_counts).copies.any() or scale != plan.scale:
        packed = pack(partial(pack_evaluators, replace(plan, scale=scale)), copies=copies)
        by_evaluator = engine.collect(packed[-2])

    ratings, metadata, profiles, covariates, original_ratings, links, to_items, *_ = packed
    items, item_links, aggregates = engine.materialize_all(partial(pack_items, plan), message=to_items)
    statistics = combine_aggregates(
        by_evaluator, engine.collect(aggregates), prepared.traits, settings.trait_level
    )
    if statistics.variables["ratings per item"].max == 1 and not settings.randomized:
        raise InputError(
            f"each of the {statistics.item_count:,} items has a single rater, so taste cannot be separated from bias: "
            f"check that `item_col` (--item) names what was rated, and not the rating; it is {settings.item_col!r}. "
            "If this is an experiment in which the trait was assigned at random, add `randomized` (--randomized), "
            "with `strata` (--strata) if it was assigned within jobs or other blocks"
        )
    reasons = SetAside.CONFLICTING_TRAIT, SetAside.REPEATED_PAIR, SetAside.COPIED_ACCOUNT
    counts = by_evaluator.conflicting, by_evaluator.repeated, by_evaluator.copied
    set_aside = {
        reason.value: int(rows.sum()) for reason, rows in zip(reasons, counts, strict=True) if rows.any()
    }
    properties = statistics, prepared.set_aside | set_aside, ambiguous_count, prepared.control_levels, scale
    return RatingDataset(
        engine,
        *properties,
        plan.design,
        ratings,
        metadata,
        profiles,
        covariates,
        original_ratings,
        links,
        items,
        item_links,
    )


def _check_evaluators(aggregates: EvaluatorAggregates, settings: "Settings", design: Design) -> None:
    evaluator_counts = EvaluatorCounts(*aggregates.evaluator_counts.sum(0))
    if not (evaluator_counts.grouped or evaluator_counts.testable):
        require_testable(
            count_statuses(aggregates.statuses.sum(0)[0]), settings, int(aggregates.conflicting.sum())
        )
    if (max_count := aggregates.activity.max()) > MAX_RATINGS_PER_EVALUATOR:
        raise InputError(
            f"one evaluator has {max_count:,} ratings, and the limit is {MAX_RATINGS_PER_EVALUATOR:,}. If it is a "
            "shared or anonymous id, leave it out with `where` (--where)"
        )
    if design.has_reference and evaluator_counts.references == 1:
        raise InputError(
            "only 1 of the `reference` evaluators has both treated and control ratings, and at least 2 are needed "
            "to estimate how much unbiased evaluators differ. List another one; or, for gold labels, join them "
            "to the ratings as a column and name it in `controls` (--controls)"
        )
    if design.has_reference and not evaluator_counts.references:
        raise InputError(
            f"{evaluator_counts.references} of the `reference` evaluators have both treated and control ratings, "
            "and at least 2 must: check that their ids are written as in the ratings"
        )


def _fill_owner_hash(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Make an item without an owner its own cluster, distinct from an owner who has the same id."""
    hashes = pc.if_else(rows["owner"].is_valid(), rows["owner_hash"], pc.bit_wise_not(rows["item_hash"]))
    return rows.drop_columns("owner_hash").append_column("owner_hash", hashes)
