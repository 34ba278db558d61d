"""How much of the machine this process may use: a container's share, and not the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

__all__ = ["cores", "memory_mb"]


@cache
def cores(root: Path = Path("/")) -> int:
    """The processors that it may run on, or as many as its cgroup's quota is worth."""
    allowed = getattr(os, "sched_getaffinity", None)
    found = [len(allowed(0)) if allowed else os.cpu_count() or 1]
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        found += [math.ceil(quota / period) for quota, period in _limits(root, "cpu", names)]
    return min(found)


@cache
def memory_mb(root: Path = Path("/")) -> int | None:
    """Its cgroup's limit, if it has one."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (size for name in names for (size,) in _limits(root, "memory", [name]))
    return min((size >> 20 for size in limits if size < 1 << 60), default=None)


def _limits(root: Path, controller: str, names: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for each group from its own up, in either version's layout."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for group in (Path(own), *Path(own).parents):
                folder = root / "sys/fs/cgroup" / controllers / group.relative_to("/")
                with suppress(OSError):
                    words = " ".join((folder / name).read_text() for name in names).split()
                    if words and all(map(str.isdecimal, words)):
                        yield list(map(int, words))
