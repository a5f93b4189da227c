"""Text about the input: untested evaluators, rows set aside, and diagnostics."""

from collections.abc import Mapping

from hcf_spark.report.text.layout import Section, Table, escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import choose_decimals, format_count, format_number, format_percent
from hcf_spark.schema import SetAside, Status
from hcf_spark.summary import Reading, Spread, Summary

_LOW_OVERLAP = 0.25  # standard errors are then twice what a randomly assigned trait would give
_LOW_R2 = 0.05

STATUSES: dict[str, str] = {
    Status.NO_USABLE_RATINGS: "All their rows were set aside. Mend those rows.",
    Status.TOO_FEW_TREATED: "Too few treated ratings. Lower `min_treated`, or pool with `group_by`.",
    Status.TOO_FEW_CONTROL: "Too few control ratings. Lower `min_control`, or pool with `group_by`.",
    Status.TOO_FEW_RATINGS: "Too few ratings in all. Lower `min_ratings`, or pool with `group_by`.",
    Status.CONSTANT_RATINGS: "Their ratings do not vary, so no error can be estimated. Read their rows.",
    Status.DISCONNECTED: "Too few peers rate the same items, so there is nobody to compare them with. Add the "
    "ratings of others who rate those items.",
    Status.NO_OVERLAP: "Item factors and controls all but predict the trait, or too few strata hold both "
    "of its values. Drop any of `controls` that restates the trait, or widen `strata`.",
    Status.REFERENCE: "Listed in `reference` as unbiased: they fix zero, and are not tested.",
    Status.FIT_FAILED: "The fit gave no finite estimate. Raise `min_treated`, or try other learners.",
    Status.COPY: "Their ratings repeat those of another account, which is tested in their place. The column "
    "`copy_of` names it.",
    Status.INSEPARABLE: "Among their ratings the trait goes with another so closely that the two cannot be told "
    "apart. Audit one of them, or join them with `define`.",
}
_REASONS: dict[str, str] = {
    SetAside.OUTSIDE_FILTER: "Left out by `where`. Widen it to use them.",
    SetAside.MISSING_EVALUATOR: "The evaluator is blank. Fill it in to use them.",
    SetAside.MISSING_ITEM: "The item is blank. Fill it in to use them.",
    SetAside.MISSING_RATING: "The rating is blank or not finite. Fill it in to use them.",
    SetAside.MISSING_VALUE: 'The rating is a code for "not rated", as `missing_value` lists them.',
    SetAside.OUTSIDE_SCALE: "The rating lies far outside the scale. Mend it, or set `scale` if it is real.",
    SetAside.MISSING_TIME: "The column `time` is blank. Fill it in to use them.",
    SetAside.OUTSIDE_WINDOW: "Left out by `since` or `until`. Widen the window to use them.",
    SetAside.ITEM_NOT_LISTED: "The item is not in `items`. Add it, or spell its id alike in both tables.",
    SetAside.MISSING_TRAIT: "The trait is blank, which is never read as control. Fill it in to use them.",
    SetAside.OTHER_TRAIT_VALUE: "The trait is neither `treated_value` nor `control_value`. Audit that value "
    "in a run of its own.",
    SetAside.MISSING_CONTROL: "A column of `controls` is blank. Fill it in, or drop that control.",
    SetAside.MISSING_STRATUM: "The column `strata` is blank. Fill it in to use them.",
    SetAside.MISSING_WEIGHT: "The column `weight` is blank, zero or negative. Mend it to use them.",
    SetAside.RARE_ITEM: "The item has too few ratings. Lower `min_item_ratings` to use them.",
    SetAside.CONFLICTING_TRAIT: "One evaluator-item pair is listed as both treated and control. Mend it.",
    SetAside.REPEATED_PAIR: "Repeats of an evaluator-item pair, which counts once. If they are separate "
    "occasions, give each its own item id.",
    SetAside.COPIED_ACCOUNT: "Ratings of accounts that copy another, which are no further evidence.",
}
_ENGINES = {
    "spark": "Engine `spark`: the arithmetic ran on Spark's executors.",
    "driver": "Engine `driver`: the arithmetic ran in the driver's own process.",
}
_MIXED_ITEMS = {
    "item": "Items with both values of the trait, though it belongs to the item: mislabelled rows, or a trait "
    "that items gain or lose. If it belongs to the pair, set `trait_level`.",
    "pair": "Items with both values of the trait, as is usual when it belongs to the pair.",
}
_UNCLEAR_GROUPS = (
    "Evaluators whose rows name more than one value of `group_by`. Each counts in their most frequent one."
)
_LOG_SCALE = (
    "Noise grows with the level of the ratings, so the tests are on logarithms. Theta is in rating units."
)
_OFF_SCALE = "Evaluators with most ratings far from the rest, whom the overall gap leaves out."
_BOTH_WAYS = "Treated ratings of items also rated as control."


def build_variables_section(summary: Summary) -> Section:
    """Return the paper's Table 1."""
    labels = ["Count", "Mean", "Standard deviation", "Least", "Median", "Greatest"]
    rows = zip(labels, *map(_format_spread_cells, summary.variables.values()), strict=True)
    return Section("The ratings", table=Table(["", *map(str.capitalize, summary.variables)], list(rows)))


def build_untested_section(summary: Summary) -> Section:
    counts = {status: count for status, count in summary.statuses.items() if status != Status.TESTED}
    noun = "evaluator-trait pair" if summary.traits else "evaluator"
    title = f"Not tested: {sum(counts.values()):,} of {format_count(sum(summary.statuses.values()), noun)}"
    return Section(title, table=_build_reason_table(["Status", "Evaluators"], counts, STATUSES))


