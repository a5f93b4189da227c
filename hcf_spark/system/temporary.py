"""Temporary names that identify their process, so that a later run can remove stale files and tables."""

import os
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

PREFIX = "hcf_tmp_"
OWNER_ONLY = 0o700
_DISK_FULL_PATTERN = re.compile("No space left on device|Disk quota exceeded|DSQuotaExceededException")
_NAME_PATTERN = re.compile(rf"{PREFIX}(?P<machine>[0-9a-f]{{8}})_(?P<process>\d{{1,9}})_(?P<time>\d+)_\w+")
_MAX_RUN_SECONDS = 7 * 24 * 3600
_START_TIME = int(time.time())


def create_temporary_name() -> str:
    return f"{PREFIX}{_get_machine_id()}_{os.getpid()}_{int(time.time())}_{uuid4().hex[:8]}"


def is_stale(name: str) -> bool:
    """Return whether the process that created `name` has exited. On another machine, decide by age."""
    if not (match := _NAME_PATTERN.fullmatch(name)):
        return False
    process_id, created_at = int(match["process"]), int(match["time"])
    if match["machine"] != _get_machine_id():
        return time.time() - created_at > _MAX_RUN_SECONDS
    if process_id == os.getpid():  # a restarted container reuses process ids
        return created_at < _START_TIME
    try:
        os.getpgid(process_id)
    except ProcessLookupError:
        return True
    return False


def _get_machine_id() -> str:
    """Return a hash of the host name, the PID namespace and the user."""
    namespace = ""
    with suppress(OSError):  # Linux only
        namespace = str(Path("/proc/self/ns/pid").readlink())
    return sha256(f"{socket.gethostname()} {namespace} {os.getuid()}".encode()).hexdigest()[:8]


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield an owner-only directory in the system's temporary directory."""
    directory = create_private_directory(Path(tempfile.gettempdir(), create_temporary_name()))
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def create_private_directory(directory: Path) -> Path:
    directory.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
    for sibling in directory.parent.glob(f"{PREFIX}*"):
        if is_stale(sibling.name):
            shutil.rmtree(sibling, ignore_errors=True)
    return directory


def find_disk_full_message(error: BaseException | None) -> str:
    """Return the disk-full message in the exception chain, or an empty string. Classes vary by library."""
    while error is not None:
        if _DISK_FULL_PATTERN.search(message := str(error)):
            return message
        error = error.__cause__ or error.__context__
    return ""
