"""Decides whether a reply is the end of the pages, and fails a read that ends too soon."""

from levada.contract import Json, Stopped
from levada.errors import LevadaError
from levada.secrets import redact
from levada_rest import envelope
from levada_rest.paging import completeness, hints
from levada_rest.paging.discovery import Findings, Trial, seems_full, sign_of_more
from levada_rest.paging.fetching import Fetcher, Refused, counts
from levada_rest.paging.page import Page
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Incomplete, NoRecords

_PAST_THE_END = (400, 404, 416, 422)
_WORTH_A_SECOND_LOOK = 5  # Records on a page.


class Ending:
    def __init__(self, fetcher: Fetcher, at: Progress) -> None:
        self._fetcher, self._at = fetcher, at
        self.previous: tuple[int, Page] | None = None  # The last page with records.
        self._no_flag: LevadaError | None = None

    @property
    def expects_end(self) -> bool:
        return self._may_be_past and self._seems_done

    @property
    def is_confirmed(self) -> bool:
        """Whether a total or a number of pages agrees with what came."""
        if self._at.total is not None or not self.previous:
            return self._at.has_all
        number, page = self.previous
        return number in hints.page_counts(page.response, page.outside).values()

    @property
    def _may_be_past(self) -> bool:
        at, paginator = self._at, self._fetcher.paginator
        is_promised = at.has_more or "bounded" in paginator.traits
        return counts(paginator) and at.pages > 0 and not is_promised

    @property
    def _seems_done(self) -> bool:
        """Not enough to stop at, but enough to explain an odd reply to the next request."""
        if self._at.total is not None or not self.previous:
            return self._at.has_all
        number, page = self.previous
        return completeness.calls_itself_last(page, number)

    @property
    def _was_short(self) -> bool:
        """Of a page before which the API has served larger ones."""
        is_open = (
            self._at.total is None
            and self.previous
            and not hints.says_more(self.previous[1].values)
        )
        return bool(is_open and self.previous and self.previous[1].count < self._at.most)

    @property
    def _wants_all(self) -> bool:
        return "partial" not in self._fetcher.paginator.traits and not self._at.starts_late

    def flag(self, page: Page) -> bool | None:
        """Whether more follows, by the flag that the paginator names."""
        paginator = self._fetcher.paginator
        name = "is_last_path" if paginator.is_last_path else "has_more_path"
        if not (path := getattr(paginator, name)):
            return None
        value = page.find(path)
        if (
            self._at.pages == 1
            and not page.is_empty
            and path in page.missing
            and name == "has_more_path"
        ):
            found = envelope.contents(page.reply.body)
            # A last page may leave the flag out, so it is a mistake once a second page comes.
            self._no_flag = LevadaError(f'there is nothing at "{path}" ({name}). {found}')
            if hints.says_more(page.values):
                raise self._no_flag
        truth = envelope.truth(value)
        return None if truth is None else truth is (name == "has_more_path")

    def check_flag_was_there(self) -> None:
        if self._no_flag:
            raise self._no_flag

    def without_records(self, error: NoRecords, number: int) -> Stopped:
        if self._may_be_past and (error.is_blank or self._seems_done):
            return self._past_the_end(error, f"page {number} had no records")
        raise error

    def refused(self, refusal: Refused, number: int) -> Stopped:
        status, verdict = refusal.status, refusal.verdict
        is_odd = status in _PAST_THE_END and (self._seems_done or self._was_short)
        if self._may_be_past and verdict in (None, "skip") and (status == 404 or is_odd):
            return self._past_the_end(refusal, f"page {number} answered {status}")
        if number == 1 and verdict in ("skip", "reject"):
            why = f"page 1 answered {status}, which is in skip_status or `replies`"
            return Stopped(why, skipped=True)
        if number == 1 or verdict == "fail" or (status in (401, 403) and not verdict):
            raise refusal
        raise Incomplete(str(refusal)) from refusal

    def repeated(self, page: Page, earlier: str) -> Stopped:
        at = self._at
        if counts(self._fetcher.paginator) and at.has_all:
            return self._complete()
        is_clamped = self._was_short and self.previous and page.keys == self.previous[1].keys
        if self._may_be_past and (self._seems_done or is_clamped):
            return Stopped(f"page {at.pages} is the last, and the API repeats it")
        raise Incomplete(
            f"paging is in a loop: this page has the same records as {earlier}. The API "
            "may ignore the paging parameter; check its name, and `in`. If the API repeats its "
            "last page, set `total_path` or `has_more_path`."
        )

    def token_again(self, page: Page, earlier: int) -> Stopped:
        at = self._at
        if page.is_empty and earlier == at.pages and not at.has_more:
            return Stopped(f"page {at.pages} was empty and gave its own token again")
        hint = " If the server keeps the place, use `type: cursor` with `scroll: true`."
        raise Incomplete(
            f"paging is in a loop: the next page's token, {redact(at.token)[:200]}, "
            f"is the one that page {earlier} was asked with.{hint * (earlier == at.pages)}"
        )

    def by_count(self, page: Page, is_short: bool, goes_on: bool) -> Stopped | None:
        at, paginator = self._at, self._fetcher.paginator
        # A total may be capped, stale or the page's own, so it ends paging only with a second sign.
        is_steady = paginator.total_path and self._wants_all and at.first_total is None
        is_last = is_short or not goes_on or at.rows != at.total
        if counts(paginator) and is_steady and at.has_all and is_last:
            return self._complete()  # Or beyond the total, which `check` refuses.
        if page.is_empty and at.is_numbered and at.rows == at.total_of(page):
            return self._complete()  # Its links would count on for ever.
        return None if goes_on else Stopped(f"max_pages is {at.pages:,}", cut_short=True)

    def ended(self, page: Page, token: Json, trial: Trial, findings: Findings) -> Stopped:
        """The paginator sees no further page. Fails if the reply disagrees."""
        at, paginator = self._at, self._fetcher.paginator
        if "single" in paginator.traits:
            return Stopped("one request was asked for")
        if "fixed" in paginator.traits:
            return Stopped(f"the last of {at.pages:,} pages was read")
        is_in_doubt = at.pages == 1 and not findings.has_led_on
        # Of many requests to one endpoint, only a page as large as any before can be cut off.
        is_in_doubt &= page.count >= findings.largest_page
        findings.largest_page = max(findings.largest_page, page.count * is_in_doubt)
        if at.has_more is False:
            if is_in_doubt:
                completeness.check_flag_sense(page, paginator, token, trial)
            flag = paginator.is_last_path or paginator.has_more_path
            return Stopped(f'"{flag}" made page {at.pages} the last')
        completeness.check_flag(page, paginator, at.has_more)
        # One that has found a value, and still stops, has a reason of its own.
        has_reason = any(map(hints.is_filled, page.found.values())) or "trusted" in paginator.traits
        if is_in_doubt and not (counts(paginator) or has_reason):
            sign = sign_of_more(page, at.total_at)
            if sign or not (paginator.total_path and at.total == at.rows):
                completeness.check_only_page(page, paginator, sign, trial)
        if page.missing and not page.found:
            return Stopped(f'page {at.pages} named no next page at "{page.missing[0]}"')
        reason = "was empty" if page.is_empty else "named no next page"
        return Stopped(f"page {at.pages} {reason}")

    def may_have_shrunk(self, end: Page | Stopped) -> bool:
        """A delete can empty the last page, whose records then stand on the page before."""
        at, previous = self._at, self.previous
        if at.total is not None or not previous:
            return isinstance(end, Stopped) and at.is_short and at.pages > 1
        number, last = previous
        is_full = last.count == at.most >= _WORTH_A_SECOND_LOOK and (number > 1 or seems_full(last))
        is_abrupt = isinstance(end, Stopped) or end.is_empty
        is_foreseen = completeness.calls_itself_last(last, number)
        return bool(is_full and is_abrupt and last.ids and not is_foreseen)

    def room_ahead(self, page: Page, is_short: bool, concurrency: int) -> int:
        """How many pages to fetch beyond the next."""
        at, paginator = self._at, self._fetcher.paginator
        # A few wait for a turn, which would otherwise stay free until an earlier page is read.
        room = concurrency - 1 + concurrency // 4
        if paginator.max_pages:
            room = min(room, paginator.max_pages - at.pages - 1)
        if "bounded" in paginator.traits:
            return room
        if is_short or page.is_empty:  # A short page is often the last.
            return 0
        if at.total is not None and at.total >= at.rows:
            return min(room, (at.total - at.rows) // page.count)
        stated = hints.page_counts(page.response, page.outside).values()
        if left := [pages - at.pages for pages in stated if pages >= at.pages]:
            return min(room, *left)
        return min(room, max(self._fetcher.streak - 1, 0))

    def check(self, ending: Page | Stopped) -> str | None:
        """After the last page. Returns a warning, with `{}` for the address."""
        if not self._wants_all:
            return None
        warning = self._check_total()
        self._check_promise(ending)
        return warning

    def _check_total(self) -> str | None:
        at, stated = self._at, self._fetcher.paginator.total_path
        if at.total is None:
            return None
        if at.first_total is not None and not (at.is_numbered or at.is_far_short):
            changed = f"changed from {at.first_total:,} to {at.total:,} while it was read"
            return f"The total of {{}} {changed}, and {at.rows:,} records came." * at.is_short
        if at.is_short or (stated and at.rows > at.total and at.first_total is None):
            raise Incomplete(
                f'"{at.total_at}" says {at.total:,} records, and {at.rows:,} were served. Check '
                "`paginate`, and that the records are sorted by a unique field. If that number is "
                'no count of these records, set `total_path: ""` in `paginate`.'
            )
        return None

    def _check_promise(self, ending: Page | Stopped) -> None:
        """A paginator that counts takes a gap for the end, unless the page before knew better."""
        at, paginator = self._at, self._fetcher.paginator
        if not (counts(paginator) and self.previous) or at.has_all or at.first_total is not None:
            return
        number, previous = self.previous
        if isinstance(ending, Stopped):
            completeness.check_flag(previous, paginator, None, ending.reason.partition(",")[0])
        elif not ending.is_empty:
            return
        if "paged" in paginator.traits and paginator.total_path != "":
            completeness.check_page_count(previous, number + at.extra_pages)

    def _past_the_end(self, error: LevadaError, what: str) -> Stopped:
        if self._fetcher.has_later_records(self._at.layout):
            raise Incomplete(f"{error} It is not the end, as a later page has records.")
        return Stopped(f"{what}, so page {self._at.pages} is the last")

    def _complete(self) -> Stopped:
        return Stopped(f"all {self._at.rows:,} records that the API counts were read")