def build_set_aside_section(summary: Summary) -> Section:
    title = f"Set aside: {sum(summary.set_aside.values()):,} of {format_count(summary.rows_read, 'row')} read"
    table = _build_reason_table(["Reason", "Rows"], summary.set_aside, _REASONS)
    return Section(title, _describe_reading(summary.reading), table)


def build_diagnostics_section(summary: Summary) -> Section:
    measures = summary.diagnostics
    rows = [
        ["Blocks", f"{measures.blocks:,}", _describe_blocks(summary)],
        ["Rated both ways", format_percent(measures.both_ways_share), _BOTH_WAYS],
    ]
    rows = rows if summary.rank else []  # an experiment without item factors needs no shared items
    if measures.overlap is not None:
        rows.append(["Overlap", format_number(measures.overlap, 2), _describe_overlap(measures.overlap)])
    if (r2 := measures.held_out_r2) is not None and summary.rank:
        rows.append(["Held-out R²", format_number(r2, 2), _describe_prediction(r2)])
    if measures.mixed_items:
        rows.append(["Mixed items", f"{measures.mixed_items:,}", _MIXED_ITEMS[summary.trait_level]])
    if measures.unclear_groups:
        rows.append(["Unclear groups", f"{measures.unclear_groups:,}", _UNCLEAR_GROUPS])
    if measures.off_scale_evaluators:
        rows.append(["On another scale", f"{measures.off_scale_evaluators:,}", _OFF_SCALE])
    if measures.log_scale:
        rows.append(["Scale of tests", "log", _LOG_SCALE])
    factors = f", item factors `{summary.item_factors}`" if summary.method == "calibrated" else ""
    model = f"Method `{summary.method}`{factors}, rank {summary.rank}, penalty {summary.penalty:g}."
    model = model if summary.rank else f"Method `{summary.method}`, without item factors."
    paragraph = join_sentences(model, _ENGINES[summary.engine], describe_time_span(summary))
    return Section("Diagnostics", [paragraph], Table(["Measure", "Value", "Reading"], rows, prose=True))


def describe_possible_code(reading: Reading) -> str:
    if (code := reading.possible_code) is None:
        return ""
    evaluators = _format_counts(reading.possible_code_evaluators, "rating")
    return join_sentences(
        f"The lowest value, {code:g}, was used as a real rating {format_count(reading.possible_code_count, 'time')}"
        + (f", most often by {evaluators}." if evaluators else "."),
        f'If it means "not rated" or "failed", set `missing_value` to {code:g}; to confirm it, set `scale`.',
    )


def describe_time_span(summary: Summary) -> str:
    if not summary.time_span:
        return ""
    text = "The ratings date from {:%Y-%m-%d} to {:%Y-%m-%d}".format(*summary.time_span)
    stray_count = summary.stray_dates
    return f"{text}, apart from {format_count(stray_count, 'stray date')}." if stray_count else f"{text}."


def _format_spread_cells(spread: Spread) -> list[str]:
    decimals = choose_decimals(spread.sd)
    quantiles = spread.min, spread.median, spread.max
    quantile_decimals = 0 if all(float(value).is_integer() for value in quantiles) else decimals
    moments = [format_number(value, decimals) for value in (spread.mean, spread.sd)]
    return [f"{spread.count:,}", *moments, *(format_number(value, quantile_decimals) for value in quantiles)]


def _build_reason_table(header: list[str], counts: Mapping[str, int], meanings: Mapping[str, str]) -> Table:
    largest_first = sorted(counts.items(), key=lambda pair: -pair[1])
    rows = [[f"`{name}`", f"{count:,}", meanings.get(name, "")] for name, count in largest_first if count]
    return Table([*header, "Meaning and remedy"], rows, prose=True)


def _describe_blocks(summary: Summary) -> str:
    if summary.diagnostics.blocks <= 1:
        return "Shared items link all evaluators."
    return (
        "Sets of evaluators that share no item; the largest holds "
        f"{format_percent(summary.diagnostics.largest_block_share)} of the ratings. Each evaluator is compared with "
        "peers in the same block."
    )


def _describe_reading(reading: Reading) -> list[str]:
    paragraphs = []
    if reading.scale and reading.outside_scale:
        (low, high), values = reading.scale, _format_counts(reading.outside_scale, "row")
        paragraphs.append(f"The scale runs from {low:g} to {high:g}. Far outside it: {values}.")
    if reading.error_ids:
        paragraphs.append(
            f"Spreadsheet errors read as missing ids: {_format_counts(reading.error_ids, 'row')}."
        )
    if names := escape_control_characters(", ".join(reading.skipped_columns)):
        paragraphs.append(f"Columns not read as ratings: {names}.")
    return paragraphs


def _format_counts(counts: Mapping[str, int], noun: str) -> str:
    entries = (f"{value} ({format_count(count, noun)})" for value, count in counts.items())
    return escape_control_characters(", ".join(entries))


def _describe_overlap(overlap: float) -> str:
    meaning = "Share of the trait's variance that item factors and controls leave."
    if overlap >= _LOW_OVERLAP:
        return meaning
    return (
        f"Low. {meaning} Treated and control items are hardly alike, so intervals are wide. Drop any of "
        "`controls` that restates the trait, or narrow the table to comparable items with `where`."
    )


def _describe_prediction(r2: float) -> str:
    meaning = "How well the embeddings predict ratings that they did not see."
    if r2 >= _LOW_R2:
        return meaning
    return (
        f"Low. {meaning} Either the ratings are mostly noise, or quality and taste were missed. Run "
        "`hcf-spark check`; add `controls`, or raise `min_item_ratings`."
    )
