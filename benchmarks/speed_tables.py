"""The untimed steps of speed.py: simulate an input table, or summarize an output. Prints one line of JSON."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
from designs import simulate_long_tail

from hcf_spark import read_audit
from hcf_spark.simulate.experiments import Correspondence
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score

SEED = 77
MARKETPLACES = {  # ratings, evaluators, items, activity skew, popularity skew
    "1m": (1_000_000, 6_000, 4_000, 0.9, 1.2),
    "10m": (10_000_000, 100_000, 20_000, 1.2, 1.5),
    "30m": (30_000_000, 300_000, 60_000, 1.2, 1.5),
    "100m": (100_000_000, 2_000_000, 200_000, 1.5, 1.5),
}
LONG_TAIL_SIZES = {"1m-long": 1_000_000, "10m-long": 10_000_000}


def simulate_table(directory: Path, scale: float) -> dict[str, Any]:
    """Write the table that `directory` is named after, as the Parquet directories `ratings` and `truth`."""
    if directory.name in LONG_TAIL_SIZES:
        worlds = [simulate_long_tail(SEED, round(scale * LONG_TAIL_SIZES[directory.name]))]
    elif directory.name == "10m-strata":  # a million jobs, each with ten applications
        worlds = [
            Correspondence(SEED, round(scale * 10_000), applications=10, treated_applications=5).world()
        ]
    else:
        ratings, evaluators, items, activity_skew, popularity_skew = MARKETPLACES[directory.name]
        sizes = round(scale * ratings), round(scale * evaluators), round(scale**0.5 * items)
        design = Marketplace(SEED, *sizes, activity_skew=activity_skew, popularity_skew=popularity_skew)
        worlds = map(design.generate_chunk, range(design.chunk_count))
    temporary_directory = directory.with_suffix(".partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    for name in ("ratings", "truth"):
        (temporary_directory / name).mkdir(parents=True)
    for index, world in enumerate(worlds):
        ratings = world.ratings.filter(["evaluator", "item", "rating", "treated", "job"]).sample(
            frac=1, random_state=0
        )
        for name, rows in (("ratings", ratings), ("truth", world.truth)):
            path = temporary_directory / name / f"part-{index:05}.parquet"
            rows.to_parquet(path, index=False, row_group_size=250_000)
    return {"directory": str(temporary_directory.rename(directory))}


def summarize_output(directory: Path, truth_path: Path) -> dict[str, Any]:
    """Return the latest run's size and stage times, and its accuracy if `truth_path` exists."""
    audit = read_audit(directory)
    effects = audit.to_pandas()
    summary = {
        "rating_count": audit.summary.rows_used,
        "rank": audit.summary.rank,
        "flag_count": audit.summary.flagged,
        "top_evaluator": effects.evaluator[effects.q_value.idxmin()],
        "stage_seconds": audit.run.seconds,
    }
    if truth_path.exists():
        scores = score(effects, pd.read_parquet(truth_path))
        summary |= {name: getattr(scores, name) for name in ("tested", "fdp", "coverage", "power", "rmse")}
    return summary


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["simulate", "summarize"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--truth", type=Path)
    arguments = parser.parse_args()
    if arguments.step == "simulate":
        print(json.dumps(simulate_table(arguments.directory, arguments.scale)))
    else:
        print(json.dumps(summarize_output(arguments.directory, arguments.truth)))
