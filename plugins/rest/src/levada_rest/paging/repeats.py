"""Notices an API that serves the same records again."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from levada.contract import Batch
from levada_rest import envelope
from levada_rest.paging.page import Page

Flat = dict[str, str]  # A record's values as JSON text, by their paths.
MAX_REPEATED_PAGES = 20
_TELLING_RECORDS, _SAMPLE = 4, 8


class Repeats:
    """Two pages may be alike by chance, so only the ways in which APIs go round are looked for."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._last: int | None = None
        self._pairs: dict[int, int] = {}

    def earlier(self, fingerprint: int, number: int) -> int | None:
        """The page that this one repeats: the first, the one before, or one in a longer cycle."""
        first, last = self._first, self._last
        self._first, self._last = fingerprint if first is None else first, fingerprint
        if fingerprint in (first, last):
            return 1 if fingerprint == first else number - 1
        earlier = self._pairs.setdefault(hash((last, fingerprint)), number)
        return earlier if earlier < number else None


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


def overlap(earlier: Page, page: Page) -> bool:
    """Whether a page starts with a record, id and all, that the one before it had."""
    if not ((before := _batches(earlier)) and (after := _batches(page))):
        return False
    tail, head = before[-1], after[0]
    if "id" not in set(tail.schema.names) & set(head.schema.names):
        return False
    ids, first = tail["id"].to_pylist(), head["id"][0].as_py()
    return first in ids and tail[ids.index(first) :][:1].to_pylist() == head[:1].to_pylist()


def _resembles(one: Page, other: Page, number: int) -> bool:
    """Whether the pages have the same ids, or else the same values in a field that could be one."""
    if one.count != other.count or one.fingerprint == other.fingerprint:
        return False
    if (ids := _ids(one)) is not None:
        return ids == _ids(other)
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


def _batches(page: Page) -> list[pa.RecordBatch]:
    found = (item.records for item in page.items if isinstance(item, Batch))
    return [batch for batch in found if isinstance(batch, pa.RecordBatch) and batch.num_rows]


def _ids(page: Page) -> set[str] | None:
    columns = [batch["id"] for batch in _batches(page) if "id" in batch.schema.names]
    return {text for column in columns for text in column.to_pylist()} if columns else None


def _records(page: Page, first: int | None = None) -> list[Flat]:
    """In the order of their ids, as an API may shuffle them."""
    rows = [row for batch in _batches(page) for row in batch[:first].to_pylist()]
    rows.sort(key=lambda row: row.get("id") or "")
    return [
        dict(leaf for name, text in row.items() if text for leaf in _leaves(name, text))
        for row in rows
    ]


def _leaves(name: str, text: str, depth: int = 1) -> Iterator[tuple[str, str]]:
    if not text.startswith("{") or depth == envelope.MAX_DEPTH:
        yield name, text
        return
    for key, raw in envelope.members(text.encode()).items():
        yield from _leaves(f"{name}.{key}", bytes(raw).decode(), depth + 1)


def _without(page: Page, keys: set[str]) -> list[Flat]:
    return [{k: v for k, v in record.items() if k not in keys} for record in _records(page)]
