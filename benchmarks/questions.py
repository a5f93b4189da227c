"""Reference panels, groups, markets, impact, changes, traits and other options, against known truth.

python benchmarks/questions.py [QUESTION ...] [--seeds 10] [--first-seed 2000] [--item-factors project]
"""

import argparse
from functools import partial

import designs
import numpy as np
import pandas as pd
from pool import create_process_pool

from hcf_spark import EvaluatorBias
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score, with_truth

create_marketplace = partial(Marketplace, ratings=90_000, evaluators=1000, items=800)


def score_audit(audit, truth):
    with audit:
        scores = score(audit.to_pandas(), truth)
    return {name: getattr(scores, name) for name in ("fdp", "coverage", "power", "bias")}


def measure_reference(share, seed, create_estimator):
    """All but 100 evaluators may be biased, by half a star."""
    world = create_marketplace(seed, biased=0).world()
    is_biased = (world.truth.evaluator >= 100) & (
        np.random.default_rng(seed).random(len(world.truth)) < share
    )
    truth, rows = world.truth.assign(theta=-0.5 * is_biased), world.ratings
    rows = rows.assign(rating=rows.rating + truth.theta.to_numpy()[rows.evaluator] * rows.treated)
    return score_audit(create_estimator().fit(rows, reference=truth[["evaluator"]].head(100)), truth)


def measure_groups(seed, create_estimator):
    """The median evaluator has 6 ratings, and those of 2 regions in 20 are biased by 0.3 stars."""
    world = Marketplace(seed, 200_000, 20_000, 1500, biased=0, activity_skew=1.05, regions=20).world()
    rows = world.ratings.assign(rating=lambda rows: rows.rating - 0.3 * (rows.region < 2) * rows.treated)
    with create_estimator(group_by="region").fit(rows) as audit:
        estimates = audit.to_pandas("group_effects").rename(columns={"group": "evaluator"})
    scores = score(estimates, pd.DataFrame({"evaluator": range(20), "theta": -0.3 * (np.arange(20) < 2)}))
    median = audit.summary.variables["ratings per evaluator"].median
    return {
        "median": median,
        **{name: getattr(scores, name) for name in ("fdp", "coverage", "power", "bias")},
    }


def measure_controls(is_specified, seed, create_estimator):
    """Late deliveries lower ratings, and one evaluator in five gets the treated items late."""
    world, rng = create_marketplace(seed).world(), np.random.default_rng(seed)
    rows = world.ratings
    delay = rng.normal(size=len(rows)) + 1.5 * rows.treated * (rows.evaluator % 5 == 0)
    rows = rows.assign(delay=delay, rating=rows.rating - 0.5 * delay)
    return score_audit(create_estimator(controls=["delay"] if is_specified else []).fit(rows), world.truth)


def measure_cluster(is_specified, seed, create_estimator):
    """40 owners, each on one side of the trait, and a shock of half a star per evaluator and owner."""
    world = create_marketplace(seed).world()
    rows = world.ratings.assign(owner=lambda rows: 2 * (rows.item % 20) + rows.treated)
    rows["rating"] += np.random.default_rng(seed).normal(0, 0.5, (len(world.truth), 40))[
        rows.evaluator, rows.owner
    ]
    return score_audit(create_estimator(cluster="owner" if is_specified else None).fit(rows), world.truth)


def measure_six_owners(is_specified, seed, create_estimator):
    """The scorecard's `limit-owners`."""
    world = designs.simulate_owner_preferences(seed)
    return score_audit(
        create_estimator(cluster="owner" if is_specified else None).fit(world.ratings), world.truth
    )


def measure_ranking(seed, create_estimator):
    world = Marketplace(seed).world()
    with create_estimator().fit(world.ratings) as audit:
        rows = with_truth(audit.to_pandas(), world.truth)
    error = np.sqrt((rows[["shrunk_theta", "theta"]].sub(rows.true_theta, axis=0) ** 2).mean())
    share, true_share = audit.summary.biased_share, (rows.true_theta != 0).mean()
    return {
        "rmse_ratio": error.shrunk_theta / error.theta,
        "share": share.estimate,
        "true_share": true_share,
        "share_covered": share.low <= true_share <= share.high,
    }


def measure_long_tail_groups(ratings, column, effect, seed, create_estimator):
    """No evaluator is biased, unless `effect` is given to all of region 0."""
    with create_estimator(group_by=column).fit(
        designs.simulate_long_tail(seed, ratings, 0, effect).ratings
    ) as audit:
        flagged = set(audit.to_pandas("group_effects").query("flagged").group)
    biased = {"0"} if effect else set()
    return {"any_false": bool(flagged - biased), "any_true": bool(flagged & biased)}


def measure_long_tail_large(seed, create_estimator):
    world = designs.simulate_long_tail(seed, 2_000_000)
    audit = create_estimator().fit(world.ratings)
    rows = with_truth(audit.to_pandas(), world.truth)
    return {
        **score_audit(audit, world.truth),
        "percent_beyond_3_se": 100 * (rows.theta.abs() > 3 * rows.se)[rows.true_theta == 0].mean(),
    }


