"""`hcf-spark run` and `hcf-spark demo`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import TypeAdapter

from hcf_spark.cli.options import with_job
from hcf_spark.cli.progress import show_progress
from hcf_spark.cli.start import create_estimator
from hcf_spark.cli.tables import print_top_flags
from hcf_spark.config import Job
from hcf_spark.errors import AuditError, OutputError, SettingsError
from hcf_spark.stopwatch import Stopwatch
from hcf_spark.summary import Run

if TYPE_CHECKING:
    from hcf_spark.audit import Audit
    from hcf_spark.readers.read import TableLike

JsonFile = Annotated[Path | None, typer.Option("--json", help="Also write the outcome here, as JSON.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show how the tables are read. Fit and write nothing.")
]
_MAX_LISTED_CASES = 1_000


@with_job
def run_audit(job: Job, json_file: JsonFile = None, dry_run: DryRun = False) -> None:
    """Audit a table of ratings, and add the run to the Delta tables in the output."""
    if dry_run:
        from hcf_spark.cli.dry_run import describe_inputs

        print(describe_inputs(job))
        return
    _write_json(json_file, {"status": "running"})  # so that last week's outcome is never taken for this one's
    try:
        if job.output is None:
            raise SettingsError("no output was named: give --output, or `output` in the config file")
        with _fit_and_write(job, job.output) as audit:
            _print_audit(audit, job.output)
        cases = summarize_cases(audit.run, job.output) if json_file else None
    except Exception as error:
        exit_code = error.exit_code if isinstance(error, AuditError) else 1
        _write_json(json_file, {"status": "failed", "exit_code": exit_code, "error": str(error)})
        raise
    counts = {"tested": audit.summary.tested, "flagged": audit.summary.flagged}
    record = json.loads(TypeAdapter(Run).dump_json(audit.run))
    _write_json(json_file, {"status": "complete", "output": job.output, **counts, "cases": cases, **record})


def run_demo(
    output: Annotated[Path, typer.Option(help="Directory for the tables and the report.")] = Path("demo"),
) -> None:
    """Audit a simulated marketplace in which one reviewer in ten is biased, and write the report."""
    from hcf_spark.simulate.marketplace import Marketplace
    from hcf_spark.simulate.score import score

    world, report = Marketplace().world(), output.resolve() / "report.html"
    job = Job.parse({"output": output.resolve(), "run_id": "demo", "engine": "spark"})
    with _fit_and_write(job, str(job.output), world.ratings) as audit:
        _print_audit(audit, str(output))
        audit.to_html(report)
        effects = audit.to_pandas()
    print("\nAgainst the simulation's truth")
    for name, scores in (
        ("hcf-spark", score(effects, world.truth)),
        ("naive OLS", score(effects, world.truth, True)),
    ):
        print(
            f"  {name}: {scores.flags} flags, {scores.fdp:.0%} of them false; {scores.power:.0%} of the biased found"
        )
    print(f"\nReport: {report}")


def _fit_and_write(job: Job, output: str, ratings: "TableLike | None" = None) -> "Audit":
    with show_progress():
        estimator = create_estimator(job)
        audit = estimator.fit(str(job.ratings) if ratings is None else ratings, run_id=job.run_id)
        try:
            with Stopwatch()("Write the Delta tables"):
                audit.write(output)
        except BaseException:
            audit.release()
            raise
    return audit


def _print_audit(audit: "Audit", output: str) -> None:
    print(audit.summary)
    by_trait = bool(audit.summary.traits)
    print_top_flags(audit.tables["effects"], "evaluator", audit.summary.flagged, by_trait)
    if audit.summary.groups:
        print_top_flags(audit.tables["group_effects"], "group", audit.summary.groups.flagged, by_trait)
    print(f"\nRun {audit.run_id} is in {output}")
    if audit.summary.flagged:
        print(f"For one evaluator's case: hcf-spark explain {shlex.quote(output)} EVALUATOR")


def summarize_cases(run: Run, output: str) -> dict[str, Any]:
    """Return what this run changed in the case list. The run is complete even if an earlier one cannot be read."""
    from hcf_spark.audit import read_case_list

    try:
        case_list = read_case_list(output, until=run)
    except AuditError as error:
        return {"error": str(error)}
    events = {"opened": case_list.newly_opened, "cleared": case_list.newly_cleared}
    return {
        "new_look": case_list.is_look,
        **{state: case_list.count(state) for state in ("open", "cleared")},
        **{f"newly_{event}": len(rows) for event, rows in events.items()},
        "new": [
            {"event": event, "trait": row.trait, "evaluator": row.evaluator}
            for event, rows in events.items()
            for row in rows.head(_MAX_LISTED_CASES).itertuples()
        ],
    }


def _write_json(path: Path | None, outcome: dict[str, Any]) -> None:
    try:
        if path:
            path.write_text(json.dumps(outcome, indent=2) + "\n")
    except OSError as error:
        raise OutputError(f"cannot write {path} ({error.strerror}): give --json another file") from None
