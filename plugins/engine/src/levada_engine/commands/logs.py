"""Shows the log on standard error, as text or as JSON."""

import io
import json
import logging
import sys
from datetime import UTC, datetime
from typing import TextIO

from levada.secrets import redact
from levada_engine.commands.output import printable
from levada_toolkit.logs import log, place

_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG)
_LEVEL_OF = {"Error": logging.ERROR, "Usage": logging.ERROR, "Warning": logging.WARNING}


class Lines(logging.Handler):
    """For people. Without `-v` only warnings come, and as they are."""

    def emit(self, record: logging.LogRecord) -> None:
        text, step = self.format(record), place.get()[1]
        if log.getEffectiveLevel() <= logging.INFO:
            clock = f"{datetime.fromtimestamp(record.created):%H:%M:%S.%f}"[:-3]
            text = f"{clock} {f'{step}: ' if step else ''}{text}"
        try:
            sys.stderr.write(printable(text) + "\n")
        except (OSError, AttributeError):  # A closed pipe is no reason for a run to fail.
            return


class Objects(logging.Handler):
    """For programs: one JSON object a line."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        run, step = place.get()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "run": run,
            "step": step,
            "message": self.format(record),
            **redact(getattr(record, "facts", {})),
        }
        try:
            self._stream.write(json.dumps(line, default=str) + "\n")
            self._stream.flush()
        except (OSError, AttributeError):
            return


class _AsRecords(io.TextIOBase):
    """Stands for standard error, so that whatever is printed there is an object too."""

    def __init__(self, handler: Objects) -> None:
        self._handler, self._begun = handler, ""

    def write(self, text: str) -> int:
        self._begun += text
        if self._begun.endswith("\n"):
            message, self._begun = redact(self._begun.rstrip()), ""
            level = _LEVEL_OF.get(message.split(":")[0], logging.INFO)
            self._handler.handle(logging.LogRecord(log.name, level, "", 0, message, None, None))
        return len(text)


def is_json() -> bool:
    return isinstance(sys.stderr, _AsRecords)


def set_verbosity(verbosity: int) -> None:
    log.setLevel(_LEVELS[min(verbosity, 2)])


def show_log(as_json: bool) -> None:
    if is_json():
        return
    handler = Objects(sys.stderr) if as_json else Lines()
    logging.getLogger().addHandler(handler)
    if isinstance(handler, Objects):
        logging.captureWarnings(True)
        sys.stderr = _AsRecords(handler)
