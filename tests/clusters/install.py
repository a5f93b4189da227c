"""The test clusters' programs, installed on first use into the user's cache."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pyspark
import pytest
from deploy.servers import ROOT

CACHE = Path.home() / ".cache" / "hcf-spark" / "stand-ins"
(_HADOOP_API,) = (Path(pyspark.__file__).parent / "jars").glob("hadoop-client-api-*.jar")
HADOOP = _HADOOP_API.stem.rpartition("-")[2]


def install_spark_3_5():
    """An environment of its own, since it runs on neither the newest Python nor the newest Java."""
    directory = _install_conda("spark-3.5", "python=3.11", "openjdk=17", "pip")
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = "pyspark==3.5.6", "delta-spark==3.3.2", "pandas<3"
    _install_once(
        directory / "lib", directory / "bin" / "python", "-m", "pip", "install", "-q", *pins, *dependencies
    )
    return directory


def install_delta_jars_for_3_5():
    return _install_maven("delta-3.3", "io.delta:delta-spark_2.12:3.3.2")


def install_spark_client():
    return _install_pip(f"client-{pyspark.__version__}", f"pyspark-client=={pyspark.__version__}")


def install_seaweedfs():
    return _install_conda("seaweedfs", "seaweedfs")


def install_s3_jars():
    return _install_maven("hadoop-aws", f"org.apache.hadoop:hadoop-aws:{HADOOP}")


def install_hadoop_servers():
    return _install_maven(
        "hadoop-servers",
        f"org.apache.hadoop:hadoop-client-minicluster:{HADOOP}",
        "org.bouncycastle:bcpkix-jdk18on:1.78.1",
    )


def _install_conda(name, *packages):
    directory = CACHE / name
    return _install_once(
        directory, "micromamba", "create", "-qy", "-p", directory, "-c", "conda-forge", *packages
    )


def _install_pip(name, *packages):
    directory = CACHE / name
    return _install_once(
        directory, sys.executable, "-m", "pip", "install", "-qU", "--no-deps", "-t", directory, *packages
    )


def _install_maven(name, *artifacts):
    """The jars and those that they need, apart from the Hadoop client that Spark has."""
    directory = CACHE / f"{name}-{HADOOP}"
    directory.mkdir(parents=True, exist_ok=True)
    format_artifact = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    dependencies = "".join(
        f"<dependency>{format_artifact(*artifact.split(':'))}</dependency>" for artifact in artifacts
    )
    (directory / "pom.xml").write_text(
        f"<project><modelVersion>4.0.0</modelVersion>{format_artifact('tests', name, 1)}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
    options = f"-DoutputDirectory={directory}", "-DexcludeArtifactIds=hadoop-client-api,hadoop-client-runtime"
    return _install_once(
        directory, "mvn", "-q", "-f", directory / "pom.xml", "dependency:copy-dependencies", *options
    )


def _install_once(directory, *command):
    if not (directory / ".installed").exists():
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"not tried: {directory.name} could not be installed ({error})")
        (directory / ".installed").touch()
    return directory
