"""Time whole processes, with their peak memory, against another release and against MLlib plus DoubleML.

    python benchmarks/speed.py DIRECTORY [CASE ...] [--skating skating.csv] [--baseline PATH/bin/hcf-spark]

DIRECTORY keeps the simulated tables, the outputs, the logs and results.jsonl, which has a line per measurement.
A second call skips the measurements that are there: delete a line to repeat it. Without CASE, the main cases run.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from process import measure_process

BENCHMARK_DIRECTORY, BIN_DIRECTORY = Path(__file__).resolve().parent, Path(sys.executable).parent
PYTHON_PROGRAM = """
import sys
from hcf_spark import EvaluatorBias
EvaluatorBias(engine="spark", rank=32).fit(sys.argv[1]).write(sys.argv[2])
"""
RUN = "hcf-spark run {ratings} --output {output} --run-id {run_id}"
SKATING_COLUMNS = "--evaluator judge --item performance --rating points --treatment compatriot"
FIVE_TRAITS = " ".join(f"--define 't{k}=item % {k} = 0' --treatment t{k}" for k in (2, 3, 5, 7))
DAY_COLUMN = "--define 'day=1767225600 + 86400 * ((7 * evaluator + item) % 365)' --time day"
QUERIES = {
    "report": "hcf-spark report {output} --html {output}.html",
    "explain": "hcf-spark explain {output} {evaluator}",
    "compare": "hcf-spark compare {output}",
    "cases": "hcf-spark cases {output}",
}


@dataclass(frozen=True)
class Case:
    table: str
    command: str
    is_repeated: bool = False  # run `--repeats` times, alternating with the baseline, and followed by QUERIES


MAIN_CASES = {
    "skating": Case("skating", f"{RUN} {SKATING_COLUMNS}", is_repeated=True),
    "1m": Case("1m", f"{RUN} --rank 32", is_repeated=True),
    "1m-peers": Case("1m", "python {peers} {ratings} --rank 32"),
    "1m-spark": Case("1m", f"{RUN} --rank 32 --engine spark"),
    "1m-spark-python": Case("1m", "python -c {program} {ratings} {output}"),
    "1m-spark-submit": Case(
        "1m", "spark-submit --driver-memory 8g {job} {ratings} --output {output} --rank 32 --engine spark"
    ),
    "10m": Case("10m", f"{RUN} --rank 16 --engine driver"),
    "10m-peers": Case("10m", "python {peers} {ratings} --rank 16 --fit-only"),
    "30m": Case("30m", f"{RUN} --rank 16 --engine driver"),
    "10m-spark": Case("10m", f"{RUN} --rank 16 --engine spark"),
    "10m-strata": Case("10m-strata", f"{RUN} --randomized --strata job --engine driver"),
    "10m-strata-spark": Case("10m-strata", f"{RUN} --randomized --strata job --engine spark"),
}
CASES = MAIN_CASES | {
    "1m-defaults": Case("1m", RUN),
    "1m-traits": Case("1m", f"{RUN} {FIVE_TRAITS} --treatment treated"),
    "1m-period": Case("1m", f"{RUN} {DAY_COLUMN} --period month"),
    "1m-long": Case("1m-long", RUN),
    "10m-project": Case("10m", f"{RUN} --rank 16 --engine driver --item-factors project"),
    "10m-spark-project": Case("10m", f"{RUN} --rank 16 --engine spark --item-factors project"),
    "10m-long": Case("10m-long", f"{RUN} --rank 16 --engine driver"),
    "10m-long-peers": Case("10m-long", "python {peers} {ratings} --rank 16 --fit-only"),
    "100m-spark-project": Case("100m", f"{RUN} --rank 16 --engine spark --item-factors project"),
}
RATIOS = {  # title: numerator, denominator; each is a measurement's name and field
    "skating: baseline / current": (("skating baseline", "seconds"), ("skating", "seconds")),
    "1m: baseline / current": (("1m baseline", "seconds"), ("1m", "seconds")),
    "1m: MLlib plus DoubleML / current": (("1m-peers", "total_seconds"), ("1m", "seconds")),
    **{
        f"{name}: {query} / audit": ((f"{name} {query}", "seconds"), (name, "seconds"))
        for name, query in product(("skating", "1m"), QUERIES)
    },
    "10m: driver engine / one MLlib fit": (("10m", "seconds"), ("10m-peers", "fit_seconds")),
    "10m: Spark engine / one MLlib fit": (("10m-spark", "seconds"), ("10m-peers", "fit_seconds")),
    "10m-long: driver engine / one MLlib fit": (("10m-long", "seconds"), ("10m-long-peers", "fit_seconds")),
    "30m / 10m": (("30m", "seconds"), ("10m", "seconds")),
}


def run_helper(*arguments: object) -> dict[str, Any]:
    """Run speed_tables.py in a subprocess, because children inherit this process's peak memory."""
    command = [sys.executable, BENCHMARK_DIRECTORY / "speed_tables.py", *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


class Results:
    """The measurements in a JSON lines file."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path, self.rows = path, [json.loads(line) for line in path.read_text().splitlines()]

    def measure_once(self, name: str, repeat: int, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return the stored measurement, calling `measure` if there is none."""
        for row in self.rows:
            if (row["name"], row["repeat"]) == (name, repeat):
                return row
        self.rows.append(row := {"name": name, "repeat": repeat, **measure()})
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)
        print(f"{name}: {row['seconds']:.2f} s, {row['peak_gb']:.2f} GB", file=sys.stderr)
        return row

    def format_tables(self) -> str:
        """Return Markdown tables of the medians over repeats, and of their ratios."""
        fields = ("seconds", "cpu_seconds", "peak_gb", "bytes_per_rating", "fit_seconds", "total_seconds")
        values = defaultdict(list)
        for row, field in product(self.rows, fields):
            if field in row:
                values[row["name"], field].append(row[field])
        medians = {key: median(repeats) for key, repeats in values.items()}
        lines = [f"| measurement | runs | {' | '.join(fields)} |", "| --- " * (len(fields) + 2) + "|"]
        for name in dict.fromkeys(name for name, _ in medians):
            cells = (f"{medians[name, field]:,.2f}" if (name, field) in medians else "" for field in fields)
            lines.append(f"| {name} | {len(values[name, 'seconds'])} | {' | '.join(cells)} |")
        lines += ["", "| ratio | value |", "| --- | --: |"]
        for title, (numerator, denominator) in RATIOS.items():
            if numerator in medians and denominator in medians:
                lines.append(f"| {title} | {medians[numerator] / medians[denominator]:.2f} |")
        return "\n".join(lines)


