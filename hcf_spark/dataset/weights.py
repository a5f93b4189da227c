"""Each evaluator's weight in other evaluators' estimates, and the published measures of rater quality.

The weight is 1 (`is_peer`) or 0, because MLlib's ALS can omit a rating but not weight it. It is 0 for outliers, and for
every member of a ring but its root. They are still tested.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hcf_spark.dataset import outliers
from hcf_spark.dataset.outliers import OutlierModel, RaterVariances, Scores
from hcf_spark.dataset.partitions import (
    EvaluatorMetadata,
    EvaluatorPartition,
    ItemPartition,
    OriginalRatings,
    Profiles,
)
from hcf_spark.dataset.rings import NO_RING, RingMembers, Rings, find_rings
from hcf_spark.dataset.scale import Scale
from hcf_spark.dataset.statistics import MIN_RATING_COUNT
from hcf_spark.engine.interface import Partition, PartitionedDataset, ShuffleOutput
from hcf_spark.stats.ragged import Groups, Lookup
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.traits import TraitRegression
from hcf_spark.summary import RaterQuality, Ring, UnusualEvaluator

if TYPE_CHECKING:
    from hcf_spark.dataset.build import RatingDataset

_SAMPLE_SIZE = 20_000
_MAX_LISTED = 10  # evaluators, rings, and members of a ring in the summary
_REASON_NAMES: dict[int, Any] = {
    outliers.SCALE: "scale",
    outliers.REVERSED: "reversed",
    outliers.NOISY: "noisy",
}


class _RaterWeights(Record):
    is_peer: np.ndarray
    root: np.ndarray
    intercepts: np.ndarray


class _PeerMeans(Record):
    """Per rating: the mean rating of the item's other peers, or NaN without any."""

    rating: np.ndarray


class _UnusualEvaluators(Record):
    id: Text
    reason: np.ndarray
    z_score: np.ndarray
    measures: np.ndarray  # agreement, noise_sd and severity
    count: np.ndarray  # one row per partition


class _RingListing(Record):
    root_id: Text
    id: Text
    size: np.ndarray
    count: np.ndarray  # one row per partition


def weight_evaluators(dataset: "RatingDataset") -> "RatingDataset":
    """Return `dataset` with `is_peer` in its metadata and items, and rater quality in its profiles."""
    engine, statistics = dataset.engine, dataset.statistics
    accounts: dict[str, PartitionedDataset] = {"metadata": dataset.metadata, "profiles": dataset.profiles}
    inputs: dict[str, PartitionedDataset] = {"ratings": dataset.evaluators}
    rings = find_rings(
        engine, statistics.evaluator_count, **accounts, **inputs, original=dataset.original_ratings
    )
    if rings:
        inputs["rings"] = rings[0]
    consensus = engine.map_partitions(
        outliers.compute_consensus,
        ratings=dataset.items,
        raters=engine.map_partitions(_send_variances, **inputs),
    )
    inputs["scores"] = engine.materialize(
        outliers.score_evaluators, ratings=dataset.evaluators, consensus=consensus
    )
    population = statistics.evaluator_counts.informative
    sampler = partial(_sample_scores, MIN_RATING_COUNT if population else 0)
    model = outliers.fit_outlier_model(
        engine.sample(sampler, population or statistics.evaluator_count, _SAMPLE_SIZE, **inputs)
    )
    items, peer_means = engine.materialize_all(
        partial(_weight_items, dataset.scale),
        ratings=dataset.items,
        raters=engine.map_partitions(partial(_send_weights, model), **inputs),
    )
    metadata, profiles, unusual = engine.materialize_all(
        partial(_measure_quality, model),
        **inputs,
        **accounts,
        original=dataset.original_ratings,
        peer_means=peer_means,
    )
    quality = _summarize_unusual(engine.collect(unusual))
    if rings:
        quality = _summarize_rings(
            quality, engine.collect(engine.map_partitions(_list_rings, members=rings[1]))
        )
    return replace(dataset, items=items, metadata=metadata, profiles=profiles, rater_quality=quality)


def _is_duplicate(rings: Rings | None, size: int, partition: Partition) -> np.ndarray:
    """Return True for the members of a ring other than its root."""
    if rings is None:
        return np.zeros(size, bool)
    return (rings.root != NO_RING) & (rings.root != partition.to_global_index(np.arange(size)))


def _build_peer_mask(reason: np.ndarray, rings: Rings | None, partition: Partition) -> np.ndarray:
    return (reason == outliers.ORDINARY) & ~_is_duplicate(rings, len(reason), partition)


def _send_variances(
    ratings: EvaluatorPartition, partition: Partition, rings: Rings | None = None
) -> ShuffleOutput[RaterVariances]:
    variance = outliers.estimate_variances(ratings) * ~_is_duplicate(rings, ratings.size, partition)
    return ratings.send_to_items(RaterVariances(variance, ratings.intercepts[:, 0]))


def _sample_scores(
    min_count: int,
    ratings: EvaluatorPartition,
    scores: Scores,
    quota: int,
    partition: Partition,
    rings: Rings | None = None,
) -> Scores:
    is_eligible = (
        ratings.is_modeled & (scores.n >= min_count) & ~_is_duplicate(rings, ratings.size, partition)
    )
    return scores.take(np.flatnonzero(is_eligible)[:quota])


def _send_weights(
    model: OutlierModel,
    ratings: EvaluatorPartition,
    scores: Scores,
    partition: Partition,
    rings: Rings | None = None,
) -> ShuffleOutput[_RaterWeights]:
    is_peer = _build_peer_mask(model.classify(scores)[0], rings, partition)
    root = rings.root if rings else np.full(ratings.size, NO_RING, np.int32)
    return ratings.send_to_items(_RaterWeights(is_peer, root, ratings.intercepts))


