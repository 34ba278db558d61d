"""The writer's transaction: a log of what became of each request, which outlives a kill."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Literal

import msgspec

from levada.contract import Context, Receipt, Stream
from levada.errors import JobError, LevadaError
from levada.secrets import redact

State = Literal["in doubt", "undelivered", "rejected", "confirmed", "accepted"]
_SYNC_SECONDS = 1.0


class Entry(msgspec.Struct, array_like=True, gc=False):
    table: str
    number: int
    digest: str
    count: int
    state: State = "undelivered"
    rows: list[int] = []  # Only of a request in doubt.
    reason: str = ""  # Only of a rejected one.


class Deliveries:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.streams: dict[str, Stream] = {}
        self._lock = threading.Lock()
        self._synced = time.monotonic()
        self._counts = Counter[State]()
        self._doubts: dict[tuple[str, int], Entry] = {}
        self._earlier: dict[tuple[str, int], Entry] = {}
        self._log = open(context.folder() / "deliveries.jsonl", "a+b")  # noqa: SIM115
        self._log.seek(0)
        whole, decoder = 0, msgspec.json.Decoder(Entry)
        for line in self._log:
            if line.endswith(b"\n"):  # A line that a kill cut off was never acted on.
                whole += len(line)
                try:
                    entry = decoder.decode(line)
                except msgspec.DecodeError:
                    self._log.close()
                    raise JobError(
                        "the record of what was delivered is damaged, so the run cannot be "
                        "resumed. Look at the target; `--start-over` sends every record anew."
                    ) from None
                self._earlier[entry.table, entry.number] = entry
                self._tally(entry)
        self._log.truncate(whole)
        self._earlier = {k: e for k, e in self._earlier.items() if e.state != "undelivered"}
        self._digests = {entry.digest for entry in self._earlier.values()}

    def earlier(self, entry: Entry) -> Entry:
        """What an earlier attempt of this run knew of the same request, or else `entry`."""
        known = self._earlier.pop((entry.table, entry.number), entry)
        if known.digest != entry.digest:
            # A reject may have been mended, or removed so that a delivered record took its place.
            is_new = known.count == entry.count == 1 and entry.digest not in self._digests
            if known.state == "rejected" and is_new:
                return entry
            raise LevadaError(
                "the records differ from those of the run that is being resumed, so what it "
                "delivered cannot be told apart. `--start-over` sends every record anew."
            )
        return known

    def record(self, entry: Entry, state: State, rows: list[int], reason: str = "") -> None:
        """Raises once the transaction has ended, so that nothing is sent unlogged."""
        rows = rows if state == "in doubt" else []
        entry = msgspec.structs.replace(
            entry, state=state, rows=rows, reason=reason and redact(reason)
        )
        with self._lock:
            try:
                self._log.write(msgspec.json.encode(entry) + b"\n")
                self._log.flush()
                self._tally(entry)
                if time.monotonic() - self._synced > _SYNC_SECONDS:
                    self._sync()
            except OSError as error:
                folder = self.context.folder()
                raise LevadaError(f"cannot log a request in {folder}: {error.strerror}.") from error

    def _sync(self) -> None:
        os.fsync(self._log.fileno())
        self._synced = time.monotonic()

    def commit(self) -> Receipt:
        if self._doubts:
            raise LevadaError(
                "an earlier attempt left records in doubt, and they were not sent again. All "
                "others have now been sent. Look at the target for those listed. A later call "
                "fails the same way. `--start-over` begins a new run; for an incremental job, "
                "first move its cursor past these records with `levada state set`."
            )
        return self._receipt("committed")

    def abort(self) -> Receipt:
        return self._receipt("partly written")

    def _tally(self, entry: Entry) -> None:
        self._counts[entry.state] += entry.count
        self._doubts.pop((entry.table, entry.number), None)
        if entry.state == "in doubt":
            self._doubts[entry.table, entry.number] = entry

    def _receipt(self, outcome: Literal["committed", "partly written"]) -> Receipt:
        with self._lock, suppress(OSError, ValueError), self._log:
            self._sync()
        confirmed, accepted = self._counts["confirmed"], self._counts["accepted"]
        if accepted:
            self.context.note(
                f"{accepted:,} of the records written were accepted (HTTP 202), not confirmed: "
                "the server may still refuse them."
            )
        doubts = [self._doubts[key] for key in sorted(self._doubts)]
        positions = [self._position(entry.table, row) for entry in doubts for row in entry.rows]
        return Receipt(
            "in doubt" if positions else outcome if confirmed or accepted else "unchanged",
            written=confirmed + accepted,
            in_doubt=positions,
            details={"confirmed": confirmed, "accepted": accepted},
        )

    def _position(self, table: str, row: int) -> str:
        try:
            return self.streams[table].position(row)
        except LookupError:  # This attempt stopped before it came to that row.
            return f"{table}, record {row + 1}"
