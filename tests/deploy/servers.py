"""Real Spark deployments on the loopback address, whose executors do not have hcf-spark."""

import os
import socket
import subprocess
import sysconfig
import time
import venv
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(sysconfig.get_path("purelib"), "pyspark")
SPARK_SUBMIT = SPARK_HOME / "bin" / "spark-submit"
HOST = "127.0.0.1"
DRIVER_ONLY_LIBRARIES = ("duckdb", "sqlglot", "xxhash", "fsspec", "threadpoolctl")
ENVIRONMENT = {
    **{
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "PYSPARK_PYTHON", "SPARK_DRIVER_MEMORY")
    },
    "SPARK_HOME": str(SPARK_HOME),
    "SPARK_LOCAL_IP": HOST,
    # Short-lived JVMs that share a few cores are quicker without the optimizing compiler.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
}


def create_python_without_package(directory, excluded=()):
    """Return an interpreter with every library of this one except hcf-spark and those in `excluded`."""
    venv.create(directory, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "hcf_spark" not in entry.name and entry.stem not in excluded:
            (packages / entry.name).symlink_to(entry)
    python = directory / "bin" / "python"
    import_result = subprocess.run(
        [python, "-c", "import hcf_spark"], cwd=directory, env=ENVIRONMENT, capture_output=True
    )
    assert b"No module named 'hcf_spark'" in import_result.stderr
    return python


def as_options(config):
    return [argument for key, value in config.items() for argument in ("--conf", f"{key}={value}")]


def wait_until(condition, process, timeout=300):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert process.poll() is None, f"ended early: {read_log_tail(process.log)}"
        assert time.monotonic() < deadline, f"timed out: {read_log_tail(process.log)}"
        time.sleep(0.05)
    return result


def wait_for_exit(process, timeout=120):
    """Wait for a process that is not our child, and so may remain a zombie."""
    deadline = time.monotonic() + timeout
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, f"{process} did not end"
            time.sleep(0.05)


def read_log_tail(log):
    return "\n".join(line for line in log.read_text().splitlines() if not line.startswith("\tat "))[-6000:]


@contextmanager
def run_process(command, log, **environment):
    """Run `command` in the log's directory, and kill it and its children on exit."""
    with log.open("w") as file:
        process = psutil.Popen(
            [str(argument) for argument in command],
            cwd=log.parent,
            env=ENVIRONMENT | {name: str(value) for name, value in environment.items()},
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    process.log = log
    try:
        yield process
    finally:
        processes = [*process.children(recursive=True), process] if process.poll() is None else []
        for descendant in processes:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()


@contextmanager
def start_connect_server(directory, config):
    """Yield the URL of a Spark Connect server whose workers lack hcf-spark and the driver-only libraries."""
    port = find_free_port()
    config = {
        "spark.master": "local[2]",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
        "spark.connect.grpc.binding.address": HOST,
        "spark.connect.grpc.binding.port": port,
        **config,
    }
    server = "org.apache.spark.sql.connect.service.SparkConnectServer"
    command = [SPARK_SUBMIT, *as_options(config), "--class", server, "spark-internal"]
    python = create_python_without_package(directory / "python", DRIVER_ONLY_LIBRARIES)
    with run_process(
        command, directory / "server.log", PYSPARK_PYTHON=python, SPARK_LOCAL_DIRS=directory
    ) as process:
        wait_until(lambda: _is_listening(port), process)
        yield f"sc://{HOST}:{port}"


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0
