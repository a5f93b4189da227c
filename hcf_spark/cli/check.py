"""`hcf-spark check`."""

from typing import Annotated

import typer

from hcf_spark.cli.options import with_job
from hcf_spark.cli.progress import show_progress
from hcf_spark.cli.start import create_estimator
from hcf_spark.config import Job


@with_job
def run_check(
    job: Job,
    trials: Annotated[int, typer.Option(min=1, help="Synthetic traits to try. Each costs three audits.")] = 3,
    effect: Annotated[
        list[float] | None,
        typer.Option(help="A size of bias to plant, in rating units; repeat for more. By default, three."),
    ] = None,
    biased: Annotated[float, typer.Option(min=0, max=1, help="Share of the evaluators given a bias.")] = 0.1,
) -> None:
    """Measure the audit on your own ratings, with planted bias and a placebo. --output keeps it for the report."""
    with show_progress():
        estimator = create_estimator(job)
        from hcf_spark.audit import open_store
        from hcf_spark.studies.check import check_audit

        result = check_audit(estimator, str(job.ratings), trials=trials, effects=effect or (), biased=biased)
    print(result)
    if job.output:
        open_store(job.output).write_check(result)
