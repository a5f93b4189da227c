"""A file past a limit is rejected in bounded memory, and an interrupted read leaves no file."""

import gzip
import io
import signal
import subprocess
import sys
import tempfile

import openpyxl
import pyarrow as pa
import pytest
from readers.samples import CSV, JSON_LINES, NAMES

from hcf_spark.readers import json_lines

READ_WITH_MEMORY_LIMIT = """
import resource, sys
from pathlib import Path
from hcf_spark.config import Settings
from hcf_spark.errors import InputError
from hcf_spark.readers import read, request

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        read.read_table(path, request.ReadRequest(Settings(), ("evaluator",)))
    except InputError as error:
        print(error)
"""


def build_workbook_with_distant_cell():
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(NAMES)
    workbook.active["XFD1000000"] = "x"
    workbook.save(content)
    return content.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_each_limit_is_reported_within_a_memory_limit(tmp_path):
    with (tmp_path / "a.csv").open("w") as file:
        file.write(CSV)
        file.truncate(2**31)
    (tmp_path / "b.json").write_text('{"a":' * 100_000 + "1" + "}" * 100_000)
    (tmp_path / "c.xlsx").write_bytes(build_workbook_with_distant_cell())
    frames = [
        pa.compress(text.encode(), "zstd", asbytes=True) for text in (CSV, f"a,{'b' * 999},1,0\n" * 2**15)
    ]
    (tmp_path / "d.zst").write_bytes(frames[0] + frames[1] * 100)
    command = [sys.executable, "-c", READ_WITH_MEMORY_LIMIT, tmp_path]
    messages = subprocess.check_output(command, text=True, timeout=60).splitlines()
    limits = ["4,000,000 characters", "100 levels", "20,000,000 cells", "200 times its size"]
    assert [limit in message for limit, message in zip(limits, messages, strict=True)] == [True] * 4


@pytest.mark.parametrize("step", ["copyfileobj", "normalize_text"])
def test_an_interrupt_leaves_no_temporary_directory(read_content, tmp_path, monkeypatch, step):
    """Only JSON that is compressed or not UTF-8 is copied."""
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def interrupt(*_):
        assert list(temporary.iterdir())
        signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(json_lines, step, interrupt)
    with pytest.raises(KeyboardInterrupt) as interruption:
        read_content(gzip.compress(JSON_LINES.encode()))
    assert not list(temporary.iterdir()), interruption  # the traceback still references every frame
