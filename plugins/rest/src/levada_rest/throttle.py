"""Paces the requests of one step: a rate, a number at once, and the pauses that a server asks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.1
Sleep = Callable[[float], None]


class Throttle:
    def __init__(self, per_second: float | None, most: int) -> None:
        self._interval = 1 / per_second if per_second else 0.0
        self._most, self._allowed, self._active = most, float(most), 0
        self._free_at = 0.0
        self._lock = threading.Lock()
        self._queue = deque[threading.Condition]()
        self._announced_until = 0.0
        self.served = 0

    @contextmanager
    def admitted(self, sleep: Sleep) -> Iterator[None]:
        """A turn for one request, in the order of asking, so that no guess passes a page.

        `sleep` raises when the wait has lost its point.
        """
        with self._lock:
            self._queue.append(place := threading.Condition(self._lock))
        try:
            while not self._enter(place, sleep):
                pass
        finally:
            with self._lock:
                self._queue.remove(place)
                self._call_next()
        try:
            yield
        finally:
            with self._lock:
                self._active -= 1
                self._call_next()

    def _call_next(self) -> None:
        if self._queue and self._active < int(self._allowed):
            self._queue[0].notify()

    def _enter(self, place: threading.Condition, sleep: Sleep) -> bool:
        sleep(0)
        with self._lock:
            now, is_first = time.monotonic(), self._queue[0] is place
            if is_first and now >= self._free_at and self._active < int(self._allowed):
                self._active += 1
                self._free_at = now + self._interval
                return True
            early = self._free_at - now
            place.wait(early if is_first and 0 < early < _POLL_SECONDS else _POLL_SECONDS)
            return False

    def follow_up(self, sleep: Sleep) -> None:
        """A further request within a turn. It goes before those that wait: its token is ageing."""
        with self._lock:
            start = max(self._free_at, time.monotonic())
            self._free_at = start + self._interval
        sleep(max(0, start - time.monotonic()))

    def back_off(self, seconds: float) -> None:
        """Hold every request for a while, and then send half as many at once."""
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() + seconds)
            self._allowed = max(1.0, self._allowed / 2)

    def is_news(self, seconds: float) -> bool:
        """Whether a pause that begins now lies past the last one that was announced."""
        with self._lock:
            if (now := time.monotonic()) < self._announced_until:
                return False
            self._announced_until = now + seconds
            return True

    def recover(self) -> None:
        with self._lock:
            self.served += 1
            self._allowed = min(self._most, self._allowed + 0.25 / self._allowed)
