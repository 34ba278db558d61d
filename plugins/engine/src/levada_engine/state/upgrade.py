"""State format 1: a cursor with the digests of the records at it, or a list of files.

It lay under a digest of the job's name, step and ends, which tells no parameter's value.
"""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.contract import Component, Reader, StateKeeper
from levada.secrets import redact
from levada.shape import Incremental
from levada_engine.jobs.mapping import Job, digest
from levada_engine.running.context import Scope
from levada_engine.running.inputs import stored_name
from levada_engine.running.ledger import source_json
from levada_engine.running.records import without_position
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.cursor import Cursor
from levada_engine.state.digests import DIGEST, SIZE, canonical_json, packed
from levada_engine.state.feeds import FeedState
from levada_engine.state.index import Flags
from levada_engine.state.model import LoadedFile, Mark, Progress, value_of
from levada_engine.state.watermark import highest
from levada_toolkit.deletes import KeyScanReader
from levada_toolkit.file_reader import unpacked_name
from levada_toolkit.globs import is_pattern
from levada_toolkit.projection import without
from levada_toolkit.secrets import only_these
from levada_toolkit.values import duration_of

_MOST_GAINED = 10  # Columns.


def _identity(job: Job, component: Component) -> str:
    with only_these(job.secrets):
        place, mark, query = component.identity().partition("?")
    with only_these(set()):
        return f"{redact(place)}{mark}{job.redact(query)}"


def _keys(scope: Scope, feed: FeedState, source: tuple[str, str], table: str) -> Iterator[str]:
    job = scope.job.timeless
    target, reader = job.steps[feed.route.target.name], job.steps[source[0]].component
    writer = target.variants.get(table, target.component)

    def key(writer: Component, source: tuple[str, str], table: str) -> str:
        ends = [_identity(job, reader), _identity(job, writer), getattr(writer, "table", None)]
        return digest(scope.job.key_name, source, [*ends, table])

    yield key(writer, source, table)
    # `copy` named its step after a glob's last folder or file, even one with a wildcard.
    if source == (table, table) and (named := getattr(writer, "table", True)):
        path = PurePosixPath(unpacked_name(str(getattr(reader, "path", ""))))
        for name in filter(is_pattern, (path.parent.name, path.stem)):
            old = re.sub(r"[.${}%]", "_", name)
            yield key(writer, (old, old), old)
            if named == old:  # The table took the step's name then, and `--table` keeps that.
                yield key(evolve(writer, table=None), (old, old), old)


def take_over(scope: Scope, feed: FeedState, source: tuple[str, str], table: str) -> bool:
    """Gives a feed the old state of its job, if there is one. `table` is where that lies."""
    step = scope.job.steps[feed.route.target.name]
    writer = step.variants.get(table, step.component)
    for key in _keys(scope, feed, source, table):
        state = scope.journal.state(key)
        if state is None and isinstance(writer, StateKeeper) and writer.keeps_state:
            state = writer.read_state(feed.context, table, key)
        if state:
            break
    name = digest(key, feed.name)[:12]
    if not state or name in feed.target.head.upgraded:
        return False
    feed.become_new()
    feed.target.foreign = True
    if (is_own := _is_own(scope, feed, state)) is None:
        return True
    if not is_own:
        feed.context.note(
            f'"{feed.name}" is read from the start, as its saved cursor may be that of other '
            "parameters. Records that the target cannot show it has are delivered again."
        )
        return True
    feed.progress, feed.upgraded, feed.is_first = _progress(feed.route.reader, state), name, False
    return True


def _is_own(scope: Scope, feed: FeedState, state: dict[str, Any]) -> bool | None:
    """Whether no other selection can have moved it. None if this one has never run."""
    own = feed.signature.params
    if "files" in state or "value" not in state:
        return True
    calls = scope.journal.format_1_calls(scope.job.name)
    called = {
        json.dumps([[params.get(name) for name in own], bind]) for params, bind in redact(calls)
    }
    this = json.dumps([list(own.values()), redact(scope.job.request.bind)])
    can_tell = feed.upserts or feed.route.writer.read_back(feed.context, feed.name) is not None
    if feed.signature.uses_variables and can_tell:
        return False
    if not (own or scope.job.request.bind):
        return len(called) < 2
    return None if called and this not in called else called == {this}


def _progress(reader: Reader, state: dict[str, Any]) -> Progress:
    if "files" in state:
        files = state["files"].items()
        return Progress(files={stored_name(name): LoadedFile(version) for name, version in files})
    options = reader.incremental
    if not isinstance(options, Incremental):
        return Progress(state.get("field", "?"))
    cursor = Cursor(reader, options)
    if "value" not in state:
        return Progress(options.field, cursor.mark(state["cursor"]), trusted=True, emptied=True)
    top = low = Mark(state["cursor"], state["value"])
    if options.lookback and state["floor"] != state["value"]:
        span = duration_of(options.lookback)
        low = cursor.earlier(top, Decimal(options.lookback) if span is None else span)
    floor = highest(cursor, [low, Mark(low.cursor, state["floor"])])
    return Progress(
        state["field"],
        cursor=top,
        watermark=floor,
        unheld=floor,
        indexed_from=value_of(floor),
        format_1=state["seen"],
    )


def recognised(
    feed: FeedState, rows: Flags, columns: Sequence[str], each_row: Callable[..., Scratch]
) -> Flags:
    """Those of the rows that the old state has seen, though their table has gained columns."""
    reader, seen = feed.route.reader, [packed(b64decode(feed.progress.format_1 or ""))]
    may_gain = isinstance(reader, KeyScanReader) and any(rows) and not feed.upserts
    for gained in [(), *(_gains(columns) if may_gain else ())]:
        digests = each_row(("format 1", *gained), rows, partial(_digests, reader, gained))
        if any(found := index.match(digests, seen, feed.context.scratch)):
            break
    return found


def _gains(columns: Sequence[str]) -> Iterator[Sequence[str]]:
    """The last few, or any one."""
    yield from (columns[-count:] for count in range(1, min(len(columns), _MOST_GAINED + 1)))
    yield from ([name] for name in columns[:-1])


def _digests(
    reader: Reader, gained: Sequence[str], batch: pa.RecordBatch, wanted: pa.Array
) -> pa.Array:
    kept = without(without_position(batch.filter(wanted)), reader.exclude)[0]
    records = source_json(kept.select([n for n in kept.schema.names if n not in gained]))
    texts = (canonical_json(text).encode() for text in records.to_pylist())
    found = packed(b"".join(hashlib.blake2b(text, digest_size=SIZE).digest() for text in texts))
    return pc.replace_with_mask(pa.nulls(len(wanted), DIGEST), wanted, found)
