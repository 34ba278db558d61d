"""The base of writers of a file format: any storage, and files that appear whole or not at all."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal

import pyarrow as pa
from attrs import evolve, frozen

from levada.contract import Change, Condition, Context, Json, Selection, Stream
from levada.errors import JobError, LevadaError, Problem
from levada_toolkit.direct import ARROW, Blocks, DirectWriter, confirm_types
from levada_toolkit.files.dataset import Dataset
from levada_toolkit.files.destination import (
    PART,
    STANDARD_OUTPUT,
    TABLE,
    UUID,
    Destination,
    Prefix,
    file_name,
    with_run,
)
from levada_toolkit.files.options import FileOptions
from levada_toolkit.files.publication import NameTaken, Publication
from levada_toolkit.files.staged import Counted
from levada_toolkit.files.state_folder import StateFolder
from levada_toolkit.files.typed import TIME_AS_TEXT, TypedFiles
from levada_toolkit.modes import TableReplacer
from levada_toolkit.nesting import may_collide
from levada_toolkit.options import override
from levada_toolkit.values import Location, scheme_of

if TYPE_CHECKING:
    from levada_toolkit.datasets.log import Log

__all__ = [
    "PART",
    "STANDARD_OUTPUT",
    "TABLE",
    "TIME_AS_TEXT",
    "UUID",
    "FileWriter",
    "Publication",
    "StateFolder",
    "TypedFiles",
]


_CONDITIONS = ("if_absent", "if_etag", "if_generation", "overwrite")


@frozen
class FileWriter(FileOptions, DirectWriter, TableReplacer):
    """A writer of a file format. Implement `encode`; the same records must give the same bytes."""

    @property
    def rerun_takes(self) -> Literal["nothing", "missing", "all"]:
        return "missing" if self.is_dataset else "all"

    @property
    def keeps_state(self) -> bool:
        return self.path != STANDARD_OUTPUT

    @property
    def takes_deltas(self) -> bool:
        """Each is a new file; `check` refuses a path that would be the same one."""
        return not (self.is_dataset and self.replaces)

    @property
    def runs_alone(self) -> bool:
        """Otherwise a precondition keeps two runs apart, or the last one wins."""
        if self.is_dataset:
            return not self.repeatable
        return self.repeatable and PART in self.path and not scheme_of(self.path)

    def selects(self) -> Selection:
        return Selection(self._folder if self.is_dataset else self.path)

    @property
    def _folder(self) -> Location:
        """With a slash at its end, however the job spells it."""
        if self.path.endswith("/"):
            return self.path
        parts = (*self.path.parts, "/") if self.path.parts else ()
        return Location.of(f"{self.path}/", self.path, parts=parts)  # type: ignore[no-any-return]

    def _log(self, context: Context) -> "Log":
        from levada_toolkit.datasets.log import Log

        return Log.of(context, context.storage(self.path, self.storage), self._folder)

    def _root(self, context: Context, table: str) -> str:
        return with_run(self._folder, context).replace(TABLE, file_name(table))

    def _dataset(self, context: Context) -> Dataset:
        if self.is_dataset:
            return self._log(context)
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
        dataset.stage(table, key, state)

    def update_state(
        self, context: Context, transaction: Publication, table: str, key: str, change: Change
    ) -> None:
        transaction.datasets.add(dataset := self._dataset(context))
        dataset.update(table, key, change)

    @property
    def repeatable(self) -> bool:
        if self.is_dataset:
            return self.replaces and UUID not in self.path
        replaces = self.replaces or not (scheme_of(self.path) or self.if_absent)
        fixed = UUID not in self.path and not self.if_no_prefix
        return self.path == STANDARD_OUTPUT or (replaces and fixed)

    @property
    def overwrites(self) -> bool:
        return self.replaces_tables and TABLE not in self.path

    @property
    def replaces_tables(self) -> bool:
        if self.is_dataset and (self.replace_by or not self.replaces):
            return False
        return not (self.path == STANDARD_OUTPUT or UUID in self.path)

    def check(self, context: Context) -> None:
        problems = [*self._path_problems(), *self._condition_problems(context)]
        if self.is_dataset:
            problems += self._dataset_problems(context, isinstance(self, TypedFiles))
        else:
            problems += self._layout_problems()
            problems += self._incremental_problems() if context.load != "full" else []
        if problems:
            raise JobError(*problems)

    def connect(self, context: Context) -> None:
        for destination in (self._destination(context), self._manifest(context)):
            if destination and destination.template != STANDARD_OUTPUT:
                destination.find(context)

    def read_back(self, context: Context, table: str) -> Iterator[pa.RecordBatch] | None:
        if not self.is_dataset:
            return None
        from levada_toolkit.datasets.stored import StoredFiles

        (log := self._log(context)).settled()
        stored = StoredFiles(self, context, log.folder.storage)
        return stored.records(self._root(context, table))

    def begin(self, context: Context) -> Publication:
        if self.is_dataset:
            from levada_toolkit.datasets.load import DatasetLoad

            load = DatasetLoad(context, self._log(context))
            load.log.settled()
            return load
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

    def keep_names(self, publication: Publication, stream: Stream) -> None:
        """For a `write` of its own, first: in a dated path, each field keeps its earlier column."""
        if any(may_collide(*each) for each in getattr(stream, "paths", {}).items()):
            from levada_toolkit.datasets.series import is_series, keep_names

            if is_series(self.path):
                storage = self._destination(publication.context).storage
                keep_names(self, publication, storage, stream)

    def direct_formats(self, context: Context) -> Sequence[str]:
        """A `write` of its own may put several tables into one file."""
        may_stream = isinstance(self, TypedFiles) or not self.is_dataset
        return [ARROW] if may_stream and type(self).write is FileWriter.write else []

    def write_direct(self, transaction: Publication, stream: Stream, blocks: Blocks | None) -> None:
        with transaction.restartable():
            if blocks is not None:
                self._refuse_sharing(stream)
                staged = transaction.stage(self._destination(transaction.context), stream.table)
                staged.finish(self.encode_blocks(transaction.context, stream, blocks, staged.file))
                return
            try:
                self.write(transaction, stream)
            except Exception:  # A library may have made an error of its own out of a Restart.
                confirm_types(stream)
                raise

    def encode_blocks(
        self, context: Context, stream: Stream, blocks: Blocks, file: IO[bytes]
    ) -> int:
        """`encode`, for a format that it adds to `direct_formats`. Returns the number of rows."""
        raise NotImplementedError

    def _refuse_sharing(self, stream: Stream) -> None:
        if stream.several and TABLE not in self.path and (self.is_dataset or not self.tables):
            raise LevadaError(
                f"the source has several tables, which cannot share {self.path}. "
                f"Put {TABLE} in the path, or read one table."
            )

    def write(self, transaction: Publication, stream: Stream) -> None:
        context = transaction.context
        self._refuse_sharing(stream)
        if self.is_dataset:
            from levada_toolkit.datasets.table import TableLoad

            part = f"{self._root(context, stream.table)}part.{self.part_suffix}"
            encoder = evolve(self, path=Location.of(part))  # Its extension may choose a dialect.
            load: Any = transaction
            TableLoad(self, encoder.encode, load, self._root(context, stream.table)).write(stream)
            return
        try:
            self._write(transaction, stream)
        except NameTaken:
            # The name of an earlier delta is in the way only if there is something to write.
            if not self.skips(context) or any(batch.num_rows for batch in stream):
                raise

    def _write(self, publication: Publication, stream: Stream) -> None:
        context = publication.context
        destination = self._destination(context)
        if isinstance(self, TypedFiles):
            from levada_toolkit.datasets.series import in_series

            stream = in_series(self, publication, destination, stream)
        else:
            self.keep_names(publication, stream)
        if self.max_file_mb is None:
            staged, counted = publication.stage(destination, stream.table), Counted(stream)
            self.encode(context, counted, staged.file)
            staged.finish(counted.kept)
        else:
            from levada_toolkit.files.parts import write_parts

            stage, limit = (
                partial(publication.stage, destination, stream.table),
                self.max_file_mb * 1e6,
            )
            write_parts(context, stage, publication.unstage, stream, self.encode, limit)

    def _condition(self) -> Condition:
        kind: Any = next(iter(self._given(*_CONDITIONS)), self.mode and "overwrite")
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
            has_uuid=UUID in template,
        )

    def _manifest(self, context: Context) -> Destination | None:
        return self._destination(context, self.manifest) if self.manifest else None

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
