"""Detection of duplicate accounts, which gave identical ratings to identical items. One of each set is retained."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.engine.interface import Partition, ShuffleOutput
from hcf_spark.stats.records import Record, Text

_AGREEMENT_MARGIN = 0.2  # added to the mean agreement probability, which some pairs of raters far exceed
_MAX_MATCH_PROBABILITY = 1e-6
_MIN_FINGERPRINT_RATINGS = 10


class Fingerprints(Record):
    global_index: np.ndarray
    id: Text
    n: np.ndarray
    fingerprint: np.ndarray


class Copies(Record):
    global_index: np.ndarray
    original: Text


class CopyCount(Record):
    copies: np.ndarray


def compute_fingerprints(
    ids: Text, n: np.ndarray, evaluator: np.ndarray, hashes: np.ndarray, partition: Partition
) -> ShuffleOutput[Fingerprints]:
    """Shuffle accounts by fingerprint: the sum of their (item, rating) `hashes`."""
    fingerprint, rows = np.zeros(len(n), np.uint64), np.flatnonzero(n >= _MIN_FINGERPRINT_RATINGS)
    np.add.at(fingerprint, evaluator, hashes)
    fingerprints = Fingerprints(
        partition.to_global_index(rows), ids.take(rows), n[rows], fingerprint[rows].view(np.int64)
    )
    return partition.shuffle(fingerprints, fingerprints.fingerprint)


def estimate_agreement(rating: np.ndarray, item: np.ndarray) -> float:
    """Estimate the probability that two raters of an item give it the same rating."""
    raters = np.bincount(item)
    match_counts = pd.DataFrame({"item": item, "rating": rating}).value_counts(sort=False)
    pairs = raters @ (raters - 1)
    return float(match_counts @ (match_counts - 1) / pairs) if pairs else 1.0


def find_copies(
    agreement: float, accounts: Fingerprints, partition: Partition
) -> tuple[ShuffleOutput[Copies], CopyCount]:
    """Retain the shortest, then first, id of each fingerprint. Matches that are plausible by chance are ignored."""
    accounts = accounts.take(
        np.flatnonzero(min(agreement + _AGREEMENT_MARGIN, 1) ** accounts.n < _MAX_MATCH_PROBABILITY)
    )
    keys = {"fingerprint": accounts.fingerprint, "length": pc.utf8_length(accounts.id), "id": accounts.id}
    accounts = accounts.take(
        pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy()
    )
    first = np.searchsorted(accounts.fingerprint, accounts.fingerprint)
    rows = np.flatnonzero(first != np.arange(len(first)))
    copies = Copies(accounts.global_index[rows], accounts.id.take(first[rows]))
    return partition.shuffle(copies, copies.global_index), CopyCount.single(copies=len(rows))