def _weight_items(
    scale: Scale, ratings: ItemPartition, raters: _RaterWeights
) -> tuple[ItemPartition, ShuffleOutput[_PeerMeans]]:
    ratings = replace(ratings, is_peer=raters.is_peer)
    rows = np.flatnonzero((raters.root != NO_RING)[ratings.rater])
    if len(rows):
        key = ratings.item[rows].astype(np.int64) << 32 | raters.root[ratings.rater[rows]]
        is_root = (raters.root == ratings.rater_global_index)[ratings.rater[rows]]
        root_row = np.arange(len(ratings.y), dtype=np.int32)
        root_row[rows] = np.where(is_root, rows, Lookup(key[is_root], rows[is_root]).get(key, rows))
        ratings = replace(ratings, root_row=root_row)
    count = ratings.sum_other_peers(np.ones(len(ratings.y)))
    total = ratings.sum_other_peers(scale.invert(ratings.y + ratings.expand_intercepts(raters.intercepts)))
    return ratings, ratings.send_to_evaluators(_PeerMeans(total / np.where(count > 0, count, np.nan)))


def _measure_quality(
    model: OutlierModel,
    ratings: EvaluatorPartition,
    scores: Scores,
    metadata: EvaluatorMetadata,
    profiles: Profiles,
    original: OriginalRatings,
    peer_means: _PeerMeans,
    partition: Partition,
    rings: Rings | None = None,
) -> tuple[EvaluatorMetadata, Profiles, _UnusualEvaluators]:
    reason, z_score = model.classify(scores)
    agreement, noise_sd, severity = measures = _compare_with_peers(
        ratings, original.rating, peer_means.rating
    )
    unusual = np.flatnonzero((reason != outliers.ORDINARY) & ~np.isnan(noise_sd))
    listed = unusual[np.argsort(-z_score[unusual])[:_MAX_LISTED]]
    return (
        replace(
            metadata,
            is_peer=_build_peer_mask(reason, rings, partition),
            scale_error=model.estimate_scale_error(scores, reason),
        ),
        replace(
            profiles, agreement=agreement, noise_sd=noise_sd, severity=severity, ring=rings and rings.root_id
        ),
        _UnusualEvaluators(
            profiles.id.take(listed),
            reason[listed],
            z_score[listed],
            measures.T[listed],
            np.array([np.count_nonzero(reason)]),
        ),
    )


def _compare_with_peers(ratings: EvaluatorPartition, rating: np.ndarray, peer_mean: np.ndarray) -> np.ndarray:
    """Return the rows `agreement`, `noise_sd` and `severity`, from the ratings that have a `peer_mean`."""
    rows = np.flatnonzero(~np.isnan(peer_mean))
    evaluators, traits = Groups(ratings.evaluator[rows], ratings.size), ratings.traits[rows]
    difference = rating[rows] - peer_mean[rows]
    regression = TraitRegression(evaluators, traits, ratings.intercepts.shape[1] - 1)
    residual = regression.residualize(difference)
    dof = evaluators.counts - 1 - regression.varies.sum(1)
    own, peers = evaluators.demean(rating[rows]), evaluators.demean(peer_mean[rows])
    squares = np.array([evaluators.sum(own**2), evaluators.sum(peers**2)])
    varies = squares.min(0) > outliers.ROUNDING_ERROR**2 * evaluators.sum(
        np.square(rating[rows]) + difference**2
    )
    return np.array(
        [
            (evaluators.sum(own * peers) / np.sqrt(np.where(varies, squares.prod(0), np.nan))).clip(-1, 1),
            np.sqrt(evaluators.sum(residual**2) / np.where(dof > 0, dof, np.nan)),
            np.where(evaluators.counts > 0, evaluators.mean(difference), np.nan),
        ]
    )


def _summarize_unusual(unusual: _UnusualEvaluators) -> RaterQuality:
    listed = []
    for row in np.argsort(-unusual.z_score)[:_MAX_LISTED]:
        agreement, noise_sd, severity = unusual.measures[row].tolist()
        reason = _REASON_NAMES[unusual.reason[row]]
        listed.append(
            UnusualEvaluator(
                unusual.id[row].as_py(),
                reason,
                None if np.isnan(agreement) else agreement,
                noise_sd,
                severity,
            )
        )
    return RaterQuality(int(unusual.count.sum()), tuple(listed))


def _list_rings(members: RingMembers) -> _RingListing:
    """Return the first members of a partition's largest rings."""
    table = pd.DataFrame({"root_id": members.root_id.to_pandas(), "id": members.id.to_pandas()})
    table["size"] = 1 + table.groupby("root_id").id.transform("size")
    table = table.sort_values(["size", "root_id", "id"], ascending=[False, True, True])
    listed = (
        table[table.root_id.isin(table.root_id.unique()[:_MAX_LISTED])]
        .groupby("root_id")
        .head(_MAX_LISTED - 1)
    )
    members = members.take(listed.index.to_numpy())
    return _RingListing(
        members.root_id, members.id, listed["size"].to_numpy(int), np.array([table.root_id.nunique()])
    )


def _summarize_rings(quality: RaterQuality, listing: _RingListing) -> RaterQuality:
    ids = pd.Series(listing.id.to_pylist(), dtype=object).groupby(
        [-listing.size, np.array(listing.root_id.to_pylist())]
    )
    rings = tuple(Ring(-int(size), (str(root_id), *members)) for (size, root_id), members in ids)
    return replace(quality, ring_count=int(listing.count.sum()), rings=rings[:_MAX_LISTED])
