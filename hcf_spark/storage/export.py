"""Export of results as a single local file."""

import csv
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.engine.table import ResultTable
from hcf_spark.errors import OutputError
from hcf_spark.schema import FLAGGED_FIRST
from hcf_spark.system.paths import is_uri

_FORMULA = r"[\s\v\"]*[=+\-@＝＋－＠]"  # noqa: RUF001
# A spreadsheet converts 007, 1e5, 3-4 and a 16-digit id to a number or a date; a short integer is unchanged.
_NUMBER_LIKE = r"^[\d.,/:\- ]*\d([.,%]|[eE][+-]?\d+)?[\s\v]*$"
_SHORT_INTEGER = r"^(0|[1-9]\d{0,14})$"


def write_csv(table: ResultTable, path: str | Path, order_by: Sequence[str] = FLAGGED_FIRST) -> None:
    """Write one CSV file for a spreadsheet, in batches. An empty `order_by` keeps the table's order."""
    if order_by:
        order_by = [
            *order_by,
            *(f"`{name}`" for name in ("evaluator", "group", "trait") if name in table.column_names),
        ]
    with replace_atomically(
        path, encoding="utf-8-sig"
    ) as file:  # without the byte order mark, Excel misreads UTF-8
        writer = csv.writer(file)
        writer.writerow(table.column_names)
        for batch in table.iter_batches(order_by):
            writer.writerows(
                zip(*(_format_column(column).to_pylist() for column in batch.columns), strict=True)
            )


@contextmanager
def replace_atomically(path: str | Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a temporary file that replaces `path` when the block exits without an error."""
    if is_uri(str(path)):
        raise OutputError(f"cannot write {path}: give the path of a local or mounted file, not a URI")
    target = Path(path).expanduser().resolve()
    temporary = target.with_name(f".{uuid4().hex}.part") if target.name else target
    try:
        if target.exists() and not target.is_file():
            raise OutputError(f"cannot write {path}: it exists and is not a file. Give a file name")
        target.parent.mkdir(parents=True, exist_ok=True)
        file = temporary.open("x", encoding=encoding, newline="")
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, temporary)  # keep restricted permissions
                yield file
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}. Choose another path") from error


def _format_column(values: pa.Array) -> pa.Array:
    """Convert to text, with an apostrophe before strings that a spreadsheet would evaluate or convert."""
    if pa.types.is_timestamp(values.type):
        return pc.strftime(values.cast(pa.timestamp("ms"), safe=False), "%Y-%m-%dT%H:%M:%SZ")
    if values.type not in (pa.string(), pa.large_string()):
        return values.cast(pa.string())
    is_formula, is_number, is_short_integer = (
        pc.match_substring_regex(values, pattern)
        for pattern in (rf"^(['\t\r\n]|{_FORMULA})", _NUMBER_LIKE, _SHORT_INTEGER)
    )
    # Where the list separator is a semicolon, a new cell starts after each one.
    cells = pc.replace_substring_regex(values, f";({_FORMULA})", r";'\1")
    needs_escape = pc.or_(is_formula, pc.and_not(is_number, is_short_integer))
    return pc.if_else(needs_escape, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
