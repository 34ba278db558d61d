"""A slow writer would get to a late value late, so a second reading of the files looks ahead."""

import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress

import pyarrow as pa

from levada.errors import LevadaError
from levada_engine.running.guess import Guess
from levada_toolkit.threads import in_background

# So many times as slow as the reading. Beside a quicker writer, a scout would take the cores that
# it needs, and get to the end no sooner.
SLOW_WRITER = 5
_TIMED_BATCHES = 4


class Scout:
    def __init__(self, told: Guess, survey: Callable[[], Generator[pa.RecordBatch, None, None]]):
        self._told, self._survey = told, survey
        self._taken = deque[float](maxlen=_TIMED_BATCHES)  # When the last batches were.
        self._is_sent = self.is_recalled = False
        self.found: Guess | None = None  # The whole table's types, if they are not those told.

    def note_batch(self, reading_seconds: float) -> None:
        """As the writer gets one. The seconds are those of all the reading so far."""
        reading = (self._told.seconds + reading_seconds) / max(self._told.batches, 1)
        writing = (time.monotonic() - self._taken[0]) / _TIMED_BATCHES if self._taken else 0
        self._taken.append(time.monotonic())
        if writing > SLOW_WRITER * reading and not self._is_sent:
            self._is_sent = True
            in_background(self._look)

    def _look(self) -> None:
        guess = self._told.anew()
        # The reading that counts will come to the same fault.
        with suppress(LevadaError), closing(self._survey()) as batches:
            for batch in batches:
                if self.is_recalled:
                    return
                guess.add([batch])
            guess.settle(self._survey, is_final=True)
            if not self._told.agrees_with(guess):
                self.found = guess
