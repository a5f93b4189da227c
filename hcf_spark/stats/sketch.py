"""One-permutation MinHash sketches, which estimate how many ratings two runs share, in all and per evaluator.

Each bin stores at most one byte of its minimum hash, so no rating can be recovered.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

BINS = 4096
_EMPTY = np.iinfo(np.uint64).max
_BYTES = 255  # values besides 0, which marks an empty bin
EVALUATOR_BINS = 64
EMPTY_SYMBOL = "_"
SYMBOLS = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def compute_min_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return the minimum hash per bin. Partitions combine by their element-wise minimum."""
    min_hashes = np.full(BINS, _EMPTY, np.uint64)
    np.minimum.at(min_hashes, hashes % BINS, hashes // BINS)
    return min_hashes


def encode_sketch(min_hashes: np.ndarray) -> str:
    return np.where(min_hashes == _EMPTY, 0, 1 + min_hashes % _BYTES).astype(np.uint8).tobytes().hex()


def build_evaluator_sketches(evaluator: np.ndarray, hashes: np.ndarray, is_selected: np.ndarray) -> pa.Array:
    """Return a sketch of `EVALUATOR_BINS` characters for each evaluator, or null unless `is_selected`."""
    rows, indices = is_selected[evaluator], is_selected.cumsum() - 1
    hashes, min_hashes = hashes[rows], np.full(is_selected.sum() * EVALUATOR_BINS, _EMPTY, np.uint64)
    bins = indices[evaluator[rows]] * EVALUATOR_BINS + (hashes % EVALUATOR_BINS).astype(np.intp)
    np.minimum.at(min_hashes, bins, hashes // EVALUATOR_BINS)
    symbols = np.frombuffer(SYMBOLS, np.uint8)[min_hashes % len(SYMBOLS)]
    symbols[min_hashes == _EMPTY] = ord(EMPTY_SYMBOL)
    return pa.array(symbols.view(f"S{EVALUATOR_BINS}"), pa.string()).take(
        pa.array(indices, mask=~is_selected)
    )


def estimate_shared_counts(sketches: Sequence[str | None], counts: np.ndarray) -> np.ndarray:
    """Estimate the size of each pair's intersection from its Jaccard index.

    The result is NaN on and above the diagonal, and where a sketch is None.
    """
    bins = np.array([np.frombuffer(bytes.fromhex(sketch or "00" * BINS), np.uint8) for sketch in sketches])
    is_filled, jaccard = np.packbits(bins > 0, 1).view(np.uint64), np.full((len(bins), len(bins)), np.nan)
    for row in range(1, len(bins)):
        is_equal = np.packbits(bins[:row] == bins[row], 1).view(np.uint64)
        filled, previous = is_filled[row], is_filled[:row]
        masks = is_equal & filled, previous & filled, previous | filled
        equal, both, either = (np.bitwise_count(mask).sum(1) for mask in masks)
        matches = (equal - both / _BYTES).clip(0) / (1 - 1 / _BYTES)
        jaccard[row, :row] = matches / either.clip(1)
    is_missing = ~bins.any(1)
    jaccard[is_missing] = jaccard[:, is_missing] = np.nan
    return np.minimum(
        jaccard * np.add.outer(counts, counts) / (1 + jaccard), np.minimum.outer(counts, counts)
    )
