"""The Spark SQL functions and operators of the translated subset, as DuckDB SQL."""

import re

import pyarrow as pa

from hcf_spark.sql import casts
from hcf_spark.sql.casts import BIGINT, BOOLEAN, DATE, DOUBLE, INT, STRING, TIMESTAMP, UnsupportedError, Value

CASTS = {"int": INT, "bigint": BIGINT, "double": DOUBLE, "string": STRING, "boolean": BOOLEAN}
CASTS |= {"date": DATE, "timestamp": TIMESTAMP, "to_date": DATE, "to_timestamp": TIMESTAMP}
_REFUSE = casts.refuse_value("{0}")
_START = "(CASE WHEN {1} < 0 THEN length({0}) + {1} + 1 WHEN {1} = 0 THEN 1 ELSE {1} END)"
_SUBSTRING = f"({{0}})[greatest({_START}, 1):greatest({_START} + {{2}} - 1, 0)]"
_LENGTH = "CASE WHEN {1} < 0 THEN 0 ELSE {1} END"
# Java maps these letters to several code points, or by context.
_UPPER = "CASE WHEN regexp_matches({0}, '[ßŉǰΐΰևẖ-ẚὐ-ῼﬀ-ﬗ]') THEN " + _REFUSE + " ELSE upper({0}) END"
_LOWER = "CASE WHEN regexp_matches({0}, '[İΣ]') THEN " + _REFUSE + " ELSE lower({0}) END"
# Name: parameter types, result type, template.
_SIGNATURES: dict[str, tuple[list[pa.DataType], pa.DataType, str]] = {
    "upper": ([STRING], STRING, _UPPER),
    "lower": ([STRING], STRING, _LOWER),
    **{name: ([STRING], STRING, name + "({0}, ' ')") for name in ("trim", "ltrim", "rtrim")},
    **{name: ([STRING, INT], STRING, f"{name}({{0}}, {_LENGTH})") for name in ("left", "right")},
    "length": ([STRING], INT, "length({0})"),
    "substring": ([STRING, INT, INT], STRING, f"CASE WHEN {{1}} + 0 * {{2}} IS NOT NULL THEN {_SUBSTRING} END"),
    "replace": ([STRING] * 3, STRING, "replace({0}, {1}, {2})"),
    "instr": ([STRING] * 2, INT, "instr({0}, {1})"),
    "contains": ([STRING] * 2, BOOLEAN, "contains({0}, {1})"),
    "startswith": ([STRING] * 2, BOOLEAN, "starts_with({0}, {1})"),
    "endswith": ([STRING] * 2, BOOLEAN, "ends_with({0}, {1})"),
    **{name: ([DATE], INT, name + "({0})") for name in ("year", "quarter", "month", "day", "weekofyear")},
    **{name: ([TIMESTAMP], INT, name + "({0})") for name in ("hour", "minute")},
    "dayofweek": ([DATE], INT, "dayofweek({0}) + 1"),
    "datediff": ([DATE, DATE], INT, "{0} - {1}"),
    "isnan": ([DOUBLE], BOOLEAN, "coalesce(isnan({0}), false)"),
}  # fmt: skip
_ALIASES = {"substr": "substring", "dayofmonth": "day", "nvl": "coalesce", "ifnull": "coalesce"}
_GENERIC = (
    "if coalesce greatest least nullif concat concat_ws split_part abs floor ceil round array_contains size"
)
FUNCTION_NAMES = {*CASTS, *_SIGNATURES, *_ALIASES, *_GENERIC.split(), "date_add", "date_sub", "date_format"}
_TIME_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


def coerce_argument(value: Value, target: pa.DataType) -> str:
    """Return the SQL of `value` after Spark's implicit cast to a parameter of type `target`."""
    if (
        value.type not in (target, STRING, casts.NULL)
        and target != STRING
        and BOOLEAN in (value.type, target)
    ):
        raise UnsupportedError(f"{value.type} in place of {target}")
    return casts.cast_value(value, target).sql


