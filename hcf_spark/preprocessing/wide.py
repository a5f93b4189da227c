"""Unpivot a table with a column for each evaluator, or for each item, into a row for each rating."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.config import Settings
from hcf_spark.engine.batches import Batches
from hcf_spark.errors import InputError
from hcf_spark.names import TOTALS, find_column_index, format_setting_name, format_values, normalize_name
from hcf_spark.preprocessing.columns import define_id_column, get_roles, list_named_columns
from hcf_spark.preprocessing.numbers import cast_to_float64
from hcf_spark.preprocessing.reasons import filter_usable
from hcf_spark.preprocessing.text import decode_column, format_ids, is_numeric, match_any, set_null, to_mask

_SUMMARY_WORDS = r"totals?|sum|average|avg|mean|median|rank(?:ing)?|place|count|st ?dev|deviation|overall"
_SHORT_WORDS = (
    r"min|max|minimum|maximum|mode|range|variance|sd|std|dev|n"  # alone, they may be a name or initials
)
_OTHER_WORDS = r"grand|final|weighted|standard|row|of|scores?|ratings?|points|marks?|votes"


def list_summary_columns(names: list[str], settings: Settings) -> list[str]:
    """Return the columns that no setting names, and whose names are a statistic's, such as `Total score`."""
    named = set(map(normalize_name, list_named_columns(settings)))
    keys = {name: re.sub(r"\W+", " ", normalize_name(name)).strip() + " " for name in names}
    pattern = rf"(?:(?:{_OTHER_WORDS}) )*(?:WORDS) (?:(?:{_SUMMARY_WORDS}|{_SHORT_WORDS}|{_OTHER_WORDS}) )*"
    certain, possible = (
        [name for name in names if re.fullmatch(pattern.replace("WORDS", words), keys[name])]
        for words in (_SUMMARY_WORDS, f"{_SUMMARY_WORDS}|{_SHORT_WORDS}")
    )
    return [
        name for name in (possible if len(possible) > 2 else certain) if normalize_name(name) not in named
    ]


def find_off_scale_columns(table: Batches, settings: Settings) -> Iterator[str]:
    """Yield a question if most columns of the unpivoted `table` share a maximum that others far exceed."""
    key = "evaluator" if settings.wide_by == "item" else "item"
    usable = (
        table.select_names([key, "rating", "set_aside"]).map(filter_usable).map(lambda rows: rows.drop_null())
    )
    maxima = usable.aggregate(key, {"maximum": ("rating", "max")}).summarize(lambda rows: rows.to_pylist())
    for top, column_count in Counter(row["maximum"] for row in maxima).most_common(1):
        columns = sorted((row[key], row["maximum"]) for row in maxima if row["maximum"] > 2 * top > 0)
        if columns and 2 * column_count > len(maxima):
            yield (
                f"most columns of ratings go up to {top:g}, but {format_values(name for name, _ in columns)} go as "
                f"high as {max(value for _, value in columns):g}. Name those that hold no ratings in "
                f"{format_setting_name('wide_skip')}, or set {format_setting_name('scale')} to any"
            )


def unpivot_ratings(table: Batches, settings: Settings) -> Batches:
    """Return a row for each filled cell of the columns that no setting names."""
    roles = get_roles(settings)
    row_role = roles[settings.wide_by]
    column_role = roles["evaluator" if settings.wide_by == "item" else "item"]
    table = define_id_column(table, row_role.name, settings)
    names = table.column_names
    id_index = find_column_index(names, *row_role)
    skipped = {find_column_index(names, name, "wide_skip") for name in settings.wide_skip}
    skipped |= set(map(names.index, list_summary_columns(names, settings)))
    named = set(map(normalize_name, list_named_columns(settings)))
    retained = [index for index, name in enumerate(names) if normalize_name(name) in named]
    rating_indices = sorted(set(range(len(names))) - skipped - set(retained))
    new_names = [column_role.name, settings.rating_col]
    if len(rating_indices) < 2 or set(map(normalize_name, names)) & set(map(normalize_name, new_names)):
        raise InputError(
            f"a wide table has two columns of ratings or more, and none called {new_names[0]!r} or "
            f"{new_names[1]!r}, but the ratings have {format_values(names)}. "
            f"Drop {format_setting_name('wide')}, or change {format_setting_name('wide_by')}"
        )
    unpivot = partial(_unpivot_batch, len(retained), retained.index(id_index), new_names)
    return table.select(retained + rating_indices).map(unpivot)


def _unpivot_batch(
    retained_count: int, id_index: int, new_names: list[str], batch: pa.RecordBatch
) -> pa.RecordBatch:
    columns, names = list(map(decode_column, batch.columns)), batch.schema.names
    retained, ratings = columns[:retained_count], columns[retained_count:]
    if retained[id_index].type == pa.string():  # a row of totals loses its id, so it is set aside and counted
        is_total = match_any(pc.utf8_lower(retained[id_index]), TOTALS)
        retained[id_index] = set_null(retained[id_index], is_total)
    if all(is_numeric(column.type) for column in ratings):
        cells = pa.concat_arrays([cast_to_float64(column) for column in ratings])
    else:
        cells = pa.concat_arrays([part if part.type == pa.string() else format_ids(part) for part in ratings])
    filled = np.flatnonzero(~to_mask(cells.is_null(nan_is_null=True)))
    column_indices, row_indices = np.divmod(filled, max(len(batch), 1))
    ids = pa.array(names[retained_count:]).take(column_indices)
    retained = [column.take(row_indices) for column in retained]
    return pa.record_batch([*retained, ids, cells.take(filled)], names[:retained_count] + new_names)
