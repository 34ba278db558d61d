"""How much of a process's time more cores cannot shorten.

Linux marks a thread `R` while it runs or waits for a core, and not while it waits for the GIL, a
lock, a disk or a server. So the count of such threads is the number of cores that the process could
use at that moment, even where the machine has fewer.
"""

import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

_SECONDS = 0.004
_SAMPLES_A_LOOK = 5  # New threads are looked for less often, as that costs more.


def _threads(pid):
    """Its own and those of its descendants."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            yield (folder := f"/proc/{pid}/task/{thread}")
            with suppress(OSError):
                for child in Path(folder, "children").read_text().split():
                    yield from _threads(child)


def _is_runnable(stat):
    try:
        return os.pread(stat, 64, 0).rpartition(b") ")[2].startswith(b"R")
    except OSError:  # It has ended.
        return False


@contextmanager
def sampling(pid, counts):
    """Adds the number of runnable threads to `counts`, every few milliseconds."""
    stats, ended = {}, threading.Event()

    def sample():
        while not ended.is_set():
            if len(counts) % _SAMPLES_A_LOOK == 0:
                for folder in set(_threads(pid)) - set(stats):
                    with suppress(OSError):
                        stats[folder] = os.open(f"{folder}/stat", os.O_RDONLY)
            counts.append(sum(map(_is_runnable, stats.values())))
            time.sleep(_SECONDS)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        ended.set()
        sampler.join()
        for stat in stats.values():
            os.close(stat)
