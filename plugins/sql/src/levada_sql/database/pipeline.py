"""Statements that wait, to share a round trip with those that follow."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from levada.errors import LevadaError
from levada_sql.database.model import Answer, DatabaseError, Statement

MOST_CHARACTERS = 1 << 20  # Of one message. Any MySQL server takes as much.
Done = Callable[[list[Answer]], object]
Recover = Callable[[DatabaseError], object]


class Deferred(NamedTuple):
    statements: Sequence[Statement]
    done: Done | None = None
    recover: Recover | None = None

    def starts(self, parts: Statement) -> bool:
        return len(self.statements) == 1 and self.statements[0][: len(parts)] == parts

    @property
    def size(self) -> int:
        parts = (part for statement in self.statements for part in statement)
        return sum(len(part if isinstance(part, str) else str(part.value)) for part in parts)


class Pipeline:
    """They run in order. When one fails and recovers, those after it are sent again."""

    def __init__(self, exchange: Callable[[Sequence[Statement]], Iterator[Answer]]) -> None:
        self._exchange = exchange
        self._waiting, self._size = deque[Deferred](), 0
        self._sent, self._answers = deque[Deferred](), iter(list[Answer]())
        self._failure: Exception | None = None

    def __bool__(self) -> bool:
        return bool(self._waiting or self._sent or self._failure)

    def only_waits(self, *start: str) -> bool:
        """Whether all that is left to do are single statements that start with these parts."""
        is_alike = all(each.starts(start) for each in self._waiting)
        return is_alike and not (self._sent or self._failure)

    def add(self, deferred: Deferred) -> None:
        if self._size + deferred.size > MOST_CHARACTERS:
            self.send()
        self._waiting.append(deferred)
        self._size += deferred.size

    def withdraw(self, *start: str) -> bool:
        """Takes back the last statement that waits, if it starts with these parts."""
        return bool(self._waiting and self._waiting[-1].starts(start) and self._waiting.pop())

    def send(self, statements: Sequence[Statement] = ()) -> None:
        """Returns before the answers, so that the server works while the next rows are made."""
        self._receive()
        self._send_some(statements)
        while self._waiting:
            self._receive()
            self._send_some(statements)
        self._size = 0

    def _send_some(self, last: Sequence[Statement]) -> None:
        room = MOST_CHARACTERS
        while self._waiting and ((room := room - self._waiting[0].size) >= 0 or not self._sent):
            self._sent.append(self._waiting.popleft())
        some = [statement for deferred in self._sent for statement in deferred.statements]
        some += () if self._waiting else last
        try:
            self._answers = self._exchange(some) if some else iter(())
        except LevadaError as error:
            self._answers = _raising(error)

    def run(self, statements: Sequence[Statement]) -> list[Answer]:
        while True:
            self.send(statements)
            if self._receive():
                return list(self._answers)

    def _receive(self) -> bool:
        """False if the server has stopped at a statement, so that others wait again."""
        if self._failure:  # Whoever has passed over it must not go on to commit.
            raise self._failure
        try:
            while self._sent:
                deferred = self._sent.popleft()
                try:
                    answers = [next(self._answers) for _ in deferred.statements]
                except DatabaseError as error:
                    self._recover(deferred, error)
                    return False
                if deferred.done:
                    deferred.done(answers)
        except DatabaseError as error:  # Of that kind, it would be taken for the caller's own.
            self._failure = LevadaError(str(error))
            raise self._failure from error
        except Exception as error:
            self._failure = error
            raise
        return True

    def _recover(self, deferred: Deferred, error: DatabaseError) -> None:
        if not deferred.recover:
            raise error
        rest = [*self._sent, *self._waiting]
        self._sent, self._waiting, self._size = deque(), deque(), 0
        deferred.recover(error)
        self._receive()
        self._waiting += rest

    def discard(self) -> None:
        """Before a rollback."""
        answers, self._answers = self._answers, iter(())
        self._sent, self._waiting, self._size, self._failure = deque(), deque(), 0, None
        with suppress(LevadaError):
            list(answers)


def _raising(error: LevadaError) -> Iterator[Answer]:
    yield from ()
    raise error
