"""Reads every page of one request. The checks here hold for any paginator."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from decimal import InvalidOperation
from itertools import islice
from urllib.parse import urlsplit

import httpx
import msgspec

from levada.contract import Checkpoint, Item, Json, Paginator, Stopped
from levada.errors import Interrupted, JobError, LevadaError
from levada.secrets import redact
from levada_rest import envelope, replies
from levada_rest.client import Client, shown
from levada_rest.paging import completeness, hints, suggestions
from levada_rest.paging.fetching import Fetcher, Refused
from levada_rest.paging.page import NoRecords, Page, Reply
from levada_rest.paging.paginators import AnyLink, Cursors, Offsets, OnePage, PageNumbers, scrolls
from levada_rest.paging.progress import Progress
from levada_rest.paging.repeats import MAX_REPEATED_PAGES, NearDuplicates, Repeats, overlap
from levada_rest.template import Template, holds_credential
from levada_toolkit import paths
from levada_toolkit.json import Shredder, encode

MAX_EMPTY_PAGES = 1000
_WORTH_A_THREAD_BYTES = 1 << 14
_OWN_PATH = "\t"  # Stands for it in a checkpoint. JSON text has no raw tab.
_PAST_THE_END = (400, 404, 416, 422)


class Paging:
    def __init__(
        self,
        client: Client,
        template: Template,
        paginator: Paginator | None,
        records: str | None,
        skip_status: Sequence[int],
        shredder: Shredder,
        label: str = "",
    ) -> None:
        self._client, self._template, self._label = client, template, label
        self._paginator = paginator = paginator or AnyLink()
        self._skip_status, self._shredder = skip_status, shredder
        self._fetcher = Fetcher(client, template, paginator, skip_status)
        self._at = Progress(records=records)
        numbered = paginator if isinstance(paginator, PageNumbers) else None
        # A paginator that can name pages ahead counts them, and learns of the end by passing it.
        self._counts = type(paginator).ahead is not Paginator.ahead
        self._fixed_range = bool(numbered and numbered.end is not None)
        self._knows_last = bool(numbered and numbered.total_pages_path)
        starts_late = isinstance(paginator, PageNumbers | Offsets) and paginator.start > 1
        self._wants_all = not (self._fixed_range or starts_late)
        self._checks_numbers = bool(numbered and numbered.step == 1 and numbered.total_path != "")
        self._from_one = bool(self._checks_numbers and numbered and numbered.start == 1)
        self._seen: dict[int, int] = {}
        self._repeats, self._near_duplicates = Repeats(), NearDuplicates(self._first_again)
        self._scrolls = scrolls(paginator)
        self._previous: tuple[int, Page] | None = None  # The last page with records.
        self._no_flag: LevadaError | None = None
        self._empty_pages = self._last_count = self._repeated_pages = 0

    def read(self, resume: Json = None) -> Generator[Item, None, None]:
        """Batches and rejects, a checkpoint between pages, and last why it stopped."""
        own_path = urlsplit(self._template.url).path
        if resume:
            self._at = msgspec.convert(resume, Progress)
            self._at.token = self._at.token.replace(_OWN_PATH, own_path)
        self._began_at, self._first_token = self._at.pages + 1, self._at.token
        try:
            while not (stopped := (yield from self._page())):
                # A link may repeat our key, which must not be stored. A scroll cannot go back.
                token = self._at.token
                if own_path and holds_credential(token):
                    token = token.replace(own_path, _OWN_PATH)
                if not (self._scrolls or holds_credential(token)):
                    yield Checkpoint(msgspec.to_builtins(self._at) | {"token": token})
        finally:
            self._fetcher.close()
        yield stopped

    def _page(self) -> Generator[Item, None, Stopped | None]:
        number = self._at.pages + 1
        try:
            page = self._fetch(number)
            stopped = page if isinstance(page, Stopped) else self._advance(page)
            if stopped and not stopped.cut_short:
                self._check_total(page)
                self._check_promise(page)
        except (Interrupted, JobError):
            raise
        except LevadaError as error:
            raise LevadaError(f"{shown(self._template.url)}, page {number}: {error}") from error
        except (msgspec.DecodeError, UnicodeError, InvalidOperation, RecursionError) as error:
            raise LevadaError(
                f"{shown(self._template.url)}, page {number}: a value beside the records is not "
                "UTF-8, is a number out of range, or is nested too deeply."
            ) from error
        if isinstance(page, Page) and not page.is_empty:
            self._previous = number, page
            yield from page.items
        return stopped

    def _fetch(self, number: int) -> Page | Stopped:
        at, shredding = self._at, (self._shredder, f"{self._label}page {number}, record")
        try:
            page = Page(self._fetcher.take(paths.decode(at.token)), at.records, *shredding)
        except Refused as refusal:
            return self._refused(refusal, number)
        except NoRecords as error:
            if self._fixed_range and error.is_blank:
                return Page(Reply(httpx.Response(204)), at.records, *shredding)
            if self._may_be_past and (error.is_blank or self._seems_done):
                return self._past_the_end(error, f"page {number} had no records")
            raise
        at.records = page.path
        if page.reports_error:
            text = replies.excerpt(page.response)
            self._client.context.warn(f"Page {number} holds an error beside its records: {text}")
        if self._from_one and number == 1 and not self._fixed_range:
            completeness.check_is_first(page)
        if page.is_empty or self._fixed_range:
            return page
        if self._no_flag:
            raise self._no_flag
        earlier = self._repeats.earlier(page.fingerprint, number)
        self._repeated_pages = self._repeated_pages + 1 if earlier else 0
        if earlier:
            return self._repeated(page, f"page {earlier}")
        # An API that ignores a token never ends, so an occasional look is enough to catch it.
        is_due = number in (self._began_at, self._paginator.max_pages)
        is_due |= self._counts or number % MAX_REPEATED_PAGES == 0
        if is_due and not self._scrolls and (found := self._near_duplicates.earlier(page, number)):
            fields = ", ".join(found[1][:5])
            return self._loop(f"page {found[0]}, but for what each reply changes ({fields})")
        if self._counts and self._previous and overlap(self._previous[1], page):
            self._warn(
                "Pages of {} overlap, so some records came twice. Either records were added "
                "meanwhile, or `paginate` counts otherwise than the API: check `type` and `start`."
            )
        return page

    def _first_again(self) -> Page | None:
        with suppress(Refused, NoRecords):
            reply = self._fetcher.take(paths.decode(self._first_token))
            return Page(reply, self._at.records, self._shredder, "")
        return None

    def _repeated(self, page: Page, earlier: str) -> Page | Stopped:
        # An API that leads on with new tokens, and to an end of its own, means what it serves.
        may_end_by_itself = not (self._counts or self._scrolls or self._paginator.max_pages)
        if may_end_by_itself and self._repeated_pages < MAX_REPEATED_PAGES:
            self._warn("Some pages of {} hold the very same records.")
            return page
        return self._loop(earlier)

    def _loop(self, earlier: str) -> Stopped:
        if self._counts and self._at.has_all:
            return self._complete()
        if self._may_be_past and self._seems_done:
            return Stopped(f"page {self._at.pages} said that it is the last")
        raise LevadaError(
            f"paging is in a loop: this page has the same records as {earlier}. The API "
            "may ignore the paging parameter; check its name, and `in`. If the API repeats its "
            "last page, set `total_path` or `has_more_path`."
        )

    def _warn(self, message: str) -> None:
        self._client.context.warn(message.replace("{}", shown(self._template.url), 1))

    @property
    def _may_be_past(self) -> bool:
        at = self._at
        is_promised = at.has_more or self._knows_last or self._fixed_range
        return self._counts and at.pages > 0 and not is_promised

    @property
    def _seems_done(self) -> bool:
        """Not enough to stop at, but enough to explain an odd reply to the next request."""
        if self._at.total is not None or not self._previous:
            return self._at.has_all
        number, page = self._previous
        return completeness.calls_itself_last(page, number)

    def _past_the_end(self, error: LevadaError, what: str) -> Stopped:
        if self._later_records():
            raise LevadaError(f"{error} It is not the end, as a later page has records.")
        return Stopped(f"{what}, so page {self._at.pages} is the last")

    def _refused(self, refusal: Refused, number: int) -> Stopped:
        status = refusal.status
        if refusal.verdict == "skip":
            return Stopped(f"page {number} is skipped by `replies`", number > 1)
        if refusal.verdict:
            raise refusal
        if self._may_be_past and (status == 404 or (self._seems_done and status in _PAST_THE_END)):
            return self._past_the_end(refusal, f"page {number} answered {status}")
        if status not in self._skip_status:
            raise refusal
        return Stopped(f"page {number} answered {status}, which is in skip_status", number > 1)

    def _later_records(self) -> bool:
        """Whether a page that was fetched ahead shows that a 404 is only a gap."""
        for reply in self._fetcher.ahead():
            with suppress(LevadaError):
                if not Page(reply, self._at.records, self._shredder, "").is_empty:
                    return True
        return False

    def _advance(self, page: Page) -> Stopped | None:
        at, paginator = self._at, self._paginator
        token = paths.decode(at.token)
        at.pages += 1
        self._seen[hash(at.token)] = at.pages
        at.has_more = self._flag(page)
        page.answered, page.missing = False, []
        following = None if at.has_more is False else paginator.next(token, page)
        at.token = encode(following)
        earlier = self._seen.get(hash(at.token))
        if self._scrolls and earlier == at.pages and not page.is_empty:
            earlier = None
        goes_on = following is not None and not earlier and at.pages != paginator.max_pages
        if goes_on and not self._counts and len(page.reply.body) > _WORTH_A_THREAD_BYTES:
            self._fetcher.prepare(following)  # In flight while this page is cut into columns.
        self._count(page)
        if following is None:
            return self._ended(page)
        if earlier:
            if page.is_empty and earlier == at.pages and not at.has_more:
                return Stopped(f"page {at.pages} was empty and gave its own token again")
            hint = " If the server keeps the place, set `scroll: true` in `paginate`."
            may_scroll = earlier == at.pages and isinstance(paginator, Cursors)
            raise LevadaError(
                f"paging is in a loop: the next page's token, {redact(at.token)[:200]}, "
                f"is the one that page {earlier} was asked with.{hint * may_scroll}"
            )
        # A total may be capped, stale or the page's own, so it ends paging only with a second sign.
        is_steady = paginator.total_path and self._wants_all and at.first_total is None
        is_last = page.count < self._last_count or not goes_on or at.rows != at.total
        if self._counts and is_steady and self._at.has_all and is_last:
            return self._complete()  # Or beyond the total, which `_check_total` refuses.
        if not goes_on:
            return Stopped(f"max_pages is {at.pages:,}", cut_short=True)
        if self._counts:
            guesses = islice(paginator.ahead(token, page), self._prefetch_count(page))
            self._fetcher.prepare(following, guesses)
        self._last_count = page.count
        return None

    def _flag(self, page: Page) -> bool | None:
        path = self._paginator.has_more_path
        if not path:
            return None
        if self._at.pages == 1 and not page.is_empty and page.reply.raw(path) is None:
            found = envelope.contents(page.reply.body)
            # A last page may leave the flag out, so it is a mistake once a second page comes.
            self._no_flag = LevadaError(f'there is nothing at "{path}" (has_more_path). {found}')
            if suggestions.near_miss(page, path) or hints.says_more(page.outside):
                raise self._no_flag
        return envelope.truth(page.find(path))

    def _count(self, page: Page) -> None:
        at, path = self._at, self._paginator.total_path
        at.rows += page.count
        self._empty_pages = self._empty_pages + 1 if page.is_empty else 0
        if self._empty_pages > MAX_EMPTY_PAGES and not self._fixed_range:
            raise LevadaError(f"{MAX_EMPTY_PAGES:,} pages in a row were empty, yet paging goes on.")
        if at.pages == 1 and path is None and not isinstance(self._paginator, OnePage):
            most = max(page.count, self._paginator.size or 0)
            path = hints.total_place(page.response, page.outside, most, page.steps or ())
        at.total_at = at.total_at or path
        at.note_total(page)

    def _complete(self) -> Stopped:
        return Stopped(f"all {self._at.rows:,} records that the API counts were read")

    def _prefetch_count(self, page: Page) -> int:
        """How many pages to fetch beyond the next."""
        at, streak = self._at, self._fetcher.streak
        room = self._client.concurrency - 1
        if self._paginator.max_pages:
            room = min(room, self._paginator.max_pages - at.pages - 1)
        if self._fixed_range or self._knows_last:
            return room
        if page.count < self._last_count or page.is_empty:  # A short page is often the last.
            return 0
        if at.total is not None and at.total >= at.rows:
            return min(room, (at.total - at.rows) // page.count)
        return min(room, streak // 2)

    def _ended(self, page: Page) -> Stopped:
        """The paginator sees no further page. Fails if the reply disagrees."""
        at, paginator = self._at, self._paginator
        if isinstance(paginator, OnePage):
            return Stopped("one request was asked for")
        if self._fixed_range:
            return Stopped(f"the last of {at.pages:,} pages was read")
        if at.has_more is False:
            return Stopped(f'"{paginator.has_more_path}" was false on page {at.pages}')
        if isinstance(paginator, AnyLink):
            completeness.check_unpaged(page, at.pages == 1)
        else:
            completeness.check_flag(page, paginator, at.has_more)
            if at.pages == 1 and not self._counts:
                completeness.check_only_page(page, paginator, at.total == at.rows)
        if page.missing and not page.answered:
            return Stopped(f'page {at.pages} named no next page at "{page.missing[0]}"')
        reason = "was empty" if page.is_empty else "named no next page"
        return Stopped(f"page {at.pages} {reason}")

    def _check_promise(self, ending: Page | Stopped) -> None:
        """A paginator that counts takes a gap for the end, unless the page before knew better."""
        at, paginator = self._at, self._paginator
        if not (self._counts and self._wants_all and self._previous) or at.has_all:
            return
        number, previous = self._previous
        if isinstance(ending, Stopped):
            completeness.check_flag(previous, paginator, None, ending.reason.partition(",")[0])
        elif not ending.is_empty:
            return
        if self._checks_numbers:
            completeness.check_page_count(previous, number)

    def _check_total(self, page: Page | Stopped) -> None:
        at, stated = self._at, self._paginator.total_path
        if at.total is None or not self._wants_all:
            return
        if at.first_total is not None:
            if stated or at.rows < max(at.total, at.first_total):
                self._warn(
                    f"The total of {{}} changed from {at.first_total:,} to "
                    f"{at.total:,} while it was read, and {at.rows:,} records came. Some may be "
                    "missed or repeated."
                )
            return
        if at.rows == at.total or (at.rows > at.total and not stated):
            return
        counts = f'"{at.total_at}" says {at.total:,} records, and {at.rows:,} were served'
        if isinstance(self._paginator, AnyLink) and isinstance(page, Page) and at.pages == 1:
            raise completeness.unpaged(
                hints.Hint(counts, hints.total_block(at.total_at or "", page.outside))
            )
        raise LevadaError(
            f"{counts}. Check `paginate`. If that number is no count of these records, "
            'set `total_path: ""` there.'
        )
