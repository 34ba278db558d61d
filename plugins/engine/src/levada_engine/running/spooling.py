"""The one decision on whether a table that could be written while it is read gets a spool."""

from collections.abc import Sequence
from typing import Literal

from levada.contract import Reader, Split, Writer
from levada_engine.running.provisional import HEAD_BYTES
from levada_toolkit.direct import DirectWriter
from levada_toolkit.file_reader import FileReader, compression_of

# `first`: before the writer gets a row. `beside`: while it gets them.
When = Literal["first", "beside", "never"]
CHEAP_BYTES = 16 << 20  # To spool so few costs next to nothing.


def needs_evidence(writer: Writer) -> bool:
    """Whether, after a kill just past the commit, the next run must know which rows arrived."""
    return not (writer.repeatable or writer.rerun_takes == "all")


def when_to_spool(
    reader: Reader,
    splits: Sequence[Split],
    writer: Writer,
    size: float,
    is_throttled: bool = False,
    passes_early: bool = False,
) -> When:
    """A writer may still ask for a spool, once it has seen its target.

    `size` is in bytes, and infinite if unknown. Rows that `pass early` do so before it can ask.
    """
    if isinstance(reader, FileReader):
        is_quick = _is_quick(reader, splits)
        if size <= HEAD_BYTES or not all(s.version and s.size is not None for s in splits):
            return "first"  # There is nothing to gain, or a second reading might differ.
        if len(splits) == 1 and reader.fixed_schema:
            return "first"  # Its types are known at once, so the usual way does not wait either.
        if len(splits) > 1 and not is_quick:
            return "first"  # They are read side by side.
        if is_throttled or not is_quick:
            return "beside"  # A second reading would cost more.
        if writer.upserts or (isinstance(writer, DirectWriter) and writer.holds_gil):
            return "beside"  # A merge may refuse any row at its end; a slow writer is outrun.
    elif needs_evidence(writer) and size <= HEAD_BYTES:
        return "first"
    # A spool tells what arrived even if the target has changed since, which a tally does not.
    is_cheap = isinstance(reader, FileReader) and size <= CHEAP_BYTES
    return "beside" if needs_evidence(writer) and (is_cheap or passes_early) else "never"


def _is_quick(reader: FileReader, splits: Sequence[Split]) -> bool:
    """Whether reading these files a second time costs no more than keeping their records."""
    is_packed = any(compression_of(each.name) or reader.archive_of(each.name) for each in splits)
    return reader.decodes_quickly and not (reader.unpack or is_packed)
