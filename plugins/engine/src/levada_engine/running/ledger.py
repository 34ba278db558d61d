"""Accounts for every record: where it came from, and whether it was rejected or filtered."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Reject
from levada.errors import LevadaError
from levada.secrets import redact
from levada_engine.jobs.graph import REJECTS
from levada_engine.journal import REJECT_FIELDS, Journal
from levada_engine.running.context import Scope
from levada_engine.running.records import BATCH_ROWS
from levada_engine.running.spool import writing_the_spool
from levada_toolkit.columns import NUMBER_BITS, POSITION, data_columns, meta_of
from levada_toolkit.forms import as_json, as_text
from levada_toolkit.json import objects, quote

_KEPT_BYTES = 256 << 20


def source_json(batch: pa.RecordBatch) -> pa.Array:
    """Each record as a JSON object. A text cell is a string, whatever its column's type."""
    columns = data_columns(batch)
    raws = [quote(as_text(c)) if meta_of(c.field).form == "text" else as_json(c) for c in columns]
    return objects([c.field.name for c in columns], raws, batch.num_rows, keep_absent=False)


class _Record(Reject):
    """One that was read whole, so that its key can be told. It is a row of `among`."""

    among: pa.RecordBatch


class Ledger:
    """Without a journal, as for a preview, rejects are only counted and have no limit."""

    def __init__(self, scope: Scope, journal: Journal | None) -> None:
        self._scope, self._journal = scope, journal
        self._lock = threading.RLock()
        self._origins: list[str] = []
        self._numbers: dict[str, int] = {}
        self._file: IO[str] | None = None
        self._rejected = Counter[tuple[str, str]]()  # By step and table.
        self._firsts: dict[tuple[str, str], Reject] = {}
        self._held: dict[str, list[dict[str, Any]]] = {}
        self._places: dict[str, list[str]] = {}
        self.confidential = self.notes_places = self.keeps_records = False
        # By step and table: why it may have more records than were read, and those it has rejected.
        self.unproven: dict[tuple[str, str], str] = {}
        self.rejected_records: dict[tuple[str, str], list[pa.RecordBatch] | None] = {}
        self._kept_bytes = 0
        self.dirty = 0  # The rejects that count against the limits.
        links = (link for step in scope.job.steps.values() for link in step.inputs)
        self.routed = {link.step for link in links if link.part == REJECTS}
        with suppress(FileNotFoundError), open(scope.path / "origins", "r+b") as file:
            lines = [line for line in file if line.endswith(b"\n")]  # A full disk may cut the last.
            file.truncate(sum(map(len, lines)))
            self._origins = list(map(json.loads, lines))
            self._numbers = {origin: number for number, origin in enumerate(self._origins)}

    @property
    def first(self) -> Reject | None:
        return next(iter(self._firsts.values()), None)

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()

    def positions(self, origin: str, numbers: Any, rows: int) -> pa.Array:
        with self._lock:
            if origin not in self._numbers:
                self._numbers[origin] = len(self._origins)
                self._origins.append(origin)
                with writing_the_spool():
                    if self._file is None:
                        self._file = open(self._scope.folder() / "origins", "a", 1, "utf-8")  # noqa: SIM115
                    self._file.write(json.dumps(redact(origin)) + "\n")
            base = self._numbers[origin] << NUMBER_BITS
        if isinstance(numbers, int):
            return pa.arange(base + numbers, base + numbers + rows)
        return pc.add(pa.array(numbers).cast(pa.int64()), base)

    def describe(self, position: int | None) -> str:
        if position is None:
            return "an unknown position"
        origin, number = divmod(position, 1 << NUMBER_BITS)
        return f"{self._origins[origin]} {number}"

    def filtered_by(self, steps: Iterable[str]) -> int:
        return sum(self._scope.contexts[step].report.filtered for step in steps)

    def rejected_by(self, steps: Iterable[str]) -> pa.Array:
        """The positions of the records that these steps have rejected."""
        return self.positions_of(place for step in steps for place in self._places.get(step, ()))

    def positions_of(self, described: Iterable[str]) -> pa.Array:
        places = (place.rpartition(" ") for place in described)
        known = [
            (self._numbers[origin], number)
            for origin, _, number in places
            if origin in self._numbers
        ]
        return pa.array([(o << NUMBER_BITS) + int(n) for o, n in known if n.isdigit()], pa.int64())

    def rejects_of(
        self, batch: pa.RecordBatch, reasons: Mapping[int, str], shaped: pa.RecordBatch = None
    ) -> list[Reject]:
        """`shaped` is the batch as it would have been passed on, if its fields differ."""
        rows = sorted(reasons)
        chosen = batch.take(pa.array(rows, pa.int64()))
        found = zip(
            rows, source_json(chosen).to_pylist(), chosen[POSITION].to_pylist(), strict=True
        )
        rejects = [_Record(raw, reasons[row], self.describe(at)) for row, raw, at in found]
        among = chosen if shaped is None else shaped.take(pa.array(rows, pa.int64()))
        for reject in rejects:
            reject.among = among
        return list(rejects)

    def _keep(self, place: tuple[str, str], rejects: Sequence[Reject]) -> None:
        batches = {id(each.among): each.among for each in rejects if isinstance(each, _Record)}
        self._kept_bytes += sum(batch.nbytes for batch in batches.values())
        is_known = all(isinstance(each, _Record) for each in rejects)
        if not is_known or self._kept_bytes > _KEPT_BYTES:
            self.rejected_records[place] = None
        elif (kept := self.rejected_records.setdefault(place, [])) is not None:
            kept += batches.values()

    def count(self, step: str, **amounts: int) -> None:
        with self._lock:
            report = self._scope.contexts[step].report
            for name, amount in amounts.items():
                setattr(report, name, getattr(report, name) + amount)

    def noting(self, step: str, table: str) -> Callable[[], None]:
        """What takes back a table's counts and rejects from now on, so that it can be read anew."""
        report = self._scope.contexts[step].report
        before, rejected = (
            (report.read, report.passed, report.filtered),
            self._rejected[step, table],
        )
        held, first = len(self._held.get(step, ())), self._firsts.get((step, table))

        def undo() -> None:
            with self._lock:
                report.read, report.passed, report.filtered = before
                since = self._rejected[step, table] - rejected  # Another table's may have come too.
                self._rejected[step, table], report.rejected = rejected, report.rejected - since
                self.dirty -= since if self._journal and step not in self.routed else 0
                if not first:
                    self._firsts.pop((step, table), None)
                del self._held.get(step, [])[held:]
                if self._journal:
                    self._journal.forget_rejects(self._scope.run, [step], table)

        return undo

    def reject(
        self, step: str, table: str, rejects: Sequence[Reject], sure: int | None = None
    ) -> None:
        """Raises once there are more than the job allows, or more that are `sure` to stay."""
        if not rejects:
            return
        rows = [(step, table, *redact([r.position, r.reason, r.raw])) for r in rejects]
        with self._lock:
            self.count(step, rejected=len(rejects))
            self._rejected[step, table] += len(rejects)
            if self.keeps_records:
                self._keep((step, table), rejects)
            if self.notes_places:
                self._places.setdefault(step, []).extend(reject.position for reject in rejects)
            if step in self.routed and (self.confidential or self._journal is None):
                self._held.setdefault(step, []).extend(
                    dict(zip(REJECT_FIELDS, row, strict=True)) for row in rows
                )
            if self._journal is None:
                self._firsts.setdefault((step, table), Reject("", rows[0][3], rows[0][2]))
                return
            if self.confidential:
                rows = [(*row[:3], _without_values(row[3]), None) for row in rows]
            self._journal.add_rejects(self._scope.run, rows)
            if step in self.routed:
                return
            self.dirty += len(rejects)
            self._firsts.setdefault((step, table), Reject("", rows[0][3], rows[0][2]))
            self._limit_count(self.dirty if sure is None else sure)

    def _limit_count(self, count: int) -> None:
        limit = self._scope.job.settings.errors.max_rejects
        if limit is not None and count > limit:
            raise self._too_many(f"{limit:,}")

    def _too_many(self, allowed: str) -> LevadaError:
        first = self.first or Reject("", "", "")
        count = "1 record was" if self.dirty == 1 else f"{self.dirty:,} records were"
        return LevadaError(
            f"{first.position}: {first.reason.rstrip('.')}.\n"
            f"{count} rejected, and the job allows {allowed}. "
            f"See them with `levada rejects {self._scope.run}`; "
            "allow more with `errors: {max_rejects: N}` "
            "(for `copy`, `--max-rejects N`)."
        )

    def check_limits(self) -> None:
        """Call only when all reading is done."""
        self._limit_count(self.dirty)
        settings = self._scope.job.settings
        read = sum(step.read for step in self._scope.report.steps)
        ratio, expect = settings.errors.max_reject_ratio, settings.expect
        if ratio is not None and self.dirty and self.dirty / max(read, 1) > ratio:
            raise self._too_many(f"a share of {ratio:g} of the {read:,} read")
        for name, wanted, holds in (
            ("rows", expect.rows, expect.rows == read),
            ("min_rows", expect.min_rows, expect.min_rows <= read),
            ("max_rows", expect.max_rows, read <= (expect.max_rows or 0)),
        ):
            if wanted is not None and not holds:
                raise LevadaError(f"read {read:,} rows, but the job expects `{name}: {wanted}`.")

    def routed_rejects(self, step: str) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(name, pa.string()) for name in REJECT_FIELDS])
        rejects = iter(self._held.get(step, []))
        if self._journal is not None and not self.confidential:
            rejects = self._journal.rejects(self._scope.run, step)
        while True:
            rows = list(islice(rejects, BATCH_ROWS))
            yield pa.RecordBatch.from_pylist(rows, schema)
            if len(rows) < BATCH_ROWS:
                return


def _without_values(reason: str) -> str:
    """A reason quotes the value, which is as confidential as its record."""
    kept, found, _ = reason.partition(", found ")
    return kept if found else reason.partition(":")[0]
