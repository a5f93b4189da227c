"""False cases, power and speed of the case list.

    python benchmarks/cases.py audits DIRECTORY [--seeds N] [--first-seed N] [--step WEEKS] [--windows NAME]
    python benchmarks/cases.py simulated [--seeds N] [--first-seed N]
    python benchmarks/cases.py speed

`audits` audits the design `simulate_timeline` every `--step` weeks, and a second call resumes the first.
`simulated` draws the estimates themselves, which is fast enough for more schedules.
`speed` times `read_cases` and `hcf-spark cases` on outputs of 25 and of 365 runs.
"""

import argparse
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from deltalake import write_deltalake
from designs import simulate_timeline
from pool import create_process_pool
from scipy import stats

from hcf_spark import EvaluatorBias, read_audit, read_cases
from hcf_spark.audit import open_store
from hcf_spark.errors import InputError
from hcf_spark.monitoring.cases import count_ever_tested, decide_cases
from hcf_spark.schema import FORMAT_VERSION, build_arrow_schema
from hcf_spark.storage.delta import DirectoryTables
from hcf_spark.storage.records import StoredRun, serialize_run
from hcf_spark.storage.store import TABLES, VERSION_PROPERTY

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from monitoring import looks

WINDOWS = {"growing": looks.GROWING, "sliding": looks.SLIDING, "disjoint": looks.DISJOINT}
FIRST_DAY = pd.Timestamp("2026-01-02")  # 52 weeks from here end with the year


def audit_window(ratings: pd.DataFrame, weeks: tuple[int, int], output: Path) -> None:
    run_id = f"week-{weeks[1]:02}"
    if output.exists() and run_id in {run.run_id for run in open_store(output).list_runs()}:
        return
    since, until = (FIRST_DAY + pd.Timedelta(weeks=week) for week in weeks)
    window = {"since": since.date() if weeks[0] else None, "until": (until - pd.Timedelta(days=1)).date()}
    try:
        audit = EvaluatorBias(time="rated_at", evidence="none", **window).fit(ratings, run_id=run_id)
        open_store(output).write(audit.run, {"effects": audit.tables["effects"]})
    except InputError as error:  # in the first weeks, nobody may have enough ratings
        print(f"{run_id}: {error}", file=sys.stderr)


def audit_year(windows: str, step: int, directory: Path, seed: int) -> dict[str, int]:
    world = simulate_timeline(seed)
    ratings = world.ratings[["evaluator", "item", "rating", "treated", "rated_at"]]
    biased = set(world.truth.dropna(subset="start").evaluator.astype(str))
    output = directory / f"{windows}-{step}-{seed}"
    for weeks in WINDOWS[windows]:
        if (looks.WEEKS - weeks[1]) % step == 0 or windows == "disjoint":
            audit_window(ratings, weeks, output)
    full_year_output = output if windows == "growing" else directory / f"whole-{seed}"
    audit_window(ratings, (0, looks.WEEKS), full_year_output)
    ever_flagged = set().union(*(read_flagged(output, run.run_id) for run in open_store(output).list_runs()))
    return count_outcomes(read_cases(output), ever_flagged, read_flagged(full_year_output), biased)


def read_flagged(output: Path, run_id: str | None = None) -> set[str]:
    return set(read_audit(output, run_id).to_pandas().query("flagged").evaluator)


def simulate_year(windows: list[tuple[int, int]], per_week: float, share: float, seed: int) -> dict[str, int]:
    rng, runs = np.random.default_rng(seed), looks.make_runs(windows, seed)
    bias = looks.simulate_bias(rng, share=share)
    rows = looks.simulate_estimates(rng, bias, [*windows, (0, looks.WEEKS)], per_week)
    p_values = pd.Series(2 * stats.norm.sf(abs(rows.theta / rows.se)))
    flagged = p_values.groupby(rows.analysis).transform(stats.false_discovery_control) <= 0.1
    weekly = rows.analysis < len(windows)
    cases = decide_cases(rows[weekly], runs, count_ever_tested(rows[weekly], runs))
    biased = set(np.flatnonzero(bias.any(1)).astype(str))
    return count_outcomes(
        cases, set(rows.evaluator[flagged & weekly]), set(rows.evaluator[flagged & ~weekly]), biased
    )


