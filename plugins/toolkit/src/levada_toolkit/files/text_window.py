"""Reads a text file block by block, as UTF-8 bytes whatever its encoding."""

import codecs
import json
import re
from typing import IO

from levada.errors import JobError, LevadaError, Problem
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import is_utf8

BLOCK_BYTES = 4 << 20
_BYTES_PER_COLUMN, _LARGEST_BLOCK = 32 << 10, 8 << 20
_SMALL_BYTES = 256 << 10  # Less is not worth a call of Arrow's, which hands over to other threads.
MAX_RECORD_BYTES = 64 << 20
"""The size of the largest record that a text file may hold."""
_ENDS_FILLED_LINE = re.compile(rb"[^\r\n]\r?\n\Z")
_PACKED = lazy(
    rb"(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh\d1AY&SY)|(?P<xz>\xfd7zXZ\0)|(?P<zst>\(\xb5/\xfd)"
)
_WITH_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16", "utf-32": "utf-32"}
_OTHER_ENCODINGS = ("utf-8", "cp1252", "cp1250", "cp850", "mac-roman", "gb18030", "shift_jis")

# What an encoding cannot decode becomes a byte that UTF-8 lacks, so one check finds its line.
codecs.register_error("levada.mark", lambda error: ("\udcff", error.end))


def codec_of(encoding: str) -> str:
    """The standard name of a text encoding. Raises JobError, for the option `encoding`."""
    try:
        "a".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        message = f'"{encoding}" is not a known encoding. Try utf-8, cp1252, utf-16 or gb18030.'
        raise JobError(Problem(message, ("encoding",))) from None


def count_lines(data: bytes) -> int:
    """The number of line ends, of any kind."""
    feeds = data.count(b"\n")
    return feeds + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else feeds


class TextWindow:
    """`data` is what was read and not yet dropped; it starts on `line`.

    A BOM overrules `encoding`, and is left out.
    """

    def __init__(self, file: IO[bytes], name: str, encoding: str) -> None:
        self.name, self.block_bytes = name, BLOCK_BYTES
        self.data, self.line, self.ended = b"", 1, False
        self._file, self._ask, self._start = file, _SMALL_BYTES, file.read(4)
        self._marked = _WITH_BOM.get(json.detect_encoding(self._start))
        self.encoding, self._decoder = self._marked or encoding, None
        if codec_of(self.encoding) not in ("utf-8", "utf-8-sig"):
            self._decoder = codecs.getincrementaldecoder(self.encoding)("levada.mark")
        self.fill()
        if packed := _PACKED.match(self.data):
            raise LevadaError(f"{name} is compressed. Set `unpack: {packed.lastgroup}`.")
        self.data = self.data.removeprefix(codecs.BOM_UTF8)
        if b"\0" in self.data[:4]:  # UTF-16 can pass for UTF-8, and would be misread.
            raise LevadaError(
                f"{name} begins with zero bytes, so it is binary, or UTF-16 without a BOM. "
                "For that, set `encoding` to utf-16-le or utf-16-be."
            )

    def size_blocks_for(self, columns: int) -> None:
        """Each column of a batch has a fixed cost, so a wide file is read in larger blocks."""
        self.block_bytes = max(self.block_bytes, min(columns * _BYTES_PER_COLUMN, _LARGEST_BLOCK))

    def is_full(self, start: int = 0) -> bool:
        """Whether a record that begins at `start` and goes on is past the limit."""
        return len(self.data) - start > MAX_RECORD_BYTES

    def fill(self) -> None:
        """Read on. A window that nothing was dropped from doubles, up to the limit of a record."""
        if self.is_full():
            raise LevadaError(
                f"{self.name}, line {self.line}: "
                f"a record is longer than the limit of {MAX_RECORD_BYTES >> 20} MB."
            )
        room = MAX_RECORD_BYTES - len(self.data)
        wanted = max(self.block_bytes, min(len(self.data), room))
        blocks, self._start = [self._start] if self._start else [], b""
        # A small file is known to be whole once a read gives nothing, and is then one batch.
        # Each read allocates what it asks for, so a file has to prove that it is large.
        while wanted and (block := self._file.read(min(wanted, self._ask))):
            self._ask = (
                min(self._ask * 4, MAX_RECORD_BYTES) if len(block) == self._ask else self._ask
            )
            blocks.append(block)
            wanted -= len(block)
        self.ended = wanted > 0
        if not self.ended:  # Ending with a line saves copying the block to cut it there.
            blocks.append(self._file.readline(min(self.block_bytes // 16, room)))
        if self._decoder:
            try:
                text = self._decoder.decode(b"".join(blocks), self.ended)
                blocks = [text.encode(errors="surrogateescape")]
            except UnicodeError:
                raise LevadaError(f"{self.name}: {self.not_text}.") from None
        self.data = b"".join([self.data, *blocks] if self.data else blocks)

    def drop(self, size: int, lines: int | None = None) -> None:
        """Forget the first bytes. `lines` saves counting the line ends in them."""
        self.line += count_lines(self.data[:size]) if lines is None else lines
        self.data = self.data[size:]

    def whole_lines(self) -> bytes:
        """The lines that are surely complete. Empty lines stay back until something follows."""
        if self.ended or _ENDS_FILLED_LINE.search(self.data[-3:]):
            return self.data
        end = len(self.data)
        if self.data.endswith((b"\r", b"\n")):
            end = len(self.data.rstrip(b"\r\n"))
        feed = self.data.rfind(b"\n", 0, end)
        return self.data[: max(feed, self.data.rfind(b"\r", feed + 1, end)) + 1]

    def require_text(self, data: bytes, start: int = 0) -> None:
        """Fail at the first undecodable byte of `data`, which stands at `start` in the window."""
        try:
            if len(data) < _SMALL_BYTES or not is_utf8(data):
                data.decode()
        except UnicodeDecodeError as error:
            line = self.line + count_lines(self.data[: start + error.start])
            raise LevadaError(f"{self.name}, line {line}: {self.not_text}.") from None

    @property
    def not_text(self) -> str:
        found, codec = f"found bytes that are not {self.encoding} text", codec_of(self.encoding)
        if self._marked:
            return f"{found}, though the file's BOM says so; it is damaged, or joins several files"
        if codec in _WITH_BOM.values() and codec != "utf-8":
            return f"found no BOM, which {codec} needs; set `encoding` to {codec}-le or {codec}-be"
        others = [other for other in _OTHER_ENCODINGS if not codec.startswith(other)]
        return f"{found}; set `encoding` to the file's own, such as {', '.join(others)}"
