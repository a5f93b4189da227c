"""Kill `hcf-spark run` at ten points, and check what readers see then and after a retry.

    python benchmarks/kill.py

Each run gets SIGKILL. Every second one is replacing a complete run that has the same id and other rows. The retry
writes the same audit under the same id, from this process.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable

from hcf_spark import Audit, EvaluatorBias, read_audit
from hcf_spark.audit import open_store
from hcf_spark.errors import OutputError
from hcf_spark.simulate.marketplace import Marketplace

STAGES = ("Read the ratings", "Find markets", "Compare with peers", "Trace evidence and impact")
WRITES = {  # kill point: pattern of the new file that marks it
    "effects: file written": "effects/run_id={run_id}/**/*.parquet",
    "effects: committed": "effects/_delta_log/*.json",
    "group_effects: file written": "group_effects/run_id={run_id}/**/*.parquet",
    "group_effects: committed": "group_effects/_delta_log/*.json",
    "runs: file written": "runs/run_id={run_id}/**/*.parquet",
    "runs: committed": "runs/_delta_log/*.json",
}
KILL_POINTS = [*STAGES, *WRITES]
POLL_INTERVAL = 0.001  # seconds


def compute_fingerprint(audit: Audit) -> tuple:
    """Return enough of the run record and two tables to distinguish runs, and a partial run from a whole one."""
    keys = {"effects": "evaluator", "group_effects": "group"}
    tables = (audit.to_arrow(name).select([key, "n"]).sort_by(key).to_pylist() for name, key in keys.items())
    return audit.summary.rows_used, *tables


def identify_visible_run(output: Path, run_id: str, fingerprints: dict[str, tuple]) -> str:
    try:
        actual = compute_fingerprint(read_audit(output, run_id))
    except OutputError as error:
        return "nothing" if "no complete run" in str(error) else f"ERROR {error}"
    return next((name for name, expected in fingerprints.items() if actual == expected), "PARTIAL OR MIXED")


def build_kill_condition(kill_point: str, output: Path, run_id: str, log_path: Path) -> Callable[[], bool]:
    if kill_point in STAGES:
        return lambda: kill_point in log_path.read_text()
    pattern = WRITES[kill_point].format(run_id=run_id)
    existing = set(output.glob(pattern))
    return lambda: bool(set(output.glob(pattern)) - existing)


def run_and_kill(ratings: Path, output: Path, run_id: str, kill_point: str) -> None:
    log_path, program = output.with_name("run.log"), Path(sys.executable).with_name("hcf-spark")
    command = [program, "run", ratings, "--output", output, "--run-id", run_id, "--group-by", "region"]
    environment = {**os.environ, "TMPDIR": str(output.parent)}
    is_due = build_kill_condition(kill_point, output, run_id, log_path)
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True) as process,
    ):
        while not is_due():
            if process.poll() is not None:
                sys.exit(f"the run exited before `{kill_point}`:\n{log_path.read_text()}")
            time.sleep(POLL_INTERVAL)
        os.killpg(process.pid, signal.SIGKILL)


def count_copies(output: Path, audit: Audit, run_id: str) -> set[float]:
    """Return how many times each table holds the run, for a Delta reader that ignores `write_id`."""
    sizes = {name: len(audit.to_arrow(name)) for name in ("effects", "group_effects")} | {"runs": 1}
    return {count_rows(output / name, run_id) / size for name, size in sizes.items()}


def count_rows(table_directory: Path, run_id: str) -> int:
    paths = (path for path in DeltaTable(table_directory).file_uris() if f"/run_id={run_id}/" in path)
    return sum(pq.read_metadata(path).num_rows for path in paths)


def check_atomicity(directory: Path) -> bool:
    ratings, output = directory / "ratings.parquet", directory / "output"
    Marketplace(ratings=20_000, evaluators=200, items=300).world().ratings.to_parquet(ratings)
    old_audit = EvaluatorBias(group_by="region", where="item % 2 = 0").fit(ratings)
    new_audit = EvaluatorBias(group_by="region").fit(ratings)
    fingerprints = {"old run": compute_fingerprint(old_audit), "new run": compute_fingerprint(new_audit)}
    old_audit.write(output, "earlier")
    print("| killed at | replacing a run | then visible | after the retry | copies |\n|---|---|---|---|---|")
    is_atomic = True
    for index, kill_point in enumerate(KILL_POINTS):
        run_id, is_replacing = f"run-{index}", index % 2 == 0
        if is_replacing:
            old_audit.write(output, run_id)
        run_and_kill(ratings, output, run_id, kill_point)
        after_kill = identify_visible_run(output, run_id, fingerprints)
        new_audit.write(output, run_id)
        after_retry = identify_visible_run(output, run_id, fingerprints)
        copies = count_copies(output, new_audit, run_id)
        print(
            f"| {kill_point} | {is_replacing} | {after_kill} | {after_retry} | {max(copies):g} |", flush=True
        )
        allowed = ("old run" if is_replacing else "nothing", "new run")
        is_atomic &= after_kill in allowed and after_retry == "new run" and copies == {1}
    is_earlier_intact = identify_visible_run(output, "earlier", fingerprints) == "old run"
    return is_atomic and is_earlier_intact and len(open_store(output).list_runs()) == len(KILL_POINTS) + 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        passed = check_atomicity(Path(temporary_directory))
    print("No partial run was ever visible, and the earlier run is intact." if passed else "FAILED")
    sys.exit(not passed)