def count_outcomes(
    cases: pd.DataFrame, ever_flagged: set[str], full_year_flagged: set[str], biased: set[str]
) -> dict[str, int]:
    opened = set(cases.evaluator)
    return {
        "years with a case": int(bool(opened)),
        "cases": len(opened),
        "false": len(opened - biased),
        "ever flagged": len(ever_flagged),
        "falsely": len(ever_flagged - biased),
        "one audit finds": len(full_year_flagged & biased),
        "list finds of those": len(full_year_flagged & biased & opened),
        "cleared though biased": len(set(cases.evaluator[cases.state == "cleared"]) & biased),
    }


def time_case_list(is_growing: bool, run_count: int) -> list[float]:
    """Return the best of three times for `read_cases` and for the command. The runs are stored in one commit."""
    rng, windows = np.random.default_rng(0), [(0 if is_growing else day, day + 1) for day in range(run_count)]
    runs, bias = looks.make_runs(windows), looks.simulate_bias(rng)[:, np.arange(run_count) * 52 // run_count]
    effects = looks.simulate_estimates(rng, bias, windows, per_week=40)
    effects["run_id"] = np.array([run.run_id for run in runs])[effects.pop("analysis")]
    records = [serialize_run(StoredRun(run, "write", {"effects": 0}, run.finished_at)) for run in runs]
    tables = {
        "effects": pa.table(effects.assign(status="tested", write_id="write", q_value=1.0, market=1)),
        "runs": pa.Table.from_pylist(records, build_arrow_schema(TABLES["runs"])),
    }
    with TemporaryDirectory() as output:
        for name, rows in tables.items():
            DirectoryTables(output).create(name, TABLES[name], {VERSION_PROPERTY: str(FORMAT_VERSION)})
            write_deltalake(Path(output, name), rows, mode="append", schema_mode="merge")
        command = [sys.executable, "-c", "from hcf_spark.cli.main import main; main()", "cases", output]
        calls = partial(read_cases, output), partial(subprocess.check_output, command)
        return [min(timeit.repeat(call, repeat=3, number=1)) for call in calls]


def print_outcomes(outcomes: dict[str, list[dict[str, int]]]) -> None:
    """Print the sums over the years, the mean false-discovery proportion, and the share found."""
    years = {name: pd.DataFrame(rows) for name, rows in outcomes.items()}
    table = pd.DataFrame({name: rows.sum() for name, rows in years.items()}).T
    table["false-discovery rate"] = [(rows.false / rows.cases.clip(1)).mean() for rows in years.values()]
    table["found"] = table["list finds of those"] / table["one audit finds"]
    print(table.round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=["audits", "simulated", "speed"])
    parser.add_argument("directory", type=Path, nargs="?", default=Path("weekly-audits"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--step", type=int, default=4)
    parser.add_argument("--windows", choices=WINDOWS, default="growing")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    if arguments.kind == "speed":
        for name in ("growing", "disjoint"):
            times = (time_case_list(name == "growing", run_count) for run_count in (25, 365))
            for call, few, many in zip(("read_cases", "command"), *times, strict=True):
                print(
                    f"{name}, {call}: {few:.2f} s for 25 runs, {many:.2f} s for 365, ratio {many / few:.1f}"
                )
        return
    if arguments.kind == "audits":
        tasks = {
            arguments.windows: partial(audit_year, arguments.windows, arguments.step, arguments.directory)
        }
    else:
        schedules = {name: (windows, 2.3) for name, windows in WINDOWS.items()}
        schedules["weekly"] = looks.WEEKLY, 40
        tasks = {
            f"{name}, {share:.0%} biased": partial(simulate_year, *schedule, share)
            for share in (0.1, 0)
            for name, schedule in schedules.items()
        }
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with create_process_pool(arguments.processes) as pool:
        print_outcomes({name: list(pool.map(task, seeds)) for name, task in tasks.items()})


if __name__ == "__main__":
    main()
