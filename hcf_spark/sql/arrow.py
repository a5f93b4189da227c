"""`where` and `define` on an Arrow table, evaluated by DuckDB."""

from contextlib import suppress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot.errors import ParseError, SqlglotError

from hcf_spark.errors import SparkRequiredError
from hcf_spark.names import format_setting_name
from hcf_spark.sql import casts
from hcf_spark.sql.casts import UnsupportedError, Value
from hcf_spark.sql.syntax import apply_text_rules, create_invalid_error, create_row_error
from hcf_spark.sql.translator import Translator

_SPARK_TYPES = {pa.large_string(): casts.STRING, pa.uint8(): pa.int16()}
_SPARK_TYPES |= {pa.uint16(): casts.INT, pa.uint32(): casts.BIGINT, pa.uint64(): pa.decimal128(20, 0)}


def evaluate_expressions(table: pa.Table, definitions: list[tuple[str, str]], where: str | None) -> pa.Table:
    """Add or replace the columns of `definitions` in order, and drop the rows that fail `where`.

    Raise `SparkRequiredError` if an expression or a value is outside the subset that is translated exactly.
    """
    if not (definitions or where):
        return table
    query = _Query(table)
    try:
        for name, sql in definitions:
            query.define_column(name, query.compile(name, sql))
        if where:  # as in Spark's plan, a definition cannot fail on a row that the filter drops
            query.filter_rows(query.compile(None, where))
        return query.build_table()
    except (duckdb.InvalidInputException, duckdb.DataError) as error:
        cause = str(error).partition("Error: ")[2].split("\n")[0].rstrip("!")
        if cause.startswith(casts.UNSUPPORTED_VALUE):
            settings = f"{format_setting_name('where')} or {format_setting_name('define')}"
            raise SparkRequiredError(f"{settings} needs Spark for the {cause}") from None
        raise create_row_error(definitions, where, f"{cause}.") from None


class _Query:
    """The columns of a table, each an index into it or a definition, and the arrays that DuckDB reads."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._columns: list[tuple[str, int | Value]] = [
            (name, i) for i, name in enumerate(table.column_names)
        ]
        self._inputs: dict[str, pa.ChunkedArray] = {}

    def compile(self, name: str | None, sql: str) -> Value:
        """Return the translated definition of `name`, or the translated filter if `name` is None."""
        names = [column_name for column_name, _ in self._columns]
        translate = Translator(names, self._resolve_column).translate

        def is_text(operand: str) -> bool:
            with suppress(SqlglotError, UnsupportedError):  # reported for the whole expression below
                return translate(operand).type == casts.STRING
            return False

        def has_match(condition: str) -> bool:
            return bool(pc.any(self._execute([translate(condition)])[0]).as_py())

        try:
            value = translate(apply_text_rules(sql, names, is_text, has_match), is_filter=name is None)
            casts.get_duckdb_type(value.type)
        except (UnsupportedError, RecursionError) as error:
            setting = format_setting_name("where" if name is None else "define")
            raise SparkRequiredError(f"{sql!r} in {setting} needs Spark for {error}") from None
        except SqlglotError as error:
            cause = f"Syntax error in {sql!r}" if isinstance(error, ParseError) else error
            raise create_invalid_error(name, f"{cause}.", names) from None
        return value

    def define_column(self, name: str, value: Value) -> None:
        column = name, value._replace(literal=None)
        if any(other.lower() == name.lower() for other, _ in self._columns):
            self._columns = [column if other[0].lower() == name.lower() else other for other in self._columns]
        else:
            self._columns.append(column)

    def filter_rows(self, condition: Value) -> None:
        [mask] = self._execute([condition])
        self._table = self._table.filter(mask)
        self._inputs = {name: array.filter(mask) for name, array in self._inputs.items()}

    def build_table(self) -> pa.Table:
        values = [source for _, source in self._columns if isinstance(source, Value)]
        computed = iter(self._execute(values) if values else [])
        arrays = [
            next(computed) if isinstance(each, Value) else self._table[each] for _, each in self._columns
        ]
        return pa.table(arrays, [name for name, _ in self._columns], metadata=self._table.schema.metadata)

    def _resolve_column(self, parts: list[str]) -> Value:
        _, source = self._columns[_find_name([name for name, _ in self._columns], parts[0])]
        if isinstance(source, Value):
            if parts[1:]:
                raise UnsupportedError(".".join(parts))
            return source
        array, input_name = self._table[source], f"c{source}"
        for part in parts[1:]:
            if not pa.types.is_struct(array.type):
                raise UnsupportedError(".".join(parts))
            index = _find_name(array.type.names, part)
            array, input_name = pc.struct_field(array, [index]), f"{input_name}_{index}"
        self._inputs[input_name] = array
        return Value(input_name, _get_spark_type(array.type))

    def _execute(self, values: list[Value]) -> list[pa.ChunkedArray]:
        inputs = pa.table({"row": pa.nulls(len(self._table), casts.BOOLEAN), **self._inputs})
        with duckdb.connect(config={"enable_external_access": False}) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            result = (
                connection.from_arrow(inputs)
                .project(", ".join(value.sql for value in values))
                .to_arrow_table()
            )
        return [
            pa.chunked_array([pa.nulls(len(array))]) if value.type == casts.NULL else array.cast(value.type)
            for array, value in zip(result.columns, values, strict=True)
        ]


def _find_name(names: list[str], name: str) -> int:
    indices = [index for index, other in enumerate(names) if other.lower() == name.lower()]
    if len(indices) != 1:
        raise SqlglotError(f"The name `{name}` {'is ambiguous' if indices else 'cannot be resolved'}")
    return indices[0]


def _get_spark_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type that Spark gives a Parquet column of `data_type`."""
    if pa.types.is_dictionary(data_type):
        return _get_spark_type(data_type.value_type)
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(_get_spark_type(data_type.value_type))
    if pa.types.is_timestamp(data_type):
        return casts.TIMESTAMP if data_type.tz else casts.TIMESTAMP_NTZ
    return _SPARK_TYPES.get(data_type, data_type)
