"""A table's files, on any storage."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote

import pyarrow as pa

from levada.contract import Condition, Context, Entry, Storage, Upload
from levada.errors import LevadaError
from levada_toolkit.streams import seekable
from levada_toolkit.values import scheme_of

_BATCH_ROWS, _BATCH_BYTES = 16_384, 4 << 20
_LONGEST_NAME = 200


def place_of(location: str) -> str:
    """A location as Levada's storages spell it, from the ways that Hadoop does."""
    scheme, _, rest = location.partition(":")
    if scheme in ("s3a", "s3n"):
        return f"s3:{rest}"
    return rest.removeprefix("//") if scheme == "file" else location


def partition_folders(values: Mapping[str, str | None]) -> str:
    """As in `country=PT/`. Only people go by these names, so they may be cut or alike."""
    texts = ((k, "__HIVE_DEFAULT_PARTITION__" if v is None else v) for k, v in values.items())
    names = (f"{quote(name, safe='')}={quote(text, safe='')}" for name, text in texts)
    return "".join(f"{name[:_LONGEST_NAME].rstrip('.%')}/" for name in names)


class Files:
    """Reads and writes through Levada's storages, with their credentials, retries and deadlines.

    `for_s3` are defaults of the storage's `options`.
    """

    def __init__(
        self, context: Context, options: Mapping[str, Any], for_s3: Mapping[str, Any] | None = None
    ) -> None:
        self.context, self._options = context, {"": {}, "s3": {**(for_s3 or {}), **options}}
        self._others = options
        self._storages: dict[str, Storage] = {}

    def _storage(self, path: str) -> Storage:
        if (scheme := scheme_of(path)) not in self._storages:
            options = self._options.get(scheme, self._others)
            self._storages[scheme] = self.context.storage(path, options)
        return self._storages[scheme]

    def within(self, folder: str) -> Sequence[Entry]:
        """The files at any depth below a folder, whose name ends in a slash."""
        folder = place_of(folder)
        found = self._storage(folder).find(self.context, folder)
        return [entry for entry in found if entry.path.startswith(folder)]

    def find(self, path: str) -> Entry | None:
        """The file at exactly this path."""
        path = place_of(path)
        return next(
            (e for e in self._storage(path).find(self.context, path) if e.path == path), None
        )

    def open(self, file: str | Entry) -> IO[bytes]:
        """Raises LevadaError if there is none."""
        entry = Entry(place_of(file)) if isinstance(file, str) else file
        return self._storage(entry.path).open(self.context, entry)

    def read(self, file: str | Entry) -> bytes:
        """A small file's content."""
        with self.open(file) as opened:
            return opened.read()

    @contextmanager
    def parquet(self, path: str) -> Iterator[Any]:
        """A data file, as pyarrow's ParquetFile. Any fault in reading it names it."""
        import pyarrow.parquet as pq

        try:
            with self.open(path) as opened, seekable(self.context, opened) as file:
                yield pq.ParquetFile(
                    file,
                    buffer_size=1 << 20,
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",
                    page_checksum_verification=True,
                )
        except (pa.ArrowException, OSError) as error:
            raise LevadaError(f"{path} cannot be read: {str(error).strip()}") from None

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        """A file that nothing points to yet, so that it need not appear in one step."""
        if scheme_of(path := place_of(path)):
            with self._upload(path) as upload:
                yield upload.file
            return
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise LevadaError(f"cannot write {path}: {error.strerror or error}.") from error

    def publish(self, path: str, content: bytes) -> None:
        """A file that appears whole, and only if there is none. Else it raises LevadaError."""
        with self._upload(place_of(path)) as upload:
            upload.file.write(content)

    @contextmanager
    def _upload(self, path: str) -> Iterator[Upload]:
        upload = self._storage(path).create(self.context, path, Condition("if_absent"))
        try:
            yield upload
            upload.publish()
        finally:
            upload.discard()

    def remove(self, path: str, root: str | None = None) -> None:
        """With its empty folders up to `root`. What is left behind only takes room."""
        with suppress(LevadaError, OSError):
            if entry := self.find(path):
                self._storage(entry.path).remove(self.context, entry)
            folder = os.path.dirname(place_of(path))
            while root and not scheme_of(folder) and f"{folder}/".startswith(place_of(root)):
                os.rmdir(folder)
                folder = os.path.dirname(folder)


def batches_of(parquet: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Top-level columns of a ParquetFile, in batches of a bounded size. A dot is no path."""
    groups = range(parquet.metadata.num_row_groups)
    sizes = (parquet.metadata.row_group(group) for group in groups)
    widest = max((each.total_byte_size / max(each.num_rows, 1) for each in sizes), default=1)
    rows = max(1, min(_BATCH_ROWS, int(_BATCH_BYTES / max(widest, 1))))
    leaves = [at for at, path in enumerate(parquet.reader.column_paths) if path[0] in names]
    for group in groups:
        yield from parquet.reader.iter_batches(rows, [group], leaves)
