"""Turns Ctrl-C into a request to stop, for work that must not be cut off at any line."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, the thread does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


def to_its_end(work: Callable[[], T], stopping: threading.Event) -> T:
    """The first Ctrl-C sets `stopping` and waits on for `work`; the second gets through."""
    future = in_background(work)
    while not future.done():
        try:
            wait([future], timeout=1)  # On Windows an endless wait ignores Ctrl-C.
        except KeyboardInterrupt:
            if stopping.is_set():
                raise
            stopping.set()
    return future.result()
