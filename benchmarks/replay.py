"""Audit a table on the Spark engine, and replay the tasks in Spark's event log on more cores.

    python benchmarks/replay.py RATINGS [the options of `hcf-spark run`]

Arrays are shuffled through Spark, as on a cluster. In the replay, stages run one after another, each task takes as long
as it did here and goes to the first free core, and the time in which no task ran is the driver's and stays. A
cluster's network and its executors' start are not in it.
"""

import heapq
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import typer

from hcf_spark import EvaluatorBias
from hcf_spark.cli.options import with_job
from hcf_spark.config import Job
from hcf_spark.spark.session import get_session
from hcf_spark.spark.workspace import Workspace

CORE_COUNTS = (1, 8, 16, 32, 64, 128, 256)
Span = tuple[float, float]


def run_logged_audit(job: Job, directory: Path) -> tuple[int, float, dict[str, list[dict]]]:
    """Return the number of ratings used, the seconds from reading to writing, and the events by type."""
    log = {"enabled": "true", "dir": directory.as_uri(), "compress": "false", "rolling.enabled": "false"}
    config = {f"spark.eventLog.{name}": value for name, value in log.items()}
    spark = get_session(config | {"spark.sql.files.minPartitionNum": "32"})  # as on a cluster of 32 cores
    estimator, started = EvaluatorBias(**{**job.settings(), "engine": "spark"}), time.monotonic()
    with (
        patch.object(Workspace, "create_shared_directory", return_value=None),
        estimator.fit(str(job.ratings)) as audit,
    ):
        audit.write(job.output or directory / "out")
    seconds, file = time.monotonic() - started, directory / spark.sparkContext.applicationId
    spark.stop()
    events = defaultdict(list)
    with file.open() as lines:
        for event in map(json.loads, lines):
            events[event["Event"].removeprefix("SparkListener")].append(event)
    return audit.summary.rows_used, seconds, events


def is_mllib_stage(stage: dict) -> bool:
    """Exclude the SQL exchanges that build ALS's input, although ALS triggers them."""
    last = max(stage["RDD Info"], key=lambda rdd: rdd["RDD ID"])
    return "ALS.scala" in stage["Stage Name"] and "Exchange" not in last.get("Scope", "")


def compute_busy_seconds(tasks: list[Span]) -> float:
    """Return the time during which at least one task was running."""
    busy = until = 0.0
    for start, end in sorted(tasks):
        busy += max(0, end - max(start, until))
        until = max(until, end)
    return busy


def simulate_stage_seconds(tasks: list[Span], cores: int) -> float:
    free_at = [0.0] * cores
    for start, end in sorted(tasks):
        heapq.heapreplace(free_at, free_at[0] + end - start)
    return max(free_at)


@with_job
def main(job: Job) -> None:
    with tempfile.TemporaryDirectory() as directory:
        ratings, seconds, events = run_logged_audit(job, Path(directory))
    stages = (event["Stage Info"] for event in events["StageSubmitted"])
    in_mllib = {stage["Stage ID"]: is_mllib_stage(stage) for stage in stages}
    tasks, shuffled = defaultdict(list), {True: 0, False: 0}
    for event in events["TaskEnd"]:
        stage, info = event["Stage ID"], event["Task Info"]
        tasks[stage].append((info["Launch Time"] / 1000, info["Finish Time"] / 1000))
        if metrics := event.get("Task Metrics"):
            shuffled[in_mllib[stage]] += metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"]
    all_tasks = [task for stage in tasks.values() for task in stage]
    driver_seconds = seconds - compute_busy_seconds(all_tasks)
    replayed = {
        cores: driver_seconds + sum(simulate_stage_seconds(each, cores) for each in tasks.values())
        for cores in CORE_COUNTS
    }
    print(f"{ratings:,} ratings in {seconds:.1f} s, of which no task ran for {driver_seconds:.1f} s")
    print(f"{len(events['JobStart'])} jobs, {len(tasks)} stages and {len(all_tasks):,} tasks")
    mllib_bytes, other_bytes = (shuffled[is_mllib] / ratings for is_mllib in (True, False))
    print(f"Shuffled bytes per rating: {mllib_bytes:.0f} inside MLlib and {other_bytes:.0f} outside")
    print("\n| cores | seconds | gain |\n|---|---|---|")
    for cores, replayed_seconds in replayed.items():
        print(f"| {cores} | {replayed_seconds:.1f} | {replayed[1] / replayed_seconds:.1f}× |")


if __name__ == "__main__":
    typer.run(main)
