import pytest

from hcf_spark.engine.driver import DriverEngine


@pytest.fixture(params=["driver", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request):
    if request.param == "driver":
        return DriverEngine(5)
    from hcf_spark.spark.engine import SparkEngine

    workspace = request.getfixturevalue("workspace")
    return SparkEngine(5, workspace, workspace)
