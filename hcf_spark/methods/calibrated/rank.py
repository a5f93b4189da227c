"""Rank selection by parallel analysis."""

import numpy as np
from scipy import sparse

MIN_RANK, MAX_RANK = 8, 64
MIN_RANK_CAP = 16
BULK_OFFSET = 10  # index of the singular value that calibrates the noise scale


def choose_rank(evaluator: np.ndarray, item: np.ndarray, residual: np.ndarray) -> int:
    """Return the number of signal dimensions plus a margin, because too low a rank invalidates the tests."""
    signal_count = count_signal_dimensions(evaluator, item, residual)
    # Cohorts with disjoint items each add singular values, but can share dimensions, so cap the rank.
    counts = np.unique(evaluator, return_counts=True)[1]
    rank_cap = max(MIN_RANK_CAP, int(counts @ counts) // max(3 * len(evaluator), 1))
    return min(MAX_RANK, rank_cap, max(MIN_RANK, signal_count + 3 + signal_count // 4))


def count_signal_dimensions(evaluator: np.ndarray, item: np.ndarray, residual: np.ndarray) -> int:
    """Count the singular values above the largest of a sign-randomized copy of the matrix."""
    if not residual.any():
        return 0
    matrix = _build_normalized_matrix(evaluator, item, residual)
    rng = np.random.default_rng(0)
    shuffled = matrix.copy()
    shuffled.data *= rng.choice([-1, 1], matrix.nnz)
    noise = _compute_singular_values(shuffled, 2 * BULK_OFFSET, rng)[:BULK_OFFSET]
    signal_count = _count_above_noise(_compute_singular_values(matrix, 40, rng), noise)
    return (
        signal_count
        if signal_count < 20
        else _count_above_noise(_compute_singular_values(matrix, MAX_RANK + BULK_OFFSET, rng), noise)
    )


def _count_above_noise(values: np.ndarray, noise: np.ndarray) -> int:
    """Sign randomization turns signal into noise too, so rescale the threshold by the uncounted values."""
    signal_count = int((values > noise[0]).sum())
    while signal_count + BULK_OFFSET <= len(values):
        edge = noise[0] * values[signal_count + BULK_OFFSET - 1] / max(noise[-1], 1e-6)
        if values[signal_count] <= edge:
            break
        signal_count += 1
    return signal_count


def _build_normalized_matrix(
    evaluator: np.ndarray, item: np.ndarray, residual: np.ndarray
) -> sparse.csr_array:
    """Return the clipped residuals, normalized so that no single row or column dominates a singular vector."""
    row, column = (np.unique(codes, return_inverse=True)[1] for codes in (evaluator, item))
    value = np.clip(residual / np.sqrt(np.mean(residual**2)), -3, 3)
    row_size, column_size = (np.bincount(codes, value**2) for codes in (row, column))
    value /= np.sqrt((row_size + row_size.mean())[row] * (column_size + column_size.mean())[column])
    matrix = sparse.csr_array((value.astype(np.float32), (row, column)))
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T.tocsr()


def _compute_singular_values(matrix: sparse.csr_array, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the `count` largest singular values, by subspace iteration."""
    basis = rng.standard_normal((matrix.shape[0], min(count, matrix.shape[0])), np.float32)
    for _ in range(8):
        for _ in range(3):
            basis = matrix @ (matrix.T @ basis)
        basis = np.linalg.qr(basis)[0]
    return np.linalg.svd(matrix.T @ basis, compute_uv=False)
