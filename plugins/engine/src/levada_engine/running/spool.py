"""Batches on disk as Arrow IPC, with a log from which a killed run goes on."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from levada.contract import Reject, Stopped


class Piece(NamedTuple):
    offset: int
    size: int
    rows: int


class Part:
    """What is known of one split."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.rejects: list[Reject] = []  # Only those of an earlier attempt.
        self.token: Any = None
        self.stopped: Stopped | None = None  # Set once the split was read to its end.


class Spool:
    def __init__(self, path: Path) -> None:
        self._data_path, self._log_path = path.with_suffix(".arrow"), path.with_suffix(".log")
        self._lock = threading.Lock()
        self.parts: dict[int, Part] = defaultdict(Part)
        self.plan: Any = None
        if self._log_path.exists():
            self._recover()
        self._sink = pa.OSFile(str(self._data_path), "ab")
        self._end = self._data_path.stat().st_size
        self._log = open(self._log_path, "a", encoding="utf-8")  # noqa: SIM115
        self._write("attempt", 0)

    def _recover(self) -> None:
        """Keeps, for each split, what came before its last checkpoint."""
        unsure: dict[int, Part] = defaultdict(Part)
        size = self._data_path.stat().st_size if self._data_path.exists() else 0
        with open(self._log_path, encoding="utf-8", errors="replace") as log:
            for line in log:
                try:
                    what, split, value = json.loads(line)
                except ValueError:  # A line cut short by the kill.
                    continue
                if what == "attempt":
                    unsure.clear()
                elif what == "plan":
                    self.plan = value
                elif what == "piece":
                    unsure[split].pieces.append(Piece(*value))
                elif what == "rejects":
                    unsure[split].rejects += [Reject(*reject) for reject in value]
                elif all(piece.offset + piece.size <= size for piece in unsure[split].pieces):
                    part, sure = self.parts[split], unsure.pop(split)
                    part.pieces += sure.pieces
                    part.rejects += sure.rejects
                    if what == "end":
                        part.stopped = Stopped(*value)
                    else:
                        part.token = value

    def _write(self, what: str, split: int, value: Any = None) -> None:
        self._log.write("\n" + json.dumps([what, split, value], default=str))

    def set_plan(self, plan: Any) -> None:
        with self._lock:
            self._write("plan", 0, plan)

    def append(self, split: int, batch: pa.RecordBatch) -> None:
        with self._lock:
            with pa.ipc.new_stream(self._sink, batch.schema) as stream:
                stream.write_batch(batch)
            end = os.fstat(self._sink.fileno()).st_size
            piece, self._end = Piece(self._end, end - self._end, batch.num_rows), end
            self.parts[split].pieces.append(piece)
            self._write("piece", split, piece)

    def add_rejects(self, split: int, rejects: Sequence[Reject]) -> None:
        with self._lock:
            self._write("rejects", split, rejects)

    def checkpoint(self, split: int, token: Any) -> None:
        with self._lock:
            self._write("checkpoint", split, token)
            self._log.flush()

    def end(self, split: int, stopped: Stopped) -> None:
        with self._lock:
            self.parts[split].stopped = stopped
            self._write("end", split, stopped)
            self._log.flush()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._sink.close()
            self._log.close()

    def pieces(self) -> list[Piece]:
        return [piece for _, part in sorted(self.parts.items()) for piece in part.pieces]

    def load(self, pieces: Sequence[Piece]) -> list[pa.RecordBatch]:
        # Read, not mapped: mapped pages would count as memory for as long as the run lasts.
        with pa.OSFile(str(self._data_path)) as file:
            found = []
            for piece in pieces:
                file.seek(piece.offset)
                found.append(pa.ipc.open_stream(file.read_buffer(piece.size)).read_next_batch())
        return found
