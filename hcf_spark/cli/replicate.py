"""`hcf-spark replicate`"""

from pathlib import Path
from typing import Annotated

import typer


def replicate(
    output: Annotated[
        Path, typer.Option(help="Directory for results, tables and figures. An earlier run in it is resumed.")
    ] = Path("replication"),
    quick: Annotated[
        bool, typer.Option("--quick", help="One seed, and forests of 10 trees instead of 100.")
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Simulated tables per row: 5, or 1 with --quick.")
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(
            help="Some of main, shift-0, shift-0.3, shift-0.6, selection-1, selection-2, selection-3 and "
            "clusters, with commas. All if not given."
        ),
    ] = None,
    methods: Annotated[str, typer.Option(help="Methods to run. OLS comes with either.")] = "paper,calibrated",
    redo: Annotated[bool, typer.Option("--redo", help="Run these again even if they are saved.")] = False,
) -> None:
    """Rerun the paper's simulations: Tables 4, 5, 7 and 9, and Figures 5 to 10."""
    from hcf_spark.studies.published import ROWS
    from hcf_spark.studies.replicate import Replication, plan_trials

    trials = plan_trials(
        _split_names(rows or ",".join(ROWS)), seeds or (1 if quick else 5), _split_names(methods), quick
    )
    replication = Replication.open(output)
    pending = [trial for trial in trials if redo or not replication.has_trial(trial)]
    for number, trial in enumerate(pending, 1):
        typer.echo(f"{number} of {len(pending)}: {trial.row}, seed {trial.seed}, {trial.method}", err=True)
        replication.save(trial, trial.run())
    typer.echo(replication.write_report())
    typer.echo(f"Tables, scores and figures are in {output}", err=True)


def _split_names(text: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in text.split(",")))
