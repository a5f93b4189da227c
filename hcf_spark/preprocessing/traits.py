"""Which values of each trait mean treated, and which mean control."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hcf_spark.config import MAX_TRAITS, Settings
from hcf_spark.errors import InputError
from hcf_spark.names import format_setting_name
from hcf_spark.preprocessing.counts import count_cells, format_counts, get_counts
from hcf_spark.preprocessing.levels import (
    Level,
    build_indicators,
    get_levels,
    normalize_level,
    normalize_levels,
    summarize_levels,
)
from hcf_spark.preprocessing.reasons import set_column
from hcf_spark.preprocessing.statistics import Statistics
from hcf_spark.preprocessing.text import encode_distinct, format_labels, match_any, to_mask

_BOOLEAN_KEYS = ("1", "0")
TRAIT_KINDS = ("treated", "control", "other")


class TraitColumn:
    """One trait in one batch. If the settings name one value, every other value is its opposite."""

    def __init__(self, values: pa.Array, settings: Settings) -> None:
        distinct, self._indices = encode_distinct(values)
        self._labels = format_labels(distinct, get_named_values(settings))
        self._keys = keys = normalize_levels(self._labels)
        treated_key, control_key = map(normalize_level, (settings.treated_value, settings.control_value))
        named_keys = [key for key in (treated_key, control_key) if key is not None]
        if not named_keys:
            named_keys = [treated_key, control_key] = list(_BOOLEAN_KEYS)
        self._is_present = to_mask(keys.is_valid())
        self._is_unnamed = self._is_present & ~match_any(keys, named_keys)
        # Among several traits, named values such as `F` apply only to the traits that are not boolean.
        allows_boolean = len(settings.treatments) > 1 and not set(named_keys) & set(_BOOLEAN_KEYS)
        self._is_boolean = match_any(keys, _BOOLEAN_KEYS) & allows_boolean
        is_remaining = self._is_unnamed & ~self._is_boolean
        is_treated = is_remaining if treated_key is None else match_any(keys, [treated_key])
        is_treated = is_treated | self._is_boolean & match_any(keys, ["1"])
        is_other = is_remaining & (len(get_named_values(settings)) == 2 and not settings.each_level)
        self._kinds = dict(zip(TRAIT_KINDS, (is_treated, ~is_treated & ~is_other, is_other), strict=True))
        self.is_treated, self.is_other = is_treated[self._indices], is_other[self._indices]
        self.is_missing = ~self._is_present[self._indices]

    def summarize_rows(self, column: str, mask: np.ndarray) -> Statistics:
        """Record the values, and up to two that no setting names, among the rows that `mask` selects."""
        row_counts = np.bincount(self._indices[mask], minlength=len(self._keys))
        unnamed = self._keys.filter(self._is_unnamed & (row_counts > 0)).unique()
        statistics = Statistics(sets={column: set(unnamed[:2].to_pylist())})
        statistics.sums[column, "boolean"] = int(row_counts[self._is_boolean].sum())
        statistics.sums[column, "present"] = int(row_counts[self._is_present].sum())
        for kind, is_kind in self._kinds.items():
            statistics += count_cells((column, kind), self._labels, row_counts * is_kind)
        return statistics


@dataclass(frozen=True)
class TraitLevels:
    """With `each_level`: the traits that the levels make."""

    names: list[str]
    keys: dict[str, list[str]]  # by column, in the order of `names`
    baseline: str | None

    def encode_bits(self, settings: Settings, batch: pa.RecordBatch) -> pa.RecordBatch:
        bits, first_bit = np.zeros(len(batch), np.int32), 0
        for column, keys in self.keys.items():
            distinct, indices = encode_distinct(batch[column])
            indicators = build_indicators(format_labels(distinct, get_named_values(settings)), keys)
            bits |= (indicators @ (1 << np.arange(first_bit, first_bit + len(keys), dtype=np.int32)))[indices]
            first_bit += len(keys)
        return set_column(batch, "traits", bits)


def get_trait_columns(settings: Settings) -> dict[str, str]:
    """Return the user's name for each trait, by its internal column name."""
    return {f"trait_{index}": name for index, name in enumerate(settings.treatments)}


def get_named_values(settings: Settings) -> list[str]:
    return [value for value in (settings.treated_value, settings.control_value) if value is not None]


