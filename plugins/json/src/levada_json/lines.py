"""JSON Lines, where a bad line is a reject and the next one is read as usual."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa

from levada.contract import Batch, Reject
from levada_toolkit import nonfinite
from levada_toolkit.file_reader import TextWindow
from levada_toolkit.json import Shredder
from levada_toolkit.strings import around


def read_lines(window: TextWindow, on_nonfinite: Callable[[], None]) -> Iterator[Batch | Reject]:
    shredder, origin = Shredder(), f"{window.name}, line"
    while True:
        data = window.whole_lines()
        size, lines, batch = len(data), None, _parse_quickly(shredder, data)
        if batch is None and len(data := nonfinite.quoted(data)) > size:
            on_nonfinite()
            batch = _parse_quickly(shredder, data)
        if batch is not None:
            lines = batch.num_rows
            window.size_blocks_for(batch.num_columns)
            yield Batch(batch, origin, window.line)
        elif data:
            numbered = enumerate(data.splitlines(), window.line)
            filled = {number: line for number, line in numbered if line.strip()}
            for item in shredder.records(list(filled.values()), origin, list(filled)):
                if isinstance(item, Reject) and "codec can't decode" in item.reason:
                    item = item._replace(reason=window.not_text)
                yield item
        if window.ended:
            return
        window.drop(size, lines)
        window.fill()


def _parse_quickly(shredder: Shredder, data: bytes) -> pa.RecordBatch | None:
    """The records, if each line is exactly one object.

    The decoder would also take two objects on a line, or one on two lines. But a line end
    between `}` and `{` is never inside a value, so if all are, the counts tell the rest.
    """
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    if not data.startswith(b"{") or b"\r" in data:
        return None
    before, after = around(data, b"\n")
    if not before.strip(b"}") and not after.strip(b"{"):
        with suppress(ValueError):
            batch = shredder.batch(data, lines=True)
            return batch if batch.num_rows == len(after) + 1 else None
    return None
