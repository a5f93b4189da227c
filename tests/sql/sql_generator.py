"""Random Spark SQL expressions, and data with the values on which SQL dialects differ."""

import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from math import inf, nan

import pyarrow as pa

ROW_COUNT = 60
# fmt: off
COLUMNS = {
    "tiny": (pa.int8(), [-7, -1, 0, 1, 5]),
    "i": (pa.int32(), [-7, -2, -1, 0, 1, 2, 3, 10, 51]),
    "nonzero": (pa.int64(), [-3, -2, 1, 2, 7]),
    "big": (pa.int64(), [-(2**63), -(2**31) - 1, 0, 2**31, 2**53 + 1, 2**63 - 1]),
    "x": (pa.float64(), [-2.5, -0.5, -0.0, 0.0, 6e-7, 5e-6, 0.1, 0.285, 0.5, 1.005, 1.5,
                         2.675, 9.5, 1e7, 2.0**31 - 0.5]),
    "extreme": (pa.float64(), [nan, inf, -inf, 1e308, -1e308, 5e-324, 0.0, 0.49999999999999994, 1e19, 2.0**31]),
    "single": (pa.float32(), [-1.5, 0.1, 9.5, 16777216.0]),
    "money": (pa.decimal128(6, 2), [Decimal(text) for text in ("-2.50", "0.00", "0.10", "9.50", "1234.56")]),
    "flag": (pa.bool_(), [True, False]),
    "word": (pa.string(), ["", " ", "a", "A", "ab", " a b ", "\ta\n", "\u00a0a", "a%", "a_b", "a\\b", "O'B",
                           "Éé", "😀b", "a,b,"]),
    "whole": (pa.string(), ["1", "-7", "+3", " 10 ", "\t2\n", "007", "0", "51"]),
    "price": (pa.string(), ["9.5", "9", "10", "-0.5", ".5", "5.", " 1e2 ", "1E-3", "0.1", "NaN", "-inf", "Infinity"]),
    "dirty": (pa.string(), ["", " ", "n/a", "1_000", "1,5", "1 2", "9.5", "7", "-", ".", "\u00a01",
                            "٣", "3000000000", "9" * 20, "T"]),
    "answer": (pa.string(), ["true", "FALSE", " yes ", "n", "1", "0", "T"]),
    "iso": (pa.string(), ["2026-01-02", "2026-1-2", " 2024-02-29 ", "2025-12-31 23:30",
                          "2026-01-01T00:30:00+02:00", "2026-03-08 02:30:00.1234567", "2026-06-30T23:59:59Z"]),
    "born": (pa.date32(), [date(1969, 12, 31), date(2021, 1, 3), date(2024, 2, 29), date(2026, 1, 2)]),
    "instant": (pa.timestamp("us", "UTC"), [datetime(2026, 1, 2, hour, 5, tzinfo=UTC) for hour in (0, 7, 23)]),
    "local": (pa.timestamp("us"), [datetime(2026, 3, 8, 2, 30), datetime(2026, 1, 2), datetime(1969, 12, 31, 23)]),
    "tags": (pa.list_(pa.string()), [[], ["a"], ["a", None], ["ab", "A"], [None]]),
    "usr": (pa.struct({"country": pa.string(), "age": pa.int64()}), [{"country": "a", "age": 3}, {}]),
}
# Per kind of expression: its leaves, and its templates, in which each {kind} is a subexpression.
GRAMMAR = {
    "int": (
        ["tiny", "i", "`I`", "nonzero", "usr.age", "0", "1", "2", "-3", "size(tags)"],
        ["int({number})", "cast({bool} AS int)", "try_cast({number} AS int)", "try_cast(dirty AS int)",
         "try_cast(dirty AS bigint)", "try_cast(extreme AS int)",
         "try_cast(extreme AS bigint)", "try_cast(big AS int)",
         "bigint(whole)", "whole + {int}", "{int} + {int}", "{int} - {int}", "{int} * {int}", "{int} % nonzero",
         "{int} div nonzero", "-({int})", "abs({int})", "length({text})", "instr({text}, {text})", "floor({double})",
         "ceil({double})", "year({time})", "quarter({time})", "month({time})", "dayofmonth({time})", "hour({time})",
         "minute({time})", "dayofweek({time})", "weekofyear({time})", "datediff({time}, {time})",
         "nullif({int}, {int})",
         "if({bool}, {int}, {int})", "nvl({int}, whole)", "greatest({int}, {int})", "({int})",
         "CASE {text} WHEN 'a' THEN {int} WHEN {text} THEN {int} END"],
    ),
    "double": (
        ["x", "double(single)", "2.5e0", "3D"],
        ["double({number})", "cast(price AS double)", "try_cast(dirty AS double)", "{int} / nonzero", "price / 2",
         "{double} + {number}", "{number} * {double}", "{double} / {number}", "{double} % nonzero", "price * 0.5",
         "round({double})", "round({double}, 2)", "round({double}, 6)", "round(extreme, 1)", "abs(price)", "-price",
         "least({double}, {number})", "coalesce({double}, {number})", "single + {int}", "({double})"],
    ),
    "decimal": (
        ["money", "0.5", "9.50", "-1.25", ".1"],
        ["{decimal} + {int}", "{int} * {decimal}", "{decimal} - {decimal}", "{decimal} * {decimal}", "abs({decimal})",
         "if({bool}, {decimal}, {int})", "{decimal} / nonzero", "{int} / -1.28", "{decimal} / 3", "2 * {decimal}"],
    ),
    "number": (["big", "extreme", "single", "NULL"], ["{int}", "{double}", "{decimal}", "single * single"]),
    "text": (
        ["word", "Word", "usr.Country", "dirty", "'a'", '"A"', "''", r"'O\'B'", r"'a\\b'", r"'\t'", "' '"],
        ["upper({text})", "lower({text})", "trim({text})", "ltrim({text})", "rtrim({text})", "left({text}, {int})",
         "right({text}, {int})", "substr({text}, {int})", "substring({text}, {int}, {int})", "{text} || {text}",
         "concat({text}, {int}, {bool})", "concat_ws({text}, {text}, {int})", "replace({text}, {text}, {text})",
         "split_part({text}, ',', 2)", "split_part({text}, 'a', -1)", "string({int})", "cast({bool} AS string)",
         "string(date({time}))", "date_format({time}, 'yyyy-MM-dd HH:mm:ss')", "coalesce({text}, {text})",
         "CASE WHEN {bool} THEN {text} WHEN {bool} THEN NULL ELSE {text} END", "left(born, 4)"],
    ),
    "time": (
        ["born", "instant", "local", "iso", "DATE '2026-01-02'", "TIMESTAMP '2026-01-02 07:05:00'"],
        ["date({time})", "to_date({time})", "timestamp({time})", "try_cast(word AS date)", "date_add({time}, i)",
         "date_sub({time}, 30)", "to_date(date_format({time}, 'dd/MM/yyyy'), 'dd/MM/yyyy')", "coalesce(born, {time})",
         "to_timestamp(date_format({time}, 'yyyyMMddHHmm'), 'yyyyMMddHHmm')"],
    ),
    "bool": (
        ["flag", "true", "false", "isnan(extreme)"],
        ["{number} {operator} {number}", "{text} = {text}", "string({text}) {operator} {text}", "price {operator} 9",
         "price {operator} {decimal}", "whole {operator} {int}", "{time} {operator} {time}", "answer = ({bool})",
         "{bool} AND {bool}", "{bool} OR {bool}", "NOT {bool}", "({bool})", "({bool}) IS NOT TRUE", "{number} IS NULL",
         "{text} IS NOT NULL", "{number} IN ({number}, {number})", "{text} NOT IN ({text}, NULL)", "price IN (9, 9.5)",
         "{number} BETWEEN {number} AND {number}", "price NOT BETWEEN 0 AND 9", "{text} LIKE {pattern}",
         "{text} NOT LIKE {pattern}", "{text} ILIKE {pattern}", "contains({text}, {text})", "boolean(answer)",
         "startswith({text}, {text})", "endswith({text}, {text})", "array_contains(tags, {text})", "boolean({number})",
         "try_cast(dirty AS boolean)", "answer AND flag", "NOT answer", "i = 1 IS NULL",
         "flag = flag < true", "i < 2 IN (flag)", "NOT i + 7 % 4 * 2 div 3 = 1"],
    ),
    "operator": (["=", "==", "<>", "!=", "<", "<=", ">", ">=", "<=>"], []),
    "pattern": (["'a%'", "'%b'", "'_'", "'__'", "'%'", "''", "'é_'", r"'a\%'", r"'a\_b'", r"'%\\\\%'", "'_a_'"], []),
}
# fmt: on


def generate_table(seed):
    """Return a table that has every value of `COLUMNS`, and nulls, in random combinations."""
    generator = random.Random(seed)
    arrays = {"row_index": pa.array(range(ROW_COUNT))}
    for name, (data_type, values) in COLUMNS.items():
        cells = ([None, *values] * ROW_COUNT)[:ROW_COUNT]
        arrays[name] = pa.array(generator.sample(cells, ROW_COUNT), data_type)
    return pa.table(arrays)


def generate_expressions(seed, depth):
    """Return one expression per template, with random subexpressions nested up to `depth` levels."""
    generator = random.Random(seed)

    def expand_template(template, remaining_depth):
        def generate_subexpression(match):
            leaves, templates = GRAMMAR[match[1]]
            is_leaf = not templates or remaining_depth <= 0 or generator.random() < 0.3
            return expand_template(generator.choice(leaves if is_leaf else templates), remaining_depth - 1)

        return re.sub(r"\{(\w+)\}", generate_subexpression, template)

    return [expand_template(template, depth) for _, templates in GRAMMAR.values() for template in templates]
