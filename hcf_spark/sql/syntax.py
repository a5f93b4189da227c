"""Parsing, the rules for numbers stored as text, and the error messages that both engines share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from hcf_spark.errors import SettingsError
from hcf_spark.names import format_setting_name, format_values
from hcf_spark.sql.functions import FUNCTION_NAMES

KEYWORDS = {"and", "or", "not", "in", "is", "between", "like", "ilike", "div", "as", "null", "true", "false"}
KEYWORDS |= {"case", "when", "then", "else", "cast", "try_cast"}
_SPARK = Dialect.get_or_raise("spark")
_ORDERINGS = {"lt", "lte", "gt", "gte", "between", "greatest", "least"}
_OTHER_OPERATORS = {"eq", "neq", "nullsafeeq", "in", "nullif", "div"}
_CALL_PREFIX = "call:"


def tokenize_sql(sql: str, columns: Sequence[str]) -> list[Token]:
    """Return the tokens of `sql`. As in Spark, a keyword such as `limit` may name one of `columns`."""
    tokens = _SPARK.tokenize(sql)
    reserved = KEYWORDS | {"end" for token in tokens if token.token_type == TokenType.CASE}
    names = {name.lower() for name in columns if name.isidentifier()} - reserved
    token_types = [None, *(token.token_type for token in tokens), None]
    for token, previous, following in zip(tokens, token_types, token_types[2:], strict=False):
        word = sql[token.start : token.end + 1].lower()
        if following == TokenType.L_PAREN and word in FUNCTION_NAMES:
            # sqlglot rewrites the calls that it recognizes, and so loses their name and arguments.
            token.token_type, token.text = TokenType.VAR, _CALL_PREFIX + word
        elif word in names and previous != TokenType.ALIAS and following != TokenType.STRING:
            token.token_type = TokenType.VAR
    return tokens


def parse_sql(sql: str, columns: Sequence[str]) -> exp.Expr:
    """Return the syntax tree of `sql`, in which each call of `FUNCTION_NAMES` is an `exp.Anonymous`."""
    tree = _SPARK.parser().parse(tokenize_sql(sql, columns), sql)[0]
    if tree is None:
        raise SqlglotError("The expression is empty")
    for call in tree.find_all(exp.Anonymous):
        call.set("this", call.name.removeprefix(_CALL_PREFIX))
    return tree


def apply_text_rules(
    sql: str, columns: Sequence[str], is_text: Callable[[str], bool], has_match: Callable[[str], bool]
) -> str:
    """Return `sql` with each integer literal that is compared with text, or divides it, made a double.

    Spark would otherwise cast the text to an integer, which fails on '9.5'. Literals from 2**53 are
    left alone, since a double cannot hold them. Raise `SettingsError` if `sql` orders text whose
    alphabetical and numeric orders differ. The callbacks take Spark SQL: `is_text` returns whether its
    type is string, and `has_match` whether it is true on any row.
    """
    try:
        tree = parse_sql(sql, columns)
    except (SqlglotError, RecursionError):
        return sql  # the engine reports it
    literal_ends: set[int] = set()
    for node in tree.walk():
        kind = node.name if isinstance(node, exp.Anonymous) else node.key
        operands = [operand.unnest() for operand in node.iter_expressions()]
        integers = [operand for operand in operands if operand.is_int and abs(operand.to_py()) < 2**53]
        if not (kind in _ORDERINGS or (kind in _OTHER_OPERATORS and integers)):
            continue
        texts = list(filter(is_text, (operand.sql(_SPARK) for operand in operands if not operand.is_number)))
        if texts:
            literals = (literal for integer in integers for literal in integer.find_all(exp.Literal))
            literal_ends.update(literal.meta["end"] + 1 for literal in literals if "end" in literal.meta)
        if kind in _ORDERINGS and not any(text.upper().startswith(("CAST(", "STRING(")) for text in texts):
            for other in texts[1:]:
                _check_text_order(texts[0], other, has_match)
    return "D".join(sql[start:end] for start, end in pairwise([0, *sorted(literal_ends), len(sql)]))


def _check_text_order(left: str, right: str, has_match: Callable[[str], bool]) -> None:
    first, second = f"try_cast({left} AS double)", f"try_cast({right} AS double)"
    if has_match(" OR ".join(f"(({left}) {sign} ({right})) <> ({first} {sign} {second})" for sign in "<>")):
        raise SettingsError(
            f"{format_setting_name('where')} or {format_setting_name('define')} compares {left} with {right} as text, "
            f"where '10' is less than '9', but they hold numbers. Write `{first}` to compare "
            f"numbers, or `cast({left} AS string)` to compare alphabetically"
        )


def create_invalid_error(name: str | None, cause: str, columns: Sequence[str]) -> SettingsError:
    """Return the error for invalid SQL in the definition of `name`, or in `where` if `name` is None."""
    problem = f"{format_setting_name('where')} is not a valid SQL condition on the ratings"
    if name is not None:
        problem = f"{name!r} in {format_setting_name('define')} is not valid SQL"
    user_columns = [column for column in columns if not column.startswith("hcf:")]
    return SettingsError(f"{problem}: {cause} The columns are {format_values(user_columns)}")


def create_row_error(definitions: list[tuple[str, str]], where: str | None, cause: str) -> SettingsError:
    """Return the error for an expression that failed during execution."""
    settings = [
        format_setting_name(name) for name, value in (("where", where), ("define", definitions)) if value
    ]
    return SettingsError(
        f"{' or '.join(settings)} failed on a row: {cause} The columns of a text file or a workbook are text: "
        "compare a number as in `try_cast(price AS double) > 3`"
    )
