"""Resolve the name of a table, as far as that is possible without Spark."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from hcf_spark.errors import InputError
from hcf_spark.system.paths import is_uri, parse_catalog_name
from hcf_spark.system.spark_status import is_launched_by_platform

DELTA_LOG = "_delta_log"
_FILE_EXTENSION = re.compile(
    r"(?i)\.([ct]sv|txt|dat|jsonl?|ndjson|parquet|xlsx?|ods|dta|sav|[gx]z|zip|bz2|zst)$"
)


def may_be_remote(source: str | Path) -> bool:
    """Return whether Spark may be able to resolve `source`, even if it is not a path on this machine."""
    location, _ = split_version(source)
    is_catalog_name = isinstance(source, str) and is_table_name(location)
    return is_uri(location) or is_catalog_name or is_launched_by_platform()


def require_exists(source: object) -> None:
    """Raise `InputError` if `source` can only be a local path, and is missing."""
    if isinstance(source, str | Path) and not may_be_remote(source):
        location, _ = split_version(source)
        if not find_local_paths(location):
            raise build_not_found_error(location)


def require_no_version(location: str, version: int | None) -> None:
    if version is not None:
        raise InputError(f"{location} is not a Delta table, so it has no version {version}: remove the `@v`")


def build_not_found_error(location: str) -> InputError:
    if is_table_name(location):
        return InputError(f"there is no file, directory or catalog table {location!r}: check the name")
    is_absolute = is_uri(location) or location.startswith(("/", "~"))
    base = "" if is_absolute else f", which is relative to {Path.cwd()}"
    return InputError(f"there is no file or directory {location!r}: check the path{base}")


def build_delta_files_error(location: str, table_root: object) -> InputError:
    return InputError(
        f"{location} holds files of a Delta table, which may have deleted rows: read {table_root} itself"
    )


def split_version(source: str | Path) -> tuple[str, int | None]:
    """Split `PATH@v12` into PATH and the Delta version 12."""
    match = re.fullmatch(r"(.+)@v(\d+)", str(source))
    return (match[1], int(match[2])) if match and not os.path.lexists(source) else (str(source), None)


def is_table_name(location: str) -> bool:
    return bool(parse_catalog_name(location, 3)) and not _FILE_EXTENSION.search(location)


def find_local_paths(location: str) -> list[Path]:
    """Return the file or directory at `location`, or the matches of a glob such as `parts/*.csv`."""
    if not location or is_uri(location):
        return []
    path = os.path.expanduser(location)  # noqa: PTH111  (pathlib raises on an unknown user)
    matches = [path] if os.path.lexists(path) else sorted(glob.glob(path))  # noqa: PTH207  (may be absolute)
    return [Path(os.path.abspath(match)) for match in matches]  # noqa: PTH100  (a symlink keeps its name)


def list_data_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files under `paths`, without the `_SUCCESS` markers and hidden files that Spark also skips."""
    files = []
    for path in paths:
        if path.is_dir():
            children = (child for child in path.iterdir() if "=" in child.name or child.name[0] not in "_.")
            files += list_data_files(sorted(children))
        else:
            files.append(path)
    return files


def compute_fingerprint(files: Iterable[Path]) -> str:
    """Return a digest of the files' names, sizes and modification times."""
    attributes = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(attributes).encode()).hexdigest()[:16]
