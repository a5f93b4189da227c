"""A file's content as a decompressed or decoded stream."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from hcf_spark.errors import InputError, SettingsError
from hcf_spark.names import format_setting_name, format_values
from hcf_spark.readers.request import ReadRequest

MAX_LINE_LENGTH = 4_000_000  # characters
MAX_EXPANSION = 200
MIN_EXPANSION_LIMIT_BYTES = 256 * 2**20
_BUFFER_BYTES = 2**20
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
_IGNORED_MEMBER_PREFIXES = ("readme", "license", "licence", ".", "_")


class ChunkStream(io.RawIOBase):
    """A readable stream over an iterator of non-empty chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if byte_count := self._current.readinto(buffer):
            return byte_count
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)


def _open_zip_member(file: io.BufferedReader) -> Any:
    archive = zipfile.ZipFile(file)
    if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
        file.seek(0)
        return file
    paths = [PurePosixPath(member.filename) for member in archive.infolist() if not member.is_dir()]
    names = [str(path) for path in paths if not path.name.lower().startswith(_IGNORED_MEMBER_PREFIXES)]
    if len(names) != 1:
        raise InputError(
            f"a zip archive of {len(names)} files cannot be read as one table: {format_values(names)}. "
            "Extract it, and give the path of the table"
        )
    return archive.open(names[0])


_CODECS: dict[bytes, tuple[str, Callable[[io.BufferedReader], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    b"\x28\xb5\x2f\xfd": ("zstd", lambda file: pa.input_stream(file, compression="zstd")),
    b"PK\x03\x04": ("zip", _open_zip_member),
}


def decompress_stream(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """Return the decompressed content of `file`, or `file` itself if its signature is not a codec's."""
    for signature, (codec, open_content) in _CODECS.items():
        if file.peek().startswith(signature):
            chunks = _read_chunks(file, name, codec, open_content)
            return io.BufferedReader(ChunkStream(chunks), _BUFFER_BYTES)
    return file


def _read_chunks(file: io.BufferedReader, name: str, codec: str, open_content: Callable) -> Iterator[bytes]:
    remaining_bytes = max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION * file.seek(0, io.SEEK_END))
    file.seek(0)
    try:
        content = open_content(file)
        while chunk := content.read(_BUFFER_BYTES):
            if (remaining_bytes := remaining_bytes - len(chunk)) < 0:
                raise InputError(
                    f"{name} decompresses to more than {MAX_EXPANSION} times its size, which is the limit. "
                    "If it is the right file, decompress it first"
                )
            yield chunk
    except (EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is not a valid {codec} file: {error}. Copy or export it again") from None


def get_encoding(request: ReadRequest) -> str:
    """Return the codec for the `encoding` setting. That for UTF-8 skips a byte-order mark."""
    try:
        "".encode(encoding := codecs.lookup(request.settings.encoding).name)
    except LookupError:
        raise SettingsError(
            f"{format_setting_name('encoding')} is {request.settings.encoding!r}, which is not an encoding. "
            "Try utf-8, cp1252 or utf-16"
        ) from None
    return "utf-8-sig" if encoding == "utf-8" else encoding


@contextmanager
def open_text(stream: io.BufferedReader, request: ReadRequest) -> Iterator[io.TextIOWrapper]:
    """Decode `stream` with universal newlines, and report a `UnicodeError` as a wrong `encoding`."""
    try:
        with io.TextIOWrapper(stream, get_encoding(request)) as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{request.source_name} is not {request.settings.encoding} text. If it is text, set "
            f"{format_setting_name('encoding')} to its encoding, such as cp1252 (Excel on Windows) or utf-16. "
            "If not, save it as CSV, Parquet, JSON lines, Excel, Stata or SPSS"
        ) from None
