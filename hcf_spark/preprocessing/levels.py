"""The levels of a categorical column. A cell may hold several, as in `Drama|Crime` or `1,2`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.names import SPACES
from hcf_spark.preprocessing.statistics import Statistics, get_group
from hcf_spark.preprocessing.text import match_any, match_pattern, replace_where, to_mask

_SAMPLE_SIZE = 1000
_NUMBERED_CHOICES = r"^\d\d?(?:[,;] ?[1-9]\d?)+$"


class Level(NamedTuple):
    key: str
    name: str  # as the table spells it
    row_count: int
    shares_cell: bool


def normalize_levels(labels: pa.Array) -> pa.Array:
    """Return the key that all spellings of a level share: `TRUE`, `yes` and `1.0` give `1`, and `F` gives `f`."""
    keys = pc.replace_substring_regex(pc.utf8_lower(labels), r"^(-?\d+)[.,]0+$", r"\1")
    keys = pc.if_else(match_any(keys, ("true", "yes")), "1", keys)
    return pc.if_else(match_any(keys, ("false", "no")), "0", keys)


def normalize_level(value: str | None) -> str | None:
    return None if value is None else normalize_levels(pa.array([value.strip(SPACES)]))[0].as_py()


def summarize_levels(name: str, cells: pa.Array, row_counts: np.ndarray, limit: int) -> Statistics:
    """Record the levels of the distinct `cells`. With `limit` levels or more, only that fact is reliable."""
    if len(cells) > _SAMPLE_SIZE:  # a numeric control has too many distinct values to split them all
        sample = summarize_levels(name, cells[:_SAMPLE_SIZE], row_counts[:_SAMPLE_SIZE], limit)
        if len(sample.sums) == limit:
            return sample
    occurs = row_counts > 0
    cell_indices, labels = _split_cells(cells.filter(occurs))
    parts = {
        "key": normalize_levels(labels),
        "label": labels,
        "rows": row_counts[occurs][cell_indices],
        "shared": np.bincount(cell_indices)[cell_indices] > 1,
    }
    groups = pa.table(parts).group_by("key").aggregate([("label", "min"), ("rows", "sum"), ("shared", "max")])
    levels = {(name, "level", row["key"]): row for row in groups.sort_by("key")[:limit].to_pylist()}
    aggregates = ("rows_sum", "label_min", "shared_max")
    return Statistics(*({key: row[column] for key, row in levels.items()} for column in aggregates))


def get_levels(statistics: Statistics, name: str, limit: int) -> list[Level]:
    """Return the first `limit` levels in order of key."""
    return [
        Level(key, statistics.minima[name, "level", key], row_count, statistics.maxima[name, "level", key])
        for key, row_count in get_group(statistics.sums, name, "level").items()
    ][:limit]


def build_indicators(cells: pa.Array, keys: list[str]) -> np.ndarray:
    """Return a boolean matrix that says, for each cell and each of `keys`, whether the cell holds that level."""
    cell_indices, labels = _split_cells(cells)
    key_indices = pc.index_in(normalize_levels(labels), pa.array(keys, pa.string()))
    indicators = np.zeros((len(cells), len(keys)), bool)
    indicators[cell_indices[to_mask(key_indices.is_valid())], key_indices.drop_null().to_numpy()] = True
    return indicators


def _split_cells(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return the cell index and the label of each distinct, non-empty value in each cell."""
    is_choices = match_pattern(cells, _NUMBERED_CHOICES)
    cells = replace_where(cells, is_choices, lambda part: pc.replace_substring_regex(part, "[,;] ?", "|"))
    lists = pc.split_pattern_regex(cells, r"\s*\|\s*")
    parts = pa.table({"cell": pc.list_parent_indices(lists), "label": lists.flatten()})
    parts = parts.filter(pc.not_equal(parts["label"], "")).group_by(["cell", "label"]).aggregate([])
    return parts["cell"].to_numpy(), parts["label"].combine_chunks()
