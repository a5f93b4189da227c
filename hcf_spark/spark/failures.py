"""Spark's exception classes, and the cause that their messages contain."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging import LogRecord

from pyspark.errors import PySparkException

SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException,)
with suppress(ImportError):  # a Spark Connect client has no JVM
    from py4j.protocol import Py4JJavaError

    SPARK_ERRORS += (Py4JJavaError,)
WRITE_ERRORS: tuple[type[Exception], ...] = (OSError, *SPARK_ERRORS)

_CONDITION = re.compile(r"\[([A-Z][A-Z_]+(?:\.[A-Z_]+)?)\] ")


@contextmanager
def suppress_error_logs() -> Iterator[None]:
    """Suppress pyspark's error logs in this thread, for errors that the caller reports itself."""
    thread_id = threading.get_ident()

    def is_from_other_thread(record: LogRecord) -> bool:
        return record.thread != thread_id

    with ExitStack() as stack:
        with suppress(ImportError):  # Spark 3.5 prints none
            from pyspark.logger import PySparkLogger

            logger = PySparkLogger.getLogger("SQLQueryContextLogger")
            logger.addFilter(is_from_other_thread)
            stack.callback(logger.removeFilter, is_from_other_thread)
        yield


def get_error_condition(error: Exception) -> str:
    """Return Spark's error condition, such as `CAST_INVALID_INPUT`, or an empty string."""
    match = _CONDITION.search(str(error))
    return match[1] if match else ""


def extract_cause(error: Exception) -> str:
    """Return the error message without the stack trace and the query plan."""
    text = _CONDITION.split(str(error), maxsplit=1)[-1]
    text = re.sub(r"^An error occurred while calling \S+\n: ", "", text)
    return text.strip().split("\n")[0].split(" SQLSTATE")[0].rstrip(".;: ") + "."
