"""Retries with jitter, and deadlines, for anything that crosses a network."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from levada.errors import LevadaError

if TYPE_CHECKING:
    from tenacity import RetryCallState

__all__ = ["Deadline", "Transient", "retrying", "untrusted"]


T = TypeVar("T")
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 30.0


class Transient(LevadaError):
    """A failure that another attempt may not meet. Its message ends without a full stop.

    `wait_seconds` is the pause that the other side asked for. A `free` one uses up no retry.
    """

    def __init__(self, message: str, wait_seconds: float = 0, free: bool = False) -> None:
        super().__init__(message)
        self.wait_seconds, self.free = wait_seconds, free


def untrusted(error: Exception, where: str, option: str) -> str | None:
    """What to tell the user if `error` is a refused certificate, which no retry would mend."""
    if "CERTIFICATE_VERIFY_FAILED" not in str(error):
        return None
    return (
        f"the certificate of {where} is not trusted: {error}. "
        f"For a private authority, set `{option}` to its CA file."
    )


class Deadline:
    """One limit for a series of waits, so that a slow drip of bytes cannot outlast it."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def remaining(self) -> float:
        """The seconds left. Raises TimeoutError when there are none."""
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def retrying(
    attempt: Callable[[], T],
    *,
    retries: int,
    max_wait_seconds: float = 300,
    sleep: Callable[[float], None] = time.sleep,
) -> T:
    """The result of `attempt`, which is called again after each Transient, with growing pauses."""
    try:
        return attempt()
    except Transient as error:
        failures = [error]
    import tenacity  # Only a run that meets a failure pays for the import.

    def again() -> T:
        try:
            return attempt()
        except Transient as error:
            failures.append(error)
            raise

    def too_long() -> bool:
        return failures[-1].wait_seconds > max_wait_seconds

    def spent(_: "RetryCallState") -> bool:
        return too_long() or sum(not failure.free for failure in failures) > retries

    longest = min(_LONGEST_BACKOFF_SECONDS, max_wait_seconds)
    backoff = tenacity.wait_exponential(_FIRST_WAIT_SECONDS, longest)
    jitter = tenacity.wait_random(0.75, 1.25)
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Transient),
        stop=spent,
        wait=lambda state: max(failures[-1].wait_seconds, backoff(state) * jitter(state)),
        sleep=sleep,
        reraise=True,
    )
    try:
        for each in attempts:
            with each:
                if each.retry_state.attempt_number == 1:
                    raise failures[0]
                result = again()
    except Transient as last:
        message = f"{last} ({len(failures)} attempt{'s' * (len(failures) > 1)})."
        if too_long():
            message += (
                f" It asks for a pause of {last.wait_seconds:,.0f} s, and max_wait_seconds is "
                f"{max_wait_seconds:g}. Run it again later, or raise that limit."
            )
        raise LevadaError(message) from last
    return result
