"""Columns that the report derives from `effects`: the verdict, and the decomposition of the naive gap."""

import numpy as np
import pandas as pd

from hcf_spark.monitoring.comparability import fill_trait_name, get_zero
from hcf_spark.report.text.numbers import choose_decimals
from hcf_spark.schema import Status
from hcf_spark.summary import Run

ROW_KEY = ["trait", "evaluator"]  # `monitoring.cases.KEY`, whose module would import SciPy


def add_verdicts(effects: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Add `zero`, `verdict` (a key of `VERDICTS`), and the other columns that a case page shows."""
    rows, summary = fill_trait_name(effects, run), run.summary
    markets = zip(rows.trait, rows.market.astype(float).fillna(0), strict=True)
    zero = pd.Series([get_zero(summary, trait, market) for trait, market in markets], rows.index)
    flagged, naive_flagged = rows.flagged.eq(True), rows.naive_q_value <= summary.fdr
    conditions = {
        "absent": rows.status == "absent",
        "untested": rows.status != Status.TESTED,
        "higher": flagged & (rows.theta > 0),
        "lower": flagged,
        "undecided": (zero == "undecided") | (rows.q_value <= summary.fdr),
        "cleared": rows.conclusion == "cleared",
        "inconclusive": rows.conclusion == "inconclusive",
        "naive_only": naive_flagged,
    }
    # With these zeros no shared gap is subtracted: all of the adjustment is item quality and taste.
    raw_theta = rows.raw_theta.where(
        rows.raw_theta.notna() & ~zero.isin(["same_items", "randomized"]), rows.theta
    )
    # Otherwise the meta-regression subtracts `taste_gap` together with the shared gap.
    taste_gap, has_shared_gap = rows.taste_gap.astype(float).fillna(0), raw_theta != rows.theta
    has_covariates = summary.rank or run.settings.get("controls")
    return rows.assign(
        zero=zero,
        margin=rows.trait.map(lambda trait: summary.traits.get(trait, summary).margin),
        changed_at=rows.changed_at.mask(rows.change_q_value > summary.fdr),
        held_out_r2=rows.held_out_r2.astype(float).clip(lower=0) if has_covariates else np.nan,
        trait_r2=(1 - rows.overlap).clip(lower=0) if has_covariates else np.nan,
        flagged=flagged,
        naive_flagged=naive_flagged,
        verdict=np.select(list(conditions.values()), list(conditions), "unflagged"),
        item_gap=rows.naive_theta - raw_theta - taste_gap * ~has_shared_gap,
        taste_gap=taste_gap,
        shared_gap=raw_theta - rows.theta - taste_gap * has_shared_gap,
    )


def choose_effect_decimals(se: pd.Series) -> int:
    """Return the decimals that show the median interval half-width to two significant digits."""
    return max(choose_decimals(2 * se.dropna().median() if se.any() else None) - 1, 0)
