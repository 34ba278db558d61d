"""How a step's replies become records: as JSON, or through an installed file reader."""

import codecs
import io
import mimetypes
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import httpx
from attrs import Factory, frozen

from levada.contract import Batch, Context, Item, Reject
from levada.errors import JobError
from levada.registry import registry
from levada_rest import envelope
from levada_rest.paging.reply import NoRecords, Reply, json_text
from levada_toolkit import installed
from levada_toolkit.forms import unexpanded
from levada_toolkit.json import Shredder, encode, python_batch
from levada_toolkit.options import build, options_of

if TYPE_CHECKING:
    from levada_toolkit.file_reader import FileReader

JSON_FORMATS = ("json", "jsonl")
_UNTYPED = ("", "text/plain", "application/octet-stream")
_JSON_START = re.compile(rb'\s*(\{|\[\s*[][{"])')  # A CSV header may be `[Date],[Amount]`.


@frozen
class Decoding:
    context: Context
    records: str | None = None
    format: str | None = None
    encoding: str | None = None
    columns_path: str | None = None
    field_names: Sequence[str] = ()
    header: bool | None = None
    keys: Sequence[str] = ()
    has_page_tokens: bool = False  # Whether the job pages as Google's APIs do.
    shredder: Shredder = Factory(Shredder)

    def reply(self, response: httpx.Response) -> Reply:
        name = self.format or _format_of(response)
        if name in JSON_FORMATS or response.status_code == 204:
            return Reply(response, json_text(response, self.encoding), name == "jsonl")
        reply = Reply(response, encode(envelope.lone_elements(response.content)).encode())
        reply.format = name
        return reply

    def by_reader(self, reply: Reply, name: str) -> list[Batch | Reject]:
        from levada_toolkit.file_reader import EmptyFile

        response, items = reply.response, list[Batch | Reject]()
        charset = true_charset(response.charset_encoding, [response.content])
        reader = self.file_reader(reply.format or "", name, charset)
        if response.content.strip():
            with suppress(EmptyFile):
                file = io.BytesIO(response.content)
                items += as_items(reader.decode(self.context, file, name), name)
        return items

    def file_reader(self, format: str, path: str, charset: str | None) -> "FileReader":
        reader = registry().load("reader", format)
        options = {
            "path": path,
            "columns_path": self.columns_path,
            "records": self.records,
            "encoding": self.encoding or charset,
            "header": self.header,
            "field_names": list(self.field_names) or None,
        }
        given = {k: v for k, v in options.items() if v is not None and k in options_of(reader)}
        return build(reader, given)  # type: ignore[no-any-return]


def as_items(decoded: Iterable[Item], name: str) -> Iterator[Batch | Reject]:
    """A file reader's records, each batch in Arrow and with its position."""
    counted = 0
    for item in decoded:
        item = item if isinstance(item, tuple) else Batch(item, f"{name}, record", counted + 1)
        if isinstance(item, Batch):
            records, counted = item.records, counted + len(item.records)
            batch = python_batch(records) if isinstance(records, list) else unexpanded(records)
            yield item._replace(records=batch)
        elif isinstance(item, Reject):
            yield item


def check_format(name: str) -> None:
    if name not in JSON_FORMATS:
        from levada_toolkit.file_reader import FileReader

        if not issubclass(registry().load("reader", name), FileReader):
            raise JobError(f'"{name}" does not read a format of files.')


def true_charset(label: str | None, chunks: Iterable[bytes]) -> str | None:
    """Servers label any text as Latin-1 by default, which is hardly ever valid UTF-8."""
    if not label or label.startswith("utf"):
        return label
    decoder, is_ascii = codecs.getincrementaldecoder("utf-8")(), True
    try:
        for chunk in chunks:
            is_ascii &= decoder.decode(chunk).isascii()
        decoder.decode(b"", final=True)
    except UnicodeError:
        return label
    return label if is_ascii else "utf-8"


def media_type_of(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "").partition(";")[0].strip().lower())


def _format_of(response: httpx.Response) -> str:
    media_type = media_type_of(response)
    is_named = media_type in _UNTYPED and response.url.path.endswith((".jsonl", ".ndjson"))
    if is_named and re.fullmatch(rb"\{.*\s*", response.content):
        return "jsonl"  # Its one record would pass for an envelope.
    if re.search("json|html", media_type) or _JSON_START.match(response.content):
        return "json"
    if media_type in _UNTYPED:
        media_type = response.url.path.rpartition(".")[2].lower()
    readers = installed.claims("reader", "extension")
    subtype = re.split(r"[/+.-]", media_type)[-1]
    extension = (mimetypes.guess_extension(media_type) or "")[1:]
    names = readers.get(subtype) or readers.get(extension)
    if subtype == "xml" and not names:
        raise NoRecords("the reply is XML, which the plugin levada-xml reads.", response.content)
    return names[0] if names else "json"
