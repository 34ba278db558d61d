"""Keeps each record once when inserts and deletes move records between numbered pages."""

import hashlib
import re
from collections import deque
from collections.abc import Callable
from itertools import islice

from levada.contract import Batch, Json, Reject
from levada_rest.fields import record_texts
from levada_rest.paging.page import Page
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Incomplete
from levada_toolkit import paths
from levada_toolkit.json import encode

Items = list[Batch | Reject]
_KEPT_PAGES, _KEPT_BYTES = 32, 1 << 24
_NEEDS_KEYS = "Name the fields that identify a record in `keys`."
_NUMBER = re.compile(r"\D*(\d{1,18})\D*")


class Seams:
    """A page that begins with known records shows an insert. A delete shows only in the total,
    in an overlap that is missing, or in a gap between ids: then the page before is asked again.
    """

    def __init__(self, ask: Callable[[Json], Page | None], at: Progress) -> None:
        self._ask, self._at = ask, at
        self._recent = deque[tuple[Json, Page]]()
        self._known: dict[Json, None] = {}
        self._bytes = self._indexed = 0
        self._trusts_ids = self._trusts_total = True
        self._is_behind = False  # After many inserts, whole pages are known.

    def keep(self, token: Json, page: Page) -> None:
        recent = self._recent
        recent.append((token, page))
        self._bytes += len(page.reply.body)
        while len(recent) > _KEPT_PAGES or (self._bytes > _KEPT_BYTES and len(recent) > 2):
            oldest = recent.popleft()[1]
            self._bytes, self._indexed = self._bytes - len(oldest.reply.body), self._indexed - 1
            for key in self._keys(oldest):
                self._known.pop(key, None)
        if (at := self._at).token != "null" and (marks := _marks(page, -1)):
            at.last, at.next_id = (encode(token), marks[0]), _next_number(page)

    def fresh(self, token: Json, page: Page, overlaps: bool) -> Items:
        """The page's records that are not known yet, after any that slipped past before it."""
        if not self._recent:
            return self._after_resuming(page)
        before = self._recent[-1][1]
        has_moved, was_behind = self._has_moved(page), self._is_behind
        repeats = self._repeats(token, page, has_moved or overlaps or was_behind)
        self._is_behind = len(self._keys(page)) - 1 in repeats
        if repeats:
            return page.without(repeats)
        if has_moved or overlaps or (self._trusts_ids and _skips_an_id(before, page)):
            return self.missed(token, page) + page.items
        return page.items

    def has_shifted(self, page: Page | None = None) -> bool:
        """By this page's total, or as the last page now holds other records."""
        if not self._recent:
            return False
        if self._has_moved(page):
            return True
        token, before = self._recent[-1]
        again = self._ask(token)
        if again is None or again.key_set == before.key_set:
            return False
        return bool(before.ids) or not self._index().keys().isdisjoint(self._keys(again))

    def missed(self, token: Json = None, page: Page | None = None) -> Items:
        """The records between the last page and this one, or after the last page."""
        if not self._recent:
            return self._after_resuming(None)
        items: Items = []
        before, latest, known = self._recent[-1][1], None, self._index()
        for earlier, _ in reversed(self._recent):
            if (again := self._ask(earlier)) is None:
                continue
            latest = latest or again
            is_anchored = not known.keys().isdisjoint(self._keys(again))
            items = self._unknown(again, page) + items
            if is_anchored or (earlier is None and self._keys(again) is again.ids):
                break
        else:
            raise _place_lost()
        totals = [self._at.total_of(each) for each in (before, page, latest)]
        if page is None:
            self._at.note_total(latest)
        elif latest.key_set.isdisjoint(page.key_set):
            is_still = latest.keys == before.keys
            is_level = totals[2] == totals[1] != totals[0]
            has_grown = is_still and (totals[0] or 0) < (totals[1] or 0) <= (totals[2] or 0)
            # Of pages that are fetched at once, the later one may be the older.
            if not (is_level or has_grown) and (again := self._ask(token)):
                if again.count >= before.count and again.key_set.isdisjoint(page.key_set):
                    raise _place_lost()
                items += self._unknown(again, page)
                if is_still and again.keys == page.keys and totals[2] == totals[0] != totals[1]:
                    self._trusts_total = False  # It counts what is left, or only the page.
        return items

    def _has_moved(self, page: Page | None) -> bool:
        totals = self._at.total_of(self._recent[-1][1]), self._at.total_of(page)
        return self._trusts_total and None not in totals and totals[0] != totals[1]

    def _after_resuming(self, page: Page | None) -> Items:
        """Only the last record of the earlier attempt is known, and its page."""
        at, items = self._at, page.items if page else []
        if not at.last:
            return items
        (token, last), at.last = at.last, None
        if (total := at.total_of(page)) is not None:
            is_unmoved = total == at.total
        else:
            is_unmoved = at.next_id is not None and at.next_id == _number_at(page, 0)
        if is_unmoved:
            return items
        for each, rest in ((self._ask(paths.decode(token)), items), (page, [])):
            if each and last in (marks := _marks(each)):
                return each.without(range(len(marks) - marks[::-1].index(last))) + rest
        raise _place_lost("Read them all again, without --resume.")

    def _repeats(self, token: Json, page: Page, is_expected: bool) -> set[int]:
        keys, known = self._keys(page), self._index()
        if known.keys().isdisjoint(keys):
            return set()
        repeats = {place for place, key in enumerate(keys) if key in known}
        run = next((place for place in range(len(keys)) if place not in repeats), len(keys))
        if keys is not page.ids and len(set(keys)) < len(keys):
            if is_expected and run:
                raise _place_lost(_NEEDS_KEYS)
            return set()
        if keys is not page.ids and not is_expected:
            # Records may well be alike, but hardly right across a seam.
            if self._keys(self._recent[-1][1])[-1] not in keys[:run]:
                return set()
            repeats = set(range(run))
        if is_expected and len(repeats) == run < len(keys):
            return repeats
        rows = {row for _, each in self._recent for row in each.rows}
        is_copy = keys is page.ids and all(page.rows[place] in rows for place in repeats)
        if (is_expected and (is_copy or keys is not page.ids)) or (
            is_copy and self._at.total is None
        ):
            return repeats
        if self.has_shifted() or ((again := self._ask(token)) and again.key_set != page.key_set):
            self._at.removed += len(repeats)  # If the total is as it was, as many have gone.
            return repeats
        if keys is page.ids and not is_copy:  # Other records under the same ids.
            self._trusts_ids, self._indexed, self._known = False, 0, {}
        return repeats if is_copy else set()

    def _keys(self, page: Page) -> list[Json]:
        return page.ids if page.ids and self._trusts_ids else page.rows

    def _index(self) -> dict[Json, None]:
        """Filled only now, so that a read of one page never pays for it."""
        for _, page in islice(self._recent, max(self._indexed, 0), None):
            self._known.update(dict.fromkeys(self._keys(page)))
        self._indexed = len(self._recent)
        return self._known

    def _unknown(self, again: Page, following: Page | None) -> Items:
        """Its new records, as far as the following page's first."""
        keys, ahead = self._keys(again), set(self._keys(following) if following else ())
        end = next((place for place, key in enumerate(keys) if key in ahead), len(keys))
        new = {place for place in range(end) if keys[place] not in self._known}
        # Without ids, a record that has changed cannot be told from one that was missed.
        if keys is not again.ids and new and new != set(range(min(new), end)):
            raise _place_lost(_NEEDS_KEYS)
        self._known.update(dict.fromkeys(keys[place] for place in new))
        others = set(range(len(keys))) - new
        return [item for item in again.without(others) if isinstance(item, Batch)] if new else []


