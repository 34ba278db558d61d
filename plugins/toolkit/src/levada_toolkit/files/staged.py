"""One file of a Publication, and the stream that fills it."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, cast

import pyarrow as pa

from levada.contract import Context, Entry, Json, Stream, Upload
from levada.errors import InDoubt, LevadaError
from levada_toolkit.files.compression import compressed
from levada_toolkit.files.destination import STANDARD_OUTPUT, Destination
from levada_toolkit.streams import scratch_file

if TYPE_CHECKING:
    from levada_toolkit.objects.upload import ObjectUpload

NOT_WRITTEN, IN_DOUBT = "not written", "in doubt"


class Counted:
    """A stream that knows how many of its rows the encoder kept."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.read, self._rejected = stream, 0, set[int]()
        self.table, self.schema, self.keys = stream.table, stream.schema, stream.keys
        self.several, self.rows, self.log = stream.several, stream.rows, stream.log
        self.derived = stream.derived

    @property
    def kept(self) -> int:
        return self.read - len(self._rejected)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._stream:
            self.read += batch.num_rows
            yield batch

    def scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._stream.scan(names)

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        self._stream.fit(types)
        self.schema = self._stream.schema

    def reject(self, reasons: Mapping[int, str]) -> None:
        self._rejected.update(reasons)
        self._stream.reject(reasons)

    def position(self, row: int) -> str:
        return self._stream.position(row)


class Rehearsal:
    """Takes the bytes of a dry run, so that encoding and splitting are tried for real."""

    def __init__(self, context: Context) -> None:
        self.file = scratch_file(context)

    def publish(self) -> Mapping[str, Json]:
        raise AssertionError("a dry run publishes nothing")

    def discard(self) -> None:
        self.file.close()


class _Both(io.RawIOBase):
    """Writes two files alike."""

    def __init__(self, *files: IO[bytes]) -> None:
        self._files = files

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return [file.write(data) for file in self._files][0]  # noqa: RUF015

    def seek(self, offset: int, whence: int = 0) -> int:
        return [file.seek(offset, whence) for file in self._files][0]  # noqa: RUF015

    def tell(self) -> int:
        return self._files[0].tell()


class Staged:
    """An encoder writes to `file`, which compresses as the path's suffix says."""

    def __init__(
        self, destination: Destination, path: str, table: str, upload: Upload, keep_open: bool
    ) -> None:
        self.destination, self.path, self.table, self.upload = destination, path, table, upload
        self.rows: int | None = None
        self.is_rewrite = False  # An earlier run's file, in a wider type.
        self.outcome = NOT_WRITTEN
        self.details: Mapping[str, Json] = {}
        self._keep_open, self._stack = keep_open, ExitStack()
        self.copy: Upload | None = None  # In its dataset's state folder, at `copy_path`.
        self.copy_path, file = "", upload.file
        if destination.dataset and not isinstance(upload, Rehearsal):
            self.copy_path = destination.dataset.copy_path()
            self.copy = destination.dataset.folder.upload(self.copy_path)
            file = cast(IO[bytes], _Both(upload.file, self.copy.file))
        self.file: IO[bytes] = self._stack.enter_context(compressed(file, path))

    @property
    def published(self) -> bool:
        return self.outcome not in (NOT_WRITTEN, IN_DOUBT)

    def size(self) -> int:
        """End the file, and measure it."""
        self._stack.close()
        return self.upload.file.tell()

    def finish(self, rows: int | None) -> None:
        self.rows = rows
        self._stack.close()
        if not self._keep_open:
            for upload in filter(None, (self.upload, self.copy)):
                upload.file.close()

    def publish(self) -> None:
        if self.published:
            return
        self.outcome = IN_DOUBT  # It stays so after an interrupt or an unforeseen error.
        try:
            self.details = self.upload.publish()
        except (LevadaError, OSError) as error:
            self.outcome = IN_DOUBT if isinstance(error, InDoubt) else NOT_WRITTEN
            raise
        self.outcome = self.details.get("outcome", "written")

    def discard(self) -> None:
        with suppress(OSError, ValueError, LevadaError):  # The failure that led here matters more.
            self._stack.close()
        for upload in filter(None, (self.upload, self.copy)):
            upload.discard()

    def verify(self) -> None:
        self.destination.storage.check_upload(self.upload, written=True)

    def describe(self) -> dict[str, Json]:
        table = {"table": self.table} if self.table else {}
        return {"path": self.path, **table, **({} if self.rows is None else {"rows": self.rows})}


def _object(staged: Staged) -> "ObjectUpload | None":
    if not staged.destination.keyed:
        return None
    from levada_toolkit.objects.upload import ObjectUpload

    return staged.upload if isinstance(staged.upload, ObjectUpload) else None


class Claims:
    """The files that a run was about to create, by which a later attempt knows its own."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def _known(self) -> dict[str, list[str | None]]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self._context.folder() / "claims").read_bytes()))
        return {}

    def cover(self, entry: Entry, keyed: bool = False) -> bool:
        """A `keyed` storage checks for itself whose the file is."""
        versions = self._known.get(entry.path, [])
        return bool(versions) and (keyed or (entry.version or "").partition("~")[0] in versions)

    def __bool__(self) -> bool:
        return bool(self._known)

    def has_sent(self, destination: Destination, path: str) -> bool:
        """Whether an object at this path may be an earlier attempt's."""
        return destination.keyed and (destination.has_uuid or any(self._known.get(path, ())))

    def let_revise(self, staged: Staged) -> None:
        """An earlier attempt's object is rewritten, unless the job's own key vouches for it."""
        destination, stated = staged.destination, staged.destination.stated
        can_replace = "overwrite" in destination.storage.conditions
        if (upload := _object(staged)) and can_replace and not destination.is_delta:
            is_the_runs = destination.has_uuid or stated.kind == "overwrite"  # So is its key.
            sent = [*filter(None, self._known.get(staged.path, ()))]
            upload.revises = lambda old: not stated.idempotency_key and (is_the_runs or old in sent)

    def add(self, files: Sequence[Staged]) -> None:
        if not (files := [staged for staged in files if staged.path != STANDARD_OUTPUT]):
            return
        for staged in files:
            storage, upload = staged.destination.storage, _object(staged)
            version = upload.new_digest if upload else storage.coming_version(staged.upload)
            self._known.setdefault(staged.path, []).append(version)
        new = self._context.folder() / "claims.new"
        new.write_text(json.dumps(self._known))
        new.replace(new.with_suffix(""))
