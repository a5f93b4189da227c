"""Series of synthetic runs whose estimates are correlated as those of overlapping windows are."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
from scipy import special
from storage.samples import START, make_run

from hcf_spark.config import Settings
from hcf_spark.stats.sketch import build_evaluator_sketches, compute_min_hashes, encode_sketch
from hcf_spark.summary import Spread

WEEKS = 52
GROWING = [(0, end) for end in range(1, WEEKS + 1)]
SLIDING = [(max(end - 13, 0), end) for end in range(13, WEEKS + 1)]
DISJOINT = [(start, start + 13) for start in range(0, WEEKS, 13)]
WEEKLY = [(start, start + 1) for start in range(WEEKS)]
_RUN = replace(make_run("template"), settings=Settings.parse({}).model_dump(mode="json"))
_NOISE = 1.9  # of one rating's part in theta, with ratings of deviation 0.87 of which 30% are treated
_MIN_RATINGS = 20


def make_runs(windows, seed=0, per_week=3000):
    """Return a run for each window of weeks, with the sketch of its ratings."""
    rng = np.random.default_rng(seed)
    week_count = max(end for _, end in windows)
    weeks = np.array(
        [compute_min_hashes(rng.integers(2**64, size=per_week, dtype=np.uint64)) for _ in range(week_count)]
    )
    return [
        replace(
            _RUN,
            run_id=f"week-{end}",
            finished_at=START + timedelta(weeks=analysis),
            summary=replace(
                _RUN.summary,
                statuses={"tested": 54},
                variables={"rating": Spread(100, 3.52, 1.04, 1, 4, 5)},
                rows_used=(end - start) * per_week,
                rating_sketch=encode_sketch(weeks[start:end].min(0)),
            ),
        )
        for analysis, (start, end) in enumerate(windows)
    ]


def simulate_bias(rng, evaluators=1500, share=0.1, effect=-0.8):
    """Return each evaluator's bias in each week. Half of the biased become so around the middle of the year."""
    kind = rng.random(evaluators)
    start = np.select([kind < share / 2, kind < share], [0, rng.uniform(0.3, 0.7, evaluators)], np.inf)
    return effect * (np.arange(WEEKS) / WEEKS >= start[:, None])


def simulate_estimates(rng, bias, windows, per_week=2.3, persistent_sd=0.0, refit=0.15, with_sketches=False):
    """Return tested rows. `persistent_sd` is in rating units; `refit`, each run's own error, is in se."""
    counts = rng.poisson(per_week * rng.lognormal(0, 0.7, (len(bias), 1)), bias.shape)
    sums = counts * (bias + rng.normal(0, persistent_sd, (len(bias), 1))) + rng.normal(
        0, _NOISE * np.sqrt(counts)
    )
    frames = []
    if with_sketches:
        evaluator, week = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), WEEKS)
        hashes = rng.integers(2**64, size=len(week), dtype=np.uint64)
    for analysis, (start, end) in enumerate(windows):
        n, total = counts[:, start:end].sum(1), sums[:, start:end].sum(1)
        tested = np.flatnonzero(n >= _MIN_RATINGS)
        n, se = n[tested], _NOISE / np.sqrt(n[tested])
        theta, se = total[tested] / n + rng.normal(0, refit * se), np.hypot(se, refit * se)
        columns = {"n": n, "theta": theta, "se": se, "ci_high": theta + special.ndtri(0.975) * se}
        if with_sketches:
            rows = (week >= start) & (week < end)
            sketches = build_evaluator_sketches(evaluator[rows], hashes[rows], np.ones(len(bias), bool))
            columns["rating_sketch"] = sketches.take(tested).to_pylist()
        frames.append(
            pd.DataFrame(
                {"trait": "treated", "evaluator": tested.astype(str), "analysis": analysis, **columns}
            )
        )
    return pd.concat(frames, ignore_index=True)
