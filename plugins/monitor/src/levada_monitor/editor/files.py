"""The data files that a source can be pointed at: those in the jobs' folder, and uploads."""

import filecmp
import os
from itertools import count, islice
from pathlib import Path
from typing import Any

from starlette.datastructures import UploadFile

from levada.errors import JobError
from levada_monitor.jobs.folder import Folder, options_for
from levada_monitor.jobs.prompts import stored
from levada_toolkit import installed
from levada_toolkit.file_reader import extension_of

MOST_OFFERED = 500
UPLOADS = "uploads"


def readers_of(name: str) -> list[str]:
    return installed.claims("reader", "extension").get(extension_of(name), [])


def takes_file(step: dict[str, Any]) -> bool:
    """Also before a reader is chosen, as the file then chooses it."""
    reader, claims = step.get("read"), installed.claims("reader", "extension").values()
    is_of_files = any(reader in readers for readers in claims)
    return reader == "" or (is_of_files and "path" in options_for("reader", str(reader)))


def offered(folder: Folder) -> list[str]:
    jobs = set(folder.files())
    # A glob's or a placeholder's signs would make another path of the name.
    paths = (p.relative_to(folder.path) for p in folder.walk() if p not in jobs)
    names = (p.as_posix() for p in paths if readers_of(p.name) and not set(str(p)) & set("*?$%"))
    return sorted(islice(names, MOST_OFFERED))


def uploaded(upload: UploadFile, folder: Path) -> str:
    """It stays with the jobs, which go on reading it, and never takes another file's place."""
    try:
        (folder / UPLOADS).mkdir(exist_ok=True)
        new = stored(upload, folder / UPLOADS)
        stem, dot, extension = new.name.partition(".")
        for number in count(1):
            path = (
                folder / UPLOADS / (new.name if number == 1 else f"{stem}-{number}{dot}{extension}")
            )
            if not os.path.lexists(path) or (path.is_file() and filecmp.cmp(new, path, False)):
                break
        if not path.exists():
            new.rename(path)
        new.unlink(missing_ok=True)
        new.parent.rmdir()
    except OSError as error:
        raise JobError(f"cannot keep the file in {UPLOADS}: {error.strerror}.") from None
    return path.relative_to(folder).as_posix()
