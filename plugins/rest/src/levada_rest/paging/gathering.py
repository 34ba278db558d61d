"""Cuts the large pages of a quick API several at a time, while the next ones are fetched."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from typing import TypeAlias

import pyarrow as pa

from levada.contract import Batch, Item
from levada.errors import LevadaError
from levada_rest.paging.page import Page
from levada_toolkit.json import Shredder
from levada_toolkit.threads import ahead

SMALLEST_PAGE, GROUP_BYTES = 32 << 10, 2 << 20
_FIRST_PAGE = 4  # Most samples have ended by then, and take no pages in vain.
_AHEAD = 20  # Pages and their checkpoints: as many as come while a group is cut.
_IDLE_SECONDS = 0.02
Due: TypeAlias = "Item | Page"


def may_wait(page: Page, number: int) -> bool:
    """Whether it is worth passing on uncut."""
    return number >= _FIRST_PAGE and SMALLEST_PAGE <= len(page.array) < GROUP_BYTES


def gathered(items: Generator[Due, None, None]) -> Generator[Item, None, None]:
    """With each page's own items in its place."""
    with ExitStack() as unless_handed_on:
        unless_handed_on.callback(items.close)
        for item in items:
            if isinstance(item, Page):
                break
            yield item
        else:
            return
        unless_handed_on.pop_all()
    with closing(ahead(items, _AHEAD, _IDLE_SECONDS)) as rest:
        shredder = Shredder()
        for group in _groups(chain([item], rest)):
            yield from _cut(group, shredder)


def _groups(items: Iterator["Due | None"]) -> Iterator[list[Due]]:
    """None is a lull, in which nothing is held back. Nor is anything at a failure."""
    held, size = list[Due](), 0
    try:
        for item in items:
            held += [] if item is None else [item]
            size += len(item.array) if isinstance(item, Page) else 0
            if item is None or not size or size >= GROUP_BYTES:
                yield held
                held, size = [], 0
    except LevadaError:
        yield held
        raise
    yield held


def _cut(group: Sequence[Due], shredder: Shredder) -> Iterator[Item]:
    batch, start = None, 0
    if arrays := [memoryview(item.array)[1:-1] for item in group if isinstance(item, Page)]:
        data = b"".join((b"[", b",".join(arrays), b"]"))
        with suppress(ValueError):
            batch = shredder.quickly(data, is_valid=True) or shredder.batch(data, deep=True)
    for item in group:
        if not isinstance(item, Page):
            yield item
        elif batch is None:
            yield from item.items
        else:  # A copy, as a slice would count for the size of the whole.
            yield Batch(pa.concat_batches([batch.slice(start, item.count)]), item.records_origin)
            start += item.count
