"""Overlaps the stages of a pipeline. Arrow and the drivers release the GIL, so threads suffice."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from levada_toolkit.machine import cores
from levada_toolkit.memory import gauge

__all__ = ["ahead", "in_background", "ordered_map", "to_its_end", "usual_workers", "work_seconds"]


T = TypeVar("T")
R = TypeVar("R")
_GRACE_SECONDS, _LINGER_SECONDS = 1.0, 0.05
_Inbox = queue.SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def usual_workers() -> int:
    """The threads for one stage. Each holds a batch, and more would only wait for the GIL."""
    return min(max(cores(), 2), 4)


class _Mapped(threading.local):
    seconds = 0.0


_mapped = _Mapped()


def work_seconds() -> float:
    """A clock of this thread's processor time, and of the time that its `ordered_map`s need."""
    return time.thread_time() + _mapped.seconds


def ahead(
    items: Iterable[T], depth: int = 2, idle_seconds: float | None = None
) -> Generator[T, None, None]:
    """The same items, made up to `depth` ahead in another thread, which also closes them.

    While memory is crowded, only one is made ahead. With `idle_seconds`, None is yielded whenever
    nothing has come for that long.
    """
    made: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)
    abandoned, taken = threading.Event(), threading.Event()

    def produce() -> None:
        try:
            iterator = iter(items)
            try:
                for item in iterator:
                    made.put((True, item))
                    del item
                    taken.clear()
                    while gauge.is_crowded() and depth and made.qsize() and not abandoned.is_set():
                        taken.wait()
                        taken.clear()
                    if abandoned.is_set():
                        return
            finally:
                getattr(iterator, "close", lambda: None)()
            ending = None
        except BaseException as error:
            ending = error
        if not abandoned.is_set():
            made.put((False, ending))

    def take() -> tuple[bool, Any]:
        try:
            result = made.get(timeout=idle_seconds)
        except queue.Empty:
            return True, None
        taken.set()
        return result

    # A daemon, so that a producer stuck in a network wait cannot hold up an interrupt.
    thread = threading.Thread(target=copy_context().run, args=[produce], daemon=True)
    thread.start()
    try:
        with gauge.stage():
            while (result := take())[0]:
                yield result[1]
        if result[1] is not None:
            raise result[1]
    finally:
        abandoned.set()
        taken.set()
        with suppress(queue.Empty):
            while True:
                made.get_nowait()
        thread.join(_GRACE_SECONDS)


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None
) -> Generator[R, None, None]:
    """`map` on several threads, with at most one more result waiting than there are threads.

    Without `workers`, it uses fewer while memory is crowded.
    """
    if isinstance(items, list) and len(items) < 2:
        yield from map(function, items)
        return
    fewest, workers = workers or 1, workers or usual_workers()
    pool, pending = ThreadPoolExecutor(workers), deque[Future[tuple[R, float]]]()

    def timed(item: T) -> tuple[R, float]:
        started = work_seconds()
        return function(item), work_seconds() - started

    def oldest() -> R:
        result, seconds = pending.popleft().result()
        _mapped.seconds += seconds / min(workers, cores())
        return result

    try:
        with gauge.stage():
            for item in items:
                pending.append(pool.submit(copy_context().run, timed, item))
                del item
                while len(pending) > (fewest if gauge.is_crowded() else workers):
                    yield oldest()
            while pending:
                yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def in_background(work: Callable[[], T]) -> Future[T]:
    """Runs `work` in a thread which, unlike an executor's, does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(partial(copy_context().run, run))
    return future


def _serve(inbox: _Inbox) -> None:
    """Lingers for more, as on a busy machine a new thread waits longer than a near API's reply."""
    inbox.get()()
    while True:
        _idle.append(inbox)
        try:
            inbox.get(timeout=_LINGER_SECONDS)()
        except queue.Empty:
            try:
                return _idle.remove(inbox)
            except ValueError:  # It has just been taken.
                inbox.get()()


def to_its_end(work: Callable[[], T], stopping: threading.Event) -> T:
    """Runs `work`. The first Ctrl-C sets `stopping` and waits on; the second gets through."""
    future = in_background(work)
    while not future.done():
        try:
            wait([future], timeout=1)  # On Windows an endless wait ignores Ctrl-C.
        except KeyboardInterrupt:
            if stopping.is_set():
                raise
            stopping.set()
    return future.result()
