"""The records in one reply. They stay JSON text until they are cut into columns."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import httpx
import msgspec
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from levada.contract import Batch, Json, Reject
from levada.errors import LevadaError
from levada_rest import envelope, failures, fields, replies
from levada_rest.paging import hints, locating
from levada_rest.paging.decoding import Decoding
from levada_rest.paging.reply import BLANK, NoRecords, Reply
from levada_toolkit import paths
from levada_toolkit.json import column_names, encode, named_rows
from levada_toolkit.paths import Steps

Asked = Mapping[str, Mapping[str, Json]]
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_PAGE_TOKEN = re.compile(rb'page(Token|_token)(=[^&]|":"[^"])')
_ERROR_BYTES = 1 << 11
_PLAIN_START = re.compile(r"""\$(\.\w+|\[-?\d+\]|\['[^']*'\]|\["[^"]*"\])*""")
_ALL_OF = re.compile(rf"{_PLAIN_START.pattern}(\.\*|\[\*\])(\.\w+)*")


class Layout(NamedTuple):
    """Where earlier pages had their records, and what they called the columns of arrays."""

    path: str | None = None
    names: list[str] | None = None


class Failed(NoRecords):
    """A reply that says so, whatever its status. `page` holds any records beside that."""

    def __init__(self, reply: Reply, more: str = "", page: "Page | None" = None) -> None:
        where = "beside its" if page else "in place of"
        text = f"the reply holds an error {where} records: {replies.excerpt(reply.response)}"
        super().__init__(text + more, reply.body)
        self.page, self.response = page, reply.response
        # Neither a refused login nor a query that cannot be parsed gets better.
        told = _telling(reply.top)
        is_invalid = b'"locations"' in reply.body and b'"path"' not in reply.body
        self.may_pass = not (is_invalid or failures.is_about_credentials(told))


class Page:
    """The contract's Page. Raises Failed and NoRecords."""

    def __init__(
        self, reply: Reply, decoding: Decoding, layout: Layout, asked: Asked, origin: str = ""
    ) -> None:
        self.reply, self.response, self.asked, self.origin = reply, reply.response, asked, origin
        self._decoding, (self.path, self._names) = decoding, layout
        self.found: dict[str, Json] = {}  # What each path that was asked for holds.
        self.missing: list[str] = []
        self._last: list[msgspec.Raw] = []  # The text of its last record, once they are counted.
        is_json = reply.lines is None and not reply.format
        self._records = self._locate() if is_json else b""
        if reply.format:
            self.is_empty = not self.count
        else:
            self.is_empty = not reply.lines and bool(
                locating.EMPTY.fullmatch(self._records or b"[]")
            )
        if self._has_failed(by_code=self.is_empty) or self._ends_in_error():
            raise Failed(reply, page=None if self.is_empty else self)

    @property
    def layout(self) -> Layout:
        return Layout(self.path, self._names)

    def find(self, path: str) -> Json:
        raw = self.reply.raw(path)
        if self.reply.format and path.startswith("[-1]") and self.batches:
            raw = paths.find_raw(encode(self.batches[-1][-1:].to_pylist()).encode(), path)
        value = self.values.get(path) if raw is None else paths.decode(raw)
        if (raw is None and value is None) or (value == [] and paths.steps_of(path) is None):
            self.missing.append(path)
        else:
            self.found[path] = value
        return value

    @property
    def array(self) -> bytes:
        """The records' JSON text; empty for lines and other formats."""
        return self._records

    @property
    def records_origin(self) -> str:
        return f"{self.origin}, record"

    def _count(self) -> int:
        if self._records and "items" not in vars(self):  # Each is a record or a reject.
            texts = _ITEMS.decode(self._records)
            self._last = texts[-1:]
            return len(texts)
        return sum(map(count_of, self.items))

    count = cached_property(_count)

    @cached_property
    def items(self) -> list[Batch | Reject]:
        if self.reply.format:
            return self._decoding.by_reader(self.reply, self.origin or "the reply")
        lines, shredder, origin = self.reply.lines, self._decoding.shredder, self.records_origin
        if lines is not None and self.steps:
            inner = (Reply(httpx.Response(200), line) for line in lines)
            found = (Page(reply, self._decoding, self.layout, {}) for reply in inner)
            lines = [bytes(item) for page in found for item in _ITEMS.decode(page._records)]
        try:
            data = self._records if lines is None else b"\n".join(lines)
            return [Batch(shredder.batch(data, lines is not None), origin)]
        except ValueError:
            pieces = _ITEMS.decode(self._records) if lines is None else lines
            return list(shredder.records(pieces, origin, range(1, len(pieces) + 1)))

    @cached_property
    def batches(self) -> list[pa.RecordBatch]:
        found = (item.records for item in self.items if isinstance(item, Batch))
        return [batch for batch in found if isinstance(batch, pa.RecordBatch) and batch.num_rows]

    @cached_property
    def fingerprint(self) -> int:
        return xxh3_64_intdigest(self._records or self.response.content)

    def digests(self, only_last: bool = False) -> list[str]:
        """Of its JSON records, for another process to know them by."""
        texts = (
            (only_last and self._last) or self.reply.lines or _ITEMS.decode(self._records or b"[]")
        )
        return [xxh3_64_hexdigest(bytes(text)) for text in texts[-only_last:]]

    @cached_property
    def ids(self) -> list[Json] | None:
        """What identifies each record: the step's `keys`, or a field such as `id`."""
        names = self.batches[0].schema.names if self.batches else []
        chosen = self._decoding.keys or hints.id_fields(names)[:1]
        if not chosen or not all(set(chosen) <= set(batch.schema.names) for batch in self.batches):
            return None
        columns = [self._column(name) for name in chosen]
        return _if_unique(columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)))

    @cached_property
    def keys(self) -> list[Json]:
        """Values that tell its records apart. Unless they are `ids`, other pages may share them."""
        names = self.batches[0].schema.names if self.batches else []
        unique = (_if_unique(self._column(name)) for name in names[:3])
        return self.ids or next(filter(None, unique), None) or list(self.rows)

    @cached_property
    def key_set(self) -> frozenset[Json]:
        return frozenset(self.keys)

    @cached_property
    def rows(self) -> list[int]:
        """A digest of each record."""
        return [hash(text) for batch in self.batches for text in fields.record_texts(batch)]

    def without(self, places: Collection[int]) -> list[Batch | Reject]:
        """Its items, less the records at these places among `keys`."""
        items, start = list[Batch | Reject](), 0
        for item in self.items if places else ():
            if isinstance(item, Batch) and isinstance(records := item.records, pa.RecordBatch):
                kept = [row for row in range(len(records)) if start + row not in places]
                first = item.numbers
                every = range(first, first + len(records)) if isinstance(first, int) else first
                start += len(records)
                if kept:
                    items.append(Batch(records.take(kept), item.origin, [every[r] for r in kept]))
            else:
                items.append(item)
        return items if places else self.items

    @cached_property
    def outside(self) -> hints.Leaves:
        if self.reply.format:  # The fields of a page's only record also stand there once.
            own = {name for batch in self.batches for name in batch.schema.names}
            return {s: v for s, v in hints.leaves_of(self.reply.top, ()).items() if s[0] not in own}
        if self.reply.lines is not None or self._is_whole:
            return {}
        steps, body = self.steps or (), self.reply.body
        # A path such as `$..items[*]` leaves open what is a record, so everything is looked at.
        if self.path and paths.steps_of(self.path) is None and not _ALL_OF.fullmatch(self.path):
            steps = ()
        return hints.leaves_of(envelope.items(body) if body[:1] == b"[" else self.reply.top, steps)

    def _values(self) -> Mapping[str, Json]:
        return {envelope.path_text(steps): value for steps, value in self.outside.items()}

    values = cached_property(_values)

    def number_at(self, place: str) -> int | None:
        """At a path, or in a header."""
        if (raw := self.reply.raw(place)) is None:
            return hints.header_number(self.response, place)
        return envelope.whole_number(paths.decode(raw))

    @property
    def steps(self) -> Steps | None:
        """Where the records are; for a path that matches many places, what lies above them all."""
        if self.path is None or self.reply.format:
            return None
        start = _PLAIN_START.match(self.path) if paths.steps_of(self.path) is None else None
        return paths.steps_of(start[0] if start else self.path)

    @property
    def _is_whole(self) -> bool:
        return self.path in ("", "$", ".", "$[*]", "$.*")

    def _column(self, name: str) -> list[Json]:
        columns = (
            b[name].to_pylist() if name in b.schema.names else [None] * len(b) for b in self.batches
        )
        return [value for column in columns for value in column]

    def _has_failed(self, by_code: bool = False, by_message: bool = False) -> bool:
        top = self.reply.top
        if self.reply.is_vouched or (self._is_whole and not all(map(failures.is_telling, top))):
            return False
        told = _telling(top, (self.steps or ("",))[0])
        for key in filter(failures.is_about_the_reply, top) if by_code else ():
            told = _telling(envelope.members(top[key])) | told
        if not told:
            return False
        # A status may be that of a record, or the filter that was asked for.
        sent = [value for asked in self.asked.values() for value in asked.values()]
        if "id" in top or told.get("status") in sent:
            told.pop("status", None)
        if not by_code and type(told.get("errors")) is int:  # Beside records, a statistic.
            del told["errors"]
        has_code = by_code and failures.has_error_code(told)
        return has_code or bool(failures.failure_in(told, by_message)) or self._lost_shards

    def _ends_in_error(self) -> bool:
        """A stream tells of a late failure in its last line, and a bare array in its only item."""
        lines, body = self.reply.lines, self.reply.body
        if self.reply.format:
            return (
                self.is_empty and not self.reply.is_vouched and failures.is_complaint(self.response)
            )
        if lines is None and body.startswith(b"[") and len(body) < _ERROR_BYTES:
            items = _ITEMS.decode(body)
            lines = list(map(bytes, items)) if len(items) == 1 else None
        if not lines or self.reply.is_vouched or not _is_error(lines[-1]):
            return False
        return len(lines) == 1 or not _bare_report(lines[0])  # Or it is a log of such.

    @property
    def _lost_shards(self) -> bool:
        return "_shards" in self.reply.top and bool(self.number_at("_shards.failed"))

    @property
    def _omits_its_list(self) -> bool:
        """Google's APIs leave an empty one out, on any page."""
        names = set(map(envelope.plain, self.reply.top)) - {"kind", "etag"}
        if names or not self.reply.body.startswith(b"{"):
            return names == {"nextpagetoken"}
        with suppress(RuntimeError):  # A line of a reply has no request.
            asked = self.response.request.url.query + self.response.request.content
            return self._decoding.has_page_tokens or bool(_PAGE_TOKEN.search(asked))
        return False

    def _locate(self) -> bytes:
        """The records, as a JSON array."""
        if self.path is None:
            try:
                self.path = locating.records_path(self.reply)
            except LevadaError:
                if self._has_failed(by_code=True):
                    raise Failed(self.reply) from None
                if not self._omits_its_list:
                    raise
        if self.path is None:
            return b"[]"
        raw = self.reply.raw(self.path)
        is_search = paths.steps_of(self.path) is None  # It gives an array even so.
        if raw is None or (
            is_search and self.reply.raw(envelope.path_text(self.steps or ())) is None
        ):
            if self._has_failed(by_message=True):
                raise Failed(self.reply, f' There is nothing at "{self.path}" (records).')
            if self.reply.is_vouched or hints.counts_none(self.reply.top) or self._omits_its_list:
                return b"[]"
            found = envelope.contents(self.reply.body)
            raise NoRecords(
                f'there is nothing at "{self.path}" (records). {found}', self.reply.body
            )
        records = bytes(raw)
        if not records.startswith(b"[") and BLANK.fullmatch(records):
            if self._has_failed(by_message=True):
                raise Failed(self.reply)
            return b"[]"
        if not records.startswith((b"[", b"{")):
            raise LevadaError(
                f'expected an array or an object at "{self.path}" (records), found a single value. '
                f"The reply starts: {replies.excerpt(self.response)}"
            )
        if locating.OF_ARRAYS.match(records):
            return self._named(records)
        return records if records.startswith(b"[") else b"[" + records + b"]"

    def _named(self, records: bytes) -> bytes:
        """Rows that are arrays, as objects."""
        decoding, rows = self._decoding, _ITEMS.decode(records)
        if decoding.header and self._names in (None, first := column_names(paths.decode(rows[0]))):
            self._names, rows = first, rows[1:]
        elif decoding.columns_path:
            self._names = column_names(self.find(decoding.columns_path)) or self._names
        elif not decoding.header:
            self._names = (
                locating.names_beside(self.reply, self.steps or (), records) or self._names
            )
        if not (names := decoding.field_names or self._names):
            raise LevadaError(
                f'the rows at "{self.path}" are arrays, and no names were found for their '
                "columns. Set `columns_path`, `field_names`, or `header: true` if the first row "
                f"has them. {envelope.contents(self.reply.body)}"
            )
        return b"[" + b",".join(named_rows(rows, names)) + b"]"


def count_of(item: Batch | Reject | Page) -> int:
    if isinstance(item, Page):
        return item.count
    return len(item.records) if isinstance(item, Batch) else 1


def _telling(members: Mapping[str, msgspec.Raw], but: object = None) -> dict[str, Json]:
    """The members of a reply that may tell of a failure."""
    found = ((key, raw) for key, raw in members.items() if failures.is_telling(key))
    return {key: paths.decode(raw) for key, raw in found if key != but}


def _bare_report(text: bytes) -> dict[str, Json]:
    """An object that holds only the likes of a status, a message and an error."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        if isinstance(told := paths.decode(text), dict) and all(map(failures.is_telling, told)):
            return told
    return {}


def _is_error(text: bytes) -> bool:
    error = (told := _bare_report(text)).get("error") or told.get("errors")
    return isinstance(error, str | dict | list) and failures.is_amiss(error)


def _if_unique(values: list[Json]) -> list[Json] | None:
    try:
        distinct = set(values)
    except TypeError:  # A file format's lists.
        return None
    return values if len(distinct) == len(values) and None not in distinct else None
