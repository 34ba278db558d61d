"""Notices an API that serves the same records again."""

from collections.abc import Callable, Iterator

from levada.contract import Paginator
from levada.errors import LevadaError
from levada_rest import envelope
from levada_rest.paging import hints
from levada_rest.paging.fetching import counts
from levada_rest.paging.page import Page
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Incomplete
from levada_rest.paging.seams import Items

Flat = dict[str, str]  # A record's values as JSON text, by their paths.
MAX_REPEATED_PAGES = 20
SUSPICIOUS_PAGES = 256
_TELLING_RECORDS, _SAMPLE = 4, 8


class Repeats:
    """Two pages may be alike by chance, so only the ways in which APIs go round are looked for."""

    def __init__(self, first_again: Callable[[], Page | None], first_number: int) -> None:
        self._first_again, self._first_number = first_again, first_number
        self._near_duplicates = NearDuplicates(first_again)
        self._first: Page | None = None
        self._before: Page | None = None
        self._last: int | None = None
        self._pairs: dict[int, int] = {}
        self.in_a_row = self._stale = 0
        self._is_steady = False

    def loop(self, page: Page, number: int, paginator: Paginator, is_open: bool) -> str | None:
        """The page that this one repeats, if paging is in a loop."""
        scrolls, earlier = "scrolls" in paginator.traits, self._earlier(page, number)
        self.in_a_row = self.in_a_row + 1 if earlier else 0
        if earlier:
            # An API that leads on with new tokens, and to an end of its own, means what it serves.
            may_end = not (counts(paginator) or scrolls or paginator.max_pages)
            return None if may_end and self.in_a_row < MAX_REPEATED_PAGES else f"page {earlier}"
        if scrolls:
            return None
        if number >= SUSPICIOUS_PAGES and is_open and self._first and not self._is_steady:
            self._is_steady = True
            if not _leads_on(self._first, page, number):
                check_steady(self._first, self._first_again)
        # An API that ignores a token never ends, so an occasional look is enough to catch it.
        is_due = number in (self._first_number, paginator.max_pages)
        is_due |= counts(paginator) or number % MAX_REPEATED_PAGES == 0
        if is_due and (found := self._near_duplicates.earlier(page, number)):
            return f"page {found[0]}, but for what each reply changes ({', '.join(found[1][:5])})"
        return None

    def unknown(self, page: Page, at: Progress, warn: Callable[[str], None]) -> Items | None:
        """Its items less those that a token has brought again, id and all. None if it has none."""
        before, self._before = self._before, page
        end, at.end = at.end, "".join(page.digests(only_last=True)) if page.count > 1 else None
        if self.in_a_row and page.ids and page.count > 1:
            return []
        if self.in_a_row:  # Nothing shows that they are not just alike.
            warn("Some pages of {} hold the very same records.")
        if before is None:
            return _after_resuming(page, end)
        if before.count < 2:
            return None
        if not (_may_overlap(before.array, page.array) and page.ids and before.ids):
            return None
        shared = len(before.ids) - before.ids.index(page.ids[0]) if page.ids[0] in before.ids else 0
        is_copy = shared and page.rows[:shared] == before.rows[-shared:]
        return page.without(range(shared)) if is_copy else None

    def note_fresh(self, has_news: bool) -> None:
        self._stale = 0 if has_news else self._stale + 1
        if self._stale == MAX_REPEATED_PAGES:
            raise Incomplete(
                f"paging is in a loop: {self._stale} pages in a row had only known records. The "
                "API may ignore the paging parameter; check its name, and `in`."
            )

    def _earlier(self, page: Page, number: int) -> int | None:
        """The first page, the one before, or one in a longer cycle."""
        first, last, fingerprint = self._first, self._last, page.fingerprint
        self._first, self._last = first or page, fingerprint
        if first and fingerprint in (first.fingerprint, last):
            return 1 if fingerprint == first.fingerprint else number - 1
        earlier = self._pairs.setdefault(hash((last, fingerprint)), number)
        return earlier if earlier < number else None


def _after_resuming(page: Page, end: str | None) -> Items | None:
    """Only the last record of the earlier attempt is known."""
    if not end or end not in (digests := page.digests()) or not page.ids:
        return None
    if digests[0] != end:
        raise LevadaError("it repeats records that were read before. Run again, without --resume.")
    return page.without([0])


def _may_overlap(before: bytes, records: bytes) -> bool:
    """By their text alone, which spares cutting the pages."""
    is_near = records[records.find(b"{") : records.find(b"}")] in before
    return not records or (is_near and bytes(envelope.items(records)[0]) in before)


