"""Spark detection, stale temporary directories and memory limits. None of this needs pyspark."""

import os
import subprocess
import sys
import time

import pytest
from deploy.servers import ROOT

from hcf_spark.errors import PlatformError
from hcf_spark.spark.session import _build_jvm_config
from hcf_spark.system import spark_status
from hcf_spark.system.memory import get_memory_limit
from hcf_spark.system.temporary import create_private_directory, create_temporary_name, is_stale

PLATFORM_VARIABLES = ("DATABRICKS_RUNTIME_VERSION", "PYSPARK_GATEWAY_PORT", "SPARK_REMOTE")
HOLD_TEMPORARY_DIRECTORY = """
from hcf_spark.system.temporary import create_temporary_directory

with create_temporary_directory() as directory:
    print(directory.name, flush=True)
    input()
"""


@pytest.fixture
def set_installed_modules(monkeypatch):
    """Remove Java, the platform and any session, and let the test say which modules are installed."""
    for name in (*PLATFORM_VARIABLES, "JAVA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delitem(sys.modules, "pyspark.sql", raising=False)
    return lambda *names: monkeypatch.setattr(spark_status, "find_spec", dict.fromkeys(names, True).get)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ((), "pyspark is not installed: .*`local` extra"),
        (("pyspark",), "pyspark-client cannot run Spark itself: set SPARK_REMOTE"),
        (("pyspark", "pyspark.core"), "Java was not found: install Java"),
    ],
)
def test_a_missing_requirement_is_named_with_the_reason(set_installed_modules, modules, message):
    set_installed_modules(*modules)
    with pytest.raises(PlatformError, match=f"^`engine` is `spark`, but {message}"):
        spark_status.require_spark("`engine` is `spark`")


@pytest.mark.parametrize("variable", PLATFORM_VARIABLES)
def test_a_platforms_session_needs_no_local_java(set_installed_modules, monkeypatch, variable):
    set_installed_modules("pyspark")
    assert not spark_status.is_launched_by_platform()
    monkeypatch.setenv(variable, "1")
    spark_status.require_spark("`engine` is `spark`")
    assert spark_status.is_on_databricks() == (variable == "DATABRICKS_RUNTIME_VERSION")


def test_looking_for_a_session_does_not_import_pyspark():
    program = (
        "import sys; from hcf_spark.system.spark_status import find_active_session; "
        "print(find_active_session(), 'pyspark' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "None False\n"


def test_the_directory_of_a_killed_process_is_removed_but_not_that_of_a_live_one(tmp_path):
    command, environment = [sys.executable, "-c", HOLD_TEMPORARY_DIRECTORY], os.environ | {"TMPDIR": tmp_path}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes) as process:
        directory = tmp_path / process.stdout.readline().strip()
        create_private_directory(tmp_path / create_temporary_name())
        assert directory.is_dir()
        process.kill()
    create_private_directory(tmp_path / create_temporary_name())
    assert not directory.exists()


@pytest.mark.parametrize(("days", "expected"), [(6, False), (8, True)])
def test_another_machines_scratch_is_kept_for_a_week(days, expected):
    created_at = int(time.time()) - days * 24 * 3600
    assert is_stale(f"hcf_tmp_00000000_{os.getpid()}_{created_at}_a") == expected


@pytest.mark.parametrize(
    ("cgroups", "limits"),
    [
        ("0::/pod/job", {"pod/memory.max": 3 * 2**29, "pod/job/memory.max": "max"}),
        ("4:memory:/docker/1f\n0::/", {"memory/memory.limit_in_bytes": 3 * 2**29}),
    ],
    ids=["version 2", "version 1"],
)
def test_the_heap_is_a_third_of_a_containers_limit(tmp_path, monkeypatch, cgroups, limits):
    files = {
        "proc/self/cgroup": cgroups,
        **{f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.delenv("SPARK_DRIVER_MEMORY", raising=False)
    monkeypatch.setattr("hcf_spark.spark.session.get_memory_limit", lambda: get_memory_limit(tmp_path))
    assert _build_jvm_config(tmp_path)["spark.driver.memory"] == "512m"
