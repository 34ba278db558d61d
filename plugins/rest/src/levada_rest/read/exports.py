"""Starts an export, waits for it, and reads every part of its result."""

import hashlib
import re
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import msgspec
import pyarrow as pa
from attrs import evolve

from levada.contract import Batch, Checkpoint, Item, Json, Reject, Stopped
from levada.errors import Interrupted, JobError, LevadaError
from levada_rest import failures, replies, urls
from levada_rest.client import Client, shown
from levada_rest.options import FIELD
from levada_rest.paging import hints
from levada_rest.paging.decoding import Decoding
from levada_rest.paging.discovery import sign_of_more
from levada_rest.paging.fetching import Asking, Refused
from levada_rest.paging.locating import is_one_record, may_hold_list
from levada_rest.paging.page import Layout, Page
from levada_rest.paging.pager import Paging
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Incomplete, Reply, json_text
from levada_rest.read import json_files
from levada_rest.read.downloads import Download, read_file, suffix_for, unzipped
from levada_rest.read.poll import Poll, Status, tells_of_more
from levada_rest.template import TOKEN_MARK, Template, holds_credential, text_of
from levada_toolkit.http import asked_wait
from levada_toolkit.json import encode

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 15.0
_IN_MEMORY_BYTES = 16 << 20
_GONE = (403, 404, 410)
_BASE = "\t"  # Stands for an address that may be secret. JSON text has no raw tab.
Records = Iterator[Batch | Reject]


class _Job(msgspec.Struct):
    """What a resumed run needs to go on with the same export."""

    values: dict[str, str]  # Of the first reply, for the URLs in `poll`.
    location: str = ""


class _Failed(LevadaError):
    """The export will give no result."""


class _Polling(Asking):
    """Where a redirect says that the export is done, it is noted and not followed."""

    is_awaited, link = False, ""

    def follows(self, redirect: httpx.Response) -> bool:
        link = _resolved(redirect.headers["location"], redirect)
        old, new = ((url.path.rstrip("/"), url.query) for url in (redirect.url, urls.parsed(link)))
        if self.is_awaited and old != new:  # Not only to https, or with a slash.
            self.link = link
        return not self.link

    def exchange(self) -> httpx.Response:
        response = super().exchange()
        return httpx.Response(204, request=response.request) if self.link else response


