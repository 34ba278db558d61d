"""The base of readers of a file format: any storage, globs and compression."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from itertools import compress
from typing import IO, TYPE_CHECKING, Any, ClassVar, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
from attrs import evolve, frozen

from levada.contract import Batch, Context, Entry, Item, Reader, Selection, Split
from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada.secrets import redact
from levada.shape import Field
from levada_toolkit.columns import batch_of, is_settled, match_name
from levada_toolkit.files.archives import archive_members, data_files, files_within
from levada_toolkit.files.compression import (
    Allowance,
    archive_of,
    compression_of,
    decompressed,
    extension_of,
    limit_expansion,
    unpacked_name,
)
from levada_toolkit.files.lakes import (
    is_bookkeeping,
    logs_at,
    partitions_of,
    refuse_tables,
    table_root,
)
from levada_toolkit.files.text_window import MAX_RECORD_BYTES, TextWindow, codec_of, count_lines
from levada_toolkit.globs import is_pattern
from levada_toolkit.json.shredding import python_batch
from levada_toolkit.options import given_options
from levada_toolkit.projection import with_types
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.streams import seekable
from levada_toolkit.values import Location, scheme_of

if TYPE_CHECKING:
    from levada_toolkit.datasets.reading import FolderFields

__all__ = [
    "FILE_NAME",
    "MAX_RECORD_BYTES",
    "EmptyFile",
    "FileReader",
    "FolderFilter",
    "TextWindow",
    "archive_members",
    "codec_of",
    "compression_of",
    "count_lines",
    "data_files",
    "decompressed",
    "extension_of",
    "files_within",
    "limit_expansion",
    "unpacked_name",
]


FILE_NAME = "_file_name"
"""The field that `include_file_name` adds."""


class EmptyFile(LevadaError):
    """Fails a run that names the file alone; among the files of a glob it is a warning."""


class FolderFilter:
    """A second base for a Transform that only drops records, so that files can stay unread."""

    __slots__ = ()

    def may_keep(self, context: Context, some: pa.RecordBatch) -> pa.Array:
        """Given some of the fields: false where it drops a record, whatever its others are."""
        raise NotImplementedError


@frozen
class FileReader(Reader):
    """A reader of a file format, with globs, compression and any storage. Implement `decode`."""

    random_access: ClassVar[bool] = False  # Whether `decode` needs a file that can seek.
    in_lines: ClassVar[bool] = False  # Whether only a line break shows that a record is whole.
    in_tables: ClassVar[bool] = False  # Whether Delta and the like keep rows in this format.
    decodes_quickly: ClassVar[bool] = False  # Whether a second reading beats keeping the records.
    extensions: ClassVar[tuple[str, ...]] = ()  # What to take from a folder or zip; unset, all.
    path: Location = option(help="A file, folder, glob or URL; `-` is standard input.")
    storage: dict[str, Any] = option({}, help="Options of the path's storage.")
    include_file_name: bool = option(False, help=f"Add the field `{FILE_NAME}`.")
    path_regex: str | None = option(
        None, help="Take the files whose whole path this matches, whatever their extension."
    )
    unpack: Literal["gz", "bz2", "xz", "zst", "zip", "tar"] | None = option(
        None, help="How the files are compressed, if their names do not say."
    )
    partition_fields: bool = option(True, help="Make a field of each folder like `year=2026`.")
    similar_files: Literal["stop", "same", "new"] = option(
        "stop", help="With `incremental: true`, what a file is that repeats most of a gone one."
    )

    def __attrs_post_init__(self) -> None:
        self._keep_field(FILE_NAME if self.include_file_name else None)

    def _keep_field(self, name: str | None) -> None:
        """A field that an option adds follows those of `fields`, unless they place it."""
        taken = [each for field in self.fields or () for each in (field.name, field.path)]
        if name and taken and name not in (*taken, *self.exclude):
            object.__setattr__(self, "fields", [*(self.fields or ()), Field(name=name)])

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        """Read one file. `name` is for positions: `Batch(records, f"{name}, line", first)`."""
        raise NotImplementedError

    @property
    def is_piped(self) -> bool:
        return self.path == "-"

    def selects(self) -> Selection:
        """Of a web address, the query may be a signature that is new each time."""
        place, _, query = self.path.partition("?" if self.path.startswith("http") else "\0")
        options = given_options(self, without=Reader)
        apart = "path", "storage", "similar_files"
        options = {name: value for name, value in options.items() if name not in apart}
        asked = [pair for pair in parse_qsl(query) if not is_secret_name(pair[0])]
        return Selection([re.sub(r"(?<=://)([^/:@]*):[^/]*@", r"\1@", place), *asked], options)

    def unterminated_for(self, context: Context, split: Split) -> float | None:
        entry, storage = Entry(*split.spec), context.storage(self.path, self.storage)
        is_whole = "idempotency_key" in storage.conditions or entry.path.startswith("http")
        is_packed = self.unpack or compression_of(entry.path)
        if not (self.in_lines and entry.size) or is_whole or is_packed:
            return None
        if [found.version for found in storage.find(context, entry.path)] != [entry.version]:
            return 0
        with storage.open(context, entry) as file:
            if not file.seekable():
                return None
            file.seek(max(entry.size - 4, 0))
            if re.search(rb'[\r\n\x1a"]\0*\Z', file.read()):
                return None
        return 0 if scheme_of(entry.path) else time.time() - os.path.getmtime(entry.path)

    def check(self, context: Context) -> None:
        context.storage(self.path, self.storage)
        try:
            re.compile(self.path_regex or "")
        except re.error as error:
            raise JobError(Problem(f"is not valid: {error}.", ("path_regex",))) from None

    def connect(self, context: Context) -> None:
        self.splits(context)

    def splits(self, context: Context) -> Sequence[Split]:
        storage, layouts = context.storage(self.path, self.storage), list[Any]()
        entries = storage.find(context, self.path)
        if entries and entries[0].path != self.path:
            from levada_toolkit.datasets.reading import whole_listing

            entries, layouts = whole_listing(context, storage, self.path, entries)
            entries = self._data_files(context, entries)
        if self.path_regex and entries:
            entries = [entry for entry in entries if re.fullmatch(self.path_regex, entry.path)]
            if not entries:
                raise LevadaError(f"no file in {self.path} matches {self.path_regex}.")
        if not entries:
            raise LevadaError(
                f"no file matches {self.path}."
                if is_pattern(self.path)
                else f"there is no file at {self.path}."
            )
        if entries[0].path.startswith(self.path.removesuffix("/") + "/"):
            paths = set(self._of_this_format(context, self.path, [e.path for e in entries]))
            entries = [entry for entry in entries if entry.path in paths]
        if any(values := [self._folder_values(entry.path) for entry in entries]):
            self._folder_fields(context, values, layouts)
        # A split's name is stored with the job's state, and a URL as given may hold a secret.
        may_hold_secret = scheme_of(self.path) and ("@" in self.path or "?" in self.path)
        names = {str(self.path): redact(self.path)} if may_hold_secret else {}
        return [Split(names.get(e.path, e.path), list(e), e.version, size=e.size) for e in entries]

    def _folder_values(self, path: str) -> dict[str, str | None]:
        return partitions_of(self.name_of(path)) if self.partition_fields and "=" in path else {}

    def _folder_fields(self, context: Context, *listing: Any) -> "FolderFields":
        """Of the first `listing`; without one, as `splits` has found them."""
        from levada_toolkit.datasets.reading import FolderFields

        key = ("folders", self.path, self.path_regex, self.extensions)
        return context.shared(key, lambda: nullcontext(FolderFields(*listing or ([], []))))

    def wanted_splits(
        self, context: Context, splits: Sequence[Split], keeps: Callable[[pa.RecordBatch], pa.Array]
    ) -> Sequence[Split]:
        """Without the files whose folders rule them out. `keeps` gets a record for each file."""
        values = [
            self._folder_values(split.spec[0]) for split in splits if len(split.spec or ()) == 3
        ]
        if not (any(values) and len(values) == len(splits) > 1):
            return splits
        renamed = [field.name for field in self.fields or () if field.position or field.path]
        known = self._folder_fields(context)
        usable = {
            name: partition
            for name, partition in known.partitions.items()
            if all(name in each for each in values) and not match_name(name, renamed)
        }
        columns = [usable[name].of([each[name] for each in values]) for name in usable]
        types = {field.name: field for field in self.fields or () if field.type} | self.types
        folders, misfits, _ = with_types(batch_of(columns, len(splits)), types)
        is_packed = any(self.archive_of(split.spec[0]) for split in splits)
        if not usable or is_packed or misfits or not all(map(is_settled, folders.schema)):
            return splits
        # One file is read in any case, as it has the columns.
        wanted = list(compress(splits, keeps(folders).to_pylist())) or splits[:1]
        if len(wanted) == len(splits):
            return splits
        # A column in the files comes before a folder of its name, and may say something else.
        if foreign := [partition for partition in usable.values() if partition.place is None]:
            names = self._names_in(context, wanted[0])
            if not names or any(partition.is_among(names) for partition in foreign):
                return splits
        skipped, known.skips = len(splits) - len(wanted), not self.fields
        context.note(f"{self.path}: the filter skips {skipped:,} of {len(splits):,} files.")
        return wanted

    def _names_in(self, context: Context, split: Split) -> list[str]:
        plain = evolve(self, partition_fields=False, fields=None)
        with closing(FileReader.read(plain, context, split)) as items:  # type: ignore[type-var]
            first = next((item.records for item in items if isinstance(item, Batch)), [])
        return list((python_batch(first) if isinstance(first, list) else first).schema.names)

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        entry = Entry(*split.spec)
        name = self.name_of(entry.path)
        with context.storage(self.path, self.storage).open(context, entry) as file:
            _last_opened(context)[:] = [file]
            if kind := self.archive_of(name):
                yield from self._read_archive(context, file, name, kind, entry.path == self.path)
            else:
                yield from self._read_file(context, file, name, alone=entry.path == self.path)

    def bytes_read(self, context: Context) -> int:
        """How far a lone `read` has got in its file; 0 if that cannot be told."""
        for file in () if self.random_access else _last_opened(context):
            with suppress(OSError, ValueError):
                return file.tell()
        return 0

    def archive_of(self, name: str) -> str:
        """`zip` or `tar` if the file of this name holds other files; else nothing."""
        return self.unpack if self.unpack in ("zip", "tar") else archive_of(name)

    def _read_archive(
        self, context: Context, file: IO[bytes], name: str, kind: str, alone: bool
    ) -> Iterator[Item]:
        with ExitStack() as stack:
            file = stack.enter_context(seekable(context, file))
            within = Allowance(name, file.seek(0, os.SEEK_END))
            file.seek(0)
            if kind == "tar":
                file = stack.enter_context(decompressed(file, name))
                file = stack.enter_context(seekable(context, file))
            members = stack.enter_context(archive_members(file, name, kind))
            if self.in_tables and not self.path_regex:
                refuse_tables(members, name)
            paths = data_files(members)
            if len(paths) != 1 or not alone or archive_of(paths[0]):
                paths = self._of_this_format(context, name, paths, archives=False)
            for path in paths:
                with members[path] as member:
                    is_only = alone and len(paths) == 1
                    yield from self._read_file(context, member, f"{name}/{path}", is_only, within)

    def _data_files(self, context: Context, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Of a folder or glob: without the logs and unfinished work of the files' writer."""
        names = [self.name_of(entry.path) for entry in entries]
        kept = [e for e, name in zip(entries, names, strict=True) if not is_bookkeeping(name)]
        if self.in_tables and not self.path_regex:
            refuse_tables(names, self.path)
            refuse_tables(self._logs_beside(context, kept), self.path)
        if unfinished := sum("_temporary/" in name for name in names if is_bookkeeping(name)):
            context.note(f"{self.path}: passed over {unfinished:,} unfinished in `_temporary/`.")
        return kept

    def _logs_beside(self, context: Context, entries: Sequence[Entry]) -> Iterator[str]:
        """A glob, or one partition's folder, does not show that its files belong to a table."""
        storage = context.storage(self.path, self.storage)
        roots = list(dict.fromkeys(table_root(entry.path) for entry in entries))
        is_remote = bool(scheme_of(self.path))  # Where each look is a request, one has to do.
        for root in roots[:1] if is_remote else roots:
            yield from logs_at(context, storage, root)

    def name_of(self, path: str) -> str:
        """A file's name for messages, with its folders below the fixed start of a glob."""
        if path == "-":
            return "standard input"
        if scheme_of(path) in ("http", "https"):
            return unquote(urlsplit(path).path).rpartition("/")[2] or "the download"
        shared = os.path.commonprefix([self.path + "/", path])  # noqa: RUF071
        name = path[shared.rfind("/") + 1 :]
        return name.encode(errors="backslashreplace").decode()

    def _of_this_format(
        self, context: Context, place: str, paths: list[str], archives: bool = True
    ) -> list[str]:
        def wanted(path: str) -> bool:
            if archive_of(path) and not archives:
                if extension_of(path) in ("", *self.extensions):
                    raise LevadaError(f"{place} holds the archive {path}. Unpack it first.")
                return False
            if archive_of(path) and not extension_of(path).isalpha():
                return True
            any_will_do = bool(self.path_regex) or not self.extensions
            return any_will_do or extension_of(path) in self.extensions

        others = [path.rpartition("/")[2] for path in paths if not wanted(path)]
        listed = ", ".join(others[:5]) + (f" and {len(others) - 5:,} more" if others[5:] else "")
        if len(others) == len(paths):
            kinds = " or ".join(f".{extension}" for extension in self.extensions)
            advice = " Name the files with a glob." if archives else ""
            raise LevadaError(f"{place} holds no {kinds} file. Found: {listed or 'none'}.{advice}")
        if others:
            context.note(f"{place}: passed over files of other formats: {listed}.")
        return list(filter(wanted, paths))

    def _read_file(
        self,
        context: Context,
        file: IO[bytes],
        name: str,
        alone: bool,
        within: Allowance | None = None,
    ) -> Iterator[Item]:
        with ExitStack() as stack:
            file = stack.enter_context(decompressed(file, name, self.unpack, within))
            if self.random_access:
                file = stack.enter_context(seekable(context, file))
            values = partitions_of(name) if self.partition_fields else {}
            known = self._folder_fields(context) if values else None
            add, seen = partial(known.added, values=values) if known else None, set[str]()
            named = self.include_file_name
            try:
                items = self.decode(context, file, name)
                stack.callback(getattr(items, "close", lambda: None))
                for item in items:
                    made = _with_fields(item, name, add, named) if add or named else item
                    if known and known.skips and isinstance(made, Batch):
                        seen.update(made.records.schema.names)  # type: ignore[union-attr]
                    yield made
                yield from known.lacking(seen, self.in_tables) if known and seen else ()
            except EmptyFile as error:
                if alone and not self.path_regex:
                    raise
                context.warn(str(error))


def _last_opened(context: Context) -> list[IO[bytes]]:
    return context.shared(("last opened", context.step), lambda: nullcontext([]), whole_run=True)


def _with_fields(
    item: Item, name: str, add: Callable[[pa.RecordBatch], pa.RecordBatch] | None, named: bool
) -> Item:
    """With what the file's path says: the values of its partition, and its name."""
    if isinstance(item, Batch):
        return item._replace(records=_with_fields(item.records, name, add, named))
    if isinstance(item, list):
        item = python_batch(item)
    if not isinstance(item, pa.RecordBatch):
        return item
    item = add(item) if add else item
    if not named:
        return item
    if FILE_NAME in item.schema.names:
        raise LevadaError(f'{name} already has a field "{FILE_NAME}". Unset `include_file_name`.')
    return item.append_column(FILE_NAME, pa.repeat(name, item.num_rows))
