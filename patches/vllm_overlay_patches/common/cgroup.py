"""Reads the memory limit, its use and the OOM kill count of this process's cgroup, in cgroups v1 or v2."""

import os
import re
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NO_LIMIT = 1 << 60


def oom_kills() -> int:
    found = re.search(r"^oom_kill (\d+)", _read("memory.events", "memory.oom_control"), re.MULTILINE)
    return int(found[1]) if found else 0


def limit_in_words() -> str:
    return f" (the cgroup's limit is {limit / (1 << 30):.1f} GiB)" if (limit := _limit()) < _NO_LIMIT else ""


def usable_bytes() -> int:
    return min(_limit(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def spare_bytes() -> int:
    """Returns the memory that can still be allocated. The page cache counts, since it can be reclaimed."""
    stat = _read("memory.stat", "memory.stat")
    held = re.findall(r"^(?:anon|shmem|total_rss|total_shmem) (\d+)", stat, re.MULTILINE)
    available = re.findall(r"^MemAvailable: +(\d+) kB", _text_of(Path("/proc/meminfo")), re.MULTILINE)
    return min([_limit() - sum(map(int, held)), *(int(each) << 10 for each in available)])


def _limit() -> int:
    limit = _read("memory.max", "memory.limit_in_bytes").strip()
    return int(limit) if limit.isdigit() else _NO_LIMIT


def _read(unified: str, legacy: str) -> str:
    """A container may see its own group at the top of the mount, whatever path its membership names."""
    for line in _text_of(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            top, name = (MOUNT / "memory", legacy) if controllers else (MOUNT, unified)
            if text := _text_of(top / path.lstrip("/") / name) or _text_of(top / name):
                return text
    return ""


def _text_of(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
