"""Coverage of method `paper` with and without the bootstrap, on the paper's main design.

python benchmarks/bootstrap.py --seeds 2 --replications 20
"""

from argparse import ArgumentParser
from dataclasses import asdict
from itertools import product

import pandas as pd

from hcf_spark import EvaluatorBias
from hcf_spark.methods.paper.learners import PAPER_FOREST
from hcf_spark.simulate.labour import Labour
from hcf_spark.simulate.score import score


def measure_coverage(design: Labour, replications: int, trees: int) -> dict[str, float]:
    world = design.world()
    forest = {"name": "RandomForestRegressor", "params": PAPER_FOREST | {"n_estimators": trees}}
    settings = {"rank": 8, "rating_learner": forest, "bootstrap": replications, "seed": design.seed}
    with EvaluatorBias(method="paper", **settings).fit(world.ratings) as audit:
        effects = audit.to_pandas()
    return {**asdict(score(effects, world.truth)), "mean_se": effects.se.mean()}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--replications", type=int, default=20)
    parser.add_argument("--evaluators", type=int, default=100)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--density", type=float, default=0.2)
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--biased", type=float, nargs="+", default=[1.0, 0.1])
    arguments = parser.parse_args()
    size = {name: getattr(arguments, name) for name in ("evaluators", "items", "density")}
    rows = []
    for seed, biased, replications in product(
        range(arguments.seeds), arguments.biased, (0, arguments.replications)
    ):
        scores = measure_coverage(Labour(seed, biased=biased, **size), replications, arguments.trees)
        rows.append({"seed": seed, "biased": biased, "replications": replications, **scores})
        print(rows[-1], flush=True)
    columns = ["coverage", "rmse", "mean_se", "flags", "fdp", "power"]
    print(pd.DataFrame(rows).groupby(["biased", "replications"])[columns].mean().round(4))


if __name__ == "__main__":
    main()
