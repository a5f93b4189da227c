"""The table of items, joined to the ratings."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.config import Settings
from hcf_spark.engine.batches import Aggregation, Batches
from hcf_spark.errors import InputError
from hcf_spark.names import SPACES, find_column_index, find_sql_identifiers, format_setting_name, has_name
from hcf_spark.preprocessing import columns
from hcf_spark.preprocessing.columns import INTERNAL_PREFIX, Role, evaluate_sql, get_roles, select_roles
from hcf_spark.preprocessing.counts import format_row_count
from hcf_spark.preprocessing.levels import normalize_levels
from hcf_spark.preprocessing.reasons import build_reason_mask
from hcf_spark.preprocessing.text import decode_column, format_ids, format_labels, set_null, to_mask
from hcf_spark.preprocessing.traits import get_named_values
from hcf_spark.schema import SetAside

_DESCRIPTION = "the `items` table"
_ITEM_SETTINGS = ("treatment_col", "controls", "cluster", "strata", "item_label")
_KEY = f"{INTERNAL_PREFIX}key"


def get_item_roles(settings: Settings) -> dict[str, Role]:
    """Return the roles that the items may fill."""
    defined = [name for name, _ in settings.definitions]
    roles = {column: role for column, role in get_roles(settings).items() if role.setting in _ITEM_SETTINGS}
    return {column: role for column, role in roles.items() if not has_name(defined, role.name)}


def select_input_columns(ratings: Batches, items: Batches | None, settings: Settings) -> Batches:
    """Evaluate the SQL and join any items. Return each role's column, and `listed`, null for an unlisted item."""
    if items is None:
        filtered = evaluate_sql(ratings, settings.definitions, settings.where)
        return select_roles(filtered, get_roles(settings), "the ratings")
    items = columns.define_id_column(items, settings.item_col, settings)
    names, identifiers, roles = (
        items.column_names,
        columns.list_sql_identifiers(settings),
        get_roles(settings),
    )
    rating_names = [*ratings.column_names, *(name for name, _ in settings.definitions)]
    sql_names = [name for name in names if has_name(identifiers, name) and not has_name(rating_names, name)]
    item_roles = {key: role for key, role in get_item_roles(settings).items() if has_name(names, role.name)}
    if not item_roles and not sql_names:
        find_column_index(names, settings.treatments[0], "treatment_col", _DESCRIPTION)
    sql_roles = {f"sql_{index}": Role(name, "define") for index, name in enumerate(sql_names)}
    items = _deduplicate_items(items, item_roles | sql_roles, settings)
    internal_names = [INTERNAL_PREFIX + name for name in ("key", "listed", *item_roles)]
    items = items.select([0, *range(len(item_roles) + len(sql_roles) + 1)], internal_names + sql_names)

    before_join, after_join = _split_definitions(settings, sql_names)
    ratings = evaluate_sql(ratings, before_join, None if sql_names else settings.where)
    if not sql_names:  # no SQL follows, so the other columns need not be joined
        own_roles = {column: role for column, role in roles.items() if column not in item_roles}
        indices = columns.find_role_indices(ratings.column_names, own_roles, "the ratings")
        ratings = ratings.select(sorted(set(indices.values())))
    index, exact = find_column_index(ratings.column_names, settings.item_col, "item_col"), settings.exact_ids
    keyed = ratings.map(lambda batch: batch.append_column(_KEY, format_ids(batch.column(index), exact)))
    joined = evaluate_sql(keyed.join(items, _KEY), after_join, settings.where if sql_names else None)
    return select_roles(joined, roles | {"listed": Role("listed", "items")}, "the ratings")


