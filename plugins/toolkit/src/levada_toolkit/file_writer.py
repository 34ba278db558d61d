"""The base of writers of a file format: any storage, and files that appear whole or not at all."""

from collections.abc import Sequence
from typing import IO, Any, Literal

from attrs import frozen

from levada.contract import Change, Condition, Context, Json, Selection, StateKeeper, Stream
from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada_toolkit.direct import ARROW, Blocks, DirectWriter
from levada_toolkit.files.dataset import Dataset
from levada_toolkit.files.destination import (
    PART,
    STANDARD_OUTPUT,
    TABLE,
    UUID,
    Destination,
    Prefix,
    with_run,
)
from levada_toolkit.files.publication import NameTaken, Publication
from levada_toolkit.files.staged import Counted
from levada_toolkit.files.state_folder import StateFolder
from levada_toolkit.options import override
from levada_toolkit.values import Location, scheme_of

__all__ = ["PART", "STANDARD_OUTPUT", "TABLE", "FileWriter", "Publication", "StateFolder"]


_CONDITIONS = ("if_absent", "if_etag", "if_generation", "overwrite")


@frozen
class FileWriter(StateKeeper, DirectWriter):
    """A writer of a file format. Implement `encode`; the same records must give the same bytes."""

    path: Location = option(
        help="A file or URL, which may hold `{table}`, `{part}`, `{uuid}`; `-` is standard output."
    )
    storage: dict[str, Any] = option({}, help="Options of the path's storage.")
    if_absent: bool = option(
        False, help="Write only if there is no such file yet; the default for objects."
    )
    if_etag: str | None = option(None, help="Replace exactly the object with this ETag.")
    if_generation: int | None = option(
        None, help="Replace exactly the object of this generation.", minimum=0
    )
    overwrite: bool = option(
        False, help="Replace the file; an object, only if it is as the run first saw it."
    )
    idempotency_key: str | None = option(
        None, help="Names this write, so that repeating it changes no object."
    )
    max_file_mb: float | None = option(
        None, help="Split into files of at most this size, numbered by `{part}`.", minimum=1e-6
    )
    manifest: Location | None = option(
        None, help="A JSON file, written last, that lists the files and their rows."
    )
    replace_prefix: Location | None = option(
        None, help="Once the output is in place, remove older files whose path starts so."
    )
    if_no_prefix: Location | None = option(None, help="Write only if no file's path starts so.")

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        """Write one table, or one part of it, as a whole file. `file` stays open."""
        raise NotImplementedError

    @property
    def rerun_takes(self) -> Literal["nothing", "missing", "all"]:
        return "all"

    @property
    def keeps_state(self) -> bool:
        return self.path != STANDARD_OUTPUT

    @property
    def takes_deltas(self) -> bool:
        """Each is a new file; `check` refuses a path that would be the same one."""
        return True

    @property
    def runs_alone(self) -> bool:
        """Otherwise a precondition keeps two runs apart, or the last one wins."""
        return self.repeatable and PART in self.path and not scheme_of(self.path)

    def selects(self) -> Selection:
        return Selection(self.path)

    def _dataset(self, context: Context) -> Dataset:
        return Dataset.of(
            context,
            context.storage(
                self.path,
                self.storage
                if scheme_of(self.path) or not scheme_of(self.manifest or "")
                else None,
            ),
            self.path,
        )

    def read_state(self, context: Context, table: str, key: str) -> Json:
        return self._dataset(context).read(table, key)

    def write_state(self, transaction: Publication, table: str, key: str, state: Json) -> None:
        transaction.datasets.add(dataset := self._dataset(transaction.context))
        dataset.write(key, state)

    def update_state(
        self, context: Context, transaction: Publication, table: str, key: str, change: Change
    ) -> None:
        transaction.datasets.add(dataset := self._dataset(context))
        dataset.update(table, key, change)

    @property
    def repeatable(self) -> bool:
        replaces = self.overwrite or not (scheme_of(self.path) or self.if_absent)
        fixed = UUID not in self.path and not self.if_no_prefix
        return self.path == STANDARD_OUTPUT or (replaces and fixed)

    @property
    def overwrites(self) -> bool:
        return not (self.path == STANDARD_OUTPUT or UUID in self.path or TABLE in self.path)

    def check(self, context: Context) -> None:
        problems = [*self._layout_problems(), *self._condition_problems(context)]
        if context.load != "full":
            problems += self._incremental_problems()
        if problems:
            raise JobError(*problems)

    def connect(self, context: Context) -> None:
        for destination in (self._destination(context), self._manifest(context)):
            if destination and destination.template != STANDARD_OUTPUT:
                destination.find(context)

    def begin(self, context: Context) -> Publication:
        publication = Publication(context, self._manifest(context))
        per_table = {name: override(self, changes) for name, changes in self.tables.items()}
        for writer in (self, *per_table.values()):
            publication.watch(writer._destination(context))
        # Whether a table with options of its own leaves this path unused is not known yet.
        if TABLE not in self.path and not per_table:
            publication.foresee(self._destination(context))
        destination = self._destination(context)
        if self.if_no_prefix:
            publication.reserve(Prefix(self.if_no_prefix, destination.storage), destination)
        if self.replace_prefix:
            publication.supersede(Prefix(self.replace_prefix, destination.storage))
        return publication

    def skips(self, context: Context) -> bool:
        """Whether a table without records gets no file."""
        return context.load == "delta"

    def create(self, publication: Publication, table: str) -> IO[bytes]:
        """Stage a file, for a writer that overrides `write` and calls `publication.count`."""
        return publication.stage(self._destination(publication.context), table).file

    def direct_formats(self, context: Context) -> Sequence[str]:
        """A `write` of its own may put several tables into one file."""
        return [ARROW] if type(self).write is FileWriter.write else []

    def write_direct(self, transaction: Publication, stream: Stream, blocks: Blocks | None) -> None:
        with transaction.restartable():
            self.write(transaction, stream)

    def write(self, transaction: Publication, stream: Stream) -> None:
        context = transaction.context
        if stream.several and TABLE not in self.path and not self.tables:
            raise LevadaError(
                f"the source has several tables, which cannot share {self.path}. "
                f"Put {TABLE} in the path, or read one table."
            )
        try:
            self._write(transaction, stream)
        except NameTaken:
            # The name of an earlier delta is in the way only if there is something to write.
            if not self.skips(context) or any(batch.num_rows for batch in stream):
                raise

    def _write(self, publication: Publication, stream: Stream) -> None:
        context = publication.context
        destination = self._destination(context)
        if self.max_file_mb is None:
            staged, counted = publication.stage(destination, stream.table), Counted(stream)
            self.encode(context, counted, staged.file)
            staged.finish(counted.kept)
        else:
            from levada_toolkit.files.parts import write_parts

            write_parts(publication, destination, stream, self.encode, self.max_file_mb * 1e6)

    def _given(self, *names: str) -> list[str]:
        values = {name: getattr(self, name) for name in names}
        return [name for name, value in values.items() if value is not None and value is not False]

    def _condition(self) -> Condition:
        kind: Any = next(iter(self._given(*_CONDITIONS)), None)
        version = self.if_etag if self.if_generation is None else str(self.if_generation)
        return Condition(kind, version, self.idempotency_key or "")

    def _destination(self, context: Context, path: str | None = None) -> Destination:
        """The data's, or with `path` the manifest's. `storage` is for the first that is remote."""
        template = path or self.path
        configured = scheme_of(self.path) or scheme_of(self.manifest or "")
        options = self.storage if scheme_of(template) == configured else None
        storage = context.storage(template, options)
        has_state = context.load != "full" and self.keeps_state
        has_state &= scheme_of(template) == scheme_of(self.path)
        return Destination(
            with_run(template, context),
            storage,
            self._condition(),
            self.skips(context),
            is_manifest=bool(path),
            dataset=self._dataset(context) if has_state else None,
        )

    def _manifest(self, context: Context) -> Destination | None:
        return self._destination(context, self.manifest) if self.manifest else None

    def _layout_problems(self) -> list[Problem]:
        manifest = self.manifest or ""
        rules = (
            (self.path.endswith("/"), "path", "names a folder. Add the file's name."),
            (
                self.max_file_mb is not None and PART not in self.path,
                "max_file_mb",
                f"needs {PART} in the path, as in orders-{PART}.csv.",
            ),
            *(
                (not self.path.startswith(getattr(self, name)), name, "must be a start of `path`.")
                for name in self._given("replace_prefix", "if_no_prefix")
            ),
            (manifest == self.path, "manifest", "is the same file as `path`."),
            (
                TABLE in manifest or PART in manifest or manifest.endswith("/"),
                "manifest",
                f"must name one file, without {TABLE} or {PART}.",
            ),
        )
        return [Problem(message, (name,)) for broken, name, message in rules if broken]

    def _condition_problems(self, context: Context) -> list[Problem]:
        given, problems = self._given(*_CONDITIONS), []
        if len(given) > 1:
            problems.append(Problem(f"cannot be combined with `{given[0]}`.", (given[1],)))
        self._manifest(context)  # Its storage must be installed, and take its options.
        known = self._destination(context).storage.conditions
        if self.path == STANDARD_OUTPUT:  # Nothing is there to keep or to replace.
            known = frozenset({"if_absent", "overwrite"})
        for name in self._given(*_CONDITIONS, "idempotency_key"):
            if name not in known:
                has = ", ".join(sorted(known)) or "none"
                message = f"the storage of {self.path} has no such condition. It has: {has}."
                problems.append(Problem(message, (name,)))
        for name in self._given("if_etag", "if_generation", "idempotency_key"):
            if getattr(self, name) == "":
                problems.append(Problem("is empty.", (name,)))
        for name in self._given("if_etag", "if_generation") if PART in self.path else ():
            message = f"names the version of one object, but {PART} makes several."
            problems.append(Problem(message, (name,)))
        return problems

    def _incremental_problems(self) -> list[Problem]:
        fixed = (
            "an incremental job would overwrite its earlier records at this fixed path. "
            "Put the time in it, as in orders-(%now|%Y%m%d-%H%M%S%).csv."
        )
        replaces = "an incremental job only adds files, so it cannot replace a version."
        paths = {"path": self.path, "manifest": self.manifest}
        return [
            Problem(fixed, (name,))
            for name, path in paths.items()
            if path and path != STANDARD_OUTPUT and not (path.values or UUID in path)
        ] + [
            Problem(replaces, (name,))
            for name in self._given("if_etag", "if_generation", "replace_prefix")
        ]
