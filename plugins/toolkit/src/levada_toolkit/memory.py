"""Keeps a run's memory flat, however many stages and threads it has and however wide its rows."""

import mmap
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, thread_time

__all__ = ["gauge", "give_back", "small_pages"]

CROWDED_BYTES = 64 << 20  # Of batches under way.
RESIDENT_BYTES = 350 << 20  # Below this, reusing freed pages is worth more than returning them.
_STEP_BYTES = 16 << 20
_MOST_OF_THE_TIME = 0.1
_SET_THP_DISABLE, _GET_THP_DISABLE = 41, 42


def give_back() -> None:
    """Returns freed memory to the system. Arrow, DuckDB and C cannot use what the others keep."""
    if arrow := sys.modules.get("pyarrow.lib"):
        arrow.default_memory_pool().release_unused()
    _linux("malloc_trim", 0)


@contextmanager
def small_pages() -> Iterator[None]:
    """With huge pages, Arrow's allocator holds 2 MB of each size in each thread: a fifth more."""
    was_allowed = _linux("prctl", _GET_THP_DISABLE, 0, 0, 0, 0) == 0
    if was_allowed:
        _linux("prctl", _SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        yield
    finally:
        if was_allowed:
            _linux("prctl", _SET_THP_DISABLE, 0, 0, 0, 0)


def _linux(function: str, *arguments: int) -> int | None:
    """Calls the C library. None if it has no such function."""
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError, OSError):
            import ctypes

            return int(getattr(ctypes.CDLL(None), function)(*map(ctypes.c_ulong, arguments)))
    return None


def _in_batches() -> int:
    return int(getattr(sys.modules.get("pyarrow"), "total_allocated_bytes", int)())


def _resident() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(100).split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


class _Gauge:
    """Shared by all stages that run ahead. What the program held before the first is its own."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A stage that is garbage may be closed at any moment.
        self._stages = self._before = self._left = 0
        self._due = 0.0

    @contextmanager
    def stage(self) -> Iterator[None]:
        with self._lock:
            if not self._stages:
                self._before = _in_batches()
            self._stages += 1
        try:
            yield
        finally:
            with self._lock:
                self._stages -= 1

    def is_crowded(self) -> bool:
        """Whether stages should make only what is wanted next. Asked between batches."""
        self.trim()
        return _in_batches() - self._before > CROWDED_BYTES

    def trim(self) -> None:
        if (now := monotonic()) >= self._due:
            self._due = now + 0.005
            self._left = min(self._left, resident := _resident())
            if resident > max(RESIDENT_BYTES, self._left + _STEP_BYTES):
                started = thread_time()
                give_back()
                self._left = _resident()
                self._due = now + (thread_time() - started) / _MOST_OF_THE_TIME


gauge = _Gauge()
"""`gauge.trim()` does `give_back`, once the process is large and has grown since the last time."""