def find_near_matches(table: Batches, items: Batches, settings: Settings) -> Iterator[str]:
    """Yield a message if unlisted items differ from listed ones only in leading zeros, letter case or spaces."""

    def add_keys(name: str, ids: pa.Array) -> pa.RecordBatch:
        keys = pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim(ids, SPACES + "'")), "0")
        return pa.record_batch({"key": keys, name: ids}).drop_null()

    def select_unlisted(batch: pa.RecordBatch) -> pa.RecordBatch:
        return add_keys("unlisted", batch["item"].filter(build_reason_mask(batch, SetAside.ITEM_NOT_LISTED)))

    def list_first_match(batch: pa.RecordBatch) -> list[tuple[str, str, int]]:
        rows = (matches := batch.drop_null()).sort_by("unlisted")[:1].to_pylist()
        return [(row["unlisted"], row["listed"], len(matches)) for row in rows]

    name, exact_ids, define = settings.item_col, *map(format_setting_name, ("exact_ids", "define"))
    items = columns.define_id_column(items, name, settings)
    index = find_column_index(items.column_names, name, "item_col")
    listed = items.map(lambda batch: add_keys("listed", format_ids(batch.column(index))))
    joined = table.map(select_unlisted).join(listed.aggregate("key", {"listed": ("listed", "min")}), "key")
    if matches := sorted(joined.summarize(list_first_match)):
        yield (
            f"the ratings have the item {matches[0][0]!r}, and {_DESCRIPTION} has {matches[0][1]!r} instead "
            f"({format_row_count(sum(count for *_, count in matches))} like it). Spell the ids alike, or convert "
            f'them with {define}, as in "{name}=bigint({name})". If they are different items, add {exact_ids}'
        )


def _split_definitions(settings: Settings, item_names: list[str]) -> tuple[list[tuple[str, str]], ...]:
    """Return the definitions that need only the ratings, as the item id must, and those that need the items."""
    before_join: list[tuple[str, str]] = []
    after_join: list[tuple[str, str]] = []
    for name, expression in settings.definitions:
        unavailable = [*item_names, *(earlier for earlier, _ in after_join)]
        needs_items = any(has_name(unavailable, used) for used in (name, *find_sql_identifiers(expression)))
        (after_join if needs_items else before_join).append((name, expression))
    return before_join, after_join


def _deduplicate_items(items: Batches, roles: dict[str, Role], settings: Settings) -> Batches:
    """Return `item` and `roles`, with one row per item. Duplicates may leave blanks, but must not disagree."""
    selected = select_roles(items, {"item": get_roles(settings)["item"], **roles}, _DESCRIPTION)
    cleaned = selected.map(partial(_clean_items, settings))
    aggregations: dict[str, Aggregation] = {}
    for column, role in roles.items():
        aggregations[column] = (column, "min" if role.setting == "treatment_col" else "any_value")
        aggregations |= {f"{column}_min": (f"{column}_key", "min"), f"{column}_max": (f"{column}_key", "max")}

    def find_conflicts(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, list[tuple[str, str]]]:
        masks = {key: pc.not_equal(batch[f"{key}_min"], batch[f"{key}_max"]) for key in roles}
        examples = [(pc.min(batch["item"].filter(mask)).as_py(), key) for key, mask in masks.items()]
        return batch.select(["item", *roles]), [example for example in examples if example[0]]

    unique_items, conflicts = cleaned.aggregate("item", aggregations).materialize(find_conflicts)
    if conflicts:
        item, column = min(conflicts)
        labels = sorted(cleaned.summarize(partial(_list_labels, item, column)))
        raise InputError(
            f"{_DESCRIPTION} lists the item {item!r} more than once, with different values of "
            f"{roles[column].name!r}: {labels[0][1]!r}, {labels[-1][1]!r}. Keep one row for each item "
            f"in {format_setting_name('items')}"
        )
    return unique_items


def _clean_items(settings: Settings, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace blanks with null, and add for each column a `_key` by which duplicates are compared."""
    cleaned = {"item": format_ids(batch["item"], settings.exact_ids)}
    for name in batch.schema.names[1:]:
        values, is_trait = decode_column(batch[name]), name.startswith("trait_")
        if name in ("owner", "stratum"):
            values = format_ids(values, settings.exact_ids)
        elif is_trait or (values.type == pa.string() and not name.startswith("sql_")):
            values = format_labels(values, get_named_values(settings) if is_trait else ())
        elif pa.types.is_floating(values.type):
            values = set_null(values, to_mask(values.is_nan()))
        key = format_ids(values, exact=True) if pa.types.is_nested(values.type) else values
        cleaned |= {name: values, f"{name}_key": normalize_levels(key) if is_trait else key}
    return pa.record_batch(cleaned).filter(cleaned["item"].is_valid())


def _list_labels(item: str, column: str, batch: pa.RecordBatch) -> list[tuple[object, str]]:
    """Return the distinct pairs of comparison key and value that `item` has in `column`."""
    rows = batch.filter(pc.equal(batch["item"], item)).select([f"{column}_key", column]).drop_null()
    return list({(key.as_py(), str(value.as_py())) for key, value in zip(*rows.columns, strict=True)})
