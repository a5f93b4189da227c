"""The small table with known bias, and the assertions, that the pipeline's tests share."""

from functools import cache
from math import sqrt

from hcf_spark import EvaluatorBias
from hcf_spark.config import Settings
from hcf_spark.simulate.marketplace import Marketplace


@cache
def get_world():
    return Marketplace(seed=11, ratings=30_000, evaluators=300, items=400, effect=-1.2, regions=4).world()


def get_ratings():
    return get_world().ratings.copy()


def get_effects(audit):
    return audit.to_pandas().set_index("evaluator", drop=False).rename_axis(None).sort_index()


def run_audit(table, **settings):
    return EvaluatorBias(**settings).fit(table)


def assert_same_estimates(actual, expected):
    """Assert equal statuses, and theta and se equal to 1% of a standard error."""
    assert actual.status.to_dict() == expected.status.to_dict()
    tested = expected.status == "tested"
    assert tested.any()
    assert ((actual.theta - expected.theta).abs() < 0.01 * expected.se)[tested].all()
    assert ((actual.se - expected.se).abs() < 0.01 * expected.se)[tested].all()


def assert_fdr_controlled(*scores):
    """Assert that the pooled false-discovery proportion is at most the default `fdr` plus 2 standard errors.

    The standard error is the binomial one for the number of flags: the bound is 0.21 for 30, and 0.15 for 150.
    """
    fdr, flag_count = Settings().fdr, sum(each.flags for each in scores)
    assert flag_count > 0
    false_count = sum(each.fdp * each.flags for each in scores)
    assert false_count / flag_count <= fdr + 2 * sqrt(fdr * (1 - fdr) / flag_count)
