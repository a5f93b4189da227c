"""For a pair-level trait: the mean factor gap of the evaluators who are treated on the same items.

Judges of one country rate different skaters of that country. Pooling them estimates its shift in the item factors
more precisely than any one judge's ratings.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.partitions import EvaluatorPartition, ItemPartition
from hcf_spark.engine.interface import PartitionedDataset, ShuffleOutput
from hcf_spark.methods.calibrated.dml import FitDiagnostics, Gaps
from hcf_spark.stats.ragged import Groups
from hcf_spark.stats.records import Record
from hcf_spark.stats.traits import is_treated

_PSEUDOCOUNT = 0.5  # shrinks the mean of few co-treated evaluators toward zero


class _GapSums(Record):
    rows: np.ndarray  # of [1, factor gap], or of zeros for an evaluator who has none


def add_co_treated_gaps(
    dataset: RatingDataset,
    trait: int,
    gaps: PartitionedDataset[Gaps],
    diagnostics: PartitionedDataset[FitDiagnostics],
) -> PartitionedDataset[Gaps]:
    """Return `gaps` with `co_treated_gap` set."""
    engine = dataset.engine
    inputs: dict[str, PartitionedDataset] = {
        "ratings": dataset.evaluators,
        "gaps": gaps,
        "diagnostics": diagnostics,
    }
    received = engine.map_partitions(
        partial(_average_co_treated, trait),
        ratings=dataset.items,
        sent=engine.map_partitions(_send_factor_gaps, **inputs),
    )
    return engine.materialize(partial(_set_co_treated_gaps, trait), **inputs, received=received)


def _send_factor_gaps(
    ratings: EvaluatorPartition, gaps: Gaps, diagnostics: FitDiagnostics
) -> ShuffleOutput[_GapSums]:
    sums = np.zeros((ratings.size, 1 + gaps.factor_gap.shape[1]), np.float32)
    sums[diagnostics.local_index] = np.column_stack([np.ones(len(diagnostics.local_index)), gaps.factor_gap])
    return ratings.send_to_items(_GapSums(sums))


def _average_co_treated(trait: int, ratings: ItemPartition, sent: _GapSums) -> ShuffleOutput[_GapSums]:
    """For each treated rating, send the mean row of the item's other treated raters."""
    rows = np.flatnonzero(is_treated(ratings.traits, trait))
    rater_rows, item = sent.rows[ratings.rater[rows]], Groups(ratings.item[rows], ratings.items.size)
    others = item.sum(rater_rows)[item.codes] - rater_rows
    return ratings.send_to_evaluators(
        _GapSums((others / np.maximum(others[:, :1], 1)).astype(np.float32)), rows
    )


def _set_co_treated_gaps(
    trait: int, ratings: EvaluatorPartition, gaps: Gaps, diagnostics: FitDiagnostics, received: _GapSums
) -> Gaps:
    total = Groups(ratings.evaluator[is_treated(ratings.traits, trait)], ratings.size).sum(received.rows)[
        diagnostics.local_index
    ]
    return replace(gaps, co_treated_gap=total[:, 1:] / (total[:, :1] + _PSEUDOCOUNT))
