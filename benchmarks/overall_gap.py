"""Measure how often the overall gap's 95% interval contains zero when the trait is shuffled over the items.

python benchmarks/overall_gap.py --seed 0 --runs 200 --movielens ratings.csv

Each table is partitioned once, and no factors are fitted.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from designs import load_insteval

from hcf_spark import EvaluatorBias
from hcf_spark.studies.check import measure_gap_coverage

TREATED_SHARE = 0.2


def simulate_table(outcome: str, seed: int) -> pd.DataFrame:
    """Return about 45,000 ratings by 500 evaluators, of 800 items with log-normal popularity."""
    rng = np.random.default_rng(seed)
    probability = 0.06 * np.outer(rng.lognormal(0, 0.6, 500), rng.lognormal(0, 1, 800))
    evaluator, item = np.nonzero(rng.random(probability.shape) < probability)
    score = rng.normal(0, 0.4, 500)[evaluator] + rng.normal(0, 0.5, 800)[item]
    noisy_score, visit_count = score + rng.normal(0, 0.7, len(item)), rng.geometric(0.35, len(item))
    rating = {
        "stars": np.rint(3.6 + noisy_score).clip(1, 5),
        "binary": (noisy_score > 0.5).astype(int),
        "rare-events": rng.poisson(0.005 * np.exp(score) * visit_count) / visit_count,
        "prices": np.exp(3 + noisy_score).round(2),
    }[outcome]
    return pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating})


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--movielens", type=Path, help="ratings.csv of GroupLens's ml-latest-small")
    arguments = parser.parse_args()
    loaders = {
        name: partial(simulate_table, name, arguments.seed)
        for name in ("stars", "binary", "rare-events", "prices")
    }
    loaders["insteval"] = partial(load_insteval)
    if arguments.movielens:
        loaders["movielens"] = partial(pd.read_csv, arguments.movielens)
    estimator = EvaluatorBias()
    for name, load_table in loaders.items():
        table = load_table().iloc[:, :3].set_axis(["evaluator", "item", "rating"], axis=1)
        item = pd.factorize(table["item"])[0]
        table["treated"] = (np.random.default_rng(arguments.seed).random(item.max() + 1) < TREATED_SHARE)[
            item
        ]
        with estimator.open_inputs(table) as inputs:
            seeds = range(arguments.seed, arguments.seed + arguments.runs)
            coverage = measure_gap_coverage(inputs.build_dataset(estimator.settings), seeds)
        print(f"{name:12} {coverage.estimate:.3f} ({coverage.low:.3f} to {coverage.high:.3f})")


if __name__ == "__main__":
    main()