def translate_case(conditions: list[Value], results: list[Value]) -> Value:
    """Return a CASE expression whose default is the last of `results`."""
    if any(condition.type != BOOLEAN for condition in conditions):
        raise UnsupportedError("a condition that is not boolean")
    *results, default = casts.unify_types(*results)
    branches = (f"WHEN {when.sql} THEN {then.sql}" for when, then in zip(conditions, results, strict=True))
    return Value(f"CASE {' '.join(branches)} ELSE {default.sql} END", default.type)


def translate_comparison(operator: str, left: Value, right: Value) -> Value:
    left, right = casts.unify_types(left, right)
    return Value(f"({left.sql} {operator} {right.sql})", BOOLEAN)


def translate_arithmetic(operator: str, left: Value, right: Value) -> Value:
    result_type = casts.find_wider_type(left.type, right.type)
    if pa.types.is_decimal(result_type) and operator in ("+", "-", "*", "/"):
        return _translate_decimal_arithmetic(operator, left, right)
    if not (pa.types.is_integer(result_type) or (pa.types.is_floating(result_type) and operator != "//")):
        raise UnsupportedError(f"{left.type} {operator} {right.type}")
    result_type = {"/": DOUBLE, "//": BIGINT}.get(operator, result_type)
    first, second = (casts.cast_value(value, result_type).sql for value in casts.unify_types(left, right))
    if operator in ("/", "//", "%"):
        second = _guard_divisor(first, second)
    return Value(f"({first} {operator} {second})", result_type)


def _guard_divisor(dividend: str, divisor: str) -> str:
    failure = f"WHEN {divisor} + {dividend} IS NOT NULL THEN error('Division by zero')"
    return f"CASE WHEN {divisor} <> 0 THEN {divisor} {failure} END"


def _translate_decimal_arithmetic(operator: str, left: Value, right: Value) -> Value:
    """Return exact arithmetic with Spark's result type; division rounds half up."""
    (left_digits, left_scale), (right_digits, right_scale) = (
        (len(str(abs(value.literal))), 0)
        if isinstance(value.literal, int)
        else casts.get_digit_counts(value.type)
        for value in (left, right)
    )
    if operator != "/":
        digits, scale = max(left_digits, right_digits), max(left_scale, right_scale)
        if operator == "*":
            digits, scale = left_digits + right_digits, left_scale + right_scale
        sql = f"({left.sql}::DECIMAL(38, {left_scale}) {operator} {right.sql})"
        return Value(sql, casts.create_decimal_type(digits + 1, scale))
    scale = max(6, left_scale + right_digits + right_scale + 1)
    casts.create_decimal_type(left_digits + right_scale + 1, scale)  # the doubled dividend must fit too
    first, second = (f"replace({value.sql}::VARCHAR, '.', '')::HUGEINT" for value in (left, right))
    factor = 2 * 10 ** (scale + right_scale - left_scale)
    doubled = f"({first} * '{factor}'::HUGEINT // {_guard_divisor(first, second)})"
    sql = f"(({doubled} + sign({doubled})) // 2)::DECIMAL(38, 0) * '1e-{scale}'::DECIMAL(38, {scale})"
    return Value(sql, casts.create_decimal_type(left_digits + right_scale, scale))


