"""The `levada` logger, and the timing of runs, steps, requests and statements."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Literal

from levada.errors import LevadaError
from levada.secrets import redact

__all__ = ["Facts", "Kind", "log", "message_of", "observers", "place", "timed", "working_for"]

Kind = Literal["run", "step", "request", "statement"]
"""What is timed."""
Facts = dict[str, Any]
"""What is known of a timed piece of work. It may grow until the work ends."""
Span = Callable[[Kind, str, Facts], AbstractContextManager[object]]

log = logging.getLogger("levada")
"""INFO is for steps, pages, retries and waits, DEBUG for each request. Log no record's values."""
place = ContextVar[tuple[str | None, str | None]]("place", default=(None, None))
"""The run and the step that this thread works for."""
observers = ContextVar[tuple[Span, ...]]("observers", default=())
"""What sees each timed piece of work. The engine sets it."""
_make_record = logging.getLogRecordFactory()


@contextmanager
def working_for(run: str | None, step: str | None = None) -> Iterator[None]:
    """Sets `place`, also for the threads that the toolkit starts meanwhile."""
    before, is_abandoned = place.get(), False
    place.set((run, step))
    try:
        yield
    except GeneratorExit:
        # The collector may end it amid another variable's `set`, and crash Python 3.11.
        is_abandoned = True
        raise
    finally:
        if not is_abandoned:
            place.set(before)  # Not by its token, as a generator may end in another thread.


def timed(kind: Kind, name: Callable[[], str], /, **facts: Any) -> AbstractContextManager[Facts]:
    """Logs a request or statement with its duration, and shows it to telemetry.

    `name` is called only if either is on. The block may add to the facts, such as a `status`.
    """
    if observers.get() or log.isEnabledFor(logging.DEBUG):
        return _timed(kind, redact(name()), facts)
    return nullcontext(facts)


@contextmanager
def _timed(kind: Kind, name: str, facts: Facts) -> Iterator[Facts]:
    began = time.monotonic()
    with ExitStack() as spans:
        for span in observers.get():
            spans.enter_context(span(kind, name, facts))
        try:
            yield facts
        except Exception as error:
            facts["failure"] = type(error).__name__  # Its message may quote a record.
            raise
        finally:
            if kind in ("request", "statement"):
                seconds = round(time.monotonic() - began, 4)
                ending = facts.get("status") or facts.get("failure") or "done"
                more = {"facts": {"kind": kind, "seconds": seconds, **facts}}
                log.debug("%s: %s in %.3f s", name, ending, seconds, extra=more)


def _masked_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
    """For every logger and handler of the process, as a library may log a header or a URL."""
    record = _make_record(*arguments, **keywords)
    try:
        message = record.getMessage()
    except Exception:  # The handler reports a wrong format.
        return record
    if (masked := redact(message)) != message:
        record.msg, record.args = masked, ()
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        if (masked := redact(trace)) != trace:
            record.exc_info, record.exc_text = None, masked
    return record


def _placed(record: logging.LogRecord) -> bool:
    record.run, record.step = place.get()
    return True


logging.setLogRecordFactory(_masked_record)
log.addFilter(_placed)


def message_of(error: BaseException) -> str:
    """What to tell the user, not yet masked: of an unforeseen error, also its class."""
    return str(error) if isinstance(error, LevadaError) else repr(error)
