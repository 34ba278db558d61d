"""The files of one step: staged one by one, and published together at commit."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, TYPE_CHECKING, Any

from levada.contract import Condition, Context, Entry, Json, Receipt, Stream, Upload
from levada.errors import InDoubt, LevadaError
from levada_toolkit.compression import compressed
from levada_toolkit.destination import PART, STANDARD_OUTPUT, TABLE, Destination

if TYPE_CHECKING:
    import pyarrow as pa

_OPEN_FILES = 64
_PARALLEL_UPLOADS = 8
_NOT_WRITTEN, _IN_DOUBT, _UNCHANGED = "not written", "in doubt", "unchanged"


class NameTaken(LevadaError):
    """A file that may only be created exists."""


class Counted:
    """A stream that knows how many of its rows the encoder kept."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.read, self.rejected = stream, 0, dict[int, str]()
        self.table, self.schema, self.keys = stream.table, stream.schema, stream.keys
        self.several, self.rows = stream.several, stream.rows

    @property
    def kept(self) -> int:
        return self.read - len(self.rejected)

    def __iter__(self) -> Iterator["pa.RecordBatch"]:
        for batch in self._stream:
            self.read += batch.num_rows
            yield batch

    def scan(self, names: Sequence[str]) -> Iterator["pa.RecordBatch"]:
        return self._stream.scan(names)

    def fit(self, types: Mapping[str, "pa.DataType"]) -> None:
        self._stream.fit(types)
        self.schema = self._stream.schema

    def reject(self, reasons: Mapping[int, str]) -> None:
        self.rejected |= dict.fromkeys(reasons, "")
        self._stream.reject(reasons)

    def position(self, row: int) -> str:
        return self._stream.position(row)


class _Rehearsal:
    """Takes the bytes of a dry run, so that encoding and splitting are tried for real."""

    def __init__(self, context: Context) -> None:
        from tempfile import TemporaryFile

        self.file: IO[bytes] = TemporaryFile(dir=context.folder())  # noqa: SIM115

    def publish(self) -> Mapping[str, Json]:
        return {"outcome": _NOT_WRITTEN}

    def discard(self) -> None:
        self.file.close()


class Staged:
    """One file. An encoder writes to `file`, which compresses as the path's suffix says."""

    def __init__(
        self, destination: Destination, path: str, table: str, upload: Upload, keep_open: bool
    ) -> None:
        self.destination, self.path, self.table, self.upload = destination, path, table, upload
        self.rows: int | None = None
        self.result: Mapping[str, Json] = {"outcome": _NOT_WRITTEN}
        self.published = False
        self._keep_open, self._stack = keep_open, ExitStack()
        self.file: IO[bytes] = self._stack.enter_context(compressed(upload.file, path))

    def size(self) -> int:
        """End the file, and measure it."""
        self._stack.close()
        return self.upload.file.tell()

    def finish(self, rows: int | None) -> None:
        self.rows = rows
        self._stack.close()
        if not self._keep_open:
            self.upload.file.close()

    def verify(self) -> None:
        getattr(self.upload, "verify", lambda written: None)(written=True)

    def publish(self) -> None:
        if self.published:
            return
        # It stays in doubt if the run is interrupted here.
        self.result = {"outcome": _IN_DOUBT}
        try:
            self.result = {"outcome": "written", **self.upload.publish()}
        except (LevadaError, OSError) as error:
            if not isinstance(error, InDoubt):
                self.result = {"outcome": _NOT_WRITTEN}
            raise
        self.published = True

    def discard(self) -> None:
        with suppress(OSError, ValueError):  # The failure that led here matters more.
            self._stack.close()
        self.upload.discard()

    def describe(self) -> dict[str, Json]:
        rows = {} if self.rows is None else {"table": self.table, "rows": self.rows}
        return {"path": self.path, **rows}


