"""The process pool of the Monte Carlo benchmarks."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def create_process_pool(process_count: int | None = None) -> ProcessPoolExecutor:
    """Return a pool of single-threaded processes, by default one per core."""
    # Spawned processes read these before they load BLAS, Arrow and the driver engine.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    return ProcessPoolExecutor(process_count, mp_context=get_context("spawn"))
