"""An audit's input tables: where they are read and preprocessed, and which engine they get."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hcf_spark.config import Settings
from hcf_spark.dataset.build import RatingDataset, build_dataset
from hcf_spark.dataset.weights import weight_evaluators
from hcf_spark.engine.batches import ArrowBatches, Batches
from hcf_spark.engine.driver import DriverEngine
from hcf_spark.engine.interface import Engine
from hcf_spark.engine.sizing import choose_partition_count, get_driver_rating_limit
from hcf_spark.errors import SettingsError, SparkRequiredError
from hcf_spark.preprocessing.prepare import (
    PreparedRatings,
    list_expected_columns,
    prepare_ratings,
    validate_settings,
)
from hcf_spark.readers.read import TableLike, estimate_row_count, read_table, requires_spark
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.sources import require_exists
from hcf_spark.summary import Source
from hcf_spark.system.spark_status import find_active_session, is_launched_by_platform, require_spark

if TYPE_CHECKING:
    from hcf_spark.spark.workspace import Workspace


@dataclass
class OpenInputs:
    """The preprocessed ratings, and the engine that will audit them."""

    prepared: PreparedRatings
    engine: Engine
    sources: dict[str, Source]
    spark: Any = None  # the session, if the tables were read with one
    result_workspace: "Workspace | None" = None  # the caller releases it
    reading_scope: ExitStack = field(default_factory=ExitStack)  # owns the temporary tables of `prepared`

    def build_dataset(self, settings: Settings, as_given: bool = False) -> RatingDataset:
        """Partition the ratings, release the preprocessed rows, and unless `as_given` weight the evaluators."""
        with self.reading_scope:
            dataset = build_dataset(self.engine, self.prepared, settings, as_given)
        self.prepared = replace(self.prepared, rows=ArrowBatches(pa.table({})))
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's allocator retains
        return dataset if as_given or not dataset.design.has_items else weight_evaluators(dataset)


@dataclass(frozen=True)
class Inputs:
    tables: dict[str, TableLike]  # by role: "ratings", and optionally "items" and "reference"
    settings: Settings

    @contextmanager
    def open(self) -> Iterator[OpenInputs]:
        """Read and preprocess the tables, with Spark only if they or the settings need it."""
        self._validate()
        has_session = find_active_session() is not None or is_launched_by_platform()
        driver_limit = get_driver_rating_limit(self.settings, has_session)
        with ExitStack() as scope:
            opened = None
            try:
                opened = self._open_without_spark(driver_limit)
            except SparkRequiredError as error:
                require_spark(str(error))
            yield opened or self._open_with_spark(driver_limit, scope)

    def build_request(self, role: str) -> ReadRequest:
        paths = [
            Path(table).resolve()
            for table in (self.tables[role], self.tables["ratings"])
            if isinstance(table, str | Path)
        ]
        # `sheet` names the ratings' sheet, so another table in the same workbook is found by its columns.
        shares_workbook = role != "ratings" and len(paths) == 2 and paths[0] == paths[1]
        sheet = None if shares_workbook else self.settings.sheet
        return ReadRequest(self.settings, list_expected_columns(self.settings, role), role, sheet=sheet)

    def _validate(self) -> None:
        if "reference" in self.tables and self.settings.method == "paper":
            raise SettingsError(
                "`reference` works only with method `calibrated`: drop it, or change `method`"
            )
        validate_settings(self.settings)
        if find_active_session() is None:  # a running session may have another default file system
            for table in self.tables.values():
                require_exists(table)

    def _open_without_spark(self, driver_limit: float) -> OpenInputs:
        if self.settings.engine == "spark":
            raise SparkRequiredError("`engine` is `spark`")
        for table in filter(requires_spark, self.tables.values()):
            raise SparkRequiredError(f"{table} is not a local file, so only Spark could read it")
        if (
            row_count := estimate_row_count(self.tables["ratings"], self.build_request("ratings"))
        ) > driver_limit:
            raise SparkRequiredError(
                f"the table has about {row_count:,} ratings and this machine's memory holds about "
                f"{driver_limit:,.0f}, so it needs Spark or `--engine driver`"
            )
        tables, sources = self._read_all(read_table)
        return self._open_on_driver(
            self._prepare({role: ArrowBatches(rows) for role, rows in tables.items()}), sources=sources
        )

    def _open_with_spark(self, driver_limit: float, scope: ExitStack) -> OpenInputs:
        from hcf_spark.spark.arrow import to_arrow
        from hcf_spark.spark.batches import SparkBatches
        from hcf_spark.spark.engine import SparkEngine
        from hcf_spark.spark.executors import prepare_executors
        from hcf_spark.spark.prepared import collect_prepared_rows
        from hcf_spark.spark.readers.read import read_table
        from hcf_spark.spark.session import get_session
        from hcf_spark.spark.workspace import Workspace

        settings = self.settings
        sessions = (
            getattr(table, "sparkSession", None) for table in filter(requires_spark, self.tables.values())
        )
        spark = next(filter(None, sessions), None) or get_session()
        reading_scope = scope.enter_context(ExitStack())
        reading = reading_scope.enter_context(Workspace(spark, settings.scratch))
        frames, sources = self._read_all(lambda table, request: read_table(table, request, reading))
        open_on_driver = partial(
            self._open_on_driver, sources=sources, spark=spark, reading_scope=reading_scope
        )

        # Small tables are preprocessed on the driver, which is faster and needs no Python on the executors.
        row_limit = driver_limit / (len(frames["ratings"].columns) if settings.is_wide else 1)
        if driver_limit and all(frame.count() <= row_limit for frame in frames.values()):
            batches = {role: ArrowBatches(to_arrow(frame)) for role, frame in frames.items()}
            with suppress(SparkRequiredError):
                return open_on_driver(self._prepare(batches))

        prepared = self._prepare({role: SparkBatches(frame, reading) for role, frame in frames.items()})
        if prepared.usable_count <= driver_limit:
            return open_on_driver(replace(prepared, rows=collect_prepared_rows(prepared.rows)))

        if settings.method == "paper":
            prepare_executors(spark, ("doubleml",))
        workspace = scope.enter_context(Workspace(spark, settings.scratch))
        results = Workspace(spark, settings.scratch)  # outlives the scope, unless the audit fails
        scope.push(lambda kind, error, traceback: results.__exit__(kind, error, traceback) if error else None)
        partition_count = choose_partition_count(prepared.usable_count, settings)
        engine = SparkEngine(partition_count, workspace, results, settings.scratch)
        return OpenInputs(prepared, engine, sources, spark, results, reading_scope)

    def _read_all(
        self, read: Callable[[TableLike, ReadRequest], tuple[Any, Source]]
    ) -> tuple[dict[str, Any], dict[str, Source]]:
        tables, sources = {}, {}
        for role, table in self.tables.items():
            tables[role], sources[role] = read(table, self.build_request(role))
        return tables, sources

    def _prepare(self, batches: Mapping[str, Batches]) -> PreparedRatings:
        return prepare_ratings(
            batches["ratings"], batches.get("items"), batches.get("reference"), self.settings
        )

    def _open_on_driver(self, prepared: PreparedRatings, **fields: Any) -> OpenInputs:
        partition_count = choose_partition_count(prepared.usable_count, self.settings)
        engine = DriverEngine(partition_count, use_processes=self.settings.method == "paper")
        return OpenInputs(prepared, engine, **fields)
