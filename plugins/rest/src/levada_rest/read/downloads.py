"""Fetches a file of any size to disk, and reads it in its own format."""

import mimetypes
import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.message import Message
from functools import partial
from pathlib import Path
from urllib.parse import quote

import httpx

from levada.contract import Batch, Reject
from levada.errors import LevadaError
from levada_rest import failures, replies
from levada_rest.client import Client
from levada_rest.paging.decoding import Decoding, as_items, media_type_of, true_charset
from levada_rest.paging.fetching import Asking
from levada_toolkit import installed
from levada_toolkit.file_reader import (
    EmptyFile,
    archive_members,
    data_files,
    decompressed,
    extension_of,
)
from levada_toolkit.http import HttpClient, content_of
from levada_toolkit.retry import Deadline, Transient

_HEAD_BYTES = 1 << 16
_PACKED = {b"\x1f\x8b": "gz", b"BZh9": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zst"}
_MARKED = {b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "xls"}
_JSON = ("json", "jsonl", "ndjson")
_XML_ERROR = re.compile(rb"(?i)\s*(<\?xml[^>]*>\s*)?<(\w+:)?(error|errorresponse|fault)[\s>]")
_ABOUT_THE_EXPORT = re.compile(r"(?i)(.*/)?_?(manifest|meta(data)?|readme|schema)\.[^/]*")


class Download(Asking):
    """Its reply holds only the start of the body. `timeout_seconds` limits each silence."""

    def __init__(self, client: Client, request: httpx.Request, file: Path) -> None:
        super().__init__(client, request)
        self._file = file

    def run(self) -> httpx.Response:
        return self.retried(self._attempt)

    def _attempt(self) -> httpx.Response:
        response = self.accepted()
        if response.status_code == httpx.codes.ACCEPTED:
            raise Transient("the result is not ready (HTTP 202)")
        is_markup = failures.is_web_page(response) or _XML_ERROR.match(response.content)
        is_notice = is_markup or failures.is_complaint(response)
        if (
            is_notice and self.verdict != "ok"
        ) or response.status_code == httpx.codes.PARTIAL_CONTENT:
            raise LevadaError(f"expected a whole file, found {replies.described(response)}")
        return response

    def transfer(self, http: HttpClient, request: httpx.Request) -> httpx.Response:
        deadline, head = Deadline(self.client.options.timeout_seconds), b""
        with http.stream(request, deadline) as reply, self._file.open("wb") as file:
            for chunk in content_of(reply):
                head += chunk[: _HEAD_BYTES - len(head)]
                if len(head) == _HEAD_BYTES and not reply.is_success:
                    break
                file.write(chunk)
                self.client.context.sleep(0)
                deadline.renew()
        headers = [pair for pair in reply.headers.raw if pair[0].lower() != b"content-encoding"]
        return httpx.Response(reply.status_code, headers=headers, content=head, request=request)


def suffix_for(response: httpx.Response, file: Path, format: str | None) -> str:
    """Such as `csv.gz`. Names and labels are often wrong about compression, so bytes decide it."""
    head, disposition = response.content, Message()
    disposition["content-disposition"] = response.headers.get("content-disposition", "")
    names = [disposition.get_filename(""), response.url.path]
    packing = next((f".{kind}" for mark, kind in _PACKED.items() if head.startswith(mark)), "")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            names = archive.namelist()
        return (
            "xlsx"
            if "xl/workbook.xml" in names
            else "ods"
            if "META-INF/manifest.xml" in names
            else "zip"
        )
    if packing:
        head = next(_unpacked(file, packing[1:]), b"")
    media_type = media_type_of(response)
    told = [*map(extension_of, names), re.split(r"[/+.-]", media_type)[-1]]
    told.append((mimetypes.guess_extension(media_type) or "")[1:])
    return _extension(head, told, format) + packing


def unzipped(
    response: httpx.Response, file: Path, decoding: Decoding
) -> Iterator[tuple[httpx.Response, Path]]:
    """Each data file of a zip in turn, as if it had been downloaded alone."""
    readers, format = installed.claims("reader", "extension"), decoding.format
    with file.open("rb") as packed, archive_members(packed, file.name, "zip") as members:
        files = data_files(members)
        names = [name for name in files if not _ABOUT_THE_EXPORT.fullmatch(name)] or files
        known = {
            n: readers[e][0] for n in names if (e := extension_of(n)) in readers and e != "txt"
        }
        wanted = "json" if format in _JSON else format
        if not format and len(kinds := set(known.values())) > 1:
            raise LevadaError(f"its zip holds {' and '.join(sorted(kinds))} files. Set `format`.")
        chosen = [name for name, kind in known.items() if wanted in (None, kind)] or names
        if others := sorted({*files} - {*chosen}):
            decoding.context.note(f"Of the export's zip, {', '.join(others[:5])} was not read.")
        for number, name in enumerate(chosen, 1):
            with (own := Path(f"{file}-{number}")).open("w+b") as copy, members[name] as member:
                shutil.copyfileobj(member, copy)
                copy.seek(0)
                head = copy.read(_HEAD_BYTES)
            request = httpx.Request("GET", response.url.copy_with(path=f"/{quote(name)}"))
            if head:
                yield httpx.Response(200, content=head, request=request), own


def _unpacked(file: Path, kind: str | None = None) -> Iterator[bytes]:
    """As far as it can be read. Its reader will say what is wrong with it."""
    with (
        suppress(LevadaError),
        file.open("rb") as raw,
        decompressed(raw, file.name, kind) as content,
    ):
        yield from iter(partial(content.read, _HEAD_BYTES), b"")


def _extension(head: bytes, told: Sequence[str], format: str | None) -> str:
    readers = installed.claims("reader", "extension")
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    is_json = start[:1] in (b"{", b"[") or not start
    found = [kind for mark, kind in _MARKED.items() if head.startswith(mark)]
    found += [each for each in told if each != "txt" and (is_json or each not in _JSON)]
    found += ["json"] * is_json + ["xml"] * start.startswith(b"<")
    found += ["csv"] * bool(re.match(rb"[^<\n]*[,;|\t]", start))
    if format in _JSON:
        return "jsonl" if format == "jsonl" or {"jsonl", "ndjson"} & {*told} else "json"
    for extension in found:
        if extension in readers and format in (None, *readers[extension]):
            return extension
    if format is None:
        raise LevadaError("the result's format is not clear, or has no reader. Set `format`.")
    return next((each for each, names in readers.items() if format in names), format)


def read_file(decoding: Decoding, file: Path, charset: str | None) -> Iterator[Batch | Reject]:
    format = decoding.format or installed.claims("reader", "extension")[extension_of(file.name)][0]
    charset = true_charset(charset, _unpacked(file))
    reader = decoding.file_reader("json" if format in _JSON else format, str(file), charset)
    with suppress(EmptyFile):
        for split in reader.splits(decoding.context):
            yield from as_items(reader.read(decoding.context, split), file.name)