def measure_markets_apart(seed, create_estimator):
    """The scorecard's `markets`, each in an audit of its own."""
    world = designs.simulate_markets(seed)
    market_scores = [
        score_audit(create_estimator().fit(rows), world.truth) for _, rows in world.ratings.groupby("market")
    ]
    return pd.DataFrame(market_scores).mean().to_dict()


def measure_impact(design, seed, create_estimator):
    rows = design(seed).ratings
    with create_estimator().fit(rows) as audit:
        estimates = (
            audit.to_pandas("impact")
            .astype({"item": int})
            .join(rows.groupby("item").fair_rating.mean(), "item")
        )
    error, unadjusted_error = (
        estimates.fair_mean - estimates.fair_rating,
        estimates.mean_rating - estimates.fair_rating,
    )
    treated, unadjusted_mse = estimates.n_treated > 0, np.square(unadjusted_error).mean()
    return {
        "rmse_ratio": np.sqrt(np.square(error).mean() / unadjusted_mse) if unadjusted_mse else np.nan,
        "coverage": (error.abs() <= 1.96 * estimates.shift_se + 1e-9)[treated].mean(),
        "mean_shift": (error - unadjusted_error)[treated].mean(),
    }


def measure_changes(share, seed, create_estimator):
    """Every intercept drifts, and `share` of the evaluators become biased by 1.3 stars in the year."""
    world = designs.simulate_timeline(seed, effect=-1.3, always_biased=share, later_biased=share)
    with create_estimator(time="rated_at").fit(world.ratings) as audit:
        rows = with_truth(audit.to_pandas(), world.truth)
    start = rows.evaluator.astype(int).map(world.truth.start)
    has_change, is_detected = start > world.ratings.rated_at.min(), rows.change_q_value <= 0.1
    return {
        "false_changes": (is_detected & ~has_change).sum() / max(is_detected.sum(), 1),
        "power_from_200_ratings": is_detected[has_change & (rows.n >= 200)].mean(),
        "median_date_error": (rows.changed_at - start)[is_detected & has_change].dt.days.abs().median(),
        "fdp": score(rows, world.truth).fdp,
    }


def measure_two_traits(seed, create_estimator):
    world = designs.simulate_two_traits(seed)
    true_counts, flag_counts = [], []
    for traits in (["treated", "imported"], "treated"):
        with create_estimator(treatment=traits).fit(world.ratings) as audit:
            rows = with_truth(audit.to_pandas().query("flagged"), world.truth)
        true_counts.append(((rows.true_theta != 0) & (rows.trait == "treated")).sum())
        flag_counts.append(len(rows))
    return {"fdp": 1 - true_counts[0] / flag_counts[0], "relative_power": true_counts[0] / true_counts[1]}


QUESTIONS = {
    "reference-70": partial(measure_reference, 0.7),
    "reference-all": partial(measure_reference, 1.0),
    "groups": measure_groups,
    "controls": partial(measure_controls, True),
    "no-controls": partial(measure_controls, False),
    "cluster": partial(measure_cluster, True),
    "no-cluster": partial(measure_cluster, False),
    "six-owners": partial(measure_six_owners, True),
    "six-owners-no-cluster": partial(measure_six_owners, False),
    "ranking": measure_ranking,
    "regions": partial(measure_long_tail_groups, 400_000, "region", 0),
    "segments": partial(measure_long_tail_groups, 400_000, "segment", 0),
    "markets-apart": measure_markets_apart,
    "impact": partial(measure_impact, partial(designs.simulate_marketplace, biased=0.2, effect=-1)),
    "impact-long-tail": partial(measure_impact, designs.simulate_long_tail),
    "impact-nobody": partial(measure_impact, partial(designs.simulate_marketplace, biased=0)),
    "changes": partial(measure_changes, 0.05),
    "drift-alone": partial(measure_changes, 0),
    "two-traits": measure_two_traits,
}
LARGE_QUESTIONS = {  # run only when named
    "regions-3m": partial(measure_long_tail_groups, 3_000_000, "region", 0),
    "region-biased-3m": partial(measure_long_tail_groups, 3_000_000, "region", -0.1),
    "long-tail-2m": measure_long_tail_large,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=list(QUESTIONS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--item-factors", default="project")
    arguments = parser.parse_args()
    create_estimator = partial(EvaluatorBias, item_factors=arguments.item_factors)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with create_process_pool() as pool:
        for name in arguments.questions:
            estimates = pd.DataFrame(
                pool.map(
                    partial((QUESTIONS | LARGE_QUESTIONS)[name], create_estimator=create_estimator), seeds
                )
            ).astype(float)
            print(
                name,
                *(f"{key}={estimates[key].mean():.3f}±{estimates[key].sem():.3f}" for key in estimates),
                flush=True,
            )
