"""`hcf-spark run --dry-run`: how the tables are read, without a fit."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.cli.progress import show_progress
from hcf_spark.cli.start import create_estimator
from hcf_spark.config import Job, Settings
from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import find_markets
from hcf_spark.dataset.partitions import EvaluatorMetadata
from hcf_spark.engine.batches import Batches
from hcf_spark.names import format_values
from hcf_spark.preprocessing.columns import get_roles
from hcf_spark.preprocessing.counts import format_counts, get_counts
from hcf_spark.preprocessing.prepare import PreparedRatings
from hcf_spark.preprocessing.reasons import filter_usable
from hcf_spark.preprocessing.traits import TRAIT_KINDS
from hcf_spark.report.text.layout import Section, Table, escape_control_characters, render_terminal_text
from hcf_spark.schema import SetAside, Status
from hcf_spark.stats.records import Record
from hcf_spark.stats.status import STATUSES, count_statuses


class _StatusCounts(Record):
    counts: np.ndarray  # one row, by status


def describe_inputs(job: Job) -> str:
    """Read and validate the job's tables, and return a description for the terminal."""
    with show_progress():
        estimator = create_estimator(job.model_copy(update={"output": None}))
        settings = estimator.settings
        with estimator.open_inputs(str(job.ratings)) as inputs:
            examples = _find_repeated_pairs(inputs.prepared.rows)
            dataset = inputs.build_dataset(settings)
            markets = find_markets(dataset, settings.trait_level)
            counts = dataset.engine.collect(
                dataset.engine.map_partitions(_count_statuses, metadata=markets.metadata)
            )
            if inputs.result_workspace:
                inputs.result_workspace.release()
    statuses, prepared = count_statuses(counts.counts.sum(0)), inputs.prepared
    noun = "evaluator-trait pairs" if len(prepared.traits) > 1 else "evaluators"
    title = f"Can be tested: {statuses.get(Status.TESTED, 0):,} of {sum(statuses.values()):,} {noun}"
    untested = [[status, f"{count:,}"] for status, count in statuses.items() if status != Status.TESTED]
    sections = [
        _build_column_section(prepared, dataset, settings),
        _build_set_aside_section(prepared, dataset, settings, examples),
        Section(title, ["Nothing was fitted or written."], Table(["Not testable", "Count"], untested)),
    ]
    return render_terminal_text(sections)


def _count_statuses(metadata: EvaluatorMetadata) -> _StatusCounts:
    return _StatusCounts(np.bincount(metadata.status.ravel(), minlength=len(STATUSES))[None])


def _find_repeated_pairs(rows: Batches) -> dict[str, str]:
    """Return an example for each reason that applies to an evaluator-item pair with several rows."""

    def add_pair(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column(
            "pair", pc.binary_join_element_wise(batch["evaluator"], batch["item"], "\0")
        )

    def list_examples(batch: pa.RecordBatch) -> list[tuple[str, str]]:
        repeated = batch.filter(pc.greater(batch["rows"], 1))
        conflicting = pc.not_equal(repeated["low"], repeated["high"])
        masks = {SetAside.CONFLICTING_TRAIT: conflicting, SetAside.REPEATED_PAIR: pc.invert(conflicting)}
        pairs = {reason: pc.min(repeated["pair"].filter(mask)).as_py() for reason, mask in masks.items()}
        return [(reason, pair) for reason, pair in pairs.items() if pair]

    pairs = rows.map(filter_usable).map(add_pair)
    groups = pairs.aggregate(
        "pair", {"rows": ("item", "count"), "low": ("traits", "min"), "high": ("traits", "max")}
    )
    return {
        reason: "evaluator and item " + format_values(pair.split("\0"))
        for reason, pair in sorted(groups.summarize(list_examples), reverse=True)
    }


def _build_column_section(prepared: PreparedRatings, dataset: RatingDataset, settings: Settings) -> Section:
    statistics, reading = dataset.statistics, prepared.reading
    rating, labels = statistics.variables["rating"], get_counts(prepared.cells, "rating", "label")
    descriptions = {
        "evaluator": f"{statistics.evaluator_count:,} distinct ids",
        "item": f"{statistics.item_count:,} distinct ids" if prepared.has_items else "absent",
        "rating": f"numbers from {rating.min:g} to {rating.max:g}, with mean {rating.mean:.3g}"
        + (f"; labels {format_counts(labels)}" if labels else ""),
        "time": "times from {:%Y-%m-%d} to {:%Y-%m-%d}".format(*statistics.time_span)
        if statistics.time_span
        else "",
        "weight": "positive numbers",
        "item_label": "text",
    }
    rows = []
    for column, role in get_roles(settings).items():
        description = descriptions.get(column, "ids")
        if role.setting == "treatment_col" and settings.each_level:
            description = f"a trait for each level; the baseline is {reading.baseline or 'absent'}"
        elif role.setting == "treatment_col":
            kinds = {kind: get_counts(prepared.cells, column, kind) for kind in TRAIT_KINDS}
            description = "; ".join(
                f"{kind}: {format_counts(counts)}" for kind, counts in kinds.items() if counts
            )
        elif role.setting == "controls":
            prefix = f"{role.name}="
            levels = [name.removeprefix(prefix) for name in prepared.control_names if name.startswith(prefix)]
            description = f"a category with the levels {format_values(levels)}" if levels else "numbers"
        rows.append([role.setting, *map(escape_control_characters, (role.name, description))])
    notes = [
        f"The trait {trait.name!r} belongs to the {'evaluator-item pair' if trait.pair_level else 'item'}."
        for trait in statistics.traits
    ]
    if reading.skipped_columns:
        notes.append(f"Columns not read as ratings: {format_values(reading.skipped_columns)}.")
    if reading.error_ids:
        notes.append(f"Spreadsheet errors read as missing ids: {format_counts(reading.error_ids)}.")
    if reading.possible_code is not None:
        notes.append(
            f"{reading.possible_code_count:,} ratings are {reading.possible_code:g}. The evaluators with the most are "
            f'{format_counts(reading.possible_code_evaluators)}. If it means "not rated", set --missing-value.'
        )
    table = Table(["Setting", "Column", "Read as"], rows, prose=True, label_count=2)
    return Section("Columns", list(map(escape_control_characters, notes)), table)


def _build_set_aside_section(
    prepared: PreparedRatings, dataset: RatingDataset, settings: Settings, examples: dict[str, str]
) -> Section:
    examples = examples | {SetAside.OUTSIDE_FILTER: f"a row for which {settings.where} is not true"}
    rows = []
    for reason, count in dataset.set_aside.items():
        row = prepared.cells.minima.get(("example", reason))
        example = _format_row(json.loads(row), settings) if row else examples.get(reason, "")
        rows.append([reason, f"{count:,}", escape_control_characters(example)])
    title = f"Set aside: {sum(dataset.set_aside.values()):,} of {prepared.rows_read:,} rows"
    return Section(
        title, ["" if rows else "Every row is usable."], Table(["Reason", "Rows", "Example"], rows, True)
    )


def _format_row(row: dict, settings: Settings) -> str:
    if row.get("time") is not None:
        row["time"] = f"{datetime.fromtimestamp(row['time'], UTC):%Y-%m-%d %H:%M}"
    return ", ".join(
        f"{role.name} {'blank' if row[column] is None else format_values([row[column]])}"
        for column, role in get_roles(settings).items()
    )
