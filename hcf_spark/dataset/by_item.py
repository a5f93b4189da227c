"""The kernel that builds an item partition from the evaluator partitions' messages."""

import numpy as np
import pandas as pd

from hcf_spark.dataset.by_evaluator import ItemMessage, PackingPlan
from hcf_spark.dataset.partitions import ItemPartition, Links
from hcf_spark.dataset.statistics import ItemAggregates, aggregate_items
from hcf_spark.engine.interface import Partition
from hcf_spark.stats.ragged import Groups, label_components


def pack_items(
    plan: PackingPlan, message: ItemMessage, partition: Partition
) -> tuple[ItemPartition, Links, ItemAggregates]:
    item, hashes = pd.factorize(message.item_hash, sort=True)
    is_rater = np.diff(message.rater_global_index, prepend=-1) != 0
    rater_global_index = message.rater_global_index[is_rater]
    ratings = ItemPartition(
        item.astype(np.int32),
        np.cumsum(is_rater, dtype=np.int32) - 1,
        message.traits,
        message.y,
        partition.find_bounds(message.rater_global_index % partition.count),
        partition.to_global_index(np.arange(len(hashes))),
        rater_global_index,
        message.fold[is_rater],
        message.is_modeled[is_rater],
        is_peer=np.ones(len(rater_global_index), bool),
    )
    links = Links(
        label_components(ratings.rater, item, len(rater_global_index)),
        partition.find_bounds(rater_global_index % partition.count),
        has_peer=Groups(ratings.rater, len(rater_global_index)).sum(ratings.items.counts[item] > 1) > 0,
    )
    may_be_salted = (hashes % partition.count != partition.index) | (
        ratings.items.counts > plan.max_raters / 4
    )
    return ratings, links, aggregate_items(ratings, plan.traits, hashes, may_be_salted)
