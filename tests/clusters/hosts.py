"""Machines for the test clusters: this one, or namespaces that have a network and a disk of their own."""

import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from deploy.servers import HOST, run_process, wait_until


@dataclass(frozen=True)
class Host:
    address: str = HOST
    process: int | None = None  # the process that holds its namespaces

    def build_command(self, *arguments):
        enter = ["nsenter", "--target", self.process, "--net", "--mount", "--uts"] if self.process else []
        return [str(argument) for argument in (*enter, *arguments)]

    def run(self, *arguments, **options):
        return subprocess.run(self.build_command(*arguments), check=True, **options)

    def resolve_path(self, directory):
        """Return the path through which this process reaches a directory of the host."""
        return Path(f"/proc/{self.process}/root{directory}")


@contextmanager
def create_isolated_hosts(directory, private):
    """A driver's machine and two others, on a network that reaches nothing else.

    On each of the other two, an empty file system is mounted over `private`.
    """
    if subprocess.run(["sh", "-c", "unshare --net --mount --uts ip link"], capture_output=True).returncode:
        pytest.skip("not tried: namespaces need root, and `ip` from iproute2")
    addresses = [f"192.0.2.{index}" for index in (1, 2, 3)]
    names = directory / "hosts"
    names.write_text(f"{HOST} localhost\n" + "".join(f"{address} {address}\n" for address in addresses))
    with ExitStack() as stack:
        hosts = []
        for address in addresses:
            setup = f"mount --bind {names} /etc/hosts && hostname {address} && ip link set lo up && echo up"
            command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", f"{setup} && exec sleep 3600"]
            namespace_process = stack.enter_context(run_process(command, directory / f"{address}.log"))
            wait_until(
                lambda namespace_process=namespace_process: namespace_process.log.read_text() == "up\n",
                namespace_process,
            )
            hosts.append(Host(address, namespace_process.pid))
        driver, *others = hosts
        driver.run("ip", "link", "add", "eth0", "type", "bridge")
        for index, host in enumerate(others):
            peer = ["peer", "name", "eth0", "netns", host.process]
            driver.run("ip", "link", "add", f"to{index}", "type", "veth", *peer)
            driver.run("ip", "link", "set", f"to{index}", "master", "eth0", "up")
            host.run("mount", "-t", "tmpfs", "tmpfs", private)
        for host in hosts:
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        yield driver, others
