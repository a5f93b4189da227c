"""The accuracy of an audit on the user's own table, measured by planting known bias in it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from hcf_spark.config import Settings
from hcf_spark.dataset.build import RatingDataset
from hcf_spark.errors import SettingsError
from hcf_spark.estimator import EvaluatorBias
from hcf_spark.readers.read import TableLike
from hcf_spark.results.overall_gap import estimate_overall_gaps
from hcf_spark.schema import Status
from hcf_spark.simulate.planted import Planting
from hcf_spark.stats.inference import HypothesisTest, compute_wilson_interval
from hcf_spark.stopwatch import Stopwatch
from hcf_spark.studies.plant import FOLDS, PlantedTrial, build_rating_scale, shuffle_trait
from hcf_spark.summary import Check, Interval, Power, Summary

_DEFAULT_EFFECTS = (0.25, 0.5, 1.0)  # standard deviations of the ratings
_SHUFFLE_COUNT = 20  # random traits on which the overall gap's interval is tested
_ACTIVITY_EDGES = (50, 150, 500)  # ratings per evaluator at which the power table starts a new row
# Settings that select columns and rows are omitted, since they are applied before planting.
_INHERITED_SETTINGS = (
    *("min_treated", "min_control", "min_ratings", "method", "item_factors", "rank", "penalty", "iterations"),
    *("folds", "seed", "fdr", "min_effect", "rank_grid", "penalty_grid", "rating_learner", "trait_learner"),
    *(
        "dml_folds",
        "repetitions",
        "bootstrap",
        "scratch",
        "engine",
        "parallelism",
        "alternative",
        "randomized",
    ),
)


def check_audit(
    estimator: EvaluatorBias,
    ratings: TableLike,
    items: TableLike | None = None,
    reference: TableLike | None = None,
    trials: int = 3,
    effects: Sequence[float] = (),
    biased: float = 0.1,
) -> Check:
    """Audit `ratings` three times a trial with a synthetic trait: with bias at random, by taste, and with none.

    `effects` are the sizes of bias in rating units, and `biased` is the share of evaluators who get one.
    """
    if trials < 1 or not 0 < biased <= 1 or not all(np.isfinite(size) and size for size in effects):
        raise SettingsError("`trials` must be at least 1, `biased` a share above 0, and no effect zero")
    settings, stage, counts, placebos = estimator.settings, Stopwatch(), [], []
    with ExitStack() as stack:
        with stage("Read the ratings"):
            inputs = stack.enter_context(estimator.open_inputs(ratings, items, reference))
            if inputs.result_workspace:
                stack.enter_context(inputs.result_workspace)
            dataset = inputs.build_dataset(settings.model_copy(update={"folds": FOLDS}))
        statistics = dataset.statistics
        test = HypothesisTest(settings.fdr, settings.min_effect, settings.alternative)
        sizes = _choose_effects(dataset, tuple(effects), test)
        treated_share = statistics.traits[0].treated / statistics.rating_count
        for index in range(trials):
            planting = Planting(
                settings.seed + index, treated_share, statistics.traits[0].pair_level, sizes, biased
            )
            donor_fold = None if dataset.design.randomized or dataset.design.paired else index % FOLDS
            with stage(f"Trial {index + 1} of {trials}"):
                trial_counts = _run_trial(PlantedTrial(planting, donor_fold), dataset, settings)
                counts.append(trial_counts.assign(trial=index))
                placebos.append(_run_placebo(planting, dataset, settings))
        with stage("Shuffle the trait"):
            coverage = measure_gap_coverage(dataset, range(settings.seed, settings.seed + _SHUFFLE_COUNT))
    return replace(
        _summarize_counts(pd.concat(counts), trials, test),
        placebo_trials=trials,
        placebo_flagged=sum(summary.flagged for summary in placebos),
        placebo_flagged_trials=sum(summary.flagged > 0 for summary in placebos),
        placebo_gap=placebos[0].shared_gap or placebos[0].average_effect,
        placebo_coverage=coverage,
    )


def measure_gap_coverage(dataset: RatingDataset, seeds: range) -> Interval | None:
    """Return the share of random traits for which the overall gap's interval contains zero."""
    is_covered = []
    for seed in seeds:
        with dataset.engine.open_temporary_scope() as engine:
            if gap := estimate_overall_gaps(shuffle_trait(replace(dataset, engine=engine), seed))[0].gap:
                is_covered.append(gap.low <= 0 <= gap.high)
    return compute_wilson_interval(float(np.mean(is_covered)), len(is_covered)) if is_covered else None


