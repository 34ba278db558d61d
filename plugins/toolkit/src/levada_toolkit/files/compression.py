"""Compression by a file's suffix: `.gz`, `.bz2`, `.zst` and `.zip`."""

import io
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from attrs import define

from levada.errors import LevadaError
from levada_toolkit.streams import CHUNK_BYTES, file_of

SUFFIXES = ("gz", "bz2", "zst", "zip")
# Input may always expand to FREE_BYTES, and beyond that to MAX_RATIO times its size.
FREE_BYTES = 512 << 20
MAX_RATIO, _SUSPECT_RATIO = 1000, 100
_DAMAGED = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError, UnicodeError)


def _suffix(path: str) -> str:
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def compression_of(path: str) -> str:
    """What its name says: `gz`, `bz2`, `zst`, `zip` or nothing."""
    return suffix if (suffix := _suffix(path)) in SUFFIXES else ""


def _plain(path: str) -> str:
    return path.rpartition(".")[0] if compression_of(path) else path


def extension_of(path: str) -> str:
    """The extension of the content, in lower case: `csv` for `A.CSV.gz`."""
    return _suffix(_plain(path))


class _CountingReader(io.RawIOBase):
    """Lends a file to a codec, which may close it, and counts what the codec reads."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.taken = file, 0

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.taken += len(data)
        return data

    def write(self, data: Any) -> int:
        return self._file.write(data)


def _codec(kind: str, file: Any, mode: Any) -> Any:
    if kind == "gz":
        import gzip

        return gzip.GzipFile("", mode, compresslevel=4, fileobj=file, mtime=0)
    if kind == "bz2":
        import bz2

        return bz2.BZ2File(file, mode)
    stream = pa.CompressedInputStream if mode == "r" else pa.CompressedOutputStream
    return stream(pa.PythonFile(file, mode), "zstd")


@contextmanager
def compressed(file: IO[bytes], path: str) -> Iterator[IO[bytes]]:
    """A file that writes to `file`, which stays open. The same content gives the same bytes."""
    kind = compression_of(path)
    if not kind:
        yield file
    elif kind == "zip":
        member = zipfile.ZipInfo(_plain(path).rpartition("/")[2])
        member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
        with (
            zipfile.ZipFile(_CountingReader(file), "w") as archive,
            archive.open(member, "w", force_zip64=True) as packed,
        ):
            yield packed
    else:
        with _codec(kind, _CountingReader(file), "w") as packed:
            yield packed


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise LevadaError(
            f"{name} cannot be decompressed ({error}). "
            "Check that it is complete, and packed as its suffix says."
        ) from error


def limit_expansion(name: str, packed: int, expanded: int) -> None:
    """Raises LevadaError if `packed` bytes have expanded beyond the documented limit."""
    if expanded > max(FREE_BYTES, packed * MAX_RATIO):
        raise LevadaError(
            f"{name} expands to more than {MAX_RATIO:,} times its size, which is the limit. "
            "If you trust it, unpack it first."
        )


@define
class Allowance:
    """The limit of an archive, for all of its files that are compressed once more."""

    name: str
    packed: int
    expanded: int = 0

    def counted(self, chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
        with closing(chunks):
            for chunk in chunks:
                self.expanded += len(chunk)
                limit_expansion(self.name, self.packed, self.expanded)
                yield chunk


def _chunks(name: str, open_: Callable[[], IO[bytes]]) -> Generator[bytes, None, None]:
    with _unpacking(name), open_() as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _expanded(file: IO[bytes], name: str, kind: str, trial: bool) -> Generator[bytes, None, None]:
    """Unpacking is far quicker than parsing, so a file that nears the limit gets a `trial`."""
    source, size = _CountingReader(file), 0
    with closing(_chunks(name, lambda: _codec(kind, source, "r"))) as chunks:
        for chunk in chunks:
            size += len(chunk)
            limit_expansion(name, source.taken, size)
            if trial and size > source.taken * _SUSPECT_RATIO:
                trial, place = False, file.tell()
                file.seek(place - source.taken)
                with closing(_expanded(file, name, kind, trial=False)) as ahead:
                    deque(islice(ahead, 2 * FREE_BYTES // CHUNK_BYTES), maxlen=0)
                file.seek(place)
            yield chunk


@contextmanager
def decompressed(
    file: IO[bytes], name: str, kind: str | None = None, within: Allowance | None = None
) -> Iterator[IO[bytes]]:
    """The content of a `.gz`, `.bz2` or `.zst` file, or one of that `kind`; any other as it is."""
    kind = kind or compression_of(name)
    if kind in ("", "zip"):
        yield file
        return
    chunks = _expanded(file, name, kind, file.seekable())
    with file_of(within.counted(chunks) if within else chunks) as content:
        yield content


@contextmanager
def zip_members(file: IO[bytes], name: str) -> Iterator[dict[str, IO[bytes]]]:
    """The files in a seekable archive, in order of name. Each is unpacked only as it is read."""

    def content(member: zipfile.ZipInfo) -> IO[bytes]:
        if member.flag_bits & 1:
            raise LevadaError(f"{name} is protected by a password. Unpack it first.")
        return archive.open(member)

    with ExitStack() as stack:
        with _unpacking(name):
            archive = stack.enter_context(zipfile.ZipFile(file))
        members = sorted(archive.infolist(), key=lambda member: member.filename)
        members = [member for member in members if not member.is_dir()]
        size = file.seek(0, io.SEEK_END)
        limit_expansion(name, size, sum(member.file_size for member in members))
        files = {
            member.filename: file_of(_chunks(name, partial(content, member))) for member in members
        }
        if len(files) < len(members):
            raise LevadaError(f"{name} holds several files of one name. Unpack it first.")
        yield files
