"""Audit tables with known bias, and print the false-discovery proportion, coverage, power and RMSE.

    python benchmarks/scorecard.py scores.csv --seeds 20 --movielens ratings.csv --films films.csv

Scores are appended to the CSV file as they complete, so a second call resumes the first.
"""

import argparse
import sys
from concurrent.futures import as_completed
from dataclasses import asdict
from itertools import product
from math import nan
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd
from designs import VIOLATIONS, Design, list_designs
from pool import create_process_pool

from hcf_spark import EvaluatorBias
from hcf_spark.simulate.score import score, with_truth
from hcf_spark.summary import Summary

METHODS = {
    "als": {"item_factors": "als"},
    "project": {"item_factors": "project"},
    "paper": {"method": "paper", "rank": 8},
}
KEY_COLUMNS = ["design", "seed", "method"]
METRICS = {  # column: title, decimals
    "fdp": ("False flags", 3),
    "coverage": ("Coverage", 3),
    "power": ("Power", 2),
    "rmse": ("RMSE", 4),
    "bias": ("Mean error", 4),
    "far": ("Beyond 3, %", 2),  # unbiased evaluators with |theta| > 3 se
    "moved": ("Moved", 2),  # 95th percentile of |change in theta| / se under a second ALS seed
}


def run_audit(ratings: pd.DataFrame, **settings: Any) -> tuple[pd.DataFrame, Summary]:
    with EvaluatorBias(**settings, evidence="none").fit(ratings) as audit:
        return audit.to_pandas().set_index("evaluator", drop=False), audit.summary


def run_trial(
    design: Design, seed: int, methods: list[str], repeat_audit: bool, **settings: Any
) -> pd.DataFrame:
    """Simulate one table, and return a row of scores for each of `methods` and for naive OLS."""
    world, rows = design(seed), []
    for method in methods:
        start = perf_counter()
        effects, summary = run_audit(world.ratings, **METHODS[method], **settings)
        seconds, tested, seed_sensitivity = perf_counter() - start, with_truth(effects, world.truth), nan
        if repeat_audit:
            repeated, _ = run_audit(world.ratings, **METHODS[method], **settings, seed=1)
            seed_sensitivity = ((repeated.theta - effects.theta).abs() / effects.se).quantile(0.95)
        rows.append(
            {
                "method": method,
                **asdict(score(effects, world.truth)),
                "zero": summary.zero,
                "rank": summary.rank,
                "seconds": seconds,
                "moved": seed_sensitivity,
                "far": 100 * (tested.theta.abs() > 3 * tested.se)[tested.true_theta == 0].mean(),
                "wrong_sign": tested.wrong_sign_probability[tested.flagged].max(),
            }
        )
    return pd.DataFrame([*rows, {"method": "naive", **asdict(score(effects, world.truth, naive=True))}])


def read_scores(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=KEY_COLUMNS)
    return pd.read_csv(path).drop_duplicates(KEY_COLUMNS)


def format_scores(scores: pd.DataFrame, design_names: list[str]) -> str:
    """Return a Markdown table of the means over seeds, ± their Monte Carlo standard errors."""
    header = ["Design", "Method", "Seeds", "Flags", *(title for title, _ in METRICS.values()), "Undecided"]
    lines = [header, ["---"] * len(header)]
    for name in dict.fromkeys([*design_names, *scores.design]):
        for method, rows in scores[scores.design == name].groupby("method"):
            means = [format_mean(rows[column], decimals) for column, (_, decimals) in METRICS.items()]
            undecided_count = (rows.zero == "undecided").sum()
            label = f"{name} (**assumption fails:** {VIOLATIONS[name]})" if name in VIOLATIONS else name
            lines.append([label, method, len(rows), f"{rows['flags'].mean():.1f}", *means, undecided_count])
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def format_mean(values: pd.Series, decimals: int) -> str:
    parts = [f"{value:.{decimals}f}" for value in (values.mean(), values.sem()) if pd.notna(value)]
    return " ± ".join(parts) or "–"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scores", type=Path, help="CSV file to which scores are appended")
    parser.add_argument(
        "--designs", nargs="+", choices=[*list_designs(), "movielens", "director"], help="default: all"
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["als", "project"])
    parser.add_argument("--seeds", type=int, default=10, help="tables per design; 0 only prints")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--twice", type=int, default=1, help="tables per design refitted with a second seed")
    parser.add_argument("--movielens", type=Path, help="ratings.csv of GroupLens's ml-latest-small")
    parser.add_argument("--films", type=Path, help="CSV file with columns film, year, genre and director")
    parser.add_argument("--engine", default="driver")
    parser.add_argument("--parallelism", type=int)
    parser.add_argument("--processes", type=int, help="default: one per core")
    arguments = parser.parse_args()
    if set(arguments.designs or ()) - list_designs(arguments.movielens, arguments.films).keys():
        parser.error("the design movielens requires --movielens, and director also --films")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    designs, path = list_designs(arguments.movielens, arguments.films), arguments.scores
    completed = set(read_scores(path).set_index(KEY_COLUMNS).index)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    settings = {"engine": arguments.engine, "parallelism": arguments.parallelism}
    with create_process_pool(arguments.processes) as pool:
        trials = {
            pool.submit(
                run_trial, designs[name], seed, methods, seed in seeds[: arguments.twice], **settings
            ): (name, seed)
            for seed, name in product(seeds, arguments.designs or designs)
            if (methods := [method for method in arguments.methods if (name, seed, method) not in completed])
        }
        for count, trial in enumerate(as_completed(trials), 1):
            name, seed = trials[trial]
            print(f"{count}/{len(trials)}", name, seed, trial.exception() or "", file=sys.stderr)
            if not trial.exception():
                rows = trial.result().assign(design=name, seed=seed).set_index(KEY_COLUMNS)
                rows.to_csv(path, mode="a", header=not path.exists())
    print(format_scores(read_scores(path), list(designs)))
    sys.exit(any(trial.exception() for trial in trials))


if __name__ == "__main__":
    main()
