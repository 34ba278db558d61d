"""Levada's private folders, and the locks in them."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from levada.errors import LevadaError
from levada_toolkit import locks

# Where the command sets this, a run that succeeded is unfinished until the process exits: only
# then does its caller know. These are the runs' ids and locks.
unreported: "dict[str, Lock] | None" = None


def private(folder: Path) -> Path:
    if not os.path.isdir(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def home() -> Path:
    if chosen := os.environ.get("LEVADA_HOME"):
        return Path(chosen).absolute()
    return _usual_home() or _temporary_home()


def is_makeshift() -> bool:
    """Whether the home is a temporary folder, which may be gone by the next run."""
    return not (os.environ.get("LEVADA_HOME") or _usual_home())


def _usual_home() -> Path | None:
    import platformdirs

    try:
        usual = platformdirs.user_state_path("levada")
    except RuntimeError:  # Neither HOME nor an entry among the system's users.
        return None
    nearest = next(folder for folder in (usual, *usual.parents) if os.path.exists(folder))
    return usual if usual.is_absolute() and os.access(nearest, os.W_OK) else None


def _temporary_home() -> Path:
    import tempfile

    with suppress(OSError):
        folder = private(Path(tempfile.gettempdir(), f"levada-{os.getuid()}"))
        if folder.lstat().st_uid == os.getuid():  # Another user may have made it first.
            return folder
    raise LevadaError("this user has no home. Set LEVADA_HOME to a folder that it can write to.")


def provide_temporary_folder() -> None:
    """Libraries spill to TMPDIR or /tmp, which a container may have read-only."""
    if os.name == "posix" and not os.access(os.environ.get("TMPDIR") or "/tmp", os.W_OK):
        with suppress(OSError):
            os.environ["TMPDIR"] = str(private(private(home()) / "tmp"))


def spools() -> Path:
    return Path(os.environ.get("LEVADA_SPOOL") or home() / "spool").absolute()


def spool_of(run: str) -> Path:
    return spools() / f"levada-{run}"


class Lock(locks.Lock):
    """A lock by its name, for all who share a home."""

    def __init__(self, name: str) -> None:
        super().__init__(home().joinpath("locks", name))

    def acquire(self, wait_seconds: float = 0) -> bool:
        if not os.path.isdir(folder := self._path.parent):
            private(folder.parent)
            private(folder)
        return super().acquire(wait_seconds)


def allow_open_files(held: int) -> None:
    """Each lock is an open file, and a job has one for each incremental table."""
    if held >= 100 and sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < (wanted := held + 256):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
