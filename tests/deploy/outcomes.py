"""A small job, and the checks of its results and temporary files on any deployment."""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
import yaml

from hcf_spark import EvaluatorBias
from hcf_spark.simulate.marketplace import Marketplace

SETTINGS = {
    "engine": "spark",
    "parallelism": 3,
    "rank": 4,
    "iterations": 8,
    "item_factors": "project",
    "time": "day",
}


class Job:
    def __init__(self, directory):
        self.ratings, self.config = directory / "ratings.parquet", directory / "audit.yaml"
        self.table = Marketplace(ratings=20_000, evaluators=200, items=300).world().ratings
        days = pd.to_timedelta(np.arange(len(self.table)) % 70, "D")
        self.table["day"] = (pd.Timestamp("2026-01-05") + days).date
        self.table.to_parquet(self.ratings)
        self.config.write_text(yaml.safe_dump(SETTINGS))

    def run_locally(self, **settings):
        with EvaluatorBias(**SETTINGS | settings).fit(self.ratings) as audit:
            return audit.to_pandas()

    @cached_property
    def effects(self):
        return self.run_locally()


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


def compute_max_difference(effects, expected):
    """Return the largest difference in an estimate or its standard error, in standard errors."""
    actual, expected = (table.set_index("evaluator").sort_index() for table in (effects, expected))
    assert actual.status.to_dict() == expected.status.to_dict()
    tested = expected.status == "tested"
    assert tested.sum() > 100
    differences = (actual[["theta", "se"]] - expected[["theta", "se"]]).abs().div(expected.se, axis=0)
    return differences[tested].to_numpy().max()


def assert_agrees_with_local_run(effects, job):
    assert compute_max_difference(effects, job.effects) < 0.01


def list_temporary_files(directory):
    """A cancelled write can leave an empty directory on a Spark Connect server, so only files count."""
    return [
        file
        for file in directory.rglob("*")
        if "hcf_tmp_" in str(file.relative_to(directory)) and file.is_file()
    ]
