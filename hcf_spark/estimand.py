"""The question that a run's settings ask, in a form that can be compared between runs."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from hcf_spark.config import ESTIMAND_SETTINGS, Settings
from hcf_spark.names import normalize_name

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`(?:[^`]|``)+`|\w+|\S""")
_WINDOW_TOKEN = re.compile(r"""['"]?\d|(current date|current timestamp|now)$""")
_COLUMN_SETTINGS = ("evaluator_col", "item_col", "rating_col", "controls", "strata", "weight")
Tokens = tuple[str, ...]


def get_setting(settings: Mapping[str, Any], name: str) -> Any:
    """Return a stored setting. One that an earlier release lacked has its default."""
    return settings[name] if name in settings else Settings.model_fields[name].default


def list_names(value: Any) -> list[str]:
    """Return the column names in a setting that holds none, one or several."""
    return [value] if isinstance(value, str) else list(value or ())


def build_estimand(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `ESTIMAND_SETTINGS` in canonical form, with each defined column expanded to its SQL.

    `treatment_col` and `define` map each column's name to its expansion, for the traits and the other columns.
    """
    estimand = {name: get_setting(settings, name) for name in ESTIMAND_SETTINGS}
    definitions = _expand_definitions(tuple(estimand["define"]))

    def expand_column(name: str) -> Tokens:
        return definitions.get(normalize_name(name), (normalize_name(name),))

    columns = {name: sorted(map(normalize_name, list_names(estimand[name]))) for name in _COLUMN_SETTINGS}
    time_columns = set(map(normalize_name, list_names(get_setting(settings, "time"))))
    return {
        **estimand,
        **columns,
        "treatment_col": {name: expand_column(name) for name in list_names(estimand["treatment_col"])},
        "define": {name: expand_column(name) for names in columns.values() for name in names},
        "where": _list_filters(estimand["where"] or "", definitions, time_columns),
    }


@cache
def _expand_definitions(texts: tuple[str, ...]) -> dict[str, Tokens]:
    """Return each defined column's SQL in terms of input columns. A definition may use earlier ones."""
    definitions: dict[str, Tokens] = {}
    for name, sql in Settings.model_construct(define=texts).definitions:
        definitions[normalize_name(name)] = ("(", *_tokenize_sql(sql, definitions), ")")
    return definitions


def _tokenize_sql(sql: str, definitions: Mapping[str, Tokens]) -> Tokens:
    """Return the tokens of `sql` with `definitions` substituted. Only string literals keep their case."""
    tokens = (text if text[0] in "'\"" else normalize_name(text.strip("`")) for text in _TOKEN.findall(sql))
    return tuple(part for token in tokens for part in definitions.get(token, (token,)))


def _list_filters(where: str, definitions: Mapping[str, Tokens], time_columns: set[str]) -> set[Tokens]:
    """Return the conjuncts of `where`, except those that select a window.

    A conjunct selects a window if it has the time column, the current date, or a literal that starts with a digit.
    """
    conjuncts: list[Tokens] = [()]
    for token in _tokenize_sql(where, definitions):
        if token == "and":
            conjuncts.append(())
        elif token not in ("(", ")"):
            conjuncts[-1] += (token,)
    return {
        tokens
        for tokens in conjuncts
        if tokens and not any(token in time_columns or _WINDOW_TOKEN.match(token) for token in tokens)
    }
