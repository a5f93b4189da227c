"""The memory limit of this process."""

import os
from pathlib import Path


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the smallest of the physical memory and the process's cgroup limits, in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    cgroup_file = root / "proc/self/cgroup"
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2
        for ancestor in (Path(group), *Path(group).parents):
            file = root / f"sys/fs/cgroup/{controller}/{ancestor}/{name}"
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)
