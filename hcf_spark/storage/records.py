"""Runs and checks as table rows: a few plain columns for SQL, and JSON text for the rest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from hcf_spark.schema import Field
from hcf_spark.summary import Check, Run

RUN_ID = Field("run_id", "string", "Name of the run. The tables of a run are partitioned by it.")
WRITE_ID = Field("write_id", "string", "Tells one attempt to write the run from another.")

RUNS = (
    RUN_ID,
    Field("finished_at", "timestamp", "When the estimates were ready."),
    Field("package_version", "string", "Version of hcf-spark."),
    Field("method", "string", "`calibrated` or `paper`."),
    Field("rows_read", "bigint", "Rows of the input."),
    Field("rows_used", "bigint", "Rows that were not set aside."),
    Field("evaluators", "bigint", "Rows of the run in `effects`."),
    Field("tested", "bigint", "Evaluators tested."),
    Field("flagged", "bigint", "Evaluators flagged."),
    Field("settings", "string", "JSON: every setting."),
    Field("versions", "string", "JSON: versions of hcf-spark, Spark and the numerical libraries."),
    Field("inputs", "string", "JSON: location, format, and Delta version or fingerprint of each input."),
    Field("summary", "string", "JSON: the summary, with diagnostics and the rows set aside by reason."),
    Field("seconds", "string", "JSON: seconds by stage."),
    Field("table_versions", "string", "JSON: the Delta version that each table had once the run was in it."),
    WRITE_ID,
    Field("first_finished_at", "timestamp", "`finished_at` of the first run that was written under this id."),
)

CHECKS = (
    Field("finished_at", "timestamp", "When the check ended."),
    Field("trials", "bigint", "Made-up traits tried, with two audits each."),
    Field("false_flag_rate", "double", "Share of the flags that were false."),
    Field("coverage", "double", "Share of the 95% intervals that held the planted value."),
    Field("power", "double", "Share of the planted biases that were flagged."),
    Field("record", "string", "JSON: all of the check, with intervals and power by size and activity."),
)

_JSON_COLUMNS = ("settings", "versions", "inputs", "summary", "seconds")
_RUN = TypeAdapter(Run)
_CHECK = TypeAdapter(Check)


@dataclass(frozen=True)
class StoredRun:
    """A run, and the write attempt and table versions that hold its rows."""

    run: Run
    write_id: str
    table_versions: Mapping[str, int | None]  # None while the rows that it replaces are still there
    first_finished_at: datetime  # of the first run with this id


def serialize_run(stored: StoredRun) -> dict[str, Any]:
    run = stored.run
    counts = ("rows_read", "rows_used", "evaluators", "tested", "flagged")
    return {
        "run_id": run.run_id,
        "finished_at": run.finished_at.astimezone(UTC),
        "package_version": run.versions.get("hcf-spark"),
        "method": run.summary.method,
        **{name: int(getattr(run.summary, name)) for name in counts},
        **{name: _dump_json(getattr(run, name)) for name in _JSON_COLUMNS},
        "table_versions": _dump_json(stored.table_versions),
        "write_id": stored.write_id,
        "first_finished_at": stored.first_finished_at.astimezone(UTC),
    }


def parse_run(row: Mapping[str, Any]) -> StoredRun:
    json_fields = {name: json.loads(row[name]) for name in _JSON_COLUMNS}
    finished_at = row["finished_at"].astimezone(UTC)
    run = _RUN.validate_python({"run_id": row["run_id"], "finished_at": finished_at, **json_fields})
    return StoredRun(run, row["write_id"], json.loads(row["table_versions"]), get_first_finish(row))


def get_first_finish(row: Mapping[str, Any]) -> datetime:
    """Return `first_finished_at` of a row of `runs`, or `finished_at` if an earlier release wrote it."""
    return (row.get("first_finished_at") or row["finished_at"]).astimezone(UTC)


def serialize_check(check: Check) -> dict[str, Any]:
    rates = ("false_flag_rate", "coverage", "power")
    return {
        "finished_at": check.finished_at.astimezone(UTC),
        "trials": int(check.trials),
        **{name: float(getattr(check, name).estimate) for name in rates},
        "record": _dump_json(check),
    }


def parse_check(row: Mapping[str, Any]) -> Check:
    return _CHECK.validate_json(row["record"])


def _dump_json(value: Any) -> str:
    """Return strict JSON: NaN becomes "NaN", which reads back as a float, and a NumPy scalar a plain number."""
    return to_json(value, inf_nan_mode="strings", fallback=lambda scalar: scalar.item()).decode()
