"""Match the user's column names, and format names and values for messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from hcf_spark.errors import InputError

SPACES = " \t\r\n\u00a0\u202f\u200b\ufeff"
BLANKS = {"", "na", "n/a", "#n/a", "<na>", "null", "\\n", "nan", "-nan"}
BLANKS |= {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
TOTALS = ("total", "totals", "grand total", "sum", "average", "avg", "mean", "median")
# Labels that surveys give to a code that is no point of the scale. Both `re` and Arrow accept this syntax.
NON_ANSWER = (
    r"(?i)\b(?:(?:do ?n.?t|do not|not) know|(?:can.?t|cannot|unable to|(?:rather|prefer) not(?: to)?) "
    r"(?:say|tell|answer|judge|rate|assess|evaluate|choose|decide)|does(?: not|n.?t) apply"
    r"|did(?: not|n.?t) (?:use|see|attend|try|answer|rate|observe)"
    r"|not (?:applicable|sure|rated|observed|answered|asked|assessed|available|stated)|unsure|unknown"
    r"|no (?:answer|opinion|response|basis|experience|rating|idea)|inapplicable|refus\w*|declined|skip\w*|abst[ae]\w+"
    r"|missing|^n/?a$|^dk$|wei(?:ß|ss) nicht|keine angabe"
    r"|ne sai[st] pas|sans (?:avis|opinion|objet)|no (?:sabe|aplica))\b"
)
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")
LIST_SUFFIX = "[]"  # of the name under which a JSON list of objects is shown
_MAX_DISPLAY_LENGTH = 60
_MAX_VALUE_COUNT = 60
_SQL_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`((?:[^`]|``)+)`|\b(?!\d+\b)(\w++)(?!\s*\()"""
)
_MIN_WIDE_COLUMN_COUNT = 5


def format_setting_name(setting: str) -> str:
    """Return the setting's name in Python and YAML, followed by its command-line option."""
    return f"`{setting}` (--{setting.removesuffix('_col').replace('_', '-')})"


def format_values(values: Iterable[object]) -> str:
    texts = [
        text if len(text) <= _MAX_DISPLAY_LENGTH else f"{text[: _MAX_DISPLAY_LENGTH - 3]}..."
        for text in map(str, values)
    ]
    return ", ".join(map(repr, texts[:_MAX_VALUE_COUNT])) + (", ..." if len(texts) > _MAX_VALUE_COUNT else "")


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores letter case, and treats underscores as spaces."""
    words = unicodedata.normalize("NFKC", name).strip(SPACES).casefold().replace("_", " ").split()
    return " ".join(words)


def has_name(names: Iterable[str], name: str) -> bool:
    return normalize_name(name) in map(normalize_name, names)


def find_sql_identifiers(sql: str) -> list[str]:
    """Return the identifiers of a SQL expression that may be column names."""
    return [bare or quoted.replace("``", "`") for quoted, bare in _SQL_TOKEN.findall(sql) if bare or quoted]


def find_column_index(names: Sequence[str], name: str, setting: str, table_name: str = "the ratings") -> int:
    """Return the index of column `name`, given by `setting`. An exact match precedes a normalized one."""
    indices = [i for i, other in enumerate(names) if other == name]
    indices = indices or [i for i, other in enumerate(names) if normalize_name(other) == normalize_name(name)]
    if len(indices) > 1:
        raise InputError(
            f"{len(indices)} columns of {table_name} are called {name!r}: rename all but the one "
            f"that {format_setting_name(setting)} means"
        )
    if not indices:
        keys = {normalize_name(other): other for other in names}
        similar_keys = get_close_matches(normalize_name(name), keys, n=1)
        similar_keys = similar_keys or [key for key in keys if normalize_name(name) in key]
        raise InputError(
            f"there is no column {name!r} in {table_name}. "
            f"Set {format_setting_name(setting)} to one of: {format_values(names)}"
            + (f". Did you mean {format_values([keys[similar_keys[0]]])}?" if similar_keys else "")
            + _suggest_layout(names, name, setting, bool(similar_keys))
        )
    return indices[0]


def _suggest_layout(names: Sequence[str], name: str, setting: str, after_question: bool) -> str:
    prefix = " " if after_question else ". "
    if len(names) == 1:
        return f"{prefix}If that is several columns, give the text between them in {format_setting_name('separator')}"
    if setting not in ("evaluator_col", "item_col", "rating_col"):
        return ""
    recipe = "Make a row of each answer: see 'Tool exports' in docs/input.md"
    if lists := [name for name in names if name.endswith(LIST_SUFFIX)]:
        return f"{prefix}The field {format_values(lists[:1])} holds a list of objects. {recipe}"
    stems = [re.sub(r"\d+", "", other) for other in names]
    numbered = [
        other
        for other, stem in zip(names, stems, strict=True)
        if stem != other and normalize_name(name) in normalize_name(stem)
    ]
    if len(numbered) > 1:
        prefix += f"The columns {format_values(numbered[:2])} are numbered, so a row has several answers. {recipe}. "
    if len(names) >= _MIN_WIDE_COLUMN_COUNT or len(numbered) > 1:
        return (
            f"{prefix}If the table has a column for each evaluator, add {format_setting_name('wide')}; "
            f"if for each item, set {format_setting_name('wide_by')} to evaluator"
        )
    return ""