def run_case(name: str, arguments: argparse.Namespace, results: Results) -> None:
    case, directory = CASES[name], arguments.directory
    table_directory = directory / "tables" / case.table
    if case.table != "skating" and not table_directory.exists():
        run_helper("simulate", table_directory, "--scale", arguments.scale)
    variables = {
        "ratings": arguments.skating if case.table == "skating" else table_directory / "ratings",
        "peers": BENCHMARK_DIRECTORY / "peers.py",
        "job": BENCHMARK_DIRECTORY.parent / "jobs" / "audit.py",
        "program": PYTHON_PROGRAM,
    }

    def measure(label: str, repeat: int, template: str, bin_directory: Path, **values: Any) -> dict[str, Any]:
        def run_command() -> dict[str, Any]:
            program, *words = (word.format(**variables, **values) for word in shlex.split(template))
            log_path = directory / "logs" / f"{label.replace(' ', '-')}-{repeat}.log"
            if not repeat and template not in QUERIES.values():
                shutil.rmtree(values["output"], ignore_errors=True)
            row = measure_process([str(bin_directory / program), *words], bin_directory, log_path)
            if "{peers}" in template:
                return row | json.loads(log_path.read_text().splitlines()[-1])
            if template not in QUERIES.values():
                row |= run_helper("summarize", values["output"], "--truth", table_directory / "truth")
                row["bytes_per_rating"] = 1e9 * row["peak_gb"] / row["rating_count"]
            return row

        return results.measure_once(label, repeat, run_command)

    output, repeats = directory / "outputs" / name, range(arguments.repeats if case.is_repeated else 1)
    for repeat in repeats:
        run_id = f"run-{repeat}"
        audit = measure(name, repeat, case.command, BIN_DIRECTORY, output=output, run_id=run_id)
        if case.is_repeated and arguments.baseline:
            values = {"output": f"{output}-baseline", "run_id": run_id}
            measure(f"{name} baseline", repeat, case.command, arguments.baseline.parent, **values)
    for repeat, (query, template) in product(repeats, QUERIES.items() if case.is_repeated else ()):
        values = {"output": output, "evaluator": audit["top_evaluator"]}
        measure(f"{name} {query}", repeat, template, BIN_DIRECTORY, **values)


def parse_arguments() -> argparse.Namespace:
    def parse_path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=parse_path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--skating", type=parse_path, help="CSV file: judge, performance, points, compatriot")
    parser.add_argument("--baseline", type=parse_path, help="the hcf-spark program of another release")
    parser.add_argument("--repeats", type=int, default=3, help="of skating and 1m; `compare` requires 2")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of new tables")
    arguments = parser.parse_args()
    arguments.cases = arguments.cases or list(MAIN_CASES)
    if unknown := sorted(set(arguments.cases) - CASES.keys()):
        parser.error(f"unknown cases {unknown}")
    if "skating" in arguments.cases and not arguments.skating:
        parser.error("the case skating requires --skating")
    if arguments.repeats < 2:
        parser.error("--repeats must be at least 2")
    return arguments


def main() -> None:
    arguments, has_failures = parse_arguments(), False
    for name in ("tables", "outputs", "logs"):
        (arguments.directory / name).mkdir(parents=True, exist_ok=True)
    results = Results(arguments.directory / "results.jsonl")
    for name in arguments.cases:
        try:
            run_case(name, arguments, results)
        except subprocess.SubprocessError as error:
            print(f"{name}: {error}", file=sys.stderr)
            has_failures = True
    print(results.format_tables())
    sys.exit(has_failures)


if __name__ == "__main__":
    main()
