"""Batches on disk as Arrow IPC, with a log from which a killed run goes on."""

import json
import os
import re
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from levada.contract import Reject, Stopped
from levada.errors import LevadaError
from levada_engine.folders import spools

_CLOCK_DRIFT_SECONDS = 5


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


def has_progress(folder: Path) -> bool:
    """Whether a spool in this folder would save a resumed run some reading."""
    logs = (log.read_bytes() for log in folder.glob("*.log"))
    return any(b'\n["checkpoint"' in log or b'\n["end"' in log for log in logs)


def is_broken_off(folder: Path) -> bool:
    """Whether a resumed run would read on from the middle of a split, which takes a token."""

    def splits(what: bytes, log: bytes) -> set[bytes]:
        return set(re.findall(rb'\n\["%s", (\d+), (?!null)' % what, log))

    logs = (log.read_bytes() for log in folder.glob("*.log"))
    return any(splits(b"checkpoint", log) - splits(b"end", log) for log in logs)


@contextmanager
def writing_the_spool() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else error
        raise LevadaError(
            f"cannot write the spool in {spools()}: {why}. "
            "Make room there, or set LEVADA_SPOOL to another folder."
        ) from error


def _booted() -> float:
    return time.time() - time.monotonic()


class Spool:
    """Nothing is synced to disk. Instead, what a power cut may have damaged is read again:
    checkpoints have a checksum, and a split without them counts only until the machine restarts.
    """

    def __init__(self, path: Path, trusted: bool = False) -> None:
        """A `trusted` one is known to have been written to its end."""
        self.path, self._trusted = path, trusted
        self._data_path, self._log_path = path.with_suffix(".arrow"), path.with_suffix(".log")
        self._lock = threading.Lock()
        self.parts: dict[int, Part] = defaultdict(Part)
        self.plan: Any = None
        self._summed: dict[int, int] = {}  # For a split with checkpoints, the pieces they cover.
        self._is_resting = True
        with self._writing():
            os.truncate(self._log_path, self._recover())
            self._write("attempt", 0, _booted())

    def _recover(self) -> int:
        """Keeps, for each split, what came before its last checkpoint. Returns the log's sound
        length."""
        unsure: dict[int, Part] = defaultdict(Part)
        size, sound, restarted = self._size(), 0, False
        with open(self._log_path, "rb") as log:
            for line in log:
                try:
                    what, split, value, checksum = json.loads(line)
                except (ValueError, TypeError):
                    break
                if not line.endswith(b"\n"):
                    break
                if what == "attempt":
                    unsure.clear()
                    restarted = abs(value - _booted()) > _CLOCK_DRIFT_SECONDS and not self._trusted
                elif what == "plan":
                    self.plan = value
                elif what == "piece":
                    unsure[split].pieces.append(Piece(*value))
                elif what == "rejects":
                    unsure[split].rejects += [Reject(*reject) for reject in value]
                else:
                    sure = unsure.pop(split, Part())
                    if any(piece.offset + piece.size > size for piece in sure.pieces) or (
                        restarted if checksum is None else checksum != self._checksum(sure.pieces)
                    ):
                        break
                    self._keep(split, sure, what, value)
                sound += len(line)
        return sound

    def _keep(self, split: int, sure: Part, what: str, value: Any) -> None:
        part = self.parts[split]
        part.pieces += sure.pieces
        part.rejects += sure.rejects
        if what == "end":
            part.stopped = Stopped(*value)
        else:
            part.token, self._summed[split] = value, len(part.pieces)

    def _size(self) -> int:
        return os.fstat(self._sink.fileno()).st_size

    def _checksum(self, pieces: Sequence[Piece]) -> int:
        checksum = 0
        with open(self._data_path, "rb", 0) as file:
            for piece in pieces:
                file.seek(piece.offset)
                checksum = zlib.crc32(file.read(piece.size), checksum)
        return checksum

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with writing_the_spool(), self._lock:
            if self._is_resting:
                self._sink = pa.OSFile(str(self._data_path), "ab")
                self._log = open(self._log_path, "a", encoding="utf-8", newline="")  # noqa: SIM115
                self._is_resting = False
            yield

    def _write(self, what: str, split: int, value: Any = None, checksum: int | None = None) -> None:
        self._log.write(json.dumps([what, split, value, checksum], default=str) + "\n")

    def _mark(self, what: str, split: int, value: Any) -> None:
        checksum, pieces = None, self.parts[split].pieces
        if what == "checkpoint" or split in self._summed:
            checksum = self._checksum(pieces[self._summed.get(split, 0) :])
            self._summed[split] = len(pieces)
        self._write(what, split, value, checksum)
        self._log.flush()

    def set_plan(self, plan: Any) -> None:
        with self._writing():
            self._write("plan", 0, plan)

    def append(self, split: int, batch: pa.RecordBatch) -> None:
        with self._writing():
            start = self._size()
            with pa.ipc.new_stream(self._sink, batch.schema) as stream:
                stream.write_batch(batch)
            piece = Piece(start, self._size() - start, batch.num_rows)
            self.parts[split].pieces.append(piece)
            self._write("piece", split, piece)

    def add_rejects(self, split: int, rejects: Sequence[Reject]) -> None:
        with self._writing():
            self._write("rejects", split, rejects)

    def checkpoint(self, split: int, token: Any) -> None:
        with self._writing():
            self.parts[split].token = token
            self._mark("checkpoint", split, token)

    def end(self, split: int, stopped: Stopped) -> None:
        with self._writing():
            self.parts[split].stopped = stopped
            self._mark("end", split, stopped)
            self._sink.close()  # A run may have more tables than it can have open files.
            self._log.close()
            self._is_resting = True

    def close(self) -> None:
        with self._lock:
            self._is_resting = False
            for file in (self._sink, self._log):
                with suppress(OSError):
                    file.close()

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

    def texts_backwards(self, name: str, rows: int) -> Iterator[pa.Array]:
        """One column, in runs of about so many rows, the last run first."""
        pieces = [piece for piece in self.pieces() if piece.rows]
        while pieces:
            run, size = list[pa.Array](), 0
            with pa.memory_map(str(self._data_path)) as file:  # Only that column is touched.
                while pieces and size < rows:
                    size += pieces[-1].rows
                    file.seek(pieces.pop().offset)
                    run.append(pa.ipc.open_stream(file).read_next_batch()[name].cast(pa.string()))
                yield pa.concat_arrays(run[::-1])

    @property
    def is_paged(self) -> bool:
        """Then its records are of several moments."""
        return any(part.token is not None for part in self.parts.values())
