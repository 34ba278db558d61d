"""Two things that happen to nightly jobs: a process dies, and two runs meet."""

import os
import select
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from levada_devkit.conformance.suite import require

CAN_FORK = hasattr(os, "fork")
DEADLINE_SECONDS = 60
_BLOCKED_SECONDS = 0.4  # A run that takes longer is taken to wait for the other one's lock.


def die() -> NoReturn:
    """Only for the work of `killed`. Nothing is cleaned up, closed or flushed."""
    os.kill(os.getpid(), signal.SIGKILL)
    os._exit(1)


def killed(work: Callable[[], object]) -> bool:
    """Does the work in a copy of this process, and tells whether it came to call `die`."""
    alive, held = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The copy needs none of our threads.
        child = os.fork()
    if not child:
        try:
            work()
        finally:
            os._exit(0)
    os.close(held)
    if not (has_ended := select.select([alive], [], [], DEADLINE_SECONDS)[0]):
        os.kill(child, signal.SIGKILL)
    os.close(alive)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    require(has_ended, "the run hangs in a forked process. If its library does, waive this promise")
    require(code in (0, -signal.SIGKILL), f"the forked process crashed with the code {code}")
    return bool(code)


@contextmanager
def rival(work: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """The function that is given starts the work, once, and lets it go as far as it can."""
    failures: list[BaseException] = []

    def guarded() -> None:
        try:
            work()
        except BaseException as failure:
            failures.append(failure)

    thread = threading.Thread(target=guarded, daemon=True)

    def overtake() -> None:
        if thread.ident is None:
            thread.start()
            thread.join(_BLOCKED_SECONDS)

    yield overtake
    if thread.ident is not None:
        thread.join(DEADLINE_SECONDS)
    require(not thread.is_alive(), "the second of two runs at once never ended")
    if failures:
        raise failures[0]
