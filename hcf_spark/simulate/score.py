"""The accuracy of an audit against a known truth."""

from dataclasses import dataclass
from math import nan

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hcf_spark.errors import InputError
from hcf_spark.schema import Status


@dataclass(frozen=True)
class Score:
    """Metrics over the tested evaluators. An undefined metric is NaN."""

    tested: int
    flags: int
    fdp: float  # false discovery proportion; 0 without flags
    power: float  # share of the biased evaluators who were flagged
    coverage: float  # of the 95% intervals
    rmse: float
    mae: float
    bias: float
    relative_bias: float  # in standard deviations of the true theta
    correlation: float


def score(effects: pd.DataFrame, truth: pd.DataFrame, naive: bool = False, fdr: float = 0.10) -> Score:
    """Score the estimates in `effects`, or with `naive` its OLS columns, which are flagged at `fdr`."""
    rows = with_truth(effects, truth)
    if naive:
        theta, margin = rows.naive_theta, ndtri(0.975) * rows.naive_se
        flagged = rows.naive_q_value <= fdr
        rows = rows.assign(theta=theta, ci_low=theta - margin, ci_high=theta + margin, flagged=flagged)
    error = rows.theta - rows.true_theta
    flagged, biased = rows.flagged.astype(bool), rows.true_theta != 0
    true_sd = rows.true_theta.std(ddof=0) if rows.true_theta.nunique() > 1 else nan
    return Score(
        tested=len(rows),
        flags=int(flagged.sum()),
        fdp=float((flagged & ~biased).sum() / max(flagged.sum(), 1)),
        power=float(flagged[biased].mean()),
        coverage=float(rows.true_theta.between(rows.ci_low, rows.ci_high).mean()),
        rmse=float(np.sqrt((error**2).mean())),
        mae=float(error.abs().mean()),
        bias=float(error.mean()),
        relative_bias=float(error.mean() / true_sd),
        correlation=float(rows.theta.corr(rows.true_theta)) if true_sd > 0 else nan,
    )


def with_truth(effects: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Return the tested rows of `effects`, with a column `true_theta`."""
    tested = effects[effects.status == Status.TESTED]
    true_theta = tested.evaluator.astype(str).map(truth.theta.set_axis(truth.evaluator.astype(str)))
    if len(missing := tested.evaluator[true_theta.isna()]):
        raise InputError(f"the truth has no theta for evaluator {missing.iloc[0]}")
    return tested.assign(true_theta=true_theta)
