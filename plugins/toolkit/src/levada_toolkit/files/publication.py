"""The files of one step: staged one by one, and published together at commit."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import IO, Any

from levada.contract import Condition, Context, Entry, Receipt, Storage, Upload
from levada.errors import InDoubt, LevadaError
from levada_toolkit.direct import Restart
from levada_toolkit.files.dataset import Dataset
from levada_toolkit.files.destination import PART, STANDARD_OUTPUT, TABLE, Destination, Prefix
from levada_toolkit.files.staged import IN_DOUBT, Claims, Rehearsal, Staged
from levada_toolkit.threads import ordered_map

_OPEN_FILES = 64
_PARALLEL_UPLOADS = 8
Versions = dict[str, str | None]


class NameTaken(LevadaError):
    """A file that may only be created exists."""


class Publication:
    """The transaction of a FileWriter."""

    def __init__(self, context: Context, manifest: Destination | None = None) -> None:
        self.context, self._manifest = context, manifest
        self._files: dict[str, Staged] = {}
        self._seen: dict[tuple[str, str | None], Versions] = {}
        self._last_parts: dict[tuple[str, str], tuple[Destination, int]] = {}
        self._removed: list[str] = []
        self._superseded: list[tuple[Storage, Entry]] = []
        self._reserved: Prefix | None = None
        self._claims = Claims(context)
        self.datasets: set[Dataset] = set()
        self.records: dict[str, Callable[[], None]] = {}  # Each saves the names of a table.
        if manifest:
            self.watch(manifest)
            self.foresee(manifest)

    def watch(self, destination: Destination) -> None:
        """Note the versions that `overwrite` may replace."""
        if destination.kind == "overwrite":
            self._versions(destination)

    def supersede(self, prefix: Prefix) -> None:
        """What has the prefix now is removed once the new files are in place."""
        self._superseded = [(prefix.storage, entry) for entry in prefix.find(self.context)]
        if self.context.dry_run and self._superseded:
            count = len(self._superseded)
            self.context.note(f"Dry run: would remove {count:,} files at {prefix.start}*.")

    def reserve(self, prefix: Prefix, own: Destination) -> None:
        """Fail, now and at commit, if a file of another run has the prefix."""
        self._reserved = prefix
        self._require_unused(own)

    def _require_unused(self, own: Destination) -> None:
        if not self._reserved:
            return
        for entry in self._reserved.find(self.context):
            if not self._claims.cover(entry, own.keyed):
                raise NameTaken(
                    f"{entry.path} already exists, and the job allows no file that starts with "
                    f"{self._reserved.start}. Move it away, or choose another name."
                )

    def foresee(self, destination: Destination) -> None:
        """Fail before any reading if the first file is bound to conflict."""
        if destination.is_delta:  # It may turn out to have no records.
            return
        path = destination.fill("")
        self._require_free(destination, path)
        if destination.keyed:
            condition = self._condition(destination, path)
            upload = destination.storage.create(self.context, path, condition)
            try:
                destination.storage.check_upload(upload, written=False)
            finally:
                upload.discard()

    def stage(self, destination: Destination, table: str, part: int = 1) -> Staged:
        context, path = self.context, destination.fill(table, part)
        if other := self._files.get(path):
            raise LevadaError(
                f'the manifest {path} is also the file of "{other.table}".'
                if destination.is_manifest
                else f'the tables "{other.table}" and "{table}" would both be written to {path}. '
                f"Put {TABLE} in the path, or read one table."
            )
        owner = context.shared(("file", path), lambda: nullcontext(context.step), whole_run=True)
        if owner != context.step and path != STANDARD_OUTPUT:
            raise LevadaError(f'the steps "{owner}" and "{context.step}" would both write {path}.')
        own = self._require_free(destination, path)
        if PART in destination.template:
            self._last_parts[destination.template, table] = destination, part
        upload: Upload
        if context.dry_run:
            context.note(f"Dry run: would write {path}.")
            upload = Rehearsal(context)
        else:
            condition = Condition() if own else self._condition(destination, path)
            upload = destination.storage.create(context, path, condition)
        keep_open = len(self._files) < _OPEN_FILES or path == STANDARD_OUTPUT
        self._files[path] = Staged(destination, path, table, upload, keep_open)
        self._claims.let_revise(self._files[path])
        return self._files[path]

    def unstage(self, staged: Staged) -> None:
        self._files.pop(staged.path).discard()

    @contextmanager
    def restartable(self) -> Iterator[None]:
        """On Restart, the files that were staged inside this are gone."""
        before = len(self._files)
        try:
            yield
        except Restart:
            for staged in reversed(list(self._files.values())[before:]):
                self.unstage(staged)
            raise

    def count(self, file: IO[bytes], rows: int) -> None:
        """Add a table's rows to the file that `FileWriter.create` gave."""
        staged = next(staged for staged in self._files.values() if staged.file is file)
        if staged.rows is not None:  # It holds several tables.
            staged.table = ""
        staged.rows = (staged.rows or 0) + rows

    def commit(self) -> Receipt:
        for staged in list(self._files.values()):
            if self.context.dry_run or (staged.rows == 0 and staged.destination.is_delta):
                self.unstage(staged)
            else:
                staged.finish(staged.rows)
        data = [staged for staged in self._files.values() if not staged.destination.is_manifest]
        if not data:
            self._publish_with_state([])
            return self._receipt("unchanged")
        if self._manifest and len(data) == len(self._files):
            self._stage_manifest(self._manifest, data)
        try:
            self._publish(data)
        except (LevadaError, OSError) as error:
            if self._doubts():
                doubt = InDoubt(f"{error}\n{self._account()}")
                doubt.receipt = self._remains()
                raise doubt from error
            if self._changed():
                raise LevadaError(f"{error}\n{self._account()}") from error
            raise
        return self._receipt("committed" if self._changed() else "unchanged")

    def abort(self) -> Receipt | None:
        for staged in reversed(self._files.values()):  # The first may have made their folder.
            staged.discard()
        for dataset in () if self._doubts() else self.datasets:
            dataset.abort()
        return self._remains() if self._doubts() or self._changed() else None

    def _publish(self, data: list[Staged]) -> None:
        # Every conflict that can be foreseen stops the commit while nothing has changed.
        stale, files = list(self._stale_parts()), self._files.values()
        stale += [(storage, e) for storage, e in self._superseded if e.path not in self._files]
        self._require_unused(data[0].destination)
        unsure = [s for s in files if not (s.published or self._known_absent(s))]
        _each(Staged.verify, unsure)
        for save in self.records.values():
            save()
        self._claims.add([staged for staged in files if not staged.published])
        if any(dataset.is_changed for dataset in self.datasets):
            self._publish_with_state(list(files))
        # The first file goes alone, so that of two racing runs one loses with nothing written.
        data[0].publish()
        _each(Staged.publish, data[1:])
        for storage, entry in stale:
            if entry.path not in self._removed:
                storage.remove(self.context, entry)
                self._removed.append(entry.path)
        _each(Staged.publish, [staged for staged in files if staged.destination.is_manifest])

    def _publish_with_state(self, files: list[Staged]) -> None:
        for dataset in (dataset for dataset in self.datasets if dataset.is_changed):
            own = [staged for staged in files if staged.destination.dataset is dataset]
            copies = {staged.path: staged.copy_path for staged in own}
            try:
                _each(lambda staged: staged.copy and staged.copy.publish(), own)
                dataset.commit(copies, [s.path for s in own if s.destination.is_delta])
            except LevadaError as error:
                for staged in own:
                    if isinstance(error, InDoubt):
                        staged.outcome = IN_DOUBT
                    else:
                        dataset.folder.remove(staged.copy_path)
                raise
            for staged in own:
                staged.outcome = IN_DOUBT
            for staged in own:
                self._publish_committed(staged, dataset)
            with suppress(LevadaError):  # The next run finds the files, and clears up.
                dataset.settle(copies)

    def _publish_committed(self, staged: Staged, dataset: Dataset) -> None:
        try:
            staged.publish()
        except LevadaError as error:
            staged.outcome = IN_DOUBT
            if not dataset.folder.find(staged.path):  # Else another run has published its copy.
                raise InDoubt(f"{error} The next run publishes it.") from error
            staged.outcome = "written"

    def _versions(self, destination: Destination, table: str | None = None) -> Versions:
        """What was there when first looked at: for `overwrite`, as the run began."""
        overwrite = destination.kind == "overwrite"
        key = destination.template, None if overwrite else table
        if key not in self._seen:
            self._seen[key] = (
                self._as_the_run_began(destination)
                if overwrite and destination.keyed
                else destination.find(self.context, key[1])
            )
        return self._seen[key]

    def _as_the_run_began(self, destination: Destination) -> Versions:
        # Kept, or resuming a run that lost a race would replace the winner's object after all.
        saved = self.context.folder() / "versions.json"
        known: dict[str, Versions] = json.loads(saved.read_bytes()) if saved.exists() else {}
        if destination.template not in known:
            known[destination.template] = destination.find(self.context)
            saved.with_suffix(".new").write_text(json.dumps(known))
            saved.with_suffix(".new").replace(saved)
        versions = known[destination.template]
        if self._claims and PART in destination.template:  # An earlier attempt may have had fewer.
            left = destination.find(self.context)
            return {path: version for path, version in versions.items() if path in left}
        return versions

    def _condition(self, destination: Destination, path: str) -> Condition:
        kind: Any = destination.kind
        version = destination.stated.version if kind in ("if_etag", "if_generation") else None
        if kind == "overwrite":
            version = self._versions(destination).get(path)
        return Condition(kind, version, destination.key(self.context, path))

    def _require_free(self, destination: Destination, path: str) -> bool:
        """True if the file is there, but from an earlier attempt at this run."""
        if destination.keyed or destination.kind != "if_absent":
            return False
        found = [e for e in destination.storage.find(self.context, path) if e.path == path]
        if found and not self._claims.cover(found[0]):
            raise NameTaken(
                f"{path} exists, and an incremental job never replaces a file. "
                "Put a finer time in the path."
                if destination.is_delta
                else f"{path} already exists. Choose another path, or replace it with "
                "`--mode replace` (`overwrite: true` in a job)."
            )
        return bool(found)

    def _known_absent(self, staged: Staged) -> bool:
        """One listing answers for all parts, which saves a request for each."""
        destination = staged.destination
        if self._claims or PART not in destination.template:
            return False
        return staged.path not in self._versions(destination, staged.table)

    def _stale_parts(self) -> Iterator[tuple[Storage, Entry]]:
        """The parts of a larger export that would follow this one's, the last first."""
        for (_, table), (destination, last) in self._last_parts.items():
            if destination.fill(table) not in self._files:  # A delta without records.
                continue
            versions, stale = self._versions(destination, table), list[Entry]()
            is_own = partial(self._claims.has_sent, destination)
            if self._claims and destination.keyed:
                found = destination.find(self.context, table)
                versions = versions | {path: found[path] for path in filter(is_own, found)}
            while (path := destination.fill(table, last + len(stale) + 1)) in versions:
                stale.append(Entry(path, version=versions[path]))
            foreign = (e for e in stale if not (is_own(e.path) or self._claims.cover(e)))
            if destination.kind == "if_absent" and any(foreign):
                raise LevadaError(
                    f"conflict at {stale[0].path}: expected no such part, found one of a larger "
                    f'export (version "{stale[0].version}"). Give this export a path of its own.'
                )
            storage = destination.storage
            yield from ((storage, e) for e in reversed(stale) if e.path not in self._files)

    def _stage_manifest(self, manifest: Destination, data: list[Staged]) -> None:
        data = [staged for staged in data if not staged.is_rewrite]
        listing = {"files": [staged.describe() for staged in data], "rows": _rows(data)}
        staged = self.stage(manifest, "")
        staged.file.write(json.dumps(listing, indent=2).encode() + b"\n")
        staged.finish(None)

    def _doubts(self) -> list[Staged]:
        return [staged for staged in self._files.values() if staged.outcome == IN_DOUBT]

    def _changed(self) -> bool:
        files = self._files.values()
        return bool(self._removed) or any(s.published and s.outcome != "unchanged" for s in files)

    def _account(self) -> str:
        paths: dict[str, list[str]] = {"removed": self._removed}
        for staged in self._files.values():
            paths.setdefault(staged.outcome, []).append(staged.path)
        return " ".join(
            f"{outcome.capitalize()}: {', '.join(some[:5])}"
            + (f" and {len(some) - 5:,} more, listed in the report." if some[5:] else ".")
            for outcome, some in paths.items()
            if some
        )

    def _remains(self) -> Receipt:
        """What a failed commit has left."""
        written = _rows([staged for staged in self._files.values() if staged.published])
        return self._receipt("in doubt" if self._doubts() else "partly written", written)

    def _receipt(self, outcome: Any, written: int | None = None) -> Receipt:
        files = [{**s.describe(), **s.details, "outcome": s.outcome} for s in self._files.values()]
        return Receipt(
            outcome,
            written,
            in_doubt=[staged.path for staged in self._doubts()],
            in_doubt_count=_rows(self._doubts()),
            details={"files": files, **({"removed": self._removed} if self._removed else {})},
        )


def _rows(files: list[Staged]) -> int:
    return sum(staged.rows or 0 for staged in files)


def _each(action: Callable[[Staged], object], files: list[Staged]) -> None:
    parallel = len(files) > 1 and all(staged.destination.keyed for staged in files)
    list(ordered_map(action, files, _PARALLEL_UPLOADS) if parallel else map(action, files))
