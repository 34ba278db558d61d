"""The files in a zip or tar archive."""

import io
import os
import posixpath
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from levada.errors import LevadaError
from levada_toolkit.files.compression import (
    archive_of,
    chunks_of,
    decompressed,
    limit_expansion,
    unpacking,
)
from levada_toolkit.files.lakes import is_bookkeeping
from levada_toolkit.globs import Glob, is_hidden
from levada_toolkit.streams import CHUNK_BYTES, file_of


class _Member(NamedTuple):
    path: str
    size: int
    open: Callable[[], IO[bytes]]


def data_files(paths: Iterable[str]) -> list[str]:
    """Without hidden files, and the markers and logs of their writer."""
    return [path for path in filter(Glob.of("").matches, paths) if not is_bookkeeping(path)]


def files_within(location: str) -> list[str]:
    """The paths of the data files in a local folder or archive; none for anything else."""
    import tarfile

    paths: list[str] = []
    with suppress(OSError, zipfile.BadZipFile, tarfile.TarError):
        if os.path.isdir(location):
            for folder, inner, files in os.walk(location):
                inner[:] = [name for name in inner if not is_hidden(name)]
                below = Path(folder).relative_to(location).as_posix()
                paths += (f"{below}/{name}" for name in files)
        elif archive_of(location) == "zip":
            with zipfile.ZipFile(location) as archive:
                paths = list(map(_zip_path, archive.infolist()))
        elif archive_of(location):
            with (
                open(location, "rb") as file,
                decompressed(file, location) as content,
                tarfile.open(fileobj=content, mode="r|") as tar,
            ):
                paths = [member.name for member in tar if not member.isdir()]
    return data_files(posixpath.normpath(path) for path in paths if not path.endswith("/"))


@contextmanager
def archive_members(file: IO[bytes], name: str, kind: str) -> Iterator[dict[str, IO[bytes]]]:
    """The files in a seekable archive, in order of name. Each is unpacked only as it is read."""
    with ExitStack() as stack:
        with unpacking(name):
            members = stack.enter_context((_zip if kind == "zip" else _tar)(file, name))
        limit_expansion(name, file.seek(0, io.SEEK_END), sum(member.size for member in members))
        members.sort(key=lambda member: member.path)
        files = {member.path: file_of(chunks_of(name, member.open)) for member in members}
        if len(files) < len(members):
            raise LevadaError(f"{name} holds several files of one name. Unpack it first.")
        yield files


def _zip_path(member: zipfile.ZipInfo) -> str:
    """Windows PowerShell writes backslashes between folders."""
    return member.filename.replace("\\", "/")


@contextmanager
def _zip(file: IO[bytes], name: str) -> Iterator[list[_Member]]:
    def content(member: zipfile.ZipInfo) -> IO[bytes]:
        if member.flag_bits & 1:
            raise LevadaError(f"{name} is protected by a password. Unpack it first.")
        return archive.open(member)

    with zipfile.ZipFile(file) as archive:
        yield [
            _Member(_zip_path(member), member.file_size, partial(content, member))
            for member in archive.infolist()
            if not _zip_path(member).endswith("/")
        ]


@contextmanager
def _tar(file: IO[bytes], name: str) -> Iterator[list[_Member]]:
    import tarfile

    def content(member: tarfile.TarInfo) -> IO[bytes]:
        try:
            if found := archive.extractfile(member):
                return found
        except KeyError:
            pass
        raise LevadaError(f"{name}: {member.name} is a link to no file in it. Unpack it first.")

    with ExitStack() as stack:
        try:
            archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
            members = archive.getmembers()
        except tarfile.TarError as error:
            raise OSError(error) from None
        # tarfile takes a damaged or missing header for the end, where only zeros may stand.
        file.seek(-tarfile.BLOCKSIZE, io.SEEK_CUR)
        if any(rest.strip(b"\0") for rest in iter(partial(file.read, CHUNK_BYTES), b"")):
            raise OSError("it does not end as a tar archive does")
        sizes = {member.name: member.size for member in members}
        yield [
            _Member(
                posixpath.normpath(member.name).lstrip("/"),
                member.size or sizes.get(member.linkname, 0),
                partial(content, member),
            )
            for member in members
            if member.isfile() or member.islnk() or member.issym()
        ]
