"""Progress on standard error: a spinner on a terminal, plain timed lines anywhere else."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text

from hcf_spark.stopwatch import log


class _Spinner(logging.Handler):
    def __init__(self, status: Status) -> None:
        super().__init__()
        self.status = status

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "running", False):
            self.status.update(Text(record.getMessage()))
        else:
            self.status.console.print(Text(f"  {record.getMessage()}", "dim"))


@contextmanager
def show_progress() -> Iterator[None]:
    with ExitStack() as stack:
        handler: logging.Handler
        if sys.stderr.isatty():
            handler = _Spinner(stack.enter_context(Console(stderr=True).status("")))
        else:
            handler = logging.StreamHandler()
            handler.setFormatter(
                logging.Formatter("%(asctime)s hcf-spark %(message)s", "%Y-%m-%dT%H:%M:%S%z")
            )
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        yield
