"""Observed controls, encoded as a standardized number, a level index, or an indicator for each level."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
import pyarrow as pa

from hcf_spark.config import Settings
from hcf_spark.names import format_setting_name
from hcf_spark.preprocessing import numbers
from hcf_spark.preprocessing.levels import Level, build_indicators, get_levels, summarize_levels
from hcf_spark.preprocessing.numbers import NumberFormat
from hcf_spark.preprocessing.statistics import Statistics
from hcf_spark.preprocessing.text import encode_distinct, format_labels, to_mask

MAX_ENCODED_COLUMNS = 60
_CONSTANT_TOLERANCE = 1e-14  # a standard deviation this small relative to the mean is rounding error


@dataclass(frozen=True)
class ControlEncoder:
    column: str
    moments: list[tuple[float, float]]  # the mean and sd of each output column; empty for a level index
    level_keys: list[str] | None = None  # None for a number

    @property
    def level_counts(self) -> list[int]:
        """For each output column, its number of levels, or 0 if it is a number."""
        return [len(self.level_keys)] if self.level_keys and not self.moments else [0] * len(self.moments)

    def list_column_names(self, name: str) -> list[str]:
        """Return a name for each design-matrix column of the control `name`."""
        return [name] if self.level_keys is None else [f"{name}={key}" for key in self.level_keys]

    def encode_values(self, values: pa.Array, decimal: str) -> list[pa.Array]:
        if self.level_keys is None:
            parsed, _ = numbers.parse_column(self.column, values, np.zeros(len(values)), decimal)
            return [pa.array(_standardize(parsed, *self.moments[0]), from_pandas=True)]
        cells, indices = encode_distinct(values)
        indicators = build_indicators(cells, self.level_keys)
        outputs = [_standardize(indicators[:, i], *moments) for i, moments in enumerate(self.moments)]
        outputs = outputs or [indicators @ np.arange(1.0, len(self.level_keys) + 1) - 1]
        return [pa.array(output, mask=to_mask(cells.is_null())).take(indices) for output in outputs]


def get_control_columns(settings: Settings) -> dict[str, str]:
    """Return the user's name for each control, by its internal column name."""
    return {f"control_{index}": name for index, name in enumerate(settings.controls)}


def clean_control(values: pa.Array) -> pa.Array:
    """Return a control as finite floats or as labels, with null for a blank."""
    if numbers.has_number_type(values):
        return pa.array(numbers.to_finite_floats(values), from_pandas=True)
    distinct, indices = encode_distinct(values)
    return format_labels(distinct).take(indices)


def summarize_control(column: str, values: pa.Array, decimal: str) -> Statistics:
    """Record what either encoding needs, since only the whole column shows whether it is categorical."""
    parsed, statistics = numbers.parse_column(column, values, np.ones(len(values), bool), decimal)
    statistics.add_moments(column, parsed)
    if values.type == pa.string():
        cells, indices = encode_distinct(values)
        statistics += summarize_levels(column, cells, np.bincount(indices), MAX_ENCODED_COLUMNS + 1)
    return statistics


def fit_encoders(
    statistics: Statistics, settings: Settings, problems: list[str]
) -> dict[str, ControlEncoder]:
    """Return an encoder for each control by name, or append to `problems`. Any text makes a control categorical."""
    encoders = {}
    for column, name in get_control_columns(settings).items():
        examples = numbers.get_format_examples(statistics, column)
        formats, levels = examples.formats, get_levels(statistics, column, MAX_ENCODED_COLUMNS + 1)
        if formats == NumberFormat.CHOICES:
            problems.append(
                f"the control {name!r} holds {examples.quote_example(formats)}, which may be a number with a decimal "
                f"comma or two answers to one question. Set {format_setting_name('decimal')} to ',' for the first or "
                "to '.' for the second"
            )
        elif NumberFormat.TEXT not in formats and formats != NumberFormat.CHOICES | NumberFormat.OTHER_MARK:
            problems += numbers.find_mark_problems(examples, f"the control {name!r}")
            encoders[name] = ControlEncoder(column, [statistics.compute_mean_and_sd(column)])
        elif len(levels) > MAX_ENCODED_COLUMNS:
            example = examples.quote_example(NumberFormat.TEXT | NumberFormat.CHOICES)
            problems.append(
                f"the control {name!r} holds text, such as {example}, so it is a category, and it has more than "
                f"{MAX_ENCODED_COLUMNS} levels. Make it a number, merge rare levels, or take it out of "
                f"{format_setting_name('controls')}"
            )
        else:
            encoders[name] = _fit_categorical(column, levels, statistics.sums["usable"])
    widths = {name: len(encoder.list_column_names(name)) for name, encoder in encoders.items()}
    if sum(widths.values()) > MAX_ENCODED_COLUMNS:
        details = ", ".join(f"{name!r} {width}" for name, width in widths.items())
        problems.append(
            f"the controls make {sum(widths.values())} columns ({details}), and the limit is {MAX_ENCODED_COLUMNS}. "
            f"Merge rare levels, or name fewer {format_setting_name('controls')}"
        )
    return encoders


def _fit_categorical(column: str, levels: list[Level], usable_count: int) -> ControlEncoder:
    keys = [level.key for level in levels]
    has_shared_cells = any(level.shares_cell for level in levels)
    if sum(level.row_count for level in levels) == usable_count and not has_shared_cells:
        return ControlEncoder(column, [], keys)
    shares = [min(level.row_count / usable_count, 1) for level in levels]
    return ControlEncoder(column, [(share, sqrt(share * (1 - share))) for share in shares], keys)


def _standardize(values: np.ndarray, mean: float, sd: float) -> np.ndarray:
    return (values - mean) / sd if sd > _CONSTANT_TOLERANCE * abs(mean) else np.zeros(len(values))
