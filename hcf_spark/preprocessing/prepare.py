"""The first stage of an audit: the user's tables in, validated rows with fixed names and types out.

A value with one reading is read. A value with two is a problem, which quotes the cell, its row count and the
setting that decides it; all problems are raised together. Nothing common is dropped or merged on a guess.

One pass parses and stores the ratings, and returns the statistics that validate them. Only unusual values and
`min_item_ratings` take further passes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from hcf_spark.config import Settings
from hcf_spark.engine.batches import Batches
from hcf_spark.errors import collect_problem, raise_problems
from hcf_spark.names import format_setting_name
from hcf_spark.preprocessing import columns, controls, ids, numbers, reasons, rows, scale, times, traits, wide
from hcf_spark.preprocessing.counts import get_counts
from hcf_spark.preprocessing.dates import parse_window
from hcf_spark.preprocessing.items import find_near_matches, get_item_roles, select_input_columns
from hcf_spark.preprocessing.ratings import find_rating_problems, normalize_rating_labels
from hcf_spark.preprocessing.statistics import Statistics
from hcf_spark.schema import SetAside
from hcf_spark.summary import Reading

_SETTING_BY_REASON = {
    SetAside.OUTSIDE_FILTER: "where",
    SetAside.MISSING_EVALUATOR: "evaluator_col",
    SetAside.MISSING_ITEM: "item_col",
    SetAside.MISSING_RATING: "rating_col",
    SetAside.MISSING_VALUE: "missing_value",
    SetAside.OUTSIDE_SCALE: "scale",
    SetAside.MISSING_TIME: "time",
    SetAside.OUTSIDE_WINDOW: "since",
    SetAside.ITEM_NOT_LISTED: "items",
    SetAside.MISSING_TRAIT: "treatment_col",
    SetAside.OTHER_TRAIT_VALUE: "control_value",
    SetAside.MISSING_CONTROL: "controls",
    SetAside.MISSING_STRATUM: "strata",
    SetAside.MISSING_WEIGHT: "weight",
    SetAside.RARE_ITEM: "min_item_ratings",
}
_SELECTING_SETTINGS = ("where", "missing_value", "scale", "since", "control_value", "min_item_ratings")
_MIN_REFUSED_ROW_COUNT = 40  # a smaller table cannot have two testable evaluators by default


@dataclass(frozen=True)
class PreparedRatings:
    """The ratings, ready for the estimator.

    `rows` has `evaluator` and `item` as text, `rating`, `traits` (bit k is set where `traits[k]` is treated)
    and `set_aside` (-1 if usable, or an index into `SetAside`). If the settings ask for them, it also has
    `control_0`..., `owner`, `group`, `time` (Unix seconds), `stratum`, `weight`, `item_label` and `reference` (true or
    null). It lacks the rows that rate nothing, such as a total under the table; `set_aside` and `rows_read`
    count them too.
    """

    rows: Batches
    control_levels: tuple[int, ...]  # 0 for a number, which has mean 0 and sd 1 over the usable rows
    usable_count: int
    set_aside: dict[str, int]
    rows_read: int
    traits: tuple[str, ...]
    reading: Reading
    control_names: tuple[str, ...] = ()  # of the design-matrix columns
    has_items: bool = True  # False if `item` is a constant that stands in for an absent column
    cells: Statistics = field(default_factory=Statistics, compare=False)  # counts and examples, for display


def validate_settings(settings: Settings) -> None:
    """Raise SettingsError for what can be refused before any table is read."""
    parse_window(settings)
    normalize_rating_labels(settings)


def list_expected_columns(settings: Settings, role: str) -> tuple[str, ...]:
    """Return the columns that the table "ratings", "items" or "reference" may need, with those that SQL uses."""
    if role == "ratings":
        return tuple(columns.list_named_columns(settings))
    item_names = [settings.item_col, *(column.name for column in get_item_roles(settings).values())]
    names = item_names if role == "items" else [settings.evaluator_col]
    return (*names, *columns.list_sql_identifiers(settings))


def prepare_ratings(
    ratings: Batches, items: Batches | None, reference: Batches | None, settings: Settings
) -> PreparedRatings:
    """Validate and encode the ratings. Raise InputError if they cannot be audited."""
    # The settings are sent to the executors, which may lack scikit-learn.
    settings = settings.model_copy(update={"rating_learner": None, "trait_learner": None})
    skipped_columns = wide.list_summary_columns(ratings.column_names, settings) if settings.is_wide else []
    ratings = wide.unpivot_ratings(ratings, settings) if settings.is_wide else ratings
    if lacks_items := items is None and columns.lacks_item_column(ratings.column_names, settings):
        ratings = ratings.map(lambda batch: batch.append_column("item", pa.repeat("item", len(batch))))
    reference = None if reference is None else _select_reference_ids(reference, settings)
    parse = partial(rows.parse_batch, settings, parse_window(settings))
    table, cells = select_input_columns(ratings, items, settings).materialize(parse)
    problems = list(_find_cell_problems(table, items, cells, settings))
    table, statistics, bounds = _apply_column_rules(table, cells, settings, problems)

    usable_count = statistics.sums["usable"]
    counts = {reason: statistics.sums[reason] for reason in SetAside}
    if settings.where:
        counts[SetAside.OUTSIDE_FILTER] = max(ratings.count_rows() - usable_count - sum(counts.values()), 0)
    set_aside = {reason.value: count for reason, count in counts.items() if count}
    if not problems:  # otherwise the counts are only their consequence
        problems += _find_count_problems(statistics, cells, set_aside, settings)
    levels = None
    if settings.each_level and usable_count:
        with collect_problem(problems):
            levels = traits.fit_trait_levels(statistics, cells, settings)
    encoders = controls.fit_encoders(statistics, settings, problems)
    raise_problems(problems)

    outliers = scale.format_largest_bins(scale.get_histogram(statistics, "outliers"))
    bins = scale.get_histogram(statistics, "usable")
    reading = replace(
        scale.describe_possible_code(table, bins) if settings.scale == "auto" else Reading(),
        scale=bounds if outliers else None,
        outside_scale=outliers,
        baseline=levels.baseline if levels else None,
        skipped_columns=tuple(skipped_columns),
        error_ids=get_counts(cells, "id", "error"),
    )
    table = _encode_rows(table, statistics, levels, list(encoders.values()), settings)
    return PreparedRatings(
        rows=table if reference is None else table.join(reference, "evaluator"),
        control_levels=tuple(count for encoder in encoders.values() for count in encoder.level_counts),
        usable_count=usable_count,
        set_aside=set_aside,
        rows_read=usable_count + sum(set_aside.values()),
        traits=tuple(levels.names if levels else settings.treatments),
        reading=reading,
        control_names=tuple(column for name in encoders for column in encoders[name].list_column_names(name)),
        has_items=not lacks_items,
        cells=Statistics(cells.sums, statistics.minima),
    )


def _select_reference_ids(reference: Batches, settings: Settings) -> Batches:
    """Return the distinct `evaluator` ids, each with `reference` true."""
    reference = columns.define_id_column(reference, settings.evaluator_col, settings)
    roles = {"evaluator": columns.get_roles(settings)["evaluator"]}
    ids = columns.select_columns(reference, roles, settings, "the `reference` table")
    marked = ids.map(lambda batch: batch.append_column("listed", batch["evaluator"].is_valid()).drop_null())
    return marked.aggregate("evaluator", {"reference": ("listed", "max")})


def _find_cell_problems(
    table: Batches, items: Batches | None, cells: Statistics, settings: Settings
) -> Iterator[str]:
    for name, role in columns.get_roles(settings).items():
        if name in ids.ID_COLUMNS:
            yield from ids.find_id_problems(cells, name, role.name)
    if items is not None and cells.sums[SetAside.ITEM_NOT_LISTED] and not settings.exact_ids:
        yield from find_near_matches(table, items, settings)
    yield from find_rating_problems(cells, settings)
    yield from traits.find_trait_problems(cells, settings)
    yield from times.find_time_problems(cells, settings)
    weights, description = numbers.get_format_examples(cells, "weight"), f"the weight {settings.weight!r}"
    if (text := numbers.NumberFormat.TEXT) in weights.formats:
        yield f"{description} holds {weights.quote_example(text)}, which is not a number: correct it"
    yield from numbers.find_mark_problems(weights, description)


def _apply_column_rules(
    table: Batches, statistics: Statistics, settings: Settings, problems: list[str]
) -> tuple[Batches, Statistics, tuple[float, float] | None]:
    """Apply what depends on a whole column: the date order, the scale and rare items. Also return the scale."""
    summarize, window = partial(rows.summarize_batch, settings), parse_window(settings)
    if dates := statistics.sets.get("date"):
        with collect_problem(problems):
            table = times.complete_times(table, dates, window, settings)
            statistics = statistics if window == (None, None) else table.summarize(summarize)
    bounds = scale.get_explicit_scale(settings)
    if settings.scale == "auto":
        if bounds := scale.detect_scale(bins := scale.get_histogram(statistics, "usable")):
            with collect_problem(problems):
                table = scale.set_outliers_aside(table, bins, bounds, settings.rating_col)
                statistics = table.summarize(summarize)
        problems += scale.find_excess_zeros(scale.get_histogram(statistics, "usable"), settings.rating_col)
        problems += wide.find_off_scale_columns(table, settings) if settings.is_wide else ()
    if settings.min_item_ratings > 1:
        pairs = table.select_names(["item", "evaluator", "set_aside"]).map(reasons.filter_usable)
        counts = pairs.aggregate("item", {"evaluator_count": ("evaluator", "count_distinct")})
        result = table.join(counts, "item").materialize(partial(rows.set_rare_items_aside, settings))
        table.release()
        table, statistics = result
    return table, statistics, bounds


def _find_count_problems(
    statistics: Statistics, cells: Statistics, set_aside: dict[str, int], settings: Settings
) -> Iterator[str]:
    """Yield a message unless there are treated and control ratings, and blanks leave most rows usable."""
    usable_count = statistics.sums["usable"]
    details = ", ".join(
        f"{count:,} as {reason}, see {format_setting_name(_SETTING_BY_REASON[SetAside(reason)])}"
        for reason, count in set_aside.items()
    )
    suffix = f". Set aside: {details}" if details else ""
    remaining_count = row_count = usable_count + sum(set_aside.values())
    retained_share = 1.0  # of the rows that the settings select
    for reason, count in set_aside.items():
        is_requested = _SETTING_BY_REASON[SetAside(reason)] in _SELECTING_SETTINGS
        is_requested |= settings.is_wide and reason == SetAside.MISSING_RATING
        retained_share *= 1 if is_requested else 1 - count / remaining_count
        remaining_count -= count
    if not row_count:
        yield "the table of ratings is empty: it has 0 rows. Check that it is the right one"
    elif not usable_count and SetAside.OTHER_TRAIT_VALUE not in set_aside:
        yield f"none of the {row_count:,} rows can be used{suffix}"
    elif retained_share < 0.5 and row_count >= _MIN_REFUSED_ROW_COUNT:
        yield (
            f"only {usable_count:,} of {row_count:,} rows can be used, and they may not represent the others{suffix}. "
            f"Correct those rows or settings. To audit the rest, select it with {format_setting_name('where')}, "
            'as in "COLUMN IS NOT NULL"'
        )
    elif not settings.each_level:
        yield from (problem + suffix for problem in traits.find_constant_traits(statistics, cells, settings))


def _encode_rows(
    table: Batches,
    statistics: Statistics,
    levels: traits.TraitLevels | None,
    encoders: list[controls.ControlEncoder],
    settings: Settings,
) -> Batches:
    """Return the output columns. Only the transforms that change something are added, so often none is."""
    if statistics.sums["non_ratings"]:
        table = table.map(lambda batch: batch.filter(rows.build_rating_mask(batch)))
    if settings.rescale:
        bins = scale.get_histogram(statistics, "usable")
        table = table.map(partial(rows.rescale_ratings, bins[0].low, bins[-1].high))
    if levels:
        table = table.map(partial(levels.encode_bits, settings))
    if encoders:
        table = table.map(partial(rows.encode_controls, encoders, settings.decimal))
    control_names = [name for name in table.column_names if name.startswith("control_")]
    names = ["evaluator", "item", "rating", "traits", "set_aside", *control_names]
    optional_names = ("owner", "group", "time", "stratum", "weight", "item_label")
    return table.select_names([*names, *filter(columns.get_roles(settings).get, optional_names)])
