"""Run `check` on a scorecard table, for comparison with that design's rows in the scorecard.

python benchmarks/check.py marketplace-10 --seed 4000 --trials 4
"""

from argparse import ArgumentParser

from designs import list_designs

from hcf_spark import EvaluatorBias, check_audit


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("design", choices=list_designs())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--methods", nargs="+", choices=["als", "project"], default=["als", "project"])
    arguments = parser.parse_args()
    world = list_designs()[arguments.design](arguments.seed)
    bias = world.truth.theta[world.truth.theta != 0]
    options = {"effects": [bias.mean()], "biased": len(bias) / len(world.truth), "trials": arguments.trials}
    for method in arguments.methods:
        print(method, check_audit(EvaluatorBias(item_factors=method), world.ratings, **options), sep="\n")


if __name__ == "__main__":
    main()
