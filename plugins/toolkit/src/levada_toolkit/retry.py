"""Retries with exponential backoff and jitter, and deadlines, for all that crosses a network."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from levada.errors import LevadaError
from levada_toolkit.logs import log
from levada_toolkit.patterns import lazy

__all__ = ["Deadline", "Transient", "is_transient_status", "retrying"]


T = TypeVar("T")
_QUOTED_REPLY = lazy(r"(?<=HTTP \d{3})|(?<=records):|[{<\n]")
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 30.0


class Transient(LevadaError):
    """A failure that another attempt may not meet. Its message ends without a full stop.

    `wait_seconds` is the pause that the other side asked for. A `free` one uses up no retry.
    """

    def __init__(self, message: str, wait_seconds: float = 0, free: bool = False) -> None:
        super().__init__(message)
        self.wait_seconds, self.free = wait_seconds, free


def is_transient_status(status: int) -> bool:
    """Whether an HTTP status is worth another attempt."""
    return status in (408, 425, 429) or (status >= 500 and status != 501)


class Deadline:
    """One limit for a series of waits, so that a slow drip of bytes cannot outlast it.

    `remaining()` gives the seconds left, or raises TimeoutError. `renew()` starts it again.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.renew()

    def renew(self) -> None:
        self._end = time.monotonic() + self.seconds

    def remaining(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def retrying(
    attempt: Callable[[], T],
    *,
    retries: int,
    max_wait_seconds: float = 300,
    sleep: Callable[[float], None] = time.sleep,
    also: Callable[[LevadaError], bool] = lambda _: False,
) -> T:
    """The result of `attempt`, which is called again after each Transient, with growing pauses.

    The last Transient becomes a LevadaError that counts the attempts. An error that `also` picks
    is retried too, and the last of those is raised as it is. Give `context.sleep` as `sleep`.
    """
    attempts, backoff = 0, _FIRST_WAIT_SECONDS
    while True:
        attempts += 1
        try:
            return attempt()
        except Transient as error:
            why, asked, retries = str(error), error.wait_seconds, retries - (not error.free)
            if retries < 0 or asked > max_wait_seconds:
                raise _given_up(error, attempts, max_wait_seconds) from error
        except LevadaError as error:
            why, asked, retries = str(error), 0, retries - 1
            if retries < 0 or not also(error):
                raise
        backoff = min(backoff, _LONGEST_BACKOFF_SECONDS, max_wait_seconds)
        pause = max(asked, backoff * random.uniform(0.75, 1.25))
        cause = _QUOTED_REPLY.split(why)[0]  # A reply may repeat a record.
        log.info("Attempt %d failed: %s. Retrying in %.2f s.", attempts, cause.rstrip("."), pause)
        sleep(pause)
        backoff *= 2


def _given_up(last: Transient, attempts: int, max_wait_seconds: float) -> LevadaError:
    message = f"{last} ({attempts} attempt{'s' * (attempts > 1)})."
    if last.wait_seconds > max_wait_seconds:
        message += (
            f" It asks for a pause of {last.wait_seconds:,.0f} s, and max_wait_seconds is "
            f"{max_wait_seconds:g}. Run it again later, or raise that limit."
        )
    return LevadaError(message)
