from functools import partial
from itertools import count

import pyarrow.parquet as pq
import pytest

from hcf_spark.sql.arrow import evaluate_expressions


@pytest.fixture
def evaluate_on_spark(workspace, tmp_path):
    """The Spark counterpart of `evaluate_expressions`, from an Arrow table to an Arrow table."""
    from hcf_spark.spark import sql

    def evaluate(file_indices, table, definitions, where):
        path = tmp_path / f"{next(file_indices)}.parquet"
        pq.write_table(table, path)
        frame = workspace.spark.read.parquet(str(path))
        return sql.evaluate_expressions(frame, definitions, where, workspace).toArrow()

    return partial(evaluate, count())


@pytest.fixture(params=["driver", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.exhaustive])])
def evaluate(request):
    return evaluate_expressions if request.param == "driver" else request.getfixturevalue("evaluate_on_spark")
