"""A migration of the source changes every record, and moves no cursor."""

from datetime import datetime
from operator import ne

import pyarrow as pa

from levada_engine.state.cursor import is_time
from levada_engine.state.feeds import FeedState
from levada_engine.state.index import Flags
from levada_engine.state.model import Mark
from levada_engine.state.needs import mirrors
from levada_engine.state.survey import Survey
from levada_toolkit.columns import kind_of, meta_of
from levada_toolkit.deletes import KeyScanReader

_RETYPED = "the type of its cursor has changed"


def _has_columns(feed: FeedState) -> bool:
    """Only in a database do all records have the same fields."""
    return isinstance(feed.route.reader, KeyScanReader)


def has_other_columns(feed: FeedState) -> bool:
    known = feed.progress.fields
    return _has_columns(feed) and bool(known) and feed.fields not in known


def _is_retyped(feed: FeedState, top: Mark | None) -> bool:
    """Among a date, a local time and an instant."""
    times = [mark.value for mark in (feed.progress.cursor, top) if mark and is_time(mark.value)]
    return len({(":" in time, bool(datetime.fromisoformat(time).tzinfo)) for time in times}) > 1


def types_of(feed: FeedState, schema: pa.Schema) -> dict[str, tuple[str, str]]:
    own = (field for field in schema if field.name in feed.fields) if _has_columns(feed) else ()
    return {field.name: (meta_of(field).native or "", kind_of(field)) for field in own}


def _has_converted(feed: FeedState, schema: pa.Schema) -> bool:
    """A wider type of one kind keeps its values, and a kind alone may vary with the rows."""
    old, new = feed.progress.types, types_of(feed, schema)
    return any(all(map(ne, old[name], new[name])) for name in old.keys() & new.keys())


def _has_changed_unseen(feed: FeedState, survey: Survey, known: Flags) -> bool:
    """Format 1 names no columns, but its records at the cursor would still be known."""
    if not (feed.progress.format_1 and (saved := feed.progress.cursor)) or any(known):
        return False
    return any(survey.reaching(saved.value).unless(survey.postdating(saved)))


def rewinds(feed: FeedState, survey: Survey, schema: pa.Schema, known: Flags) -> bool:
    """Takes an upsert back to the start, if its older rows would otherwise stay as they were."""
    if not (feed.upserts and _has_columns(feed)) or feed.progress.trusted:
        return False
    if _is_retyped(feed, survey.marks()[0]):
        feed.rewind(_RETYPED)
    elif _has_changed_unseen(feed, survey, known):
        feed.rewind("its newest records have changed, though their cursor has not")
    elif _has_converted(feed, schema):
        feed.rewind("a column has got another type")
    elif has_other_columns(feed) and (
        mirrors(feed.route.writer) or not {*feed.fields} <= {*feed.progress.fields[-1]}
    ):
        feed.rewind("its columns have changed")
    else:
        return False
    feed.resends = True
    return True


def disguise(feed: FeedState, top: Mark | None, has_old_cursors: bool) -> str:
    """Why an append may not know its records again by their content."""
    if feed.upserts or feed.progress.trusted:
        return ""
    if _is_retyped(feed, top):
        return f"{_RETYPED} (if its values have moved too, use `levada state set`)"
    has_lost = not any({*names} <= {*feed.fields} for names in feed.progress.fields)
    return "it has lost a column" * (has_old_cursors and has_lost and has_other_columns(feed))
