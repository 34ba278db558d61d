"""Reads splits side by side."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import copy_context


def each_in_parallel(tasks: Iterable[Callable[[], object]], workers: int) -> None:
    """Runs the tasks, and raises the first failure at once, without waiting for the others."""
    waiting = deque(tasks)
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            task()

    def report() -> None:
        try:
            work()
            endings.put(None)
        except BaseException as error:
            endings.put(error)

    if workers <= 1:
        work()
        return
    for _ in range(workers):
        threading.Thread(target=copy_context().run, args=[report], daemon=True).start()
    try:
        for _ in range(workers):
            if (error := endings.get()) is not None:
                raise error
    finally:
        waiting.clear()