def _leads_on(first: Page, page: Page, number: int) -> bool:
    """Whether the reply itself says that it is a later page."""
    own = (value for path, value in page.values.items() if value != first.values.get(path))
    is_named = any(envelope.whole_number(value) in (number - 1, number) for value in own)
    return is_named and any(map(hints.is_position, page.values))


def check_steady(first: Page, first_again: Callable[[], Page | None]) -> None:
    """Fails if one request gives other records each time, so that its pages can never end."""
    for _ in range(2):  # The first page may have changed since, but not twice in a moment.
        again = first_again()
        if again is None or not again.key_set.isdisjoint(first.key_set):
            return
        first = again
    raise LevadaError(
        "paging is in a loop: the same request gives other records each time, so the API seems "
        "to ignore the paging parameter. Check its name, and `in`."
    )


class NearDuplicates:
    """Finds a repeat whose records vary in some field, such as the time of the request.

    Only the API can tell which fields those are: they differ when one page is asked for twice.
    """

    def __init__(self, first_again: Callable[[], Page | None]) -> None:
        self._first_again = first_again
        self._earlier: list[tuple[int, Page]] = []  # The first page, and the latest.
        self._suspects = 0

    def earlier(self, page: Page, number: int) -> tuple[int, list[str]] | None:
        """The page that this one repeats, and the fields in which they may differ."""
        earlier, self._earlier = self._earlier, [*self._earlier[:1], (number, page)]
        alike = [(n, other) for n, other in earlier if _resembles(other, page, number)]
        if not alike:
            return None
        self._suspects += 1
        # Honest pages can be alike too, so the extra request grows rarer: 1st, 2nd, 4th, 8th, ...
        if self._suspects.bit_count() > 1 or (again := self._first_again()) is None:
            return None
        pairs = zip(_records(earlier[0][1]), _records(again), strict=False)
        varying = {key for a, b in pairs for key in a.keys() | b.keys() if a.get(key) != b.get(key)}
        rest = _without(page, varying)
        if not (varying and _distinguishes(rest[0], rest[-1], len(rest))):
            return None
        same = (n for n, other in alike if _without(other, varying) == rest)
        return next(((n, sorted(varying)) for n in same), None)


def _resembles(one: Page, other: Page, number: int) -> bool:
    """Whether the pages have the same ids, or else the same values in a field that could be one."""
    if one.count != other.count or one.fingerprint == other.fingerprint:
        return False
    if one.ids and other.ids:
        # An API may make up new ids for the same records.
        return (other.ids[0] in one.key_set and one.key_set == other.key_set) or (
            one.count > 1 and number == 2 and _differ_only_by_id(one, other)
        )
    # Very few records are too often alike by chance, until the paging shows no sign of ending.
    if one.count < _TELLING_RECORDS and number < MAX_REPEATED_PAGES:
        return False
    return all(_share_a_key(_records(one, n), _records(other, n)) for n in (_SAMPLE, None))


def _share_a_key(ones: list[Flat], others: list[Flat]) -> bool:
    def is_key(name: str) -> bool:
        values = [record.get(name) for record in ones]
        return values == [record.get(name) for record in others] and len(set(values)) == len(values)

    return bool(ones) and any(map(is_key, ones[0]))


def _distinguishes(first: Flat, last: Flat, count: int) -> bool:
    """Fields that are the same in every record would match on any two pages."""
    return bool(first) if count == 1 else any(last.get(key, v) != v for key, v in first.items())


def _differ_only_by_id(one: Page, other: Page) -> bool:
    ones, others = (_without(page, {"id"}, _SAMPLE) for page in (one, other))
    return ones == others and _distinguishes(ones[0], ones[-1], len(ones))


def _records(page: Page, first: int | None = None, is_sorted: bool = True) -> list[Flat]:
    """In the order of their ids, as an API may shuffle them."""
    rows = [row for batch in page.batches for row in batch[:first].to_pylist()]
    rows.sort(key=lambda row: str(row.get("id") or "") if is_sorted else "")
    return [
        dict(leaf for name, text in row.items() if text for leaf in _leaves(name, str(text)))
        for row in rows
    ]


def _leaves(name: str, text: str, depth: int = 1) -> Iterator[tuple[str, str]]:
    if not text.startswith('{"') or depth == envelope.MAX_DEPTH:
        yield name, text
        return
    for key, raw in envelope.members(text.encode()).items():
        yield from _leaves(f"{name}.{key}", bytes(raw).decode(), depth + 1)


def _without(page: Page, keys: set[str], first: int | None = None) -> list[Flat]:
    records = _records(page, first, "id" not in keys)
    return [{k: v for k, v in record.items() if k not in keys} for record in records]
