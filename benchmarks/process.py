"""Wall time, CPU time and peak memory of a command and its descendants."""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from time import perf_counter

import psutil

SAMPLING_INTERVAL = 0.25  # seconds
MAX_RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes


def measure_process(command: list[str], bin_directory: Path, log_path: Path) -> dict[str, float]:
    """Run `command` with the programs of `bin_directory`. Standard error goes to `log_path`.err.

    `peak_gb` is the peak resident memory of the whole process tree. It is exact for a single process, and
    sampled for several. On Linux it is at least the caller's own peak, so the caller must stay small.
    """
    environment = {**os.environ, "PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
    if bin_directory != Path(sys.executable).parent:
        environment.pop("PYTHONPATH", None)  # it would shadow the other installation
    error_path, finished = Path(f"{log_path}.err"), Event()
    with log_path.open("w") as stdout, error_path.open("w") as stderr, ThreadPoolExecutor(1) as pool:
        start = perf_counter()
        process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=environment, cwd=log_path.parent)
        samples = pool.submit(sample_process_tree, process, finished)
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = perf_counter() - start
        finally:
            finished.set()
    if status:
        raise subprocess.SubprocessError(f"{command} failed: see {error_path}")
    peaks, cpu_seconds = samples.result()
    peaks["peak_gb"] = max(peaks["peak_gb"], usage.ru_maxrss * MAX_RSS_UNIT / 1e9)
    return {"seconds": seconds, "cpu_seconds": max(cpu_seconds, usage.ru_utime + usage.ru_stime), **peaks}


def sample_process_tree(root: psutil.Process, finished: Event) -> tuple[Counter, float]:
    """Return the peak resident GB, in total and of the largest process of each role, and the CPU seconds."""
    peaks, cpu_seconds = Counter(), {}
    while not finished.wait(SAMPLING_INTERVAL):
        processes, total_gb = [], 0.0
        with suppress(psutil.Error):
            processes = [root, *root.children(recursive=True)]
        for process in processes:
            with suppress(psutil.Error):  # the process has exited
                key, resident_gb = f"{get_role(process)}_gb", process.memory_info().rss / 1e9
                peaks[key], total_gb = max(peaks[key], resident_gb), total_gb + resident_gb
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        peaks["peak_gb"] = max(peaks["peak_gb"], total_gb)
    return peaks, sum(cpu_seconds.values())


def get_role(process: psutil.Process) -> str:
    command_line = " ".join(process.cmdline())
    if "org.apache.spark" in command_line:
        return "jvm"
    return "worker" if ".daemon" in command_line else "driver"
