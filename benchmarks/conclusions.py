"""Measure how often a cleared evaluator is biased, and how often `ratings_needed` leads to a decision.

python benchmarks/conclusions.py --seed 0 --runs 5

The biased have 1.05 times the margin, the hardest case for clearing. Each run audits a table, gives every inconclusive
evaluator their `ratings_needed` from items that they have not rated, and audits again.
"""

from argparse import ArgumentParser

import numpy as np
import pandas as pd

from hcf_spark import EvaluatorBias

MARGIN = 0.35
EVALUATOR_COUNT, ITEM_COUNT, RANK = 300, 1500, 3
# Whether the trait is pair-level, the share of biased evaluators, and the median rating count
DESIGNS = {
    "item-10": (False, 0.1, 120),
    "item-25": (False, 0.25, 120),
    "item-10-sparse": (False, 0.1, 50),
    "pair-10": (True, 0.1, 120),
    "pair-70": (True, 0.7, 120),
}


def simulate_all_ratings(rng: np.random.Generator, pair_level: bool, true_theta: np.ndarray) -> pd.DataFrame:
    """Return every evaluator's rating of every item. `position` is the order in which they are observed."""
    shape = EVALUATOR_COUNT, ITEM_COUNT
    treated = np.broadcast_to(rng.random(shape if pair_level else ITEM_COUNT) < 0.35, shape)
    item_traits = rng.normal(size=(ITEM_COUNT, RANK + 1)) + 0.4 * treated.mean(0)[:, None]
    slopes = np.column_stack([np.full(EVALUATOR_COUNT, 0.5), rng.normal(0, 0.2, (EVALUATOR_COUNT, RANK))])
    rating = slopes @ item_traits.T + true_theta[:, None] * treated + rng.normal(0, 0.7, shape)
    evaluator, item = np.indices(shape)
    position = rng.permuted(item, axis=1)
    columns = {
        "evaluator": evaluator,
        "item": item,
        "rating": rating,
        "treated": treated,
        "position": position,
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def run_prefix_audit(ratings: pd.DataFrame, rating_count: np.ndarray) -> pd.DataFrame:
    """Return `effects` in evaluator order, from each evaluator's first `rating_count` ratings."""
    observed = ratings[ratings.position < rating_count[ratings.evaluator]]
    effects = EvaluatorBias(margin=MARGIN).fit(observed).to_pandas()
    return effects.set_index(effects.evaluator.astype(int)).sort_index()


def measure_run(seed: int, pair_level: bool, biased_share: float, median_count: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    is_biased = rng.random(EVALUATOR_COUNT) < biased_share
    ratings = simulate_all_ratings(rng, pair_level, -1.05 * MARGIN * is_biased)
    rating_count = rng.lognormal(np.log(median_count), 0.5, EVALUATOR_COUNT).clip(20, ITEM_COUNT).astype(int)
    first = run_prefix_audit(ratings, rating_count)
    required_count = rating_count + first.ratings_needed.to_numpy(float)
    is_extended = required_count <= ITEM_COUNT
    second = run_prefix_audit(ratings, np.where(is_extended, required_count, rating_count))
    cleared, cleared_later = ((each.conclusion == "cleared").to_numpy() for each in (first, second))
    return {
        "cleared": cleared.mean(),
        "falsely_cleared": np.sum(cleared & is_biased) / max(cleared.sum(), 1),
        "falsely_cleared_later": np.sum(cleared_later & is_biased) / max(cleared_later.sum(), 1),
        "no_count": first.ratings_needed[first.conclusion == "inconclusive"].isna().mean(),
        "decided": (second.conclusion[is_extended] != "inconclusive").mean(),
        "extended": is_extended.sum(),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    rows = [
        {"design": name, **measure_run(arguments.seed + run, *DESIGNS[name])}
        for name in arguments.designs
        for run in range(arguments.runs)
    ]
    print(pd.DataFrame(rows).groupby("design").agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
