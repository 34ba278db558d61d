"""JSON Lines, where a bad line is a reject and the next one is read as usual."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa

from levada.contract import Batch, Reject
from levada_json.blocks import Block, Items, in_order
from levada_toolkit import nonfinite
from levada_toolkit.file_reader import TextWindow
from levada_toolkit.json import Shredder
from levada_toolkit.strings import around


def read_lines(window: TextWindow, on_nonfinite: Callable[[], None]) -> Items:
    shredder, origin = Shredder(), f"{window.name}, line"

    def blocks() -> Iterator[Block]:
        while True:
            if data := window.whole_lines():
                lines = _count_lines(data)
                cut = partial(shredder.quickly, data, lines=True) if lines else lambda: None
                yield Block(cut, partial(finish, data, window.line, lines))
            if window.ended:
                return
            window.drop(len(data), lines if data else 0)
            window.fill()

    def parsed(data: bytes, lines: int | None) -> pa.RecordBatch | None:
        with suppress(ValueError):
            if lines and _are_objects(data):
                return shredder.batch(data, lines=True, deep=True)
        return None

    def finish(data: bytes, first: int, lines: int | None, batch: pa.RecordBatch | None) -> Items:
        batch = parsed(data, lines) if batch is None else batch
        if batch is None and len(mended := nonfinite.quoted(data)) > len(data):
            on_nonfinite()
            data, batch = mended, parsed(mended, lines)
        if batch is not None and batch.num_rows == lines:
            window.size_blocks_for(batch.num_columns)
            yield Batch(batch, origin, first)
            return
        filled = {
            number: line for number, line in enumerate(data.splitlines(), first) if line.strip()
        }
        for item in shredder.records(list(filled.values()), origin, list(filled)):
            if isinstance(item, Reject) and "codec can't decode" in item.reason:
                item = item._replace(reason=window.not_text)
            yield item

    return in_order(blocks(), window)


def _count_lines(data: bytes) -> int | None:
    """None if one ends in a bare CR. Removing a rare byte is twice as quick as counting it."""
    if b"\r" in data and (data.endswith(b"\r") or around(data, b"\r")[1].strip(b"\n")):
        return None
    return len(data) - len(data.replace(b"\n", b"")) + (not data.endswith(b"\n"))


def _are_objects(data: bytes) -> bool:
    """Whether each line begins and ends like an object. Skeletons show that by themselves.

    A decoder would also take two objects on a line, or one on two lines. But a line end
    between `}` and `{` is never inside a value, so if all are, the counts tell the rest.
    """
    before, after = around(data.replace(b"\r", b""), b"\n")
    return data.startswith(b"{") and not (before.strip(b"}") or after.strip(b"{"))
