"""An unsuitable Python on the executors is detected before the audit starts."""

import sys

import pytest
from deploy.servers import DRIVER_ONLY_LIBRARIES, create_python_without_package

from hcf_spark.errors import PlatformError
from hcf_spark.spark.executors import prepare_executors


@pytest.fixture(autouse=True)
def use_external_workers(override_platform):
    override_platform(workers_share_package=False)


@pytest.fixture
def use_python(spark, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    return lambda python: monkeypatch.setattr(spark.sparkContext, "pythonExec", str(python))


@pytest.mark.parametrize("library", [pytest.param("scipy", marks=pytest.mark.exhaustive), "doubleml"])
def test_a_missing_library_is_named(spark, use_python, tmp_path, library):
    use_python(create_python_without_package(tmp_path, excluded=[library]))
    with pytest.raises(PlatformError, match=f"(lacks |No module named '){library}.*install hcf-spark"):
        prepare_executors(spark, ("doubleml",))


def test_a_missing_interpreter_is_named(spark, use_python, tmp_path):
    use_python(tmp_path / "nowhere")
    with pytest.raises(PlatformError, match=r"Cannot run program .*nowhere"):
        prepare_executors(spark)


def test_an_executor_with_version_0_1_0_is_refused(spark, use_python, tmp_path):
    (tmp_path / "hcf_spark").mkdir()
    (tmp_path / "hcf_spark" / "__init__.py").write_text('__version__ = "0.1.0"\n')
    python = tmp_path / "python"  # a worker's working directory comes first on its sys.path
    python.write_text(f'#!/bin/sh\ncd "{tmp_path}" && exec "{sys.executable}" "$@"\n')
    python.chmod(0o700)
    use_python(python)
    with pytest.raises(PlatformError, match=r"the executors have hcf-spark 0\.1\.0: install hcf-spark"):
        prepare_executors(spark)


def test_executors_need_no_driver_only_library(spark, use_python, tmp_path):
    use_python(create_python_without_package(tmp_path, DRIVER_ONLY_LIBRARIES))
    prepare_executors(spark)
    with pytest.raises(PlatformError, match=f"lacks {', '.join(DRIVER_ONLY_LIBRARIES)}:"):
        prepare_executors(spark, DRIVER_ONLY_LIBRARIES)
