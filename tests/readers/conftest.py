import pytest
from readers.samples import NAMES

from hcf_spark.config import Settings
from hcf_spark.readers.read import read_table
from hcf_spark.readers.request import ReadRequest
from hcf_spark.system.paths import escape_glob


@pytest.fixture
def engine():
    """`driver`; `spark`; `uri` (Spark, by a `file:` URI); or `executors` (by URI, never fetched to the driver)."""
    return "driver"


@pytest.fixture
def read_arrow(engine, request, monkeypatch):
    """Return a function that reads a source on `engine`, and returns an Arrow table and the description."""

    def read(source, expected=(), role="ratings", **settings):
        read_request = ReadRequest(Settings.parse(settings), tuple(expected), role, settings.get("sheet"))
        if engine == "driver":
            return read_table(source, read_request)
        from hcf_spark.spark.arrow import to_arrow
        from hcf_spark.spark.readers import read as spark_read
        from hcf_spark.spark.readers import remote

        if engine == "executors":
            monkeypatch.setattr(remote, "MAX_FETCHED_BYTES", 0)
        if engine != "spark":
            source = f"file:{escape_glob(str(source))}"
        frame, description = spark_read.read_table(source, read_request, request.getfixturevalue("workspace"))
        return to_arrow(frame), description

    return read


@pytest.fixture
def read_rows(read_arrow):
    """Return a function that gives the sorted rows of a source's `columns`, by default of all."""

    def read(source, *columns, **settings):
        table, _ = read_arrow(source, columns, **settings)
        return list_rows(table.select(columns) if columns else table)

    return read


@pytest.fixture
def read_content(read_arrow, tmp_path):
    """Return a function that gives the names and sorted rows of a file's content, or of a dict of files."""

    def read(content, name="ratings.csv", expected=(*NAMES, "note"), **settings):
        files = content if isinstance(content, dict) else {name: content}
        for file_name, data in files.items():
            (tmp_path / file_name).parent.mkdir(exist_ok=True)
            (tmp_path / file_name).write_bytes(data if isinstance(data, bytes) else data.encode())
        table, _ = read_arrow(
            tmp_path if isinstance(content, dict) else tmp_path / name, expected, **settings
        )
        return table.schema.names, list_rows(table)

    return read


def list_rows(table):
    return sorted(zip(*(column.to_pylist() for column in table.columns), strict=True), key=str)