def _choose_effects(
    dataset: RatingDataset, effects: tuple[float, ...], test: HypothesisTest
) -> tuple[float, ...]:
    """Return `effects` if the scale can hold them, or else by default up to half of the distance to its end."""
    scale, rating = build_rating_scale(dataset), dataset.statistics.variables["rating"]
    for effect in effects:
        if abs(effect) > (headroom := scale.compute_headroom(np.array(rating.mean), effect)):
            raise SettingsError(
                f"an effect of {effect:g} would move the mean rating, {rating.mean:.3g}, off the scale of "
                f"{rating.min:g} to {rating.max:g}: choose an `effect` (--effect) smaller in size than {headroom:.3g}"
            )
    sign = test.signs[0]
    unit = sign * min(rating.sd, float(scale.compute_headroom(np.array(rating.mean), sign)) / 2)
    return effects or tuple(size * unit for size in _DEFAULT_EFFECTS)


def _create_estimator(dataset: RatingDataset, settings: Settings) -> EvaluatorBias:
    """Return an estimator with the user's settings, for the columns of `PlantedTrial.create_ratings`."""
    return EvaluatorBias(
        **{name: getattr(settings, name) for name in _INHERITED_SETTINGS},
        trait_level="pair" if dataset.statistics.traits[0].pair_level else "item",
        evidence="none",
        controls=[f"control_{index}" for index in range(len(dataset.control_levels))],
        cluster=settings.cluster and "owner",
        strata=settings.strata and "stratum",
        weight=settings.weight and "weight",
    )


def _run_placebo(planting: Planting, dataset: RatingDataset, settings: Settings) -> Summary:
    """Return the summary of an audit of the unchanged ratings with a random trait."""
    trial = PlantedTrial(replace(planting, biased=0), None)
    ratings = trial.create_ratings(dataset, trial.draw_trait(dataset), follow_taste=False)
    with _create_estimator(dataset, settings).fit(
        ratings.rows, reference=trial.create_reference(dataset)
    ) as audit:
        return audit.summary


def _run_trial(trial: PlantedTrial, dataset: RatingDataset, settings: Settings) -> pd.DataFrame:
    """Return counts of the tested evaluators, by `follow_taste`, true theta and activity."""
    columns = [
        f"{trial.true_theta_sql} AS true_theta",
        " + ".join(f"CAST(n >= {edge} AS INT)" for edge in _ACTIVITY_EDGES) + " AS activity",
        "count(*) AS tested",
        "count(*) FILTER (WHERE flagged) AS flag_count",
        f"count(*) FILTER (WHERE {trial.true_theta_sql} BETWEEN ci_low AND ci_high) AS covered",
        "min(n) AS min_n",
        "max(n) AS max_n",
    ]
    trait, reference, counts = trial.draw_trait(dataset), trial.create_reference(dataset), []
    for follow_taste in (False, True):
        # A random trait has no style for a bias to follow, so the first audit serves for both.
        if not follow_taste or trial.donor_fold is not None:
            ratings = trial.create_ratings(dataset, trait, follow_taste)
            with _create_estimator(dataset, settings).fit(ratings.rows, reference=reference) as audit:
                rows = audit.tables["effects"].select(
                    columns, f"status = '{Status.TESTED}'", group_by=["true_theta", "activity"]
                )
        counts.append(rows.to_pandas().assign(follow_taste=follow_taste))
    return pd.concat(counts)


def _summarize_counts(counts: pd.DataFrame, trials: int, test: HypothesisTest) -> Check:
    is_null = np.outer(counts.true_theta.to_numpy(float), test.signs).max(1) <= test.min_effect
    counts = counts.assign(false=counts.flag_count * is_null)
    at_random, by_taste = counts[~counts.follow_taste], counts[counts.follow_taste]
    per_trial = at_random.groupby("trial")[["false", "flag_count"]].sum()
    false_share = float((per_trial["false"] / per_trial.flag_count.clip(lower=1)).mean())
    bands = at_random.groupby("activity").agg({"min_n": "min", "max_n": "max"})
    cells = (
        at_random[at_random.true_theta != 0]
        .groupby(["true_theta", "activity"])[["tested", "flag_count"]]
        .sum()
    )
    return Check(
        finished_at=datetime.now(UTC),
        trials=trials,
        tested=int(at_random.tested.sum()),
        flagged=int(at_random.flag_count.sum()),
        false_flag_rate=compute_wilson_interval(false_share, int(per_trial.flag_count.clip(lower=1).sum())),
        coverage=_estimate_share(at_random, "covered"),
        power=_estimate_share(at_random[at_random.true_theta != 0], "flag_count"),
        power_when_bias_follows_taste=_estimate_share(by_taste[by_taste.true_theta != 0], "flag_count"),
        power_table=tuple(
            Power(float(effect), *map(int, (*bands.loc[activity], *cell)))
            for (effect, activity), cell in cells.iterrows()
        ),
    )


def _estimate_share(counts: pd.DataFrame, column: str) -> Interval:
    tested = int(counts.tested.sum())
    return compute_wilson_interval(float(counts[column].sum() / max(tested, 1)), tested)
