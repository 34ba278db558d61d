"""One run of a tap for several streams. Those that are not being read wait on disk."""

import os
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import msgspec

from levada.contract import Context, Item
from levada_singer.catalog import Catalog, as_names, keys_of, name_of
from levada_singer.columns import Shape
from levada_singer.process import Call, Tap, calling
from levada_toolkit import nonfinite, paths
from levada_toolkit.json import hide_lone_surrogates
from levada_toolkit.streams import scratch_file

_NULL = msgspec.Raw(b"null")


class Message(msgspec.Struct, gc=False):
    type: str
    stream: str | None = None
    record: msgspec.Raw = _NULL
    schema: msgspec.Raw = _NULL
    value: msgspec.Raw = _NULL
    version: Any = None
    key_properties: Any = None
    bookmark_properties: Any = None


_MESSAGES = msgspec.json.Decoder(Message)


class _Piece(NamedTuple):
    """Some records of a stream: their lines, or where those wait."""

    shape: Shape
    first: int
    lines: bytes | tuple[int, int]


class Sync:
    def __init__(
        self,
        context: Context,
        tap: Tap,
        catalog: Catalog,
        streams: Sequence[str],
        files: Mapping[str, str],
        keys: Sequence[str],
    ) -> None:
        self._context, self._catalog, self._keys = context, catalog, keys
        self._stack, self._lock = ExitStack(), threading.Lock()
        self._waiting = {stream: deque[_Piece]() for stream in streams}
        self._shapes: dict[str, Shape] = {}
        self._schemas: dict[str, bytes] = {}
        self._counts = Counter[str]()
        self._names: dict[str | None, str | None] = {}
        self.streams, self.unread = streams, set(streams)
        self.state: str | None = None  # The last one that the tap has printed.
        self.past_state: set[str] = set()  # The streams with records after it.
        self.heard: set[str] = set()  # Those of which it has printed anything.
        self.resent: set[str] = set()  # Those whose messages show that records can come again.
        self.versions: dict[str, str] = {}  # The last that each stream has activated.
        self._reading = ""
        self._file = self._stack.enter_context(scratch_file(context))
        self._steps = self._stack.enter_context(closing(self._run(tap, files)))

    def close(self) -> None:
        with self._lock:
            self._stack.close()

    def read(self, stream: str) -> Iterator[Item]:
        """Ends only once the tap has succeeded."""
        self.unread.remove(stream)
        self._reading, declared = stream, None
        while piece := self._next(stream):
            if piece.shape is not declared:
                yield (declared := piece.shape).declaration()
            if isinstance(piece.lines, bytes) and piece.lines:
                origin = f"{self._catalog.tables[stream]}, record"
                yield from piece.shape.batches(piece.lines, origin, piece.first)
        if declared is None:
            yield self._shape(stream).declaration()

    def _next(self, stream: str) -> _Piece | None:
        waiting = self._waiting[stream]
        while True:
            with self._lock:
                if waiting:
                    if isinstance((piece := waiting.popleft()).lines, bytes):
                        return piece
                    self._file.seek(piece.lines[0])
                    return piece._replace(lines=self._file.read(piece.lines[1]))
                if not next(self._steps, False):
                    return None

    def _run(self, tap: Tap, files: Mapping[str, str]) -> Generator[bool, None, None]:
        with calling(self._context, tap, files) as call:
            for block in call.blocks():
                self._sort(call, _messages(call, block))
                yield True
            if not (self._shapes or "state" in files):
                older = (
                    "catalog" in files and "; if it is an older tap, set `catalog_flag: properties`"
                )
                raise call.failure(f"printed no schema and no record of its streams{older or ''}")

    def _sort(self, call: Call, messages: list[Message]) -> None:
        records = defaultdict[str | None, list[msgspec.Raw]](list)
        stated = dict[str | None, int]()  # How many of those came before the last STATE.

        def put_away() -> None:
            for name, own in records.items():
                if stream := self._stream(call, name):
                    self.heard.add(stream)
                    self._add(stream, b"\n".join(own), len(own))
                    self.past_state.update([stream] * (len(own) > stated.get(name, 0)))
            records.clear()
            stated.clear()

        for message in messages:
            if message.type == "RECORD" or (kind := message.type.upper()) == "RECORD":
                records[message.stream].append(message.record)
            elif kind == "STATE" and message.value != _NULL:
                self.state = bytes(message.value).decode()
                self.past_state.clear()
                stated.update((name, len(own)) for name, own in records.items())
            elif kind == "BATCH":
                raise call.failure("printed a BATCH message. Take `batch_config` out of its config")
            elif kind in ("SCHEMA", "ACTIVATE_VERSION"):
                if not (stream := self._stream(call, message.stream, or_none=True)):
                    continue
                self.heard.add(stream)
                if message.key_properties or message.bookmark_properties or kind != "SCHEMA":
                    self.resent.add(stream)
                if kind != "SCHEMA" and message.version is not None:
                    self.versions[stream] = str(message.version)
                if kind == "SCHEMA" and self._schemas.get(stream) != bytes(message.schema):
                    put_away()
                    self._declare(stream, message)
        put_away()

    def _declare(self, stream: str, message: Message) -> None:
        keys = as_names(message.key_properties) or keys_of(self._catalog.entries[stream])
        self._schemas[stream] = bytes(message.schema)
        self._shapes[stream] = Shape(paths.decode(message.schema), self._keys or keys)
        self._add(stream, b"", 0)

    def _shape(self, stream: str) -> Shape:
        if stream not in self._shapes:
            entry = self._catalog.entries[stream]
            self._shapes[stream] = Shape(entry.get("schema"), self._keys or keys_of(entry))
        return self._shapes[stream]

    def _add(self, stream: str, lines: bytes, count: int) -> None:
        piece = _Piece(self._shape(stream), self._counts[stream] + 1, lines)
        self._counts[stream] += count
        if stream != self._reading:
            piece = piece._replace(lines=(self._file.seek(0, os.SEEK_END), len(lines)))
            self._file.write(lines)
        self._waiting[stream].append(piece)

    def _stream(self, call: Call, name: str | None, or_none: bool = False) -> str | None:
        """The selected stream that a message means; None for one that is not selected."""
        if name not in self._names:
            entries = self._catalog.entries
            named = [s for s, e in entries.items() if name in (name_of(e), e.get("stream_alias"))]
            found = [name] if name in entries else [s for s in named if s in self._waiting]
            if found[1:]:
                raise call.failure(f'calls {" and ".join(found)} "{name}". Give each its own step')
            if not (found or named) and self._catalog.is_whole:
                if or_none:
                    return None
                raise call.failure(f'printed records of "{name}", which its catalog does not list')
            self._names[name] = found[0] if found and found[0] in self._waiting else None
        return self._names[name]


def _messages(call: Call, block: bytes) -> list[Message]:
    try:
        return _MESSAGES.decode_lines(block)
    except (ValueError, RecursionError):
        block = hide_lone_surrogates(nonfinite.quoted(block))
    found = []
    for line in filter(bytes.strip, block.split(b"\n")):
        try:
            found.append(_MESSAGES.decode(line))
        except (ValueError, RecursionError):
            if not block.endswith(b"\n"):
                raise call.failure("stopped in the middle of a line") from None
            # Half a record would show its values, which are not for a log.
            start = call.shown(line.partition(b'"record"')[0]).strip()[:100]
            raise call.failure(f'printed a line that is no Singer message, "{start}"') from None
    return found
