"""Size and time of the report, `explain` and the CSV export for a million synthetic evaluators.

python benchmarks/report.py [--evaluators N] [--html FILE]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from time import perf_counter
from uuid import UUID

from hcf_spark import Audit, read_audit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # before this directory's report.py
from report import fakes

EVIDENCE_EVALUATOR_COUNT = 2_000


def write_run(evaluator_count: int, seed: int, output: Path) -> str:
    """Write a run with UUID ids and 10% biased evaluators, and return the id with the smallest p-value."""
    effects = fakes.make_effects(evaluator_count, seed=seed)
    effects["evaluator"] = [str(UUID(int=pow(k + 2, 65537, 2**127 - 1))) for k in range(evaluator_count)]
    strongest = effects.nsmallest(EVIDENCE_EVALUATOR_COUNT, "p_value")
    tables = fakes.make_tables(
        effects=effects,
        evidence=fakes.make_evidence(strongest),
        period_effects=fakes.make_periods(strongest),
        impact=fakes.make_impact(size=evaluator_count // 5),
    )
    run = fakes.make_run(effects, f"run-{seed}")
    Audit(replace(run, finished_at=run.finished_at + timedelta(seed)), tables).write(output)
    return strongest.evaluator.iloc[0]


def time_writing(label: str, path: Path, write: Callable[[Path], object]) -> None:
    start = perf_counter()
    write(path)
    print(f"{label:<40}{perf_counter() - start:6.1f} s{path.stat().st_size / 1e6:8.2f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluators", type=int, default=1_000_000)
    parser.add_argument("--html", type=Path, help="keep the report here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, output = Path(name), Path(name, "output")
        *_, evaluator = (write_run(arguments.evaluators, seed, output) for seed in range(2))
        command = [Path(sys.executable).with_name("hcf-spark"), "explain", output, evaluator, "--html"]
        time_writing(
            "explain, the whole process",
            directory / "evaluator.html",
            lambda path: subprocess.run([*command, path], check=True, capture_output=True),
        )
        audit = read_audit(output)
        time_writing("report with changes and cases", arguments.html or directory / "all.html", audit.to_html)
        time_writing("report alone", directory / "alone.html", Audit(audit.run, audit.tables).to_html)
        time_writing("CSV export", directory / "effects.csv", audit.to_csv)


if __name__ == "__main__":
    main()