class Export:
    def __init__(
        self,
        client: Client,
        template: Template,
        poll: Poll,
        decoding: Decoding,
        paging: Callable[[Template], Paging],
        label: str = "",
    ) -> None:
        self._client, self._template, self._poll, self._label = client, template, poll, label
        self._context, self._decoding, self._paging = client.context, decoding, paging
        self.progress = Progress()
        self.cap: float | None = None
        self.is_probe = False
        self.skip_status: Sequence[int] = ()
        self.allow_partial = self.is_paged = False
        self._cut_short: Stopped | None = None
        self._is_in_lines = False  # Then a later part of one line is a record too.
        self._columns = set[str]()

    def read(self, resume: Json = None) -> Generator[Item, None, None]:
        """No checkpoint lies within the result, so a resumed run downloads all of it again."""
        saved, status = self._saved(), None
        try:
            if job := self._loaded(saved):
                self._context.log.info("Going on with the export that was started before.")
                with suppress(_Failed):
                    status = yield from self._finished(job)
            if not (job and status):
                try:
                    job = self._start()
                except Refused as refusal:
                    if refusal.verdict not in ("skip", "reject"):
                        raise
                    if refusal.verdict == "reject":
                        yield Reject(str(refusal), "by `replies`", f"{self._label}the export")
                    why = f"it answered {refusal.status}, by skip_status or `replies`"
                    yield Stopped(why, skipped=True)
                    return
                text = msgspec.json.encode(job).decode().replace(self._base, _BASE)
                if not holds_credential(text):
                    saved.write_text(text)
                status = yield from self._finished(job)
            assert status
            try:
                yield from self._result(job, status)
            except Refused as refusal:
                saved.unlink(missing_ok=True)  # Its result has expired.
                raise LevadaError(f"its result: {refusal}") from refusal
        except (Interrupted, JobError):
            raise
        except LevadaError as error:
            message = f"{self._label}the export at {shown(self._template.url)}: {error}"
            if isinstance(error, Refused):
                raise Refused(message, error.status, error.verdict) from error
            raise (Incomplete if isinstance(error, Incomplete) else LevadaError)(message) from error
        yield self._cut_short or Stopped("the export was read")

    def _saved(self) -> Path:
        own = self._template
        request = encode([self._label, own.url, own.query, own.headers, own.body])
        name = hashlib.sha256(request.replace(TOKEN_MARK, "").encode()).hexdigest()[:24]
        return self._context.folder() / f"export-{name}.json"

    def _loaded(self, saved: Path) -> _Job | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(saved.read_text().replace(_BASE, self._base), type=_Job)
        return None

    @property
    def _base(self) -> str:
        home = self._client.home
        return self._client.options.base_url or f"{home.scheme}://{home.netloc.decode()}"

    def _start(self) -> _Job:
        poll, request = self._poll, self._template.request()
        asking = _Polling(self._client, request, self.skip_status)
        asking.is_awaited = not (poll.done or poll.url)  # Or it could lead on to the result.
        reply = Status(poll, response := asking.retried(asking.accepted))
        self._context.log.info("Started an export.")
        if reply.is_in(poll.failed):
            raise LevadaError(f'it has failed, with the status "{reply.name}": {reply.text}')
        values = _values_for(poll.result_url or "", reply)
        if poll.url:
            values |= _values_for(poll.url, reply, are_needed=True)
            return _Job(values)
        headers = response.headers
        link = asking.link or headers.get("location") or headers.get("content-location")
        if not link and response.url.path == request.url.path:
            raise LevadaError(f"its reply has no Location, so set `poll.url`: {reply.text}")
        return _Job(values, _resolved(link or "", response))

    def _address(self, url: str, values: dict[str, str]) -> str:
        return urls.joined(self._base, FIELD.sub(lambda match: values[match[1]], url))

    def _get(self, url: str) -> Template:
        """With the step's headers and credentials, and nothing else of its request."""
        headers = [pair for pair in self._template.headers if pair[0].lower() != "content-type"]
        link = self._template.at(url)
        return Template(None, url, link.query, headers, unfilled=shown(url))

    def _status(self, job: _Job) -> Status:
        url = job.location or self._address(self._poll.url or "", job.values)
        asking = _Polling(self._client, self._get(url).request())
        asking.is_awaited = not self._poll.done
        try:
            response = asking.retried(asking.accepted)
            return Status(self._poll, response, asking.verdict == "ok", asking.link)
        except Refused as refusal:
            kind = _Failed if refusal.status in _GONE else LevadaError
            raise kind(f"asking for its status: {refusal}") from refusal

    def _finished(self, job: _Job) -> Generator[Item, None, Status]:
        poll, pause = self._poll, self._poll.every_seconds or _FIRST_PAUSE_SECONDS
        deadline = time.monotonic() + poll.timeout_seconds
        while True:
            status = self._status(job)
            if status.has_error and (status.name is None or status.is_in(poll.done)):
                raise _Failed(f"its status holds an error: {status.text}")
            if status.result or status.is_in(poll.done):
                self._context.log.info("The export is done.")
                return status
            if status.is_in(poll.failed):
                raise _Failed(f'it has failed, with the status "{status.name}": {status.text}')
            if status.response.status_code == httpx.codes.OK and not status.is_json:
                raise LevadaError(f"its status is not JSON: {replies.described(status.response)}")
            state = f'the status "{status.name}"' if status.name else f'no "{poll.status_path}"'
            if (left := deadline - time.monotonic()) <= 0:
                self._context.note("--resume goes on waiting for the same export.")
                raise LevadaError(
                    f"after poll.timeout_seconds, {poll.timeout_seconds:g}, it has {state}, which "
                    f"is in neither `done` nor `failed`: {status.text}"
                )
            wait = min(max(pause, asked_wait(status.response)), left)
            self._context.log.info("The export has %s. Asking again in %.2f s.", state, wait)
            yield Checkpoint(None)  # Lets whoever reads this call it off.
            self._context.sleep(wait)
            pause = poll.every_seconds or min(pause * 1.5, _LONGEST_PAUSE_SECONDS)

    def _links(self, job: _Job, status: Status) -> list[str]:
        if status.result:
            return [status.result]
        if path := self._poll.result_url_path:
            return [_resolved(each, status.response) for each in status.links(path)]
        url = self._poll.result_url or ""
        lacking = FIELD.sub(lambda match: "." if match[1] in job.values else match[0], url)
        return [self._address(url, job.values | _values_for(lacking, status, are_needed=True))]

    def _part(self, link: str) -> Records:
        for item in self._pages(link) if self.is_paged else self._files(link):
            self.progress.rows += len(item.records) if isinstance(item, Batch) else 1
            yield item

    def _result(self, job: _Job, status: Status) -> Records:
        at, links = self.progress, self._links(job, status)
        place, at.total = status.count or ("", None)
        for number in range(len(links)):
            before = at.rows
            try:
                yield from self._part(links[number])
            except Refused:
                # A signed link may expire while the parts before it are read.
                stale, links = links, self._links(job, self._status(job))
                is_renewed = links != stale and list(map(shown, links)) == list(map(shown, stale))
                if at.rows > before or not is_renewed:
                    raise
                yield from self._part(links[number])
        self._saved().unlink(missing_ok=True)
        at.total = at.total or at.rows
        if at.rows < at.total and not self._cut_short:
            short = f'"{place}" says {at.total:,} records, and its result has {at.rows:,}'
            self._cut_short = Stopped(short, cut_short=True)
            if not self.allow_partial:
                hint = 'If that is no count of these records, set `poll.count_path: ""`.'
                raise Incomplete(f"{short}. {hint}")

    def _pages(self, link: str) -> Records:
        for item in self._paging(self._get(link)).read():
            if isinstance(item, Batch | Reject):
                yield item
            elif isinstance(item, Stopped) and item.cut_short:
                self._cut_short = item

    def _files(self, first: str) -> Records:
        """The file at this link, and those that its headers lead to."""
        link: str | None = first
        fetched = set[str]()
        while link:
            if link in fetched:
                raise LevadaError("the parts of its result lead round in a circle.")
            fetched.add(link)
            self.progress.pages += 1
            with tempfile.TemporaryDirectory(dir=self._context.folder()) as folder:
                file, request = Path(folder, f"part-{self.progress.pages}"), self._get(link)
                if all(name.lower() != "accept" for name, _ in request.headers):
                    request = request.with_headers({"Accept": "*/*"})
                response = Download(self._client, request.request(), file).run()
                size, following = file.stat().st_size, _following(link, response)
                self._context.log.info("Downloaded part %d: %d bytes.", self.progress.pages, size)
                records = self._records(response, file, bool(following)) if size else iter(())
                if records is None or (not following and _has_more(response)):
                    yield from self._pages(link)
                    return
                yield from records
            link = following

    def _members(self, response: httpx.Response, file: Path) -> Records:
        for its_start, member in unzipped(response, file, self._decoding):
            yield from self._records(its_start, member, leads_on=True) or ()
            for each in file.parent.glob(f"{member.name}.*"):
                each.unlink()

    def _with_one_header(self, records: Records) -> Records:
        """Where only the first part has a header, a later one's first record would become one."""
        earlier = set(self._columns)
        for item in records:
            if isinstance(item, Batch) and isinstance(item.records, pa.RecordBatch):
                self._columns.update(names := item.records.schema.names)
                if earlier and earlier.isdisjoint(names):
                    raise LevadaError(
                        f"part {self.progress.pages} has none of the columns of those before it. "
                        "It may lack a header."
                    )
            yield item

    def _records(self, response: httpx.Response, file: Path, leads_on: bool) -> Records | None:
        """None if this is a page of JSON that tells of more."""
        decoding = self._decoding
        suffix = suffix_for(response, file, decoding.format)
        if suffix == "zip":
            return self._members(response, file)
        file = file.rename(f"{file}.{suffix}")
        if suffix.startswith("json."):
            plain, is_in_lines = json_files.unpacked(file)
            self._is_in_lines |= is_in_lines
            if plain:
                if (records := self._json_records(response, plain, leads_on, True)) is None:
                    raise LevadaError(f"{file.name} tells of more records than it holds.")
                return records
        if suffix not in ("json", "jsonl", "ndjson"):
            if isinstance(failures.decoded(response), dict):
                raise LevadaError(f"its result is not {suffix}: {replies.excerpt(response)}")
            return self._with_one_header(read_file(decoding, file, response.charset_encoding))
        return self._json_records(response, file, leads_on)

    def _json_records(
        self, response: httpx.Response, file: Path, leads_on: bool, was_packed: bool = False
    ) -> Records | None:
        decoding, size, is_document = self._decoding, file.stat().st_size, file.suffix == ".json"
        if size > _IN_MEMORY_BYTES:
            around = json_files.around_records(file)
            top = failures.decoded(httpx.Response(200, content=around)) or {}
            if (key := failures.failure_in(top)) and key != "status":
                raise LevadaError(f'its result says that it has failed, by "{key}".')
            if not leads_on and tells_of_more(around):
                return None
            if is_document and not decoding.records:
                decoding = evolve(decoding, records=json_files.records_in(file, response))
            return read_file(decoding, file, None)
        body, headers = file.read_bytes(), response.headers
        whole = httpx.Response(200, headers=headers, content=body, request=response.request)
        reply = Reply(whole, json_text(whole, decoding.encoding), lines=not is_document)
        is_line = body.find(b"\n") == size - 1 and (
            self.progress.total == 1 or was_packed or "/json" not in headers.get("content-type", "")
        )
        is_line = is_line and not decoding.records and bool(hints.id_fields(reply.top))
        if was_packed and not (decoding.records or may_hold_list(reply)):
            return read_file(decoding, file, response.charset_encoding)
        if was_packed and is_line and not (is_one_record(reply) or self._is_in_lines):
            raise LevadaError(
                f"{file.name} is one line with an id and a list, so it may be one record or many. "
                "Set `format: jsonl` for one, or `records` to the list's path."
            )
        if (is_line and is_one_record(reply)) or (self._is_in_lines and b"\n" not in body.strip()):
            reply = Reply(whole, reply.body, lines=True)
        self._is_in_lines |= reply.lines is not None
        page = Page(reply, decoding, Layout(decoding.records), {}, file.name)
        total_at = hints.total_place(whole, page.outside, page.count, page.steps or ())
        return None if not leads_on and sign_of_more(page, total_at) else iter(page.items)