def id_step(page: Page) -> tuple[int, int, int] | None:
    """The first id, the last, and the step, if they run on evenly."""
    if not page.ids or len(page.ids) < 2:
        return None
    found = [_NUMBER.fullmatch(str(page.ids[place])) for place in (0, 1, -1)]
    if not all(found):
        return None
    first, second, last = (int(match[1]) for match in found if match)
    is_even = last - first == (second - first) * (len(page.ids) - 1)
    return (first, last, second - first) if is_even else None


def _number_at(page: Page | None, place: int) -> int | None:
    found = _NUMBER.fullmatch(str(page.keys[place])) if page and page.keys else None
    return int(found[1]) if found else None


def _next_number(page: Page) -> int | None:
    """That of the record after it, if no other can lie between."""
    if run := id_step(page):
        return run[1] + run[2]
    return None if (last := _number_at(page, -1)) is None else last + 1


def _marks(page: Page, start: int = 0) -> list[str]:
    """What another process can know its records by."""
    if page.ids:
        return list(map(str, page.ids[start:]))
    texts = [text for batch in page.batches[start:] for text in record_texts(batch[start:])]
    return [hashlib.blake2s(text.encode(errors="replace")).hexdigest() for text in texts]


def _skips_an_id(before: Page, page: Page) -> bool:
    run = id_step(before)
    first = _number_at(page, 0) if run and page.ids else None
    # Two ids are always even, so they count only if they are neighbours.
    is_telling = run and (before.count > 2 or abs(run[2]) == 1)
    return bool(run and is_telling and first not in (None, run[1] + run[2]))


def _place_lost(advice: str = "Run the job again.") -> Incomplete:
    error = Incomplete(
        f"records were added or deleted during the read, and the place in them is lost. {advice}"
    )
    error.is_explained = True
    return error
