"""The columns that the settings name, found in the user's table or computed with the user's SQL."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from hcf_spark.config import Settings
from hcf_spark.engine.batches import ArrowBatches, Batches, SqlBatches
from hcf_spark.errors import SettingsError, collect_problem, raise_problems
from hcf_spark.names import find_column_index, find_sql_identifiers, format_setting_name, has_name
from hcf_spark.preprocessing.controls import get_control_columns
from hcf_spark.preprocessing.text import format_ids
from hcf_spark.preprocessing.traits import get_trait_columns

INTERNAL_PREFIX = "hcf:"  # of the columns that are added beside the user's


class Role(NamedTuple):
    name: str  # of the user's column
    setting: str


def get_roles(settings: Settings) -> dict[str, Role]:
    """Return the columns that the settings name, by their internal names."""
    roles = {
        "evaluator": (settings.evaluator_col, "evaluator_col"),
        "item": (settings.item_col, "item_col"),
        "rating": (settings.rating_col, "rating_col"),
        **{column: (name, "treatment_col") for column, name in get_trait_columns(settings).items()},
        **{column: (name, "controls") for column, name in get_control_columns(settings).items()},
        "owner": (settings.cluster, "cluster"),
        "group": (settings.group_by, "group_by"),
        "time": (settings.time, "time"),
        "stratum": (settings.strata, "strata"),
        "weight": (settings.weight, "weight"),
        "item_label": (settings.item_label, "item_label"),
    }
    return {column: Role(name, setting) for column, (name, setting) in roles.items() if name is not None}


def lacks_item_column(names: list[str], settings: Settings) -> bool:
    """Return whether `randomized` ratings have no item column. A name that the user gave must exist."""
    is_optional = settings.randomized and settings.item_col == Settings.model_fields["item_col"].default
    defined = [name for name, _ in settings.definitions]
    return is_optional and not has_name([*names, *defined], settings.item_col)


def find_role_indices(names: list[str], roles: Mapping[str, Role], description: str) -> dict[str, int]:
    """Return the index of each role's column. One that was joined from the items has an internal name."""
    user_names = [name for name in names if not name.startswith(INTERNAL_PREFIX)]
    indices: dict[str, int] = {}
    problems: list[str] = []
    for column, role in roles.items():
        with collect_problem(problems):
            name = INTERNAL_PREFIX + column
            name = name if name in names else user_names[find_column_index(user_names, *role, description)]
            indices[column] = names.index(name)
    raise_problems(problems)
    # `Settings` compares names exactly, but two spellings can match the same column.
    for column in (column for column in roles if roles[column].setting in ("rating_col", "treatment_col")):
        for other, index in indices.items():
            if other not in (column, "owner", "group") and index == indices[column]:
                raise SettingsError(
                    f"{format_setting_name(roles[column].setting)} and {format_setting_name(roles[other].setting)} "
                    f"both name the column {names[index]!r}: change one"
                )
    return indices


def select_roles(table: Batches, roles: Mapping[str, Role], description: str) -> Batches:
    """Return the column of each role, unchanged, under its key in `roles`."""
    indices = find_role_indices(table.column_names, roles, description)
    return table.select(list(indices.values()), list(roles))


def select_columns(
    table: Batches, roles: Mapping[str, Role], settings: Settings, description: str
) -> Batches:
    """Return the column of each role as id text, under its key in `roles`."""
    to_text = partial(format_ids, exact=settings.exact_ids)
    selected = select_roles(table, roles, description)
    return selected.map(lambda batch: pa.record_batch(list(map(to_text, batch.columns)), list(roles)))


def list_sql_identifiers(settings: Settings) -> list[str]:
    """Return the identifiers in `where` and `define` that may be columns."""
    expressions = [settings.where or "", *(sql for _, sql in settings.definitions)]
    return list(dict.fromkeys(name for sql in expressions for name in find_sql_identifiers(sql)))


def list_named_columns(settings: Settings) -> list[str]:
    return [*(role.name for role in get_roles(settings).values()), *list_sql_identifiers(settings)]


def evaluate_sql(table: Batches, definitions: list[tuple[str, str]], where: str | None = None) -> Batches:
    """Add or replace the defined columns, and drop the rows that fail `where`."""
    if not definitions and not where:
        return table
    if isinstance(table, SqlBatches):
        return table.evaluate_expressions(definitions, where)
    from hcf_spark.sql.arrow import evaluate_expressions

    assert isinstance(table, ArrowBatches)
    return ArrowBatches(evaluate_expressions(table.table, definitions, where))


def define_id_column(table: Batches, name: str, settings: Settings) -> Batches:
    """Compute the id column `name` from its definition, if `table` lacks that column."""
    definitions = [(column, sql) for column, sql in settings.definitions if has_name([column], name)]
    return table if has_name(table.column_names, name) else evaluate_sql(table, definitions)