def _values_for(url: str, reply: Status, are_needed: bool = False) -> dict[str, str]:
    """For each `{field}` of a URL in `poll`. One that stands first may be a link."""
    values = {}
    for match in FIELD.finditer(url):
        found = reply.find(match[1])
        if found in (None, "", ".", "..") or isinstance(found, dict | list):
            if are_needed:
                raise LevadaError(f"its reply has no value for {match[0]}: {reply.text}")
        elif not match.start() and hints.is_url(found):
            values[match[1]] = _resolved(found, reply.response)
        else:
            values[match[1]] = quote(text_of(found), safe="")
    return values


def _resolved(link: str, response: httpx.Response) -> str:
    """A whole URL stays as it is spelt, since it may be signed."""
    if re.match(r"(?i)https?://", link):
        return link
    try:
        return str(urls.parsed(link, response.url.copy_with(userinfo=b"")))
    except LevadaError:
        raise LevadaError(f'"{shown(link)}" in its reply is not a web address.') from None


def _following(link: str, response: httpx.Response) -> str | None:
    if target := hints.header_links(response).get("next"):
        return _resolved(target, response)
    for name, value in response.headers.items():
        if name.endswith("locator") and value not in ("", "null"):
            return urls.with_params(link, [("locator", value)])
        if hints.is_onward_name(name) and re.match("https?://|/[^+=]*$", value):
            return _resolved(value, response)
    return None


def _has_more(response: httpx.Response) -> bool:
    return any(response.headers[name] != "null" for name in hints.onward_headers(response))
