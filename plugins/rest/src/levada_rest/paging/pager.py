"""Reads every page of one request. The checks here hold for any paginator."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from decimal import InvalidOperation
from itertools import islice
from urllib.parse import urlsplit

import httpx
import msgspec

from levada.contract import Batch, Checkpoint, Item, Json, Paginator, Reject, Stopped
from levada.errors import Interrupted, JobError, LevadaError
from levada_rest import envelope, urls
from levada_rest.client import Client, shown
from levada_rest.paging import completeness, gathering, hints
from levada_rest.paging.decoding import Decoding
from levada_rest.paging.discovery import (
    Findings,
    Trial,
    sign_of_more,
    starts_late,
    text_of,
)
from levada_rest.paging.ending import Ending
from levada_rest.paging.fetching import Fetcher, Refused, counts
from levada_rest.paging.first_page import PageZero, is_surely_first
from levada_rest.paging.page import Failed, Page, count_of
from levada_rest.paging.paginators import LinkHeader
from levada_rest.paging.progress import Progress
from levada_rest.paging.repeats import Repeats
from levada_rest.paging.reply import Capped, Incomplete, NoRecords, Reply
from levada_rest.paging.seams import Seams, id_step
from levada_rest.template import Template
from levada_toolkit import paths
from levada_toolkit.json import encode
from levada_toolkit.options import build

MAX_EMPTY_PAGES = 1000
_WORTH_A_THREAD_BYTES = 1 << 14
_WORTH_AN_OVERLAP = 5  # Records on a page.


class Paging:
    def __init__(
        self,
        client: Client,
        template: Template,
        paginator: Paginator | None,
        decoding: Decoding,
        findings: Findings,
        skip_status: Sequence[int] = (),
        allow_partial: bool = False,
        label: str = "",
    ) -> None:
        self._client, self._template, self._label = client, template, label
        self._decoding, self._findings, self._allow_partial = decoding, findings, allow_partial
        self._is_given = paginator is not None
        # Until the paging is known, a token can only be a link.
        self._fetcher = Fetcher(client, template, paginator or LinkHeader(), decoding, skip_status)
        self._at = Progress(records=decoding.records)
        self._seen: dict[int, int] = {}
        self._first: Page | None = None
        self._zero: PageZero | None = None
        self._overlap: Json = None  # The next page's token, one record earlier.
        self._items: list[Batch | Reject | Page] = []
        self._may_overlap = True
        self._empty_pages = self._last_count = 0
        self.cap: float | None = None  # For a window: how many records one query can give.
        self.is_probe = False  # Whether its parameters may be what the server fails on.
        self.gathers = False  # Whether its batches may have expanded columns.

    @property
    def progress(self) -> Progress:
        return self._at

    @property
    def _paginator(self) -> Paginator:
        return self._fetcher.paginator

    def read(self, resume: Json = None) -> Generator[Item, None, None]:
        """Batches and rejects, a checkpoint between pages, and last why it stopped."""
        return gathering.gathered(self._read(resume))

    def _read(self, resume: Json) -> Generator[gathering.Due, None, None]:
        own_path, self._fetcher.is_probe = urlsplit(self._template.url).path, self.is_probe
        if resume:
            self._at = Progress.restored(resume, own_path)
            if self._at.paginate:
                self._fetcher.paginator = build(Paginator, self._at.paginate)
        at = self._at
        first_token = paths.decode(at.token)
        self._seams, self._ending = Seams(self._again, at), Ending(self._fetcher, at)
        self._repeats = Repeats(lambda: self._again(first_token), at.pages + 1)
        with closing(self._fetcher), completeness.noting_total(self._client, at, self._label):
            while True:
                stopped = self._page()
                items, self._items = self._items, []
                yield from items
                if stopped:
                    break
                # A scroll cannot go back.
                if "scrolls" not in self._paginator.traits and (saved := at.saved(own_path)):
                    yield Checkpoint(saved)
        yield Stopped(at.gap, cut_short=True) if at.gap else stopped

    def first_page(self) -> tuple[Page, Progress] | None:
        """With what trials prove of it, unless the reply is plainly a file."""
        at = self._at
        with closing(self._fetcher) as fetcher:
            if (reply := fetcher.take(None)).is_file:
                return None
            page, at.pages = Page(reply, self._decoding, at.layout, fetcher.asked), 1
            at.records, at.names = page.layout
            self._discover(page)
        return page, at

    def _page(self) -> Stopped | None:
        number = self._at.pages + 1
        where = f"{shown(self._template.url)}, {self._label}page {number}"
        try:
            page = self._fetch(number)
            if self.cap and number == 1 and isinstance(page, Page):
                self._check_cap(page, self.cap)
            stopped = page if isinstance(page, Stopped) else self._advance(page)
            self._client.context.log.info("Page %d: %d records so far.", number, self._at.rows)
            if stopped and not stopped.cut_short:
                self._fetcher.close()  # Guesses that still wait for a turn need none.
                self._finish(page)
        except (Interrupted, JobError):
            raise
        except Incomplete as error:
            if self._allow_partial and self._at.pages:
                return Stopped(f"page {number}: {str(error).splitlines()[0].rstrip('.')}", True)
            partial = "\n`allow_partial: true` accepts the records so far." * bool(self._at.pages)
            kind = Capped if isinstance(error, Capped) else Incomplete
            raise kind(f"{where}: {error}{self._advice(error)}{partial}") from error
        except Refused as error:
            raise Refused(f"{where}: {error}", error.status, error.verdict) from error
        except LevadaError as error:
            raise LevadaError(f"{where}: {error}") from error
        except (msgspec.DecodeError, UnicodeError, InvalidOperation, RecursionError) as error:
            raise LevadaError(
                f"{where}: a value beside the records is not UTF-8, is a number out of range, or "
                "is nested too deeply."
            ) from error
        return stopped

    def _check_cap(self, page: Page, cap: float) -> None:
        paginator = self._paginator
        if (path := paginator.total_path) is None:
            path = hints.total_place(page.response, page.outside, page.count, page.steps or ())
        total = page.number_at(path) if path else None
        sign = sign_of_more(page, path) if "single" in paginator.traits else None
        if (total or 0) > cap or (sign and not sign.is_token and not self._allow_partial):
            self._at.total, self._at.rows = total, page.count
            raise Capped(f"{sign.what if sign else f'it counts {total:,} records'}.")

    def _advice(self, error: Incomplete) -> str:
        """If the job's paginator has not got past the first page, one that does."""
        first, proof = self._first, None
        is_stuck = self._is_given and first and self._at.rows <= first.count
        if first and is_stuck and not (isinstance(error, Failed) or error.is_explained):
            with suppress(LevadaError):
                proof = self._trial(first).correct(self._paginator, is_failing=True)
        return completeness.advice(proof)

    def _trial(self, page: Page) -> Trial:
        return Trial(self._fetcher, page, self._findings)

    def _fetch(self, number: int) -> Page | Stopped:
        at, paginator = self._at, self._paginator
        try:
            page = self._take(f"{self._label}page {number}")
        except Refused as refusal:
            if refusal.verdict == "reject":
                self._items.append(
                    Reject(str(refusal), "by `replies`", f"{self._label}page {number}")
                )
            return self._refused(refusal, number)
        except NoRecords as error:
            if "fixed" in paginator.traits and error.is_blank:
                return Page(Reply(httpx.Response(204), b""), self._decoding, at.layout, {})
            return self._ending.without_records(error, number)
        at.records, at.names = page.layout
        if page.is_empty or "fixed" in paginator.traits:
            return page
        self._ending.check_flag_was_there()
        # Paging that was proved, or that a total bounds, cannot go on for ever unnoticed.
        is_open = not at.paginate and at.rows > (at.total or 0)
        loop = self._repeats.loop(page, number, paginator, is_open)
        is_past_all = at.has_all and at.total_of(page) in (None, at.total)
        if loop and self._is_numbered() and not is_past_all and self._seams.has_shifted(page):
            return page
        if loop:
            return self._ending.repeated(page, loop)
        return page

    def _take(self, origin: str) -> Page:
        at, fetcher = self._at, self._fetcher
        if self._overlap is not None:
            with suppress(Refused, NoRecords):
                page = fetcher.page(self._overlap, at.layout, origin)
                if not self._ending.previous or page.keys != self._ending.previous[1].keys:
                    return page
            self._overlap, self._may_overlap = None, False  # The API takes only whole pages.
        token = paths.decode(at.token)
        try:
            try:
                return fetcher.page(token, at.layout, origin)
            except Failed as error:
                is_scroll = token is not None and "scrolls" in self._paginator.traits
                if is_scroll or not error.may_pass or self._ending.expects_end:
                    raise
                return self._client.after(error, lambda: fetcher.again(token, at.layout, origin))
        except Failed as error:
            if not (self._allow_partial and error.page):
                raise
            at.gap = at.gap or f"{origin}: {error}"
            return error.page

    def _again(self, token: Json) -> Page | None:
        try:
            origin = f"{self._label}page {self._at.pages} (asked again)"
            page = self._fetcher.again(token, self._at.layout, origin)
        except Refused as refusal:
            if refusal.status != httpx.codes.NOT_FOUND:
                raise
            return None
        return None if page.is_empty else page

    def _refused(self, refusal: Refused, number: int) -> Stopped:
        previous = self._ending.previous
        is_gone = refusal.status == httpx.codes.NOT_FOUND and not counts(self._paginator)
        if is_gone and previous and self._is_numbered() and self._seams.has_shifted():
            return Stopped(f"page {number} is gone, as records were deleted meanwhile")
        return self._ending.refused(refusal, number)

    def _is_numbered(self) -> bool:
        """Whether pages are places in a list, also if links or tokens carry their numbers."""
        at, paginator = self._at, self._paginator
        if at.is_numbered is None and at.pages:
            asked = paginator.request(paths.decode(at.token))
            at.is_numbered = counts(paginator) or any(
                envelope.whole_number(value) is not None and hints.is_position(name)
                for name, value in (*asked.values.items(), *urls.params_of(asked.url or ""))
            )
        return bool(at.is_numbered) and paginator.traits.isdisjoint({"fixed", "scrolls"})

    def _advance(self, page: Page) -> Stopped | None:
        at = self._at
        overlaps = self._overlap is not None
        token = self._overlap if overlaps else paths.decode(at.token)
        is_numbered, self._overlap = self._is_numbered(), None
        at.pages += 1
        self._seen[hash(encode(token) if overlaps else at.token)] = at.pages
        if not self._is_given and not at.paginate:
            page, stopped = self._discover(page)
            if stopped:
                return stopped
        paginator, self._first = self._paginator, page if at.pages == 1 else self._first
        at.has_more = self._ending.flag(page)
        page.found, page.missing = {}, []
        following = None if at.has_more is False else paginator.next(token, page)
        at.token = encode(following)
        earlier = self._seen.get(hash(at.token))
        if "scrolls" in paginator.traits and earlier == at.pages and not page.is_empty:
            earlier = None
        goes_on = following is not None and not earlier and at.pages != paginator.max_pages
        if goes_on and not counts(paginator) and len(page.reply.body) > _WORTH_A_THREAD_BYTES:
            self._fetcher.prepare(following)  # In flight while this page is cut into columns.
        self._count(token, page, is_numbered, overlaps)
        if following is None:
            stopped = self._ending.ended(page, token, self._trial(page), self._findings)
        elif earlier:
            stopped = self._ending.token_again(page, earlier)
        else:
            self._findings.has_led_on = True
            stopped = self._ending.by_count(page, page.count < self._last_count, goes_on)
        if not stopped and counts(paginator):
            self._fetch_ahead(token, page, following)
        if at.pages == 1:
            self._begin(page)
        self._last_count = page.count
        return stopped

    def _discover(self, page: Page) -> tuple[Page, Stopped | None]:
        at, trial, is_first = self._at, self._trial(page), self._at.pages == 1
        self._find_total(page)
        at.starts_late = starts_late(page)
        sign = sign_of_more(page, at.total_at, is_first)
        if proof := trial.discover(sign, at.total_of(page), is_first):
            at.paginate, self._fetcher.paginator = proof.block, proof.paginator
            self._fetcher.keep_probe(proof.paginator.next(None, proof.first))
            address, plugin = shown(self._client.options.address), completeness.relay_advice(page)
            self._client.context.note(
                f"Found how {address} pages.{plugin}\n  {text_of(proof.block)}"
            )
            proof.first.origin = page.origin
            return proof.first, None
        self._add(page.items)
        if (sign := trial.sign) and not (sign.is_token and trial.token_led_to_end):
            raise completeness.unpaged(page, sign, trial)
        if trial.failure:
            raise Incomplete(
                f"there may be a second page, and asking for it fails: {trial.failure}"
            )
        if trial.is_unsteady:
            self._warn("{} gives other records each time that it is asked. One reply was read.")
        return page, Stopped(f"page {at.pages} is the last")

    def _begin(self, first: Page) -> None:
        findings, paginator = self._findings, self._paginator
        may_have = paginator.earlier(None, 0) is not None and findings.has_page_zero is not False
        if may_have and not is_surely_first(first):
            self._zero = PageZero(self._fetcher, first, f"{self._label}page 0")
            if findings.has_page_zero or self._zero.is_urgent(self._at.total is not None):
                self._add_page_zero(self._zero.leading(), 0)

    def _add_page_zero(self, page: Page | None, place: int) -> None:
        if page:
            self._findings.has_page_zero, self._zero = True, None
            self._at.rows, self._at.extra_pages = self._at.rows + page.count, 1
            self._items[place:place] = page.items
            address = shown(self._client.options.address)
            self._client.context.note(
                f"{address} has a page 0, which was read too. Set `start: 0`."
            )

    def _find_total(self, page: Page) -> None:
        at, paginator = self._at, self._paginator
        path = paginator.total_path
        if at.pages == 1 and path is None and "single" not in paginator.traits:
            most = max(page.count, paginator.size or 0)
            path = hints.total_place(page.response, page.outside, most, page.steps or ())
        at.total_at = at.total_at or path

    def _count(self, token: Json, page: Page, is_numbered: bool, overlaps: bool) -> None:
        at = self._at
        self._empty_pages = self._empty_pages + 1 if page.is_empty else 0
        if self._empty_pages > MAX_EMPTY_PAGES and "fixed" not in self._paginator.traits:
            raise LevadaError(f"{MAX_EMPTY_PAGES:,} pages in a row were empty, yet paging goes on.")
        self._find_total(page)
        fresh = self._seams.fresh(token, page, overlaps) if is_numbered else None
        if fresh is None and not page.is_empty and "fixed" not in self._paginator.traits:
            fresh = self._repeats.unknown(page, at, self._warn)
        waits = self.gathers and fresh is None and gathering.may_wait(page, at.pages)
        items = [page] if waits else page.items if fresh is None else fresh
        self._repeats.note_fresh(page.is_empty or bool(items) or overlaps)
        at.note_total(page)
        if page.is_empty and items is page.items:
            return
        self._add(items)
        if not page.is_empty:
            self._ending.previous, at.most = (at.pages, page), max(at.most, page.count)
            if self._zero:
                self._zero.note(page)
            if is_numbered or at.pages == 1:
                self._seams.keep(token, page)

    def _add(self, items: Sequence[Batch | Reject | Page]) -> None:
        self._at.rows += sum(map(count_of, items))
        self._items += filter(count_of, items)

    def _fetch_ahead(self, token: Json, page: Page, following: Json) -> None:
        paginator = self._paginator
        room = self._ending.room_ahead(
            page, page.count < self._last_count, self._client.concurrency
        )
        guesses = islice(paginator.ahead(token, page), room)
        is_full = page.count >= max(self._last_count, _WORTH_AN_OVERLAP)
        # With no total and no even run of ids, only an overlap shows that records were deleted.
        if self._may_overlap and is_full and self._at.total is None:
            overlap = paginator.earlier(following, 1)
            self._overlap = (
                overlap if overlap is not None and page.ids and not id_step(page) else None
            )
        if self._overlap is None:
            self._fetcher.prepare(following, guesses)
        else:
            earlier = (paginator.earlier(guess, n) for n, guess in enumerate(guesses, 2))
            self._fetcher.prepare(self._overlap, earlier)

    def _finish(self, page: Page | Stopped) -> None:
        at, ending = self._at, self._ending
        if not (self._is_given or at.paginate):
            return
        if self._zero and not ending.is_confirmed:
            last = ending.previous[1] if ending.previous else None
            self._add_page_zero(self._zero.left(last, at.is_short), len(self._items))
        if ending.previous and self._findings.has_page_zero is None and self._zero:
            self._findings.has_page_zero = False
        if self._is_numbered() and (not ending.previous or ending.may_have_shrunk(page)):
            self._add(self._seams.missed())
        if warning := ending.check(page):
            self._warn(warning)

    def _warn(self, message: str) -> None:
        self._client.context.warn(message.replace("{}", shown(self._template.url), 1))
