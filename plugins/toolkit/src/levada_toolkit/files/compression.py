"""Compression by a file's suffix: `.gz`, `.bz2`, `.xz`, `.zst`, `.zip` and `.tar`."""

import io
import lzma
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from attrs import define

from levada.errors import LevadaError
from levada_toolkit.streams import CHUNK_BYTES, file_of

SUFFIXES = ("gz", "bz2", "xz", "zst", "zip", "tar")
_SHORT_TARS = {"tgz": "gz", "tbz": "bz2", "tbz2": "bz2", "txz": "xz", "tzst": "zst"}
# Input may always expand to FREE_BYTES, and beyond that to MAX_RATIO times its size.
FREE_BYTES = 512 << 20
_PACKED_BYTES = 64 << 10
MAX_RATIO, _SUSPECT_RATIO = 1000, 100
_DAMAGED = (OSError, EOFError, RuntimeError, UnicodeError)


def _suffix(path: str) -> str:
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def compression_of(path: str) -> str:
    """What its name says: `gz`, `bz2`, `xz`, `zst`, `zip`, `tar` or nothing."""
    suffix = _suffix(path)
    return suffix if suffix in SUFFIXES else _SHORT_TARS.get(suffix, "")


def archive_of(path: str) -> str:
    """What its name says: `zip`, `tar`, which may be compressed, or nothing."""
    outer = compression_of(path)
    if outer in ("", "zip", "tar"):
        return outer
    return "tar" if outer != _suffix(path) or _suffix(path.rpartition(".")[0]) == "tar" else ""


def unpacked_name(path: str) -> str:
    """The path without the suffixes of compression: `a.csv` for `a.csv.tar.gz`."""
    if not compression_of(path):
        return path
    path = path.rpartition(".")[0]
    return path.rpartition(".")[0] if _suffix(path) == "tar" else path


def extension_of(path: str) -> str:
    """The extension of the content, in lower case: `csv` for `A.CSV.gz`."""
    return _suffix(unpacked_name(path))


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

        return _streams(file, bz2.BZ2Decompressor) if mode == "r" else bz2.BZ2File(file, mode)
    if kind == "xz" and mode == "r":
        return _streams(file, lzma.LZMADecompressor)
    if kind == "xz":  # The default preset packs a little tighter, at a tenth of the speed.
        return lzma.LZMAFile(file, mode, preset=1)
    stream = pa.CompressedInputStream if mode == "r" else pa.CompressedOutputStream
    return stream(pa.PythonFile(file, mode), "zstd")


def _streams(file: IO[bytes], decompressor: Callable[[], Any]) -> IO[bytes]:
    """LZMAFile and BZ2File would end in silence at padding, or at a damaged later stream."""

    def chunks() -> Generator[bytes, None, None]:
        data = file.read(_PACKED_BYTES)
        while True:
            stream = decompressor()
            while not stream.eof:
                if stream.needs_input and not (data := data or file.read(_PACKED_BYTES)):
                    raise EOFError("it ends before its end marker")
                yield stream.decompress(data, CHUNK_BYTES)
                data = b""
            data = stream.unused_data
            while not (data := data.lstrip(b"\0")):
                if not (data := file.read(_PACKED_BYTES)):
                    return

    return file_of(chunks())


def _tarred(file: Any, name: str) -> Iterator[IO[bytes]]:
    """A member's size comes before its content, which has to wait elsewhere."""
    import tarfile
    import tempfile

    with tempfile.TemporaryFile() as content:
        yield content
        member = tarfile.TarInfo(name)
        member.size = content.tell()
        content.seek(0)
        with tarfile.open(fileobj=file, mode="w|") as archive:
            archive.addfile(member, content)


@contextmanager
def compressed(file: IO[bytes], path: str) -> Iterator[IO[bytes]]:
    """A file that writes to `file`, which stays open. The same content gives the same bytes."""
    kind = compression_of(path)
    if not kind:
        yield file
    elif archive_of(path) == "tar":
        lent = _CountingReader(file)
        with lent if kind == "tar" else _codec(kind, lent, "w") as packed:
            yield from _tarred(packed, unpacked_name(path).rpartition("/")[2])
    elif kind == "zip":
        member = zipfile.ZipInfo(unpacked_name(path).rpartition("/")[2])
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
def unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGED, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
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


def chunks_of(name: str, open_: Callable[[], IO[bytes]]) -> Generator[bytes, None, None]:
    with unpacking(name), open_() as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _expanded(file: IO[bytes], name: str, kind: str, trial: bool) -> Generator[bytes, None, None]:
    """Unpacking is far quicker than parsing, so a file that nears the limit gets a `trial`."""
    source, size = _CountingReader(file), 0
    with closing(chunks_of(name, lambda: _codec(kind, source, "r"))) as chunks:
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
    """The content of a compressed file, or one of that `kind`; an archive or any other as it is."""
    kind = kind or compression_of(name)
    if kind in ("", "zip", "tar"):
        yield file
        return
    chunks = _expanded(file, name, kind, file.seekable())
    with file_of(within.counted(chunks) if within else chunks) as content:
        yield content
