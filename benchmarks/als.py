"""Time the driver engine's ALS against cmfrec's conjugate-gradient ALS, at equal loss and threads.

    python benchmarks/als.py [--ranks 16 32] [--threads 1 2]

Both minimize MLlib's loss in float32, without intercepts, from triples in memory. The target is the higher of
their losses after `--iterations` with default settings, plus `--tolerance`. Each solver is timed at the fewest
iterations that reach the target, and cmfrec also with fewer conjugate-gradient steps than its default of 3.
cmfrec is not a dependency: `pip install cmfrec` compiles it.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from timeit import repeat

import numpy as np
import pandas as pd
from cmfrec import CMF
from scipy import sparse
from threadpoolctl import threadpool_limits

from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.stats.als import AlsParameters, fit_als

Factors = tuple[np.ndarray, np.ndarray]  # of users, and of items
Solver = Callable[[int], Factors]  # of the number of iterations


def simulate_residuals(rating_count: int) -> sparse.coo_array:
    """Return a marketplace's ratings with 24 latent dimensions, centred and scaled to unit variance."""
    design = Marketplace(77, rating_count, rating_count // 100, round(5 * rating_count**0.5), dimensions=24)
    ratings = design.world().ratings
    residual = ratings.rating
    for column in ("evaluator", "item"):
        residual = residual - residual.groupby(ratings[column]).transform("mean")
    indices = tuple(pd.factorize(ratings[name], sort=True)[0].astype("i4") for name in ("evaluator", "item"))
    return sparse.coo_array(((residual / residual.std()).to_numpy("f4"), indices))


def fit_driver(
    ratings: sparse.coo_array, rank: int, penalty: float, threads: int, iterations: int
) -> Factors:
    parameters = AlsParameters(rank, penalty, iterations, 0)
    users, items = fit_als(ratings.row, ratings.col, ratings.data, parameters, thread_count=threads)
    return users[1], items[1]


def fit_cmfrec(
    ratings: sparse.coo_array, rank: int, penalty: float, threads: int, iterations: int, step_count: int
) -> Factors:
    model = CMF(
        k=rank,
        lambda_=penalty,
        scale_lam=True,
        user_bias=False,
        item_bias=False,
        center=False,
        use_float=True,
        method="als",
        use_cg=True,
        max_cg_steps=step_count,
        finalize_chol=False,
        precompute_for_predictions=False,
        niter=iterations,
        nthreads=threads,
        verbose=False,
    ).fit(ratings)
    return model.A_, model.B_


def compute_loss(ratings: sparse.coo_array, penalty: float, factors: Factors) -> float:
    """Return MLlib's loss per rating."""
    user, item = factors[0][ratings.row], factors[1][ratings.col]
    error = ratings.data - np.vecdot(user, item)
    return float(np.mean(error**2 + penalty * (np.vecdot(user, user) + np.vecdot(item, item)), dtype=float))


def compare_solvers(
    ratings: sparse.coo_array, rank: int, threads: int, arguments: argparse.Namespace
) -> pd.DataFrame:
    problem = ratings, rank, arguments.penalty, threads
    solvers: dict[str, Solver] = {"hcf-spark": partial(fit_driver, *problem)}
    solvers |= {f"cmfrec, {k} steps": partial(fit_cmfrec, *problem, step_count=k) for k in (3, 2, 1)}

    @cache
    def get_loss(name: str, iterations: int) -> float:
        return compute_loss(ratings, arguments.penalty, solvers[name](iterations))

    default_losses = [get_loss(name, arguments.iterations) for name in list(solvers)[:2]]
    target, rows = max(default_losses) * (1 + arguments.tolerance), []
    for name, solver in solvers.items():
        iterations = arguments.iterations
        while get_loss(name, iterations) > target and iterations < 3 * arguments.iterations:
            iterations += 1
        while iterations > 1 and get_loss(name, iterations - 1) <= target:
            iterations -= 1
        loss = get_loss(name, iterations)
        times = repeat(partial(solver, iterations), number=1, repeat=arguments.repeats)
        seconds = np.median(times) if loss <= target else np.nan
        rows.append({"solver": name, "iterations": iterations, "loss": loss, "seconds": seconds})
    return pd.DataFrame(rows).assign(relative_time=lambda table: table.seconds / table.seconds[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ratings", type=int, default=590_000)
    parser.add_argument("--ranks", type=int, nargs="+", default=[16, 32])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--penalty", type=float, default=0.12)
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--tolerance", type=float, default=1e-4, help="relative to the loss")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    ratings = simulate_residuals(arguments.ratings)
    for rank, threads in product(arguments.ranks, arguments.threads):
        with threadpool_limits(1, user_api="blas"):  # both solvers have their own threads
            table = compare_solvers(ratings, rank, threads, arguments)
        print(f"\n{ratings.nnz:,} ratings, rank {rank}, {threads} threads")
        print(table.to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
