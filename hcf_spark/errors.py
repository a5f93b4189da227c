"""Errors that the user can correct. Each message names the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class AuditError(Exception):
    """Base class of every error that hcf-spark raises deliberately."""

    exit_code = 1


class SettingsError(AuditError, ValueError):
    """A setting is unknown, out of range or in conflict with another."""

    exit_code = 2


class InputError(AuditError, ValueError):
    """A table is missing, unreadable, or cannot be audited."""

    exit_code = 3


class OutputError(AuditError):
    """The output cannot be written, or does not contain the requested run."""

    exit_code = 4


class PlatformError(AuditError):
    """Spark, Java or a package is missing on the driver or on the executors."""

    exit_code = 5


class SparkRequiredError(PlatformError):
    """The driver engine cannot do what the message names; the same request succeeds on Spark."""


def raise_problems(problems: Iterable[str]) -> None:
    """Raise one InputError that lists all `problems`, if there are any."""
    if len(problems := list(dict.fromkeys(problems))) > 1:
        lines = (f"\n  {number}. {problem}" for number, problem in enumerate(problems, 1))
        raise InputError(f"the input has {len(problems)} problems:{''.join(lines)}")
    if problems:
        raise InputError(problems[0])


@contextmanager
def collect_problem(problems: list[str]) -> Iterator[None]:
    """Append the message of an InputError to `problems`, and continue after the block."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))
