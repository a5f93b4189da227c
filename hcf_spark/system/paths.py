"""Local paths, URIs and catalog names."""

import re
from pathlib import Path

VOLUMES = "/Volumes/"  # the mount point of Unity Catalog volumes on Databricks, for Spark and Python
_NAME_PART = r"[\w-]+|`[^`/]+`"


def is_uri(location: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+:/", location))


def parse_catalog_name(location: str, max_parts: int) -> str | None:
    """Return `location` as a SQL identifier, or None if it is not a dotted name of up to `max_parts` parts."""
    if not re.fullmatch(rf"({_NAME_PART})(\.({_NAME_PART})){{0,{max_parts - 1}}}", location):
        return None
    return ".".join(
        f"`{part}`" if re.match(r"\w*-", part) else part for part in re.findall(_NAME_PART, location)
    )


def to_absolute_path(location: str) -> str:
    """Return a remote URI without its trailing slash, or else an absolute local path."""
    location = re.sub(r"^file:(//)?(?=/)", "", location)
    return location.rstrip("/") if is_uri(location) else str(Path(location).expanduser().resolve())


def find_existing_ancestor(path: Path) -> Path:
    return next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())


def escape_glob(path: str) -> str:
    """Escape glob characters, since Spark's readers treat every path as a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