def translate_call(name: str, arguments: list[Value]) -> Value:
    """Return the call of the Spark function `name`."""
    match _ALIASES.get(name, name), arguments:
        case name, [value] if name in CASTS:
            return casts.cast_value(value, CASTS[name])
        case "substring", [_, _]:
            return translate_call(name, [*arguments, Value(f"{2**31 - 1}::INT8", INT)])
        case name, _ if name in _SIGNATURES and len(arguments) == len(_SIGNATURES[name][0]):
            parameter_types, result_type, template = _SIGNATURES[name]
            return Value(template.format(*map(coerce_argument, arguments, parameter_types)), result_type)
        case "if", [condition, *results] if len(results) == 2:
            return translate_case([condition], results)
        case "coalesce", [_, *others] if name == "coalesce" or len(others) == 1:
            values = casts.unify_types(*arguments)
            return Value(f"coalesce({', '.join(value.sql for value in values)})", values[0].type)
        case "greatest" | "least", [_, _, *_] if len({value.type == STRING for value in arguments}) == 1:
            values = casts.unify_types(*arguments)
            return Value(f"{name}({', '.join(value.sql for value in values)})", values[0].type)
        case "nullif", [value, other]:
            return translate_case(
                [translate_comparison("=", value, other)], [Value("NULL", casts.NULL), value]
            )
        case "concat" | "concat_ws", [_, _, *_]:
            texts = [coerce_argument(value, STRING) for value in arguments]
            return Value(" || ".join(texts) if name == "concat" else f"concat_ws({', '.join(texts)})", STRING)
        case "split_part", [value, Value(literal=str()) as separator, Value(type=index_type) as index] if (
            separator.literal and index.literal and index_type == INT
        ):
            return Value(
                f"split_part({coerce_argument(value, STRING)}, {separator.sql}, {index.sql})", STRING
            )
        case "abs", [value] if casts.is_numeric(value.type) or value.type == STRING:
            value = casts.cast_value(value, DOUBLE) if value.type == STRING else value
            return Value(f"abs({value.sql})", value.type)
        case "floor" | "ceil", [value] if value.type in (DOUBLE, STRING, INT):
            sql = coerce_argument(value, DOUBLE)
            return Value(f"coalesce(TRY_CAST({name}({sql}) AS INT8), {casts.refuse_value(sql)})", BIGINT)
        case "round", [value]:
            return translate_call(name, [value, Value("0", INT, 0)])
        case "round", [value, Value(literal=int(scale))] if (
            value.type in (DOUBLE, STRING) and 0 <= scale <= 6
        ):
            sql = coerce_argument(value, DOUBLE)  # Spark rounds the shortest decimal representation half up
            rounded = f"TRY_CAST({sql}::VARCHAR AS DECIMAL(38, {scale}))::VARCHAR::DOUBLE"
            return Value(f"CASE WHEN abs({sql}) < 1e-7 THEN 0 ELSE coalesce({rounded}, {sql}) END", DOUBLE)
        case "date_add" | "date_sub", [value, days] if days.type == INT:
            return Value(
                f"{coerce_argument(value, DATE)} {'+' if name == 'date_add' else '-'} {days.sql}", DATE
            )
        case "date_format", [value, Value(literal=str(pattern))]:
            return Value(
                f"strftime({coerce_argument(value, TIMESTAMP)}, {_translate_pattern(pattern)})", STRING
            )
        case "to_date" | "to_timestamp", [value, Value(literal=str(pattern))] if (
            value.type == STRING and "yyyy" in pattern
        ):
            pattern = _translate_pattern(pattern)  # DuckDB is more lenient, so its result must round-trip
            parsed = f"try_strptime({value.sql}, {pattern})"
            branch = f"WHEN strftime({parsed}, {pattern}) = {value.sql} THEN {parsed}"
            return Value(f"CASE {branch} ELSE {casts.refuse_value(value.sql)} END", CASTS[name])
        case "size", [array] if pa.types.is_list(array.type):
            return Value(f"len({array.sql})", INT)
        case "array_contains", [array, value] if pa.types.is_list(array.type) and (
            array.type.value_type == value.type or {array.type.value_type, value.type} == {INT, BIGINT}
        ):
            contains = f"list_contains({array.sql}, {value.sql})"
            is_known = f"{value.sql} IS NOT NULL AND list_count({array.sql}) = len({array.sql})"
            return Value(f"CASE WHEN {contains} THEN true WHEN {is_known} THEN false END", BOOLEAN)
    raise UnsupportedError(f"{name}({', '.join(str(value.type) for value in arguments)})")


def _translate_pattern(pattern: str) -> str:
    """Return a Spark datetime pattern as a `strftime` format literal."""
    tokens = [match[0] for match in re.finditer(r"(.)\1*", pattern, re.DOTALL)]
    if not tokens or not all(token in (*_TIME_FIELDS, *"-/.: ") for token in tokens):
        raise UnsupportedError(f"the datetime pattern {pattern!r}")
    return f"'{''.join(_TIME_FIELDS.get(token, token) for token in tokens)}'"