def summarize_traits(batch: pa.RecordBatch, is_usable: np.ndarray, settings: Settings) -> Statistics:
    """Record each trait's treated count or, with `each_level`, its levels, over the usable rows."""
    statistics = Statistics()
    for bit, column in enumerate(get_trait_columns(settings)):
        if settings.each_level:
            distinct, indices = encode_distinct(batch[column])
            row_counts = np.bincount(indices[is_usable], minlength=len(distinct))
            labels = format_labels(distinct, get_named_values(settings))
            statistics += summarize_levels(column, labels, row_counts, MAX_TRAITS + 2)
        else:
            is_treated = batch["traits"].to_numpy() & (1 << bit) != 0
            statistics.sums[column, "treated_count"] = int(np.count_nonzero(is_treated & is_usable))
    return statistics


def find_trait_problems(statistics: Statistics, settings: Settings) -> Iterator[str]:
    """Yield a message for each trait that has more values than the settings allow."""
    named = get_named_values(settings)
    treated_value, control_value = map(format_setting_name, ("treated_value", "control_value"))
    for column, name in {} if settings.each_level else get_trait_columns(settings).items():
        values = _describe_values(statistics, column)
        unnamed, boolean_count = statistics.sets[column], statistics.sums[column, "boolean"]
        if not named and unnamed:
            yield (
                f"the trait {name!r} is not 1/0, true/false or yes/no: {values}. Set {treated_value} to the "
                f"value that means treated and, if there are more than two, {control_value} to the one to compare "
                f"it with. Or add {format_setting_name('each_level')}"
            )
        elif 0 < boolean_count < statistics.sums[column, "present"]:
            yield (
                f"the trait {name!r} mixes 1/0, true/false or yes/no with other values: {values}. "
                f"Among several traits, say which are treated in {format_setting_name('define')}"
            )
        elif len(named) == 1 and len(unnamed) > 1 and not boolean_count:
            yield (
                f"the trait {name!r} has more than one value besides {named[0]!r}: {values}. Set both "
                f"{treated_value} and {control_value} to values among these; rows with any other are then set "
                f"aside. Or compute the trait with {format_setting_name('define')}"
            )


def find_constant_traits(statistics: Statistics, cells: Statistics, settings: Settings) -> Iterator[str]:
    usable_count = statistics.sums["usable"]
    for column, name in get_trait_columns(settings).items():
        treated_count = statistics.sums[column, "treated_count"]
        if not 0 < treated_count < usable_count:
            yield (
                f"an audit needs both treated and control ratings, and there are {treated_count:,} treated and "
                f"{usable_count - treated_count:,} control. Check the trait {name!r}: "
                f"{_describe_values(cells, column)}. "
                f"Change {format_setting_name('treatment_col')} or {format_setting_name('treated_value')}"
            )


def fit_trait_levels(statistics: Statistics, cells: Statistics, settings: Settings) -> TraitLevels:
    """Make a trait of each level but the baseline. A column with several values in a cell has no baseline."""
    baseline_key = normalize_level(settings.control_value)
    names: list[str] = []
    keys: dict[str, list[str]] = {}
    baselines: dict[str, Level] = {}
    for column, name in get_trait_columns(settings).items():
        levels = get_levels(statistics, column, MAX_TRAITS + 2)
        if levels and not any(level.shares_cell for level in levels):
            baselines[name] = max(levels, key=lambda level: (level.key == baseline_key, level.row_count))
            levels.remove(baselines[name])
        names += [f"{name}={level.name}" for level in levels]
        keys[column] = [level.key for level in levels]
        if not levels or len(names) > MAX_TRAITS:
            raise InputError(
                f"{format_setting_name('each_level')} needs two levels or more, and takes at most {MAX_TRAITS} "
                f"traits in all. Check the trait {name!r}: {_describe_values(cells, column)}. "
                f"Name another column, or merge rare levels with {format_setting_name('define')}"
            )
    if baseline_key is not None and baseline_key not in [level.key for level in baselines.values()]:
        raise InputError(
            f"{format_setting_name('control_value')} is {settings.control_value!r}, which cannot be the baseline of "
            f"{settings.treatments[0]!r}: {_describe_values(cells, 'trait_0')}. Name one of its levels "
            "or, if a cell may hold several, drop the setting"
        )
    labels = [f"{name}={level.name}" if len(keys) > 1 else level.name for name, level in baselines.items()]
    return TraitLevels(names, keys, ", ".join(labels) or None)


def _describe_values(cells: Statistics, column: str) -> str:
    return f"it holds {format_counts(ChainMap(*(get_counts(cells, column, kind) for kind in TRAIT_KINDS)))}"
