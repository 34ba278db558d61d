"""An API that lists records in order of change lists one again that is updated during the read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Reader
from levada.errors import LevadaError
from levada_engine.running.records import Spooled
from levada_engine.state.digests import DIGEST, digests_of, names_of
from levada_engine.state.keys import has_fields, identify, own_id
from levada_toolkit.columns import NUMBER_BITS, POSITION

_LAST_ROWS = 16_384  # If a read has met any updates, some lie among so many.


class _Row(NamedTuple):
    key: bytes
    content: bytes
    position: int
    follower: bytes | None  # The content of the next record.


def old_versions(records: Spooled, reader: Reader, read_again: Callable[[], Spooled]) -> list[int]:
    """Their positions. Two records with one id may both be real, so a second read has to tell."""
    own = list(reader.keys) or own_id(records.schema)
    keys = own + [name for name in reader.cursor_per if name not in own]
    if not (own and _may_repeat(records, own[0]) and has_fields(records.schema, keys)):
        return []
    repeated, rows = _on_several_pages(records, keys, _LAST_ROWS), _LAST_ROWS
    while repeated and rows < (records.rows or 0):  # They end where a longer look finds no more.
        fewer, repeated = repeated, _on_several_pages(records, keys, rows := 4 * rows)
        if repeated == fewer:
            break
    if not repeated:
        return []
    first = list(_rows(records, keys, repeated))
    latest = {row.key: row.content for row in first}
    if not (earlier := [row for row in first if row.content != latest[row.key]]):
        return []
    again = read_again()
    if 2 * (again.rows or 0) <= (records.rows or 0) or not has_fields(again.schema, keys):
        return []  # It does not list the same records.
    second = list(_rows(again, keys, repeated))
    before, now = (Counter(row.key for row in rows) for rows in (first, second))
    lasting = {row.content for row in second}
    gone = [row for row in earlier if now[row.key] and row.content not in lasting]
    is_steady = not set(_contents(next(iter(records)))).isdisjoint(_contents(next(iter(again))))
    if not is_steady:  # Some field changes with every request, so only their number can tell.
        return [row.position for row in gone if now[row.key] == 1]
    if reader.keys:
        return [row.position for row in gone]
    # An update would have moved it behind its follower. So it is another record, with the same id.
    unmoved = {(row.key, row.follower) for row in second if row.follower}
    gone = [row for row in gone if (row.key, row.follower) not in unmoved]
    if any(now[row.key] >= before[row.key] for row in gone):
        raise LevadaError(
            f'records with the same "{own[0]}" came on two pages, and changed between two reads. '
            f"If it identifies a record, set `keys: [{own[0]}]`. "
            "If not, set `keys` to the fields that do."
        )
    return [row.position for row in gone]


def _may_repeat(records: Spooled, name: str) -> bool:
    """By one field as it was read, which spares converting the records."""
    with suppress(KeyError, pa.ArrowException):  # It is nested.
        last = None
        for values in records.spool.texts_backwards(name, 32 * _LAST_ROWS):
            if last is None:
                last, values = values[-_LAST_ROWS:].drop_null(), values[:-_LAST_ROWS]
                if pc.count_distinct(last).as_py() < len(last):
                    return True
            if len(values) and pc.is_in(values, last).true_count:
                return True
        return False
    return True


def _on_several_pages(records: Spooled, keys: Sequence[str], last_rows: int) -> set[bytes]:
    """Empty if one page has a key twice, or most rows repeat one: it then identifies nothing."""
    last, rows, found = list[pa.RecordBatch](), 0, set[bytes]()
    for size, load in reversed(list(records.sized_loaders())):
        batch = load()[::-1]
        last.append(pa.record_batch([identify(keys, None, batch), batch[POSITION]], ["key", "at"]))
        if (rows := rows + size) >= last_rows:
            break
    last_keys, last_positions = pa.concat_batches(last).columns
    room = (records.rows or 0) // 2
    for batch in records:
        own, positions = identify(keys, None, batch), batch[POSITION]
        latest = last_positions.take(pc.index_in(own, last_keys, skip_nulls=True))
        is_earlier = pc.not_equal(latest, positions)
        pages = (pc.shift_right(each, NUMBER_BITS) for each in (latest, positions))
        room -= is_earlier.true_count
        if room < 0 or pc.and_(is_earlier, pc.equal(*pages)).true_count:
            return set()
        found.update(own.filter(is_earlier).to_pylist())
    return found


def _rows(records: Spooled, keys: Sequence[str], wanted: set[bytes]) -> Iterator[_Row]:
    among = pa.array(wanted, DIGEST)
    for batch in records:
        places = pc.indices_nonzero(pc.is_in(own := identify(keys, None, batch), among))
        chosen, after = batch.take(places), pc.add(places, 1)
        followers = [*_contents(batch.take(after.filter(pc.less(after, len(batch))))), None]
        positions = chosen[POSITION].to_pylist()
        yield from map(_Row, own.take(places).to_pylist(), _contents(chosen), positions, followers)


def _contents(batch: pa.RecordBatch) -> list[bytes]:
    return digests_of(batch, names_of(batch)).to_pylist() if len(batch) else []