class Publication:
    """The transaction of a FileWriter."""

    def __init__(self, context: Context, manifest: Destination | None = None) -> None:
        self.context, self._manifest = context, manifest
        self._files: dict[str, Staged] = {}
        self._seen: dict[tuple[str, str | None], dict[str, str | None]] = {}
        self._last_parts: dict[tuple[str, str], tuple[Destination, int]] = {}
        self._removed: list[str] = []
        if manifest:
            self.watch(manifest)
            self.foresee(manifest)

    def watch(self, destination: Destination) -> None:
        """Note the versions that `overwrite` may replace."""
        if destination.kind(self.context) == "overwrite":
            self._versions(destination)

    def foresee(self, destination: Destination) -> None:
        """Fail before any reading if the first file is bound to conflict."""
        if self.context.load == "delta":  # It may turn out to have no records.
            return None
        path = destination.fill(destination.template, "")
        if not destination.keyed:
            return self._require_free(destination, path)
        upload = destination.storage.create(self.context, path, self._condition(destination, path))
        try:
            getattr(upload, "verify", lambda written: None)(written=False)
        finally:
            upload.discard()

    def stage(self, destination: Destination, table: str, part: int = 1) -> Staged:
        context, path = self.context, destination.fill(destination.template, table, part)
        if other := self._files.get(path):
            if destination.is_manifest:
                raise LevadaError(f'the manifest {path} is also the file of "{other.table}".')
            raise LevadaError(
                f'the tables "{other.table}" and "{table}" would both be written to {path}. '
                f"Put {TABLE} in the path, or read one table."
            )
        if not destination.keyed:
            self._require_free(destination, path)
        if PART in destination.template:
            self._last_parts[destination.template, table] = destination, part
        condition = self._condition(destination, path)
        upload: Upload = (
            _Rehearsal(context)
            if context.dry_run
            else destination.storage.create(context, path, condition)
        )
        keep_open = len(self._files) < _OPEN_FILES or path == STANDARD_OUTPUT
        self._files[path] = Staged(destination, path, table, upload, keep_open)
        return self._files[path]

    def unstage(self, staged: Staged) -> None:
        self._files.pop(staged.path).discard()

    def count(self, file: IO[bytes], rows: int) -> None:
        """Add rows to the file that `FileWriter.create` gave."""
        staged = next(staged for staged in self._files.values() if staged.file is file)
        staged.rows = (staged.rows or 0) + rows

    def commit(self) -> Receipt:
        for staged in list(self._files.values()):
            if staged.rows == 0 and self.context.load == "delta":
                self.unstage(staged)
            else:
                staged.finish(staged.rows)
        data = [staged for staged in self._files.values() if not staged.destination.is_manifest]
        if not data and self.context.load == "delta":
            return Receipt(_UNCHANGED, details={"files": []})  # type: ignore[arg-type]
        if self._manifest and len(data) == len(self._files):
            self._stage_manifest(self._manifest, data)
        stale = list(self._stale_parts())
        if self.context.dry_run:
            return self._rehearse(stale)
        try:
            self._publish(data, stale)
        except (LevadaError, OSError) as error:
            if not any(staged.published for staged in self._files.values()) and not self._doubts():
                raise
            failure = InDoubt if self._doubts() else LevadaError
            raise failure(f"{error}\n{self._account()}") from error
        return self._receipt("committed" if self._changed() else "unchanged")

    def abort(self) -> Receipt | None:
        for staged in self._files.values():
            staged.discard()
        if not self._doubts() and not self._changed():
            return None
        written = sum(staged.rows or 0 for staged in self._files.values() if staged.published)
        return self._receipt("in doubt" if self._doubts() else "partly written", written)

    def _publish(self, data: list[Staged], stale: list[tuple[Destination, Entry]]) -> None:
        # Every conflict that can be foreseen stops the commit while nothing has changed.
        self._each(Staged.verify, [s for s in self._files.values() if not self._known_absent(s)])
        # The first file goes alone, so that of two racing runs one loses with nothing written.
        self._each(Staged.publish, data[:1])
        self._each(Staged.publish, data[1:])
        for destination, entry in stale:
            if entry.path not in self._removed:
                destination.storage.remove(self.context, entry)
                self._removed.append(entry.path)
        self._each(Staged.publish, [s for s in self._files.values() if s.destination.is_manifest])

    def _each(self, action: Callable[[Staged], None], files: list[Staged]) -> None:
        if len(files) > 1 and all(staged.destination.keyed for staged in files):
            from levada_toolkit.threads import ordered_map

            list(ordered_map(action, files, _PARALLEL_UPLOADS))
        else:
            for staged in files:
                action(staged)

    def _versions(
        self, destination: Destination, table: str | None = None
    ) -> dict[str, str | None]:
        """What was there when first looked at: for `overwrite`, as the run began."""
        overwrite = destination.kind(self.context) == "overwrite"
        key = destination.template, None if overwrite else table
        if key not in self._seen:
            if overwrite and destination.keyed:
                self._seen[key] = self._as_the_run_began(destination)
            else:
                self._seen[key] = destination.find(self.context, key[1])
        return self._seen[key]

    def _as_the_run_began(self, destination: Destination) -> dict[str, str | None]:
        # Kept, or resuming a run that lost a race would replace the winner's object after all.
        saved = self.context.folder() / "versions.json"
        known = json.loads(saved.read_bytes()) if saved.exists() else {}
        name = destination.key(self.context, destination.template) + destination.template
        if name not in known:
            known[name] = destination.find(self.context)
            saved.with_suffix(".new").write_text(json.dumps(known))
            saved.with_suffix(".new").replace(saved)
        return known[name]  # type: ignore[no-any-return]

    def _condition(self, destination: Destination, path: str) -> Condition:
        kind: Any = destination.kind(self.context)
        version = destination.stated.version if kind in ("if_etag", "if_generation") else None
        if kind == "overwrite":
            version = self._versions(destination).get(path)
        return Condition(kind, version, destination.key(self.context, path))

    def _require_free(self, destination: Destination, path: str) -> None:
        if destination.kind(self.context) != "if_absent":
            return
        if any(entry.path == path for entry in destination.storage.find(self.context, path)):
            raise NameTaken(
                f"{path} exists, and an incremental job never replaces a file. "
                "Put a finer time in the path."
                if self.context.load == "delta"
                else f"{path} already exists. Choose another path, or replace it with "
                "`--mode replace` (`overwrite: true` in a job)."
            )

    def _known_absent(self, staged: Staged) -> bool:
        """One listing answers for all parts, which saves a request for each."""
        destination = staged.destination
        return PART in destination.template and (
            staged.path not in self._versions(destination, staged.table)
        )

    def _stale_parts(self) -> Iterator[tuple[Destination, Entry]]:
        """The parts of a larger export that would follow this one's, the last first."""
        for (template, table), (destination, last) in self._last_parts.items():
            versions, stale = self._versions(destination, table), []
            while (path := destination.fill(template, table, last := last + 1)) in versions:
                stale.append(Entry(path, version=versions[path]))
            if stale and destination.kind(self.context) == "if_absent":
                raise LevadaError(
                    f"conflict at {stale[0].path}: expected no such part, found one of a larger "
                    "export. Choose a path of its own for this export."
                )
            yield from ((destination, e) for e in reversed(stale) if e.path not in self._files)

    def _stage_manifest(self, manifest: Destination, data: list[Staged]) -> None:
        listing = {
            "files": [staged.describe() for staged in data],
            "rows": sum(staged.rows or 0 for staged in data),
        }
        staged = self.stage(manifest, "")
        staged.file.write(json.dumps(listing, indent=2).encode() + b"\n")
        staged.finish(None)

    def _rehearse(self, stale: list[tuple[Destination, Entry]]) -> Receipt:
        for staged in self._files.values():
            rows = "" if staged.rows is None else f"{staged.rows:,} records to "
            self.context.note(f"would write {rows}{staged.path}.")
            staged.discard()
        for _, entry in stale:
            self.context.note(f"would remove {entry.path}, a part of a larger export.")
        return self._receipt("unchanged")

    def _doubts(self) -> list[Staged]:
        return [staged for staged in self._files.values() if staged.result["outcome"] == _IN_DOUBT]

    def _changed(self) -> bool:
        files = self._files.values()
        return bool(self._removed) or any(
            staged.published and staged.result["outcome"] != _UNCHANGED for staged in files
        )

    def _account(self) -> str:
        paths: dict[str, list[str]] = {"removed": self._removed}
        for staged in self._files.values():
            paths.setdefault(staged.result["outcome"], []).append(staged.path)
        return " ".join(
            f"{outcome.capitalize()}: {', '.join(some[:5])}"
            + (f" and {len(some) - 5:,} more, listed in the report." if some[5:] else ".")
            for outcome, some in paths.items()
            if some
        )

    def _receipt(self, outcome: Any, written: int | None = None) -> Receipt:
        files = [{**staged.describe(), **staged.result} for staged in self._files.values()]
        removed = {"removed": self._removed} if self._removed else {}
        in_doubt = [staged.path for staged in self._doubts()]
        return Receipt(outcome, written, in_doubt=in_doubt, details={"files": files, **removed})
