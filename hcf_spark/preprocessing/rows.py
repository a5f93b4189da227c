"""The functions that run on each batch of ratings: parse, summarize and encode."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.config import Settings
from hcf_spark.names import TOTALS
from hcf_spark.preprocessing import controls, numbers, reasons, scale, times, traits
from hcf_spark.preprocessing.ids import ID_COLUMNS, parse_ids
from hcf_spark.preprocessing.ratings import RatingColumn
from hcf_spark.preprocessing.statistics import Statistics
from hcf_spark.preprocessing.text import decode_column, format_ids, is_numeric, match_any, to_mask
from hcf_spark.schema import SetAside


def parse_batch(
    settings: Settings, window: times.Window, batch: pa.RecordBatch
) -> tuple[pa.RecordBatch, Statistics]:
    """Parse each role's column and assign `set_aside`. Also return the statistics that validation needs."""
    inputs = dict(zip(batch.schema.names, map(decode_column, batch.columns), strict=True))
    columns, statistics = {}, Statistics()
    for name in (name for name in ID_COLUMNS if name in inputs):
        columns[name], id_statistics = parse_ids(name, inputs[name], settings.exact_ids)
        statistics += id_statistics
    rating = RatingColumn(inputs["rating"], settings)
    columns["rating"] = pa.array(rating.values, from_pandas=True)
    conditions = rating.conditions | {
        SetAside(f"missing_{name}"): to_mask(columns[name].is_null())
        for name in columns.keys() & {"evaluator", "item", "stratum"}
    }
    if "listed" in inputs:
        conditions[SetAside.ITEM_NOT_LISTED] = to_mask(inputs["listed"].is_null())
    if settings.item_label:
        columns["item_label"] = format_ids(inputs["item_label"])
    if settings.time:
        columns |= times.parse_times(inputs["time"])
        conditions |= times.build_time_conditions(columns, window)
    codes = reasons.assign_reasons(np.full(len(batch), reasons.USABLE, np.int8), conditions)

    is_validated = reasons.build_validated_mask(codes)
    statistics += rating.summarize_rows(is_validated)
    if settings.time:
        statistics += times.summarize_times(columns, is_validated)
    if settings.weight:
        weight, formats = numbers.parse_column("weight", inputs["weight"], is_validated, settings.decimal)
        columns["weight"], statistics = pa.array(weight, from_pandas=True), statistics + formats
        codes = reasons.assign_reasons(codes, {SetAside.MISSING_WEIGHT: ~(weight > 0)})
    bits = np.zeros(len(batch), np.int32)
    for bit, name in enumerate(traits.get_trait_columns(settings)):
        values = inputs[name]
        is_portable = is_numeric(values.type) or values.type in (pa.bool_(), pa.string())
        columns[name] = values if is_portable else format_ids(values, exact=True)
        trait = traits.TraitColumn(columns[name], settings)
        bits |= trait.is_treated.astype(np.int32) << bit
        conditions = {SetAside.MISSING_TRAIT: trait.is_missing, SetAside.OTHER_TRAIT_VALUE: trait.is_other}
        codes = reasons.assign_reasons(codes, conditions)
        statistics += trait.summarize_rows(name, is_validated)
    for name in controls.get_control_columns(settings):
        columns[name] = controls.clean_control(inputs[name])
        codes = reasons.assign_reasons(codes, {SetAside.MISSING_CONTROL: to_mask(columns[name].is_null())})
    parsed = pa.record_batch(columns | {"traits": bits, "set_aside": codes})
    return parsed, statistics + summarize_batch(settings, parsed)


def summarize_batch(settings: Settings, batch: pa.RecordBatch) -> Statistics:
    """Return the statistics that change when more rows are set aside."""
    codes, ratings = batch["set_aside"].to_numpy(), batch["rating"].to_numpy(zero_copy_only=False)
    is_usable = codes == reasons.USABLE
    counts = np.bincount(codes[~is_usable], minlength=len(reasons.REASONS))
    statistics = Statistics(dict(zip(reasons.REASONS, counts.tolist(), strict=True)))
    for code in np.flatnonzero(counts):
        [row] = batch.slice(np.argmax(codes == code), 1).to_pylist()
        statistics.minima["example", reasons.REASONS[code]] = json.dumps(row, default=str)
    statistics.sums["usable"] = int(np.count_nonzero(is_usable))
    statistics.sums["non_ratings"] = int(np.count_nonzero(~build_rating_mask(batch)))
    statistics += scale.summarize_histogram("usable", ratings[is_usable])
    is_outlier = reasons.build_reason_mask(batch, SetAside.OUTSIDE_SCALE)
    statistics += scale.summarize_histogram("outliers", ratings[is_outlier])
    statistics += traits.summarize_traits(batch, is_usable, settings)
    for name in controls.get_control_columns(settings):
        statistics += controls.summarize_control(name, batch[name].filter(is_usable), settings.decimal)
    return statistics


def build_rating_mask(batch: pa.RecordBatch) -> np.ndarray:
    """False for the rows that make no evaluator: those without both ids, and unusable rows of totals."""
    mask = batch["set_aside"].to_numpy() == reasons.USABLE
    evaluators, items = (batch[name].filter(~mask) for name in ("evaluator", "item"))
    has_ids = to_mask(pc.and_(evaluators.is_valid(), items.is_valid()))
    mask[~mask] = has_ids & ~match_any(pc.utf8_lower(evaluators), TOTALS)
    return mask


def set_rare_items_aside(settings: Settings, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Statistics]:
    is_rare = to_mask(pc.less(batch["evaluator_count"], settings.min_item_ratings))
    batch = reasons.set_rows_aside(batch.drop_columns("evaluator_count"), SetAside.RARE_ITEM, is_rare)
    return batch, summarize_batch(settings, batch)


def rescale_ratings(low: float, high: float, batch: pa.RecordBatch) -> pa.RecordBatch:
    ratings = pc.divide(pc.subtract(batch["rating"], low), high - low or 1.0)
    return reasons.set_column(batch, "rating", ratings)


def encode_controls(
    encoders: list[controls.ControlEncoder], decimal: str, batch: pa.RecordBatch
) -> pa.RecordBatch:
    """Replace the controls with their encoded columns, which are numbered from `control_0` again."""
    encoded = [part for encoder in encoders for part in encoder.encode_values(batch[encoder.column], decimal)]
    batch = batch.drop_columns([encoder.column for encoder in encoders])
    for index, values in enumerate(encoded):
        batch = batch.append_column(f"control_{index}", values)
    return batch
