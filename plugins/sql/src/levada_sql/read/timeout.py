"""`timeout_seconds` for a read. A server would also count the time that it waits for the target."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import TypeVar

from levada.errors import LevadaError
from levada_sql.database import Snapshot

T = TypeVar("T")


def timed(snapshot: Snapshot, items: Iterator[T]) -> Generator[T, None, None]:
    db, is_over = snapshot.db, threading.Event()

    def give_up() -> None:
        is_over.set()
        with suppress(LevadaError):
            snapshot.interrupt()

    left = db.timeout_seconds
    with closing(items):  # type: ignore[type-var]
        while True:
            timer, started = (
                threading.Timer(min(left, threading.TIMEOUT_MAX), give_up),
                time.monotonic(),
            )
            timer.daemon = True
            timer.start()
            try:
                item = next(items, None)
            except Exception:
                if not is_over.is_set():
                    raise
            finally:
                timer.cancel()
            left -= time.monotonic() - started
            if is_over.is_set() or left <= 0:
                limit = f"{db.timeout_seconds:g} s (`timeout_seconds`)"
                raise LevadaError(f"{db.address}: a statement ran for more than {limit}.")
            if item is None:
                return
            yield item
