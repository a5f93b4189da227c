"""S3, HDFS, YARN and a standalone master, each listening only on its host's address."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from uuid import uuid4

from clusters.install import install_hadoop_servers, install_s3_jars, install_seaweedfs
from deploy.servers import ENVIRONMENT, HOST, SPARK_HOME, find_free_port, run_process, wait_until

_OPENS = "--add-opens=java.base/java.lang=ALL-UNNAMED"


@contextmanager
def start_s3(directory, host):
    """SeaweedFS with the bucket `audits`: the settings and the environment of its clients."""
    weed, jars = install_seaweedfs() / "bin" / "weed", install_s3_jars()
    key, secret, ports = (
        "tests",
        uuid4().hex,
        {part: find_free_port() for part in ("master", "volume", "filer", "s3")},
    )
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (directory / "s3").mkdir()
    grpc = {part: find_free_port() for part in ports}
    options = [
        *(f"-{part}.port={port}" for part, port in ports.items()),
        *(f"-{part}.port.grpc={port}" for part, port in grpc.items()),
        *(f"-{name}={host.address}" for name in ("ip", "ip.bind", "s3.ip.bind")),
        *("-s3", f"-s3.config={directory}/s3.json", "-s3.port.iceberg=0", f"-dir={directory}/s3"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=30"),
    ]
    with run_process(host.build_command(weed, "server", *options), directory / "s3.log") as server:
        wait_until(lambda: "Start Seaweed S3 API Server" in server.log.read_text(), server)

        def run_shell(command):
            master = f"-master={host.address}:{ports['master']}.{grpc['master']}"
            return host.run(
                weed, "shell", master, input=command, capture_output=True, text=True, timeout=60
            ).stdout

        run_shell("s3.bucket.create -name audits")
        endpoint = f"http://{host.address}:{ports['s3']}"
        hadoop = {
            "endpoint": endpoint,
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": key,
            "secret.key": secret,
        }
        yield SimpleNamespace(
            config={
                **{f"spark.hadoop.fs.s3a.{name}": value for name, value in hadoop.items()},
                **{f"spark.{jvm}.extraClassPath": f"{jars}/*" for jvm in ("driver", "executor")},
                "spark.executorEnv.AWS_EC2_METADATA_DISABLED": "true",
            },
            environment={
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_REGION": "us-east-1",
                "AWS_ALLOW_HTTP": "true",
                "AWS_EC2_METADATA_DISABLED": "true",
            },
            count_bytes=lambda prefix: sum(
                map(int, re.findall(r"size:\s*(\d+)", run_shell(f"fs.du /buckets/audits/{prefix}"))[-1:])
            ),
        )


@contextmanager
def start_hadoop(directory, yarn=False):
    """HDFS as the default file system, and YARN if asked for."""
    spark_jars = (
        jar for name in ("hadoop-client", "slf4j", "log4j") for jar in SPARK_HOME.glob(f"jars/{name}-*")
    )
    jars = [*spark_jars, install_hadoop_servers() / "*"]
    conf, uri = directory / "hadoop", f"hdfs://{HOST}:{find_free_port()}"
    conf.mkdir()
    listeners = [
        *(f"dfs.{name}" for name in ("namenode.http-address", "datanode.address")),
        *(f"dfs.datanode.{name}.address" for name in ("http", "ipc")),
        *(
            f"yarn.resourcemanager.{name}address"
            for name in ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")
        ),
        *(f"yarn.nodemanager.{name}address" for name in ("", "localizer.", "webapp.")),
    ]
    settings = {
        **{name: f"{HOST}:{find_free_port()}" for name in listeners},
        "fs.defaultFS": uri,
        "hadoop.tmp.dir": directory / "hadoop-data",
        "dfs.replication": 1,
        "dfs.datanode.hostname": HOST,
        "yarn.nodemanager.log-dirs": directory / "containers",
        "yarn.nodemanager.resource.memory-mb": 8192,
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.enable": "false",
        "yarn.resourcemanager.scheduler.class": (
            "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler"
        ),
    }
    for name, prefixes in {"core": ("fs", "hadoop"), "hdfs": "dfs", "yarn": "yarn"}.items():
        properties = (
            f"<property><name>{key}</name><value>{value}</value></property>"
            for key, value in settings.items()
            if key.startswith(prefixes)
        )
        (conf / f"{name}-site.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")

    def build_java_command(name, *arguments):
        return [
            "java",
            _OPENS,
            "-cp",
            ":".join(map(str, [conf, *jars])),
            f"org.apache.hadoop.{name}",
            *arguments,
        ]

    def run_java(*arguments):
        return subprocess.run(
            build_java_command(*arguments), env=ENVIRONMENT, check=True, capture_output=True, text=True
        ).stdout

    servers = ["hdfs.server.namenode.NameNode", "hdfs.server.datanode.DataNode"]
    if yarn:
        servers += ["yarn.server.resourcemanager.ResourceManager", "yarn.server.nodemanager.NodeManager"]
    run_java(servers[0], "-format")
    with ExitStack() as stack:
        started = [
            stack.enter_context(run_process(build_java_command(name), directory / f"{name}.log"))
            for name in servers
        ]
        wait_until(lambda: _has_data_node(run_java), started[1], timeout=90)
        yield SimpleNamespace(
            uri=uri,
            environment={"HADOOP_CONF_DIR": conf},
            run_shell=lambda *arguments: run_java("fs.FsShell", *arguments),
        )


def _has_data_node(run_java):
    try:
        return "Live datanodes (1)" in run_java("hdfs.tools.DFSAdmin", "-report", "-live")
    except subprocess.CalledProcessError:
        return False


@contextmanager
def start_standalone_cluster(directory, workspace, driver, machines):
    """The URL of a master on the driver's host, and the process of a worker on each machine."""
    port, spark_class = find_free_port(), SPARK_HOME / "bin" / "spark-class"
    url = f"spark://{driver.address}:{port}"

    def start_daemon(host, name, *arguments):
        role = name.split("-")[0]
        command = [
            f"org.apache.spark.deploy.{role}.{role.title()}",
            "--host",
            host.address,
            "--webui-port",
            0,
        ]
        return run_process(
            host.build_command(spark_class, *command, *arguments),
            directory / f"{name}.log",
            SPARK_DAEMON_JAVA_OPTS="-Dspark.master.rest.enabled=false",
            SPARK_LOCAL_DIRS=workspace,
            SPARK_LOCAL_IP=host.address,
        )

    with ExitStack() as stack:
        master = stack.enter_context(start_daemon(driver, "master", "--port", port))
        wait_until(lambda: "ALIVE" in master.log.read_text(), master)
        size = ["--cores", 1, "--memory", "1g"]
        workers = [
            stack.enter_context(
                start_daemon(host, f"worker-{index}", *size, "--work-dir", workspace / f"worker-{index}", url)
            )
            for index, host in enumerate(machines)
        ]
        yield url, workers
