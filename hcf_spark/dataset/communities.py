"""Community detection within a block: sets of evaluators and items with few cut edges."""

import numpy as np
import pandas as pd
from scipy import sparse

from hcf_spark.stats.ragged import label_components

MAX_CUT_EDGE_SHARE = 0.15  # share of a market's ratings
_MAX_ITERATIONS = 8


def detect_communities(evaluator: np.ndarray, item: np.ndarray, min_size: int) -> np.ndarray:
    """Return a community label per item, by bipartite label propagation seeded from popular items.

    A community with too many cut edges, or under `min_size` evaluators, merges into its most connected neighbour.
    """
    popularity = np.bincount(item)
    evaluator_labels = find_modal_label(evaluator, item, popularity[item])
    for _ in range(_MAX_ITERATIONS):
        item_labels = find_modal_label(item, evaluator_labels[evaluator])
        previous, evaluator_labels = evaluator_labels, find_modal_label(evaluator, item_labels[item])
        if (previous == evaluator_labels).all():
            break
    while True:
        size = len(popularity)
        source, target = evaluator_labels[evaluator], item_labels[item]
        endpoints, is_cut = np.r_[source, target], np.r_[source != target, source != target]
        cut_size = np.bincount(endpoints, is_cut, size)
        has_large_cut = cut_size > MAX_CUT_EDGE_SHARE * np.bincount(endpoints, minlength=size)
        to_merge = np.flatnonzero(
            has_large_cut | ((cut_size > 0) & (np.bincount(evaluator_labels, minlength=size) < min_size))
        )
        if not len(to_merge):
            return item_labels
        nearest = find_modal_label(endpoints[is_cut], np.r_[target, source][is_cut])[to_merge]
        merged = label_components(np.r_[to_merge, nearest], np.tile(np.arange(len(to_merge)), 2), size)
        evaluator_labels, item_labels = merged[evaluator_labels], merged[item_labels]


def find_modal_label(member: np.ndarray, label: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """Return each member's weighted modal label: the lowest on ties, and -1 if it has none."""
    modes = np.full(member.max(initial=-1) + 1, -1)
    if len(member):
        votes = sparse.csr_array((np.ones(len(member)) if weight is None else weight, (member, label)))
        row = np.arange(len(modes)).repeat(np.diff(votes.indptr))
        best = np.flatnonzero(votes.data == pd.Series(votes.data).groupby(row).transform("max"))[::-1]
        modes[row[best]] = votes.indices[best]
    return modes
