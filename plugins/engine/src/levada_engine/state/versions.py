"""A record that is updated while pages are read comes twice. Where all rows count, one must go."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.state import index
from levada_engine.state.digests import DIGEST
from levada_engine.state.increment import Increment
from levada_engine.state.index import Flags
from levada_engine.state.keys import identify, likely_keys, stated_keys
from levada_engine.state.survey import Survey
from levada_toolkit.columns import POSITION


def outdated_rows(table: Increment, survey: Survey, read_again: Callable[[], Survey]) -> Flags:
    """Two records with one id may both be real, unless a second read lacks the earlier one."""
    schema, cursor = table.reading.records.schema, survey.cursor
    stated = stated_keys(table.feeds[0], schema) if table.reader.keys else []
    keys = stated or likely_keys(schema, cursor)
    if table.reading.records.spool.is_paged and keys != [cursor.name]:
        doubtful = _beside(table, keys, survey.recent())
        if any(doubtful := doubtful.both(survey.postdated()) if stated else doubtful):
            first = table.contents([*keys, cursor.name], doubtful)
            survey = read_again()
            second = table.contents([*keys, cursor.name])
            if not any(index.match(second, first, table.context.scratch)):
                return _beside(table, keys, survey.newest)
    return _beside(table, stated, survey.newest).unless(survey.postdated())


def _beside(table: Increment, keys: list[str], newest: pa.RecordBatch | None) -> Flags:
    """The other rows with the keys of `newest`, which begins with the highest cursor."""
    if not (keys and newest):
        return Flags(len(table.valid))
    own = identify(keys, None, newest)
    latest = newest[POSITION].take(pc.index_in(own.drop_null().unique(), own))
    digests = table.reading.records.mapped(table.valid.mask, partial(identify, keys, None), DIGEST)
    return Flags.of(
        pc.and_not(pc.is_in(each, own, skip_nulls=True), pc.is_in(positions, latest))
        for each, positions in zip(digests, table.positions(), strict=True)
    )
