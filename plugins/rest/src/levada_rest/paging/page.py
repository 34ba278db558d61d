"""One reply, and the records in it. They stay JSON text until they are cut into columns."""

import codecs
import re
from functools import cached_property

import httpx
import msgspec

from levada.contract import Batch, Json, Reject
from levada.errors import LevadaError
from levada_rest import envelope, replies
from levada_rest.paging import hints
from levada_toolkit import paths
from levada_toolkit.http import Lost
from levada_toolkit.json import Shredder, hide_lone_surrogates, syntax_fault
from levada_toolkit.paths import Steps

_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_LINES_TYPE = re.compile(r"ndjson|jsonl|json-?lines")
_EMPTY = re.compile(rb"\[\s*\]")
_BLANK = re.compile(rb"null|\[\s*\]|\{\s*\}")
_OF_OBJECTS = re.compile(rb"\[\s*\{")
_PLAIN_START = re.compile(r"""\$(\.\w+|\[-?\d+\]|\['[^']*'\]|\["[^"]*"\])*""")
_ALL_OF = re.compile(rf"{_PLAIN_START.pattern}(\.\*|\[\*\])")
_NEVER_RECORDS = ("error", "errors", "warnings", "links", "link", "_links")


class NoRecords(LevadaError):
    """A reply without a place for records, as some APIs give past their last page."""

    def __init__(self, message: str, body: bytes) -> None:
        super().__init__(message)
        self.is_blank = bool(_BLANK.fullmatch(body))


class Reply:
    """A reply's JSON, split at its top level. Raises Lost if it is cut short."""

    def __init__(self, response: httpx.Response, body: bytes | None = None) -> None:
        self.response, self.body = response, _utf8(response) if body is None else body
        self.lines: list[bytes] | None = None
        self._opened: dict[Steps, dict[str, msgspec.Raw]] = {(): {}}
        if response.status_code == 204 or _LINES_TYPE.search(self._media_type):
            self._as_lines()
            return
        try:
            self._split()
        except (ValueError, RecursionError) as error:
            # With no stated length, a broken connection looks like the reply's end.
            if (kind := syntax_fault(error).kind) == "truncated":
                raise Lost("the reply's JSON breaks off before its end") from None
            if kind != "trailing" or not re.match(rb"\{.*\}\s*\n", self.body):
                raise self._not_json(f" ({error})") from None
            self._as_lines()

    def _split(self) -> None:
        try:
            if self.body.startswith(b"{"):
                self._opened[()] = envelope.members(self.body)
            elif self.body.startswith(b"["):
                msgspec.json.decode(self.body, type=msgspec.Raw)
            else:
                raise self._not_json()
        except ValueError:
            # Half a character spoils only its own record, which becomes a reject.
            if (hidden := hide_lone_surrogates(self.body)) == self.body:
                raise
            self.body = hidden
            self._split()

    @property
    def top(self) -> dict[str, msgspec.Raw]:
        return self._opened[()]

    def raw(self, path: str) -> msgspec.Raw | None:
        """`paths.find_raw`, but each object on the way is split only once."""
        steps = paths.steps_of(path)
        if self.lines is not None:
            return None
        if not steps or isinstance(steps[0], int):
            return paths.find_raw(self.body, path)
        found = msgspec.Raw(self.body)
        for depth, step in enumerate(steps):
            here, rest = self._opened[steps[:depth]], steps[depth + 1 :]
            if step not in here:  # A key may hold dots itself, as `@odata.nextLink` does.
                return here.get(".".join(map(str, steps[depth:])))
            found = paths.member(found, here, str(step))
            if not rest or isinstance(rest[0], int):
                break
            if steps[: depth + 1] not in self._opened:
                self._opened[steps[: depth + 1]] = envelope.members(found)
        return paths.walk(found, rest)

    @property
    def _media_type(self) -> str:
        return str(self.response.headers.get("content-type", ""))

    def _as_lines(self) -> None:
        self.lines = [line for line in map(bytes.strip, self.body.split(b"\n")) if line]

    def _not_json(self, why: str = "") -> LevadaError:
        start = replies.excerpt(self.response)
        kind = f" It is {self._media_type}, and starts:" if self._media_type else " It starts:"
        return NoRecords(
            f"the reply is not a JSON object or array{why}.{kind if start else ''} "
            f"{start or 'It is empty.'}",
            self.body,
        )


