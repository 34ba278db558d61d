"""Reads an endpoint once for each record of another, or for each item of a list."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from itertools import chain, islice

import pyarrow as pa
from attrs import frozen

from levada.contract import Batch, Checkpoint, Item, Json, Reject, Stopped
from levada.errors import LevadaError
from levada.options import option
from levada_rest import fields
from levada_rest.options import FIELD, refuse
from levada_toolkit.columns import json_field
from levada_toolkit.json import encode
from levada_toolkit.threads import in_background
from levada_toolkit.values import Body

Parent = Mapping[str, Json]
Items = Generator[Item, None, None]
_ITEMS_AHEAD = 8  # Of each parent that is not yet due: a few pages, so that memory stays bounded.


@frozen
class Listed:
    items: Body = option(help="The values, for each of which the request is made.")
    as_: str = option("item", help="Their name: `{name}` in the request, `_name` in the records.")

    def __attrs_post_init__(self) -> None:
        values = self.items.value
        if not isinstance(values, list) or not values:
            raise refuse("items", "expected a list of values.")
        if any(isinstance(each, list | dict | None) or each in ("", ".", "..") for each in values):
            raise refuse("items", "each must be a single value that can be part of a URL.")
        if len(set(map(str, values))) < len(values):
            raise refuse("items", "a value stands there twice, so its records would too.")
        if not FIELD.fullmatch(f"{{{self.as_}}}") or self.as_ in ("since", "until"):
            raise refuse("as", f'"{self.as_}" cannot name an item.')


def carried_name(table: str, field: str) -> str:
    return f"_{table}_{field}"


def parents(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], table: str
) -> Iterator[Parent]:
    """These fields of each record."""
    for batch in batches:
        if batch.num_rows:
            who = f"`for_each: {table}`"
            routes = [fields.route_to(name, batch.schema.names, who) for name in names]
            rows = zip(*(fields.values_at(batch, route) for route in routes), strict=True)
            yield from (dict(zip(names, row, strict=True)) for row in rows)


def carrying(items: Items, values: Parent) -> Items:
    """The same items, with the parent's values added to every record."""
    with closing(items):
        for item in items:
            if isinstance(item, Batch) and isinstance(records := item.records, pa.RecordBatch):
                for name, value in values.items():
                    if name in records.schema.names:
                        raise LevadaError(f'the records have their own field "{name}".')
                    column = pa.repeat(encode(value), records.num_rows)
                    records = records.append_column(json_field(name), column)
                item = item._replace(records=records)
            yield item


def rejecting(parent: Parent, reason: str, position: str) -> Items:
    yield Reject(encode(parent), reason, position)


def in_order(
    records: Iterable[Parent],
    read: Callable[[int, Parent, Json], Items],
    width: int,
    resume: Json,
    is_list: bool,
) -> Items:
    """Each parent's items, with `width` parents under way at once.

    A checkpoint counts the parents that are done. An item of a list may take long, so for those
    it also says how far the next one has come.
    """
    done, within = resume if isinstance(resume, list) else (resume or 0, None)
    resumed = done + 1
    under_way: deque[tuple[Items, Future[list[Item]]]] = deque()
    waiting = islice(enumerate(records, 1), done, None)
    endings = Counter[Stopped]()

    def start(number: int, parent: Parent) -> None:
        items = read(number, parent, within if number == resumed else None)
        under_way.append((items, in_background(lambda: list(islice(items, _ITEMS_AHEAD)))))

    while True:
        for number, parent in islice(waiting, width - len(under_way)):
            start(number, parent)
        if not under_way:
            break
        rest, first = under_way.popleft()
        items = chain(first.result(), rest)
        with closing(rest):
            for item in items:
                if isinstance(item, Stopped):
                    endings[item] += 1
                elif not isinstance(item, Checkpoint):
                    yield item
                elif is_list and not any(ending.cut_short for ending in endings):
                    yield Checkpoint([done, item.token])
        done += 1
        # After a parent that was cut short there is none, so that a resumed run still knows it.
        if not any(ending.cut_short for ending in endings):
            yield Checkpoint(done)
    odd = [(e, n) for e, n in endings.items() if e.cut_short or e.skipped]
    noun = "items" if is_list else "parent records"
    reasons = [f"{done:,} {noun} were read", *(f"for {n:,}, {e.reason}" for e, n in odd)]
    is_cut, has_skipped = any(e.cut_short for e in endings), any(e.skipped for e in endings)
    yield Stopped("; ".join(reasons), is_cut, has_skipped)
