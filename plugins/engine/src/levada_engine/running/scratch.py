"""Working data of any size."""

import io
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import pyarrow as pa

_IN_MEMORY_BYTES = 4 << 20


class Scratch:
    """Arrays or batches in order, in memory while they are few and else on disk."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._pieces: list[tuple[int, int, bool]] = []
        self.rows = 0

    @property
    def count(self) -> int:
        return len(self._pieces)

    def add(self, piece: pa.Array | pa.RecordBatch) -> None:
        is_array = isinstance(piece, pa.Array)
        batch, sink = pa.record_batch([piece], [""]) if is_array else piece, io.BytesIO()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        start = self._file.seek(0, io.SEEK_END)
        self._pieces.append((start, self._file.write(sink.getbuffer()), is_array))
        self.rows += len(piece)

    def __getitem__(self, index: int) -> pa.Array | pa.RecordBatch:
        start, size, is_array = self._pieces[index]
        self._file.seek(start)
        batch = pa.ipc.open_stream(self._file.read(size)).read_next_batch()
        return batch.column(0) if is_array else batch

    def __iter__(self) -> Iterator[pa.Array | pa.RecordBatch]:
        return map(self.__getitem__, range(len(self._pieces)))

    def close(self) -> None:
        self._file.close()
