"""Keeps what a run logs at INFO and above, whatever the program has set the logger to show."""

import logging
from collections import deque
from contextlib import suppress

from levada_engine.journal.history import MAX_LOG_LINES, History
from levada_toolkit.logs import log, place

_MAX_CHARACTERS = 2000
_listening: dict[str | None, deque[tuple[float, str, str | None, str]]] = {}  # By run.


class Transcript:
    def __init__(self, run: str, journal: History) -> None:
        self._run, self._journal = run, journal
        self._lines = _listening[run] = deque(maxlen=MAX_LOG_LINES)

    def save(self) -> None:
        if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
            with suppress(Exception):  # Its log is never a reason for a run to fail.
                self._journal.add_log(self._run, lines)

    def close(self) -> None:
        _listening.pop(self._run, None)
        self.save()


class _Overheard(logging.Logger):
    """A level would not do: the program's handlers would be given the records too."""

    def isEnabledFor(self, level: int) -> bool:
        is_kept = level >= logging.INFO and place.get()[0] in _listening
        return is_kept or super().isEnabledFor(level)

    def handle(self, record: logging.LogRecord) -> None:
        run, step = place.get()
        if record.levelno >= logging.INFO and (lines := _listening.get(run)) is not None:
            with suppress(Exception):  # A wrong format, which a handler reports.
                text = record.getMessage()[:_MAX_CHARACTERS].encode(errors="replace").decode()
                lines.append((record.created, record.levelname.lower(), step, text))
        if super().isEnabledFor(record.levelno):
            super().handle(record)


log.__class__ = _Overheard
