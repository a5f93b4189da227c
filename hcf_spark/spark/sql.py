"""`where` and `define` on Spark, with a meaning that does not depend on the session's settings."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hcf_spark.errors import InputError
from hcf_spark.spark.failures import SPARK_ERRORS, extract_cause, get_error_condition, suppress_error_logs
from hcf_spark.spark.workspace import Workspace
from hcf_spark.sql.syntax import apply_text_rules, create_invalid_error, create_row_error

_SESSION_SETTINGS = {"spark.sql.ansi.enabled": "true", "spark.sql.session.timeZone": "UTC"}
_SESSION_LOCK = RLock()
_VALUE_ERROR = re.compile("CAST_|CANNOT_PARSE_|INVALID_|DATETIME_|NUMERIC_|.*(ARITHMETIC_|_BY_ZERO)")
_READ_ERRORS = ("FAILED_READ_FILE", "MALFORMED_", "USER_RAISED_EXCEPTION")


def evaluate_expressions(
    frame: DataFrame, definitions: list[tuple[str, str]], where: str | None, workspace: Workspace
) -> DataFrame:
    """Add or replace the columns of `definitions` in order, and drop the rows that fail `where`.

    The result is materialized, because Spark reads the session's settings again during execution.
    """
    if not (definitions or where):
        return frame
    with _override_settings(frame.sparkSession), suppress_error_logs():
        try:
            for name, sql in definitions:
                frame = _apply_expression(frame, name, sql)
            frame = _apply_expression(frame, None, where) if where else frame
            names = frame.columns  # a catalog table may reject the user's column names
            return workspace.materialize(frame.toDF(*(f"c{i}" for i in range(len(names))))).toDF(*names)
        except SPARK_ERRORS as error:
            if _VALUE_ERROR.match(get_error_condition(error)):
                raise create_row_error(definitions, where, extract_cause(error)) from None
            if get_error_condition(error).startswith(_READ_ERRORS):
                raise InputError(f"cannot read the ratings: {extract_cause(error)}") from None
            raise


def _apply_expression(frame: DataFrame, name: str | None, sql: str) -> DataFrame:
    """Return `frame` with the column `name` defined by `sql`, or filtered by `sql` if `name` is None."""

    def is_text(operand: str) -> bool:
        with suppress(*SPARK_ERRORS):  # such as a lambda variable, which resolves only in context
            return isinstance(frame.select(F.expr(operand)).schema[0].dataType, StringType)
        return False

    sql = apply_text_rules(
        sql, frame.columns, is_text, lambda condition: not frame.where(condition).isEmpty()
    )
    try:
        result = frame.where(sql) if name is None else frame.withColumn(name, F.expr(sql))
        _ = result.schema  # Spark Connect analyzes lazily
    except SPARK_ERRORS as error:
        raise create_invalid_error(name, extract_cause(error), frame.columns) from None
    return result


@contextmanager
def _override_settings(spark: SparkSession) -> Iterator[None]:
    with _SESSION_LOCK, ExitStack() as stack:
        for key, value in _SESSION_SETTINGS.items():
            if (previous := spark.conf.get(key, None)) is None:
                stack.callback(spark.conf.unset, key)
            else:
                stack.callback(spark.conf.set, key, previous)
            spark.conf.set(key, value)
        yield
