"""The `hcf-spark` command."""

import gc
import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

from hcf_spark.cli import check, history, replicate, run, simulate
from hcf_spark.errors import AuditError
from hcf_spark.version import __version__

_GC_THRESHOLD = (
    1_000_000  # allocations; the default spends a tenth of a small audit on the libraries' objects
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("run")(run.run_audit)
app.command("check")(check.run_check)
app.command("report")(history.write_report)
app.command("explain")(history.explain_evaluator)
app.command("runs")(history.list_runs)
app.command("compare")(history.compare_runs)
app.command("cases")(history.list_cases)
app.command()(simulate.simulate)
app.command()(replicate.replicate)
app.command("demo")(run.run_demo)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _configure(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Which evaluators are biased for or against a trait, once taste and item quality are allowed for."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # the parts used here work


def main(args: list[str] | None = None) -> None:
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        """A scheduler's SIGTERM acts as Ctrl-C, after which Py4J can still remove the temporary tables."""
        logging.disable()  # Py4J would log a stack trace
        signals.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    gc.set_threshold(_GC_THRESHOLD)
    try:
        app(args, prog_name="hcf-spark")
    except AuditError as error:
        print(f"hcf-spark: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except SystemExit as error:
        if error.code == 128 + signal.SIGINT:  # typer's translation of KeyboardInterrupt
            print("hcf-spark: interrupted", file=sys.stderr)
        raise
    finally:
        gc.freeze()  # spares the collection at exit
        if signals:
            sys.exit(128 + signals[0])


def task() -> None:
    """For a Databricks wheel task, which fails on any SystemExit and passes unless an error is raised."""
    if code := app(prog_name="hcf-spark", standalone_mode=False):
        raise AuditError(f"hcf-spark ended with code {code}")
