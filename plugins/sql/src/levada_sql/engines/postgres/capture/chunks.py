"""Lists of plain values on disk, so that a backlog of any size takes little memory."""

import marshal
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

MOST_BYTES = 2 << 20
ROW_BYTES = 128  # What a row takes in memory, besides its values.
Row = list[Any]


class Chunks:
    """Several lists that grow at their ends, in one file that has no name."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._held = defaultdict[Hashable, list[Any]](list)
        self._places = defaultdict[Hashable, list[tuple[int, int]]](list)
        self._size = 0
        self.shorten: dict[Hashable, Callable[[list[Any]], list[Any]]] = {}  # On the way to disk.

    def close(self) -> None:
        self._file.close()

    def add(self, key: Hashable, item: Any, size: int) -> None:
        self._held[key].append(item)
        self._size += size + ROW_BYTES
        if self._size > MOST_BYTES:
            for each, items in self._held.items():
                data = marshal.dumps(self.shorten.get(each, list)(items), 2)
                self._places[each].append((self._file.seek(0, 2), self._file.write(data)))
            self._held.clear()
            self._size = 0

    def take(self, key: Hashable) -> Iterator[list[Any]]:
        """A list piece by piece, which is gone afterwards."""
        places, held = self._places.pop(key, []), self._held.pop(key, [])

        def pieces() -> Iterator[list[Any]]:
            for start, size in places:
                self._file.seek(start)
                yield marshal.loads(self._file.read(size))
            if held:
                yield held

        return pieces()


def chunked(rows: Iterable[Row]) -> Iterator[list[Row]]:
    held, size = list[Row](), 0
    for row in rows:
        held.append(row)
        size += ROW_BYTES + sum(len(cell) for cell in row if type(cell) is bytes)
        if size > MOST_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held