class Page:
    """What a paginator sees. `path` is the option `records`, or where earlier pages had them."""

    def __init__(self, reply: Reply, path: str | None, shredder: Shredder, origin: str) -> None:
        self.reply, self.response, self.path = reply, reply.response, path
        self._shredder, self._origin = shredder, origin
        self.answered = False  # Whether any path that was asked for is there, if only as null.
        self.missing: list[str] = []
        self._records = self._locate() if reply.lines is None else b""
        self.is_empty = not reply.lines and bool(_EMPTY.fullmatch(self._records or b"[]"))
        self.reports_error = hints.reports_error(reply.top) and not self._is_whole
        if self.is_empty and (self.reports_error or hints.has_error_code(reply.top)):
            raise self._failure()

    def find(self, path: str) -> Json:
        raw = self.reply.raw(path)
        value = None if raw is None else paths.decode(raw)
        if raw is None or (value == [] and paths.steps_of(path) is None):
            self.missing.append(path)
        else:
            self.answered = True
        return value

    @cached_property
    def count(self) -> int:
        return sum(len(item.records) if isinstance(item, Batch) else 1 for item in self.items)

    @cached_property
    def items(self) -> list[Batch | Reject]:
        lines = self.reply.lines
        if lines is not None and self.steps:
            pages = (Reply(httpx.Response(200, content=line)) for line in lines)
            found = (Page(page, self.path, self._shredder, self._origin) for page in pages)
            lines = [bytes(item) for page in found for item in _ITEMS.decode(page._records)]
        try:
            data = self._records if lines is None else b"\n".join(lines)
            batch = self._shredder.batch(data, lines is not None)
            return [Batch(batch, self._origin)]
        except ValueError:
            pieces = _ITEMS.decode(self._records) if lines is None else lines
            return list(self._shredder.records(pieces, self._origin, range(1, len(pieces) + 1)))

    @cached_property
    def fingerprint(self) -> int:
        return hash(self._records or self.reply.body)

    @cached_property
    def outside(self) -> hints.Leaves:
        if self.reply.lines is not None or self._is_whole:
            return {}
        steps, body = self.steps or (), self.reply.body
        # A path such as `$..items[*]` leaves open what is a record, so everything is looked at.
        if self.path and paths.steps_of(self.path) is None and not _ALL_OF.fullmatch(self.path):
            steps = ()
        return hints.leaves_of(envelope.items(body) if body[:1] == b"[" else self.reply.top, steps)

    @property
    def _is_whole(self) -> bool:
        return self.path in ("", "$", ".", "$[*]", "$.*")

    @property
    def steps(self) -> Steps | None:
        """Where the records are; for a path that matches many places, what lies above them all."""
        if self.path is None:
            return None
        start = _PLAIN_START.match(self.path) if paths.steps_of(self.path) is None else None
        return paths.steps_of(start[0] if start else self.path)

    def _locate(self) -> bytes:
        """The records, as a JSON array."""
        self.path = self._guess() if self.path is None else self.path
        if self.path is None:
            return b"[]"
        raw = self.reply.raw(self.path)
        if raw is None or self.reply.raw(envelope.path_text(self.steps or ())) is None:
            if hints.reports_error(self.reply.top, by_message=True):
                raise self._failure(f' There is nothing at "{self.path}" (records).')
            if hints.counts_none(self.reply.top):
                return b"[]"
            found = envelope.contents(self.reply.body)
            raise NoRecords(
                f'there is nothing at "{self.path}" (records). {found}', self.reply.body
            )
        records = bytes(raw)
        if not records.startswith(b"[") and _BLANK.fullmatch(records):
            if hints.reports_error(self.reply.top, by_message=True):
                raise self._failure()
            return b"[]"
        if not records.startswith((b"[", b"{")):
            raise LevadaError(
                f'expected an array or an object at "{self.path}" (records), found a single value. '
                f"The reply starts: {replies.excerpt(self.response)}"
            )
        return records if records.startswith(b"[") else b"[" + records + b"]"

    def _guess(self) -> str | None:
        """None if the only arrays are empty, so that any of them may be the records."""
        if self.reply.body.startswith(b"["):
            return "$"
        arrays = [pair for pair in envelope.branches(self.reply.top) if _may_hold_records(pair[0])]
        filled = [envelope.path_text(steps) for steps, raw in arrays if _OF_OBJECTS.match(raw)]
        if len(filled) == 1:
            return filled[0]
        if not filled and hints.reports_error(self.reply.top):
            raise self._failure()
        if not filled and _is_empty_list(arrays):
            return None
        choice = " or ".join(f"`records: {path}`" for path in filled)
        advice = f"Set {choice}." if filled else "Set `records` to their path."
        raise LevadaError(
            f"it is not clear where the records are. {envelope.contents(self.reply.body)} {advice} "
            "`records: $` takes the whole reply as one record."
        )

    def _failure(self, more: str = "") -> LevadaError:
        text = f"the reply holds an error in place of records: {replies.excerpt(self.response)}"
        return NoRecords(text + more, self.reply.body)


def _may_hold_records(steps: Steps) -> bool:
    return not any(step in _NEVER_RECORDS for step in steps)


def _is_empty_list(values: list[tuple[Steps, msgspec.Raw]]) -> bool:
    """An object with an id and an empty array is more likely one record than a page of none."""
    is_record = any(steps == ("id",) for steps, _ in values)
    return not is_record and any(_EMPTY.fullmatch(raw) for _, raw in values)


def _utf8(response: httpx.Response) -> bytes:
    body, charset = response.content, response.charset_encoding
    try:
        if charset and codecs.lookup(charset).name not in ("utf-8", "ascii"):
            body = body.decode(charset).encode()
    except (LookupError, UnicodeError) as error:
        raise LevadaError(f"the reply is not the {charset} that it claims: {error}.") from None
    return body.removeprefix(codecs.BOM_UTF8).strip()
