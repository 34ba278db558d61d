"""Looks into a downloaded file of JSON, which may be packed, or too large to load."""

import codecs
import mmap
import re
import shutil
from pathlib import Path

import httpx
import msgspec

from levada.errors import LevadaError
from levada_rest import envelope, failures
from levada_rest.paging.locating import records_path
from levada_rest.paging.reply import Reply
from levada_toolkit.file_reader import decompressed, unpacked_name
from levada_toolkit.json import encode

_EDGE_BYTES = 1 << 16
_BETWEEN_LINES = re.compile(rb"\}[\s\0]*\n[\s\0]*\{")  # Also in UTF-16.
_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_FIRST_ITEM = re.compile(rb"\[\s*(.)")


def unpacked(file: Path) -> tuple[Path | None, bool]:
    """A plain copy if it may be an envelope, and whether its start shows JSON Lines."""
    with file.open("rb") as packed, decompressed(packed, file.name) as content:
        head = content.read(_EDGE_BYTES)
        if (is_in_lines := bool(_BETWEEN_LINES.search(head))) or not _OBJECT.match(head):
            return None, is_in_lines
        with (plain := file.with_name(unpacked_name(file.name))).open("wb") as copy:
            copy.write(head)
            shutil.copyfileobj(content, copy)
    return plain, False


def around_records(file: Path) -> bytes:
    """What a large JSON document says before and after its records."""
    with file.open("rb") as content:
        head = content.read(_EDGE_BYTES)
        content.seek(-_EDGE_BYTES, 2)
        tail = content.read()
    if _BETWEEN_LINES.search(head + b"," + tail):
        return b"{}"
    starts = [match.start() for match in re.finditer(rb"\[", head)][:20]
    ends = [match.end() for match in re.finditer(rb"\]", tail)][-20:]
    # The least that can be cut out comes first, so that a small array hides no keys after it.
    for body in (head[:start] + b"[]" + tail[end:] for start in starts[::-1] for end in ends):
        if isinstance(failures.decoded(httpx.Response(200, content=body)), dict):
            return body.removeprefix(codecs.BOM_UTF8).strip()
    return b"{}"


def records_in(file: Path, response: httpx.Response) -> str | None:
    """Their path in a large envelope. All of it is scanned, as a second list may lie anywhere."""
    with file.open("rb") as content:
        whole = mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ)
    if not (start := _OBJECT.match(whole)):
        return None
    try:
        outline = _outline(memoryview(whole)[start.end() - 1 :])
    except (ValueError, RecursionError) as error:
        if _BETWEEN_LINES.search(whole):
            return None
        raise LevadaError(
            f"its result cannot be searched for its records ({error}). Set `records`."
        ) from None
    return records_path(Reply(response, outline))


def _outline(raw: memoryview | msgspec.Raw) -> bytes:
    """With one blank item in place of each long array."""
    view = memoryview(raw)
    if envelope.first_byte(view) == b"{":
        members = envelope.members(view).items()
        return b"{%b}" % b",".join(encode(k).encode() + b":" + _outline(v) for k, v in members)
    if len(view) > _EDGE_BYTES and (first := _FIRST_ITEM.match(view)):
        return {b"{": b"[{}]", b"[": b"[[]]"}.get(bytes(first[1]), b"[0]")
    return bytes(view)
