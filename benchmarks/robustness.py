"""Measure how much unusual evaluators and rings change the others' flags, against the same table without them.

python benchmarks/robustness.py --seeds 20 --first-seed 0
"""

import argparse
from functools import partial
from typing import Any

import pandas as pd
from designs import RECODINGS, simulate_recoded, simulate_ring, simulate_small_marketplace
from pool import create_process_pool
from scorecard import format_mean, run_audit

from hcf_spark.simulate.score import score, with_truth

RINGS = [(3, 0.1, 0.1), (10, 0.01, 0.0), (10, 0.0, 0.1), (60, 0.1, 0.1)]  # size; shares changed and dropped
METRICS = {
    "kept": "True flags of the others, relative",
    "fdp": "False flags",
    "found": "Accounts found",
    "source_flagged": "Source flagged",
    "clean_source_flagged": "Without the ring",
    "source_moved": "Source moved, se",
}


def run_trial(seed: int, **settings: Any) -> pd.DataFrame:
    """Return a row of `METRICS` for each modification of one clean table."""
    world = simulate_small_marketplace(seed)
    clean = with_truth(run_audit(world.ratings, **settings)[0], world.truth)
    biased = clean.index[clean.true_theta != 0]
    rows = [{"design": "clean", "fdp": score(clean, world.truth).fdp}]
    designs = {name: partial(simulate_recoded, recode=recode) for name, recode in RECODINGS.items()}
    for size, changed, dropped in RINGS:
        name = f"ring of {size}, {changed:.0%} changed, {dropped:.0%} dropped"
        designs[name] = partial(simulate_ring, size=size, changed=changed, dropped=dropped)
    for name, design in designs.items():
        world = design(seed)
        effects, summary = run_audit(world.ratings, **settings)
        row = {
            "design": name,
            "kept": effects.flagged[biased].sum() / clean.flagged[biased].sum(),
            "fdp": score(effects, world.truth).fdp,
            "found": summary.rater_quality.unusual_count,
        }
        if "is_source" in world.truth:
            source = str(world.truth.is_source.idxmax())
            row["found"] = effects.ring.notna().sum() + effects.copy_of.notna().sum()
            row["source_flagged"] = float(effects.flagged[source])
            row["clean_source_flagged"] = float(clean.flagged[source])
            row["source_moved"] = abs(effects.theta[source] - clean.theta[source]) / clean.se[source]
        rows.append(row)
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10, help="clean tables")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--item-factors", default="als")
    parser.add_argument("--scale", default="auto")
    parser.add_argument("--processes", type=int, help="default: one per core")
    arguments = parser.parse_args()
    trial = partial(run_trial, item_factors=arguments.item_factors, scale=arguments.scale)
    with create_process_pool(arguments.processes) as pool:
        scores = pd.concat(
            pool.map(trial, range(arguments.first_seed, arguments.first_seed + arguments.seeds))
        )
    lines = [["Design", *METRICS.values()], ["---"] * (1 + len(METRICS))]
    for name, rows in scores.groupby("design", sort=False):
        lines.append([str(name), *(format_mean(rows[column], 2) for column in METRICS)])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    main()
