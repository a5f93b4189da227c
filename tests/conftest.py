from dataclasses import replace

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send all Spark tests to one xdist worker, so that they share a JVM."""
    for item in items:
        if "spark" in item.fixturenames or item.get_closest_marker("spark"):
            item.add_marker(pytest.mark.spark)
            item.add_marker(pytest.mark.xdist_group("spark"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from hcf_spark.spark.session import get_session

    warehouse = tmp_path_factory.mktemp("warehouse")
    return get_session({"spark.driver.memory": "3g", "spark.sql.warehouse.dir": str(warehouse)})


@pytest.fixture
def workspace(spark):
    from hcf_spark.spark.workspace import Workspace

    with Workspace(spark) as workspace:
        yield workspace


@pytest.fixture
def override_platform(spark, monkeypatch):
    """Change the session's capabilities, as in `override_platform(shared_disk=False)`."""
    from hcf_spark.spark import platform

    def override(**capabilities):
        monkeypatch.setitem(
            platform._PLATFORM_CACHE, spark, replace(platform.get_platform(spark), **capabilities)
        )

    return override
