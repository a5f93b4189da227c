"""Translation of a subset of Spark SQL to DuckDB SQL.

The output consists of fixed templates, generated column names and re-encoded literals, so the user's SQL
cannot name a file, a table or a DuckDB function.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from hcf_spark.sql import casts, functions
from hcf_spark.sql.casts import BOOLEAN, STRING, UnsupportedError, Value
from hcf_spark.sql.syntax import KEYWORDS, parse_sql, tokenize_sql

_COMPARISONS = {"eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_COMPARISONS["nullsafeeq"] = "IS NOT DISTINCT FROM"
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "intdiv": "//", "mod": "%"}
_WORDS = {*KEYWORDS, *functions.FUNCTION_NAMES, "end", "integer", "long"}
_SYMBOL_OR_LITERAL = re.compile(
    r"""[-+*/%(),.]|[<>!=]?=|<=?>|[<>]|\|\||\d[\d.]*(?i:e[+-]?\d+|d)?|`.+`|(['"])((?!\1|\$\{)[^\\\0]|\\[\\'"%_nt])*\1"""
)
_MAX_SQL_LENGTH = 2**20  # templates repeat their arguments, so the SQL grows exponentially with nesting


class Translator:
    """Translates expressions over `columns`; `resolve_column` maps the parts of a name to its value."""

    def __init__(self, columns: Sequence[str], resolve_column: Callable[[list[str]], Value]) -> None:
        self._columns = columns
        self._resolve_column = resolve_column

    def translate(self, sql: str, is_filter: bool = False) -> Value:
        """Return the translation. Raise `SqlglotError` if `sql` is invalid, or else `UnsupportedError`."""
        for token in tokenize_sql(sql, self._columns):
            text = sql[token.start : token.end + 1]
            is_name = token.token_type == TokenType.VAR and not sql[token.end + 1 :].lstrip().startswith("(")
            if not (is_name or text.lower() in _WORDS or _SYMBOL_OR_LITERAL.fullmatch(text)):
                raise UnsupportedError(text)
        tree = parse_sql(sql, self._columns).unnest()
        if is_filter and isinstance(tree, exp.And):  # a filter also stops at a null operand
            return self._translate_connector(tree, "WHEN {} IS NOT TRUE THEN false")
        value = self._translate(tree)
        if is_filter and value.type != BOOLEAN:
            raise SqlglotError(f"Its type is {value.type}, not boolean")
        return value

    def _translate(self, node: exp.Expr) -> Value:
        value = self._translate_node(node)
        if len(value.sql) > _MAX_SQL_LENGTH:
            raise UnsupportedError("an expression of this size")
        if node.args.get("negate"):
            value = Value(f"NOT ({value.sql})", BOOLEAN)
        if pa.types.is_list(value.type):
            return value
        return value._replace(sql=f"CAST({value.sql} AS {casts.get_duckdb_type(value.type)})")

    def _translate_node(self, node: exp.Expr) -> Value:
        match node:
            case exp.Column():
                return self._resolve_column([part.name for part in node.parts])
            case exp.Null():
                return Value("NULL", casts.NULL)
            case exp.Boolean():
                return Value(str(node.this), BOOLEAN)
            case exp.Literal() | exp.Neg() if node.is_string or node.is_number:
                return _translate_literal(node)
            case exp.And():
                return self._translate_connector(node, "WHEN NOT {} THEN false")
            case exp.Or():
                return self._translate_connector(node, "WHEN {} THEN true")
            case exp.Cast() if (type_name := node.to.sql("spark").lower()) in functions.CASTS:
                return casts.cast_value(
                    self._translate(node.this), functions.CASTS[type_name], not node.args.get("safe")
                )
            case exp.Case():
                conditions = [self._translate(branch.this) for branch in node.args["ifs"]]
                if node.this:
                    subject = self._translate(node.this)
                    conditions = [functions.translate_comparison("=", subject, value) for value in conditions]
                results = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
                return functions.translate_case(
                    conditions, [self._translate(each or exp.Null()) for each in results]
                )
        if not isinstance(node, exp.Binary | exp.Unary | exp.Predicate | exp.Anonymous):
            raise UnsupportedError(node.sql("spark"))
        operands = [self._translate(child) for child in node.iter_expressions()]
        match node, operands:
            case exp.Paren(), [value]:
                return value
            case exp.Anonymous(), _:
                return functions.translate_call(node.name, operands)
            case exp.DPipe(), _:
                return functions.translate_call("concat", operands)
            case _, [left, right] if node.key in _COMPARISONS:
                return functions.translate_comparison(_COMPARISONS[node.key], left, right)
            case _, [left, right] if node.key in _ARITHMETIC:
                _check_operand_types(node, left, right)
                return functions.translate_arithmetic(_ARITHMETIC[node.key], left, right)
            case exp.Neg(), [value] if casts.is_numeric(value.type) or value.type == STRING:
                value = casts.cast_value(value, casts.DOUBLE) if value.type == STRING else value
                return Value(f"-({value.sql})", value.type)
            case exp.Not(), [value]:
                return Value(f"NOT {functions.coerce_argument(value, BOOLEAN)}", BOOLEAN)
            case exp.Is(), [value, other] if isinstance(node.expression, exp.Null) or value.type == BOOLEAN:
                return Value(
                    f"{value.sql} IS NOT DISTINCT FROM {other.sql if other.type == BOOLEAN else 'NULL'}",
                    BOOLEAN,
                )
            case exp.Between(), [value, low, high]:
                bounds = (
                    functions.translate_comparison(">=", value, low),
                    functions.translate_comparison("<=", value, high),
                )
                return Value(" AND ".join(bound.sql for bound in bounds), BOOLEAN)
            case exp.In(), [_, _, *_] if node.expressions:
                value, *members = casts.unify_types(*operands)
                return Value(f"{value.sql} IN ({', '.join(member.sql for member in members)})", BOOLEAN)
            case exp.Like() | exp.ILike(), [_, Value(literal=str(pattern))] if re.fullmatch(
                r"([^\\]|\\[\\%_])*", pattern
            ):
                if isinstance(node, exp.ILike):
                    operands = [functions.translate_call("lower", [operand]) for operand in operands]
                text, pattern = (functions.coerce_argument(operand, STRING) for operand in operands)
                return Value(f"({text}) LIKE ({pattern}) ESCAPE '\\'", BOOLEAN)
        raise UnsupportedError(node.sql("spark"))

    def _translate_connector(self, node: exp.Connector, branch: str) -> Value:
        """Return AND or OR as a CASE, which evaluates from left to right and short-circuits as Spark does."""
        values = [self._translate(operand) for operand in node.flatten()]
        _check_operand_types(node, *values[:2])
        operands = [functions.coerce_argument(value, BOOLEAN) for value in values]
        branches = " ".join(map(branch.format, operands[:-1]))
        return Value(f"CASE {branches} ELSE {f' {node.key} '.join(operands)} END", BOOLEAN)


def _check_operand_types(node: exp.Expr, left: Value, right: Value) -> None:
    if left.type == right.type == STRING:  # Spark rejects this too
        raise SqlglotError(f"Both operands of {node.sql('spark')} are text: cast one, as in `double(price)`")


def _translate_literal(node: exp.Expr) -> Value:
    if node.is_string:
        return Value("'" + node.name.replace("'", "''") + "'", STRING, node.name)
    text = node.sql()
    if not re.fullmatch(r"-?[\d.]+(e[+-]?\d\d?)?", text, re.IGNORECASE):
        raise UnsupportedError(text)
    if "e" in text.lower():
        return Value(f"'{text}'", casts.DOUBLE)
    if "." not in text and -(2**63) <= (number := int(text)) < 2**63:
        return Value(f"'{number}'", casts.INT if -(2**31) <= number < 2**31 else casts.BIGINT, number)
    scale = len(text.partition(".")[2])
    integer_digits = max(len(Decimal(text).as_tuple().digits) - scale, 0)
    return Value(f"'{text}'", casts.create_decimal_type(integer_digits, scale))
