"""Moves through a JSON text of any size, a value at a time."""

import json
import re
from collections.abc import Callable, Iterator

import msgspec

from levada.errors import LevadaError
from levada_toolkit import nonfinite
from levada_toolkit.file_reader import MAX_RECORD_BYTES, TextWindow, count_lines
from levada_toolkit.json import advice_at, hide_lone_surrogates, syntax_fault

_VALUE = msgspec.json.Decoder(msgspec.Raw)
_TOKEN = re.compile(rb"[^ \t\r\n]")
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t\r\n]*,[ \t\r\n]*\{")
_GOES_ON = re.compile(rb"\}[ \t\r\n]*,[ \t\r\n]*(\{|\Z)")
_LOOK_BACK = 32 << 10
_KINDS = {b"{": "an object", b"[": "an array", b'"': "a string", b"n": "null"}
_KINDS |= {b"t": "a boolean", b"f": "a boolean"}


def kind_of_value(start: bytes) -> str:
    return _KINDS.get(start[:1], "a number")


class _Malformed(ValueError):
    """Its arguments are the fault and its offset."""


class Scanner:
    """`at` is the place in the window's data. Reading on drops what lies before it."""

    def __init__(self, window: TextWindow, on_nonfinite: Callable[[], None]) -> None:
        self.window, self.at, self._on_nonfinite = window, 0, on_nonfinite
        self._searched = self._hidden = b""  # A window's data, and that without lone surrogates.

    def read_more(self) -> bool:
        if self.window.ended:
            return False
        # A CR stays, so that the LF after it is not counted as a second line end.
        kept = int(self.window.data[self.at - 1 : self.at] == b"\r")
        self.window.drop(self.at - kept)
        self.window.fill()
        self.at = kept
        return True

    def peek(self) -> bytes:
        """Go to the next token, and give its first byte; nothing at the end of the file."""
        while not (token := _TOKEN.search(self.window.data, self.at)):
            self.at = len(self.window.data)
            if not self.read_more():
                return b""
        self.at = token.start()
        return token[0]

    def take(self, tokens: bytes) -> bytes:
        token = self.peek()
        if not token or token not in tokens:
            expected = " or ".join(f"`{chr(byte)}`" for byte in tokens)
            raise self.invalid(f"expected {expected}", self.at)
        self.at += 1
        return token

    def value(self) -> bytes:
        """The whole next value, which has to fit in memory."""
        self.peek()
        while (end := self.end_in_window()) is None:
            if self.window.is_full(self.at):
                raise LevadaError(
                    f"{self._place(self.at)}: this value is longer than the limit of "
                    f"{MAX_RECORD_BYTES >> 20} MB for a record. If it holds the records, set "
                    "`records` to their path, without filters or negative indexes."
                )
            self.read_more()
        value, self.at = self.window.data[self.at : end], end
        if not value.isascii():
            self.window.require_text(value, end - len(value))
        return value

    def skip(self) -> None:
        """Pass the next value, however large."""
        token = self.peek()
        if (end := self.end_in_window()) is not None:
            self.at = end
        elif token == b"{":
            for _ in self.members():
                self.skip()
        elif token == b"[":
            for _ in self.elements():
                self.skip()
        else:
            self.value()

    def elements(self) -> Iterator[None]:
        """Stops before each element of the next array; the caller passes one or more."""
        return self._items(b"[", b"]")

    def members(self) -> Iterator[str]:
        """Stops before each value of the next object, and gives its key."""
        for _ in self._items(b"{", b"}"):
            if self.peek() != b'"':
                raise self.invalid("expected a key in double quotes", self.at)
            key = json.loads(self.value())
            self.take(b":")
            yield key

    def _items(self, opening: bytes, closing: bytes) -> Iterator[None]:
        self.take(opening)
        if self.peek() == closing:
            self.at += 1
            return
        yield
        while self.take(b"," + closing) == b",":
            yield

    def end_in_window(self) -> int | None:
        """Where the value at `at` ends; None if it goes on past the window."""
        try:
            end = self._end_of(self.at)
        except _Malformed as error:
            window, offset = self.window, error.args[1]
            rest = window.data[self.at :]
            if (mended := nonfinite.quoted(rest)) != rest:
                window.data = window.data[: self.at] + mended
                self._on_nonfinite()
                return self.end_in_window()
            if not window.ended and offset + nonfinite.LONGEST > len(window.data):
                return None
            raise self.invalid(*error.args) from None
        if end is None and self.window.ended:
            raise self.invalid("it ends in the middle of a value", len(self.window.data))
        return end

    def _end_of(self, start: int) -> int | None:
        data, reason = self.window.data, None
        searched = data is self._searched
        try:
            _VALUE.decode(memoryview(self._hidden if searched else data)[start:])
            stop = len(data) + 1
        except RecursionError:
            raise _Malformed("it is nested too deeply", start) from None
        except msgspec.DecodeError as error:
            fault = syntax_fault(error)
            suspect = fault.kind == "surrogate" or (fault.kind == "truncated" and self.window.ended)
            if suspect and not searched:
                self._searched, self._hidden = data, hide_lone_surrogates(data)
                return self._end_of(start)
            # The decoder has no way to stop after one value, but says where the next begins.
            if fault.offset is None:
                return None
            reason, stop = None if fault.kind == "trailing" else fault.reason, start + fault.offset
        if stop >= len(data) and not self.window.ended:  # A number may have more digits.
            return None
        if reason:
            raise _Malformed(reason, stop)
        return stop - 1

    def likely_run(self) -> int:
        """Where the array's last whole object in the window seems to end; `at` if unknown.

        Stepping from value to value near the window's end runs into a bracket if the start was
        inside a record, and stays in step once it is between records. A decoder has to confirm it.
        """
        data = self.window.data
        if self.window.ended:
            return self._last_object()
        start, likely = max(self.at, len(data) - _LOOK_BACK), self.at
        for _ in range(4):
            place = start
            while between := _BETWEEN_OBJECTS.search(data, place):
                place, likely = between.end(), between.start() + 1
                try:
                    end = self._end_of(place - 1)
                except _Malformed:
                    likely = self.at
                    continue
                if end is None:
                    break
                place = data.rindex(b"}", 0, end)
                likely = likely if _GOES_ON.match(data, place) else self.at
            if likely > self.at or start == self.at:
                break
            start = max(self.at, len(data) - (len(data) - start) * 4)
        return likely

    def _last_object(self) -> int:
        data = self.window.data
        try:
            _VALUE.decode(b"".join((b"[", memoryview(data)[self.at :])))
            end = len(data)
        except (msgspec.DecodeError, RecursionError) as error:
            fault = syntax_fault(error)
            end = self.at + (fault.offset or 0) - 2 if fault.kind == "trailing" else self.at
        return max(data.rfind(b"}", self.at, end) + 1, self.at)

    def _place(self, offset: int) -> str:
        line = self.window.line + count_lines(self.window.data[:offset])
        return f"{self.window.name}, line {line}"

    def invalid(self, fault: str, offset: int) -> LevadaError:
        data = self.window.data
        near = " ".join(data[max(offset - 30, 0) : offset + 20].decode(errors="replace").split())
        advice = advice_at(data, offset)
        return LevadaError(
            f"{self._place(offset)}: not valid JSON ({fault}), near `{near}`.{advice}"
        )
