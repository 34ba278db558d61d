"""Levada's private folders, and the locks in them."""

import os
from pathlib import Path

from levada_toolkit import locks

# Where the command sets this, a run that succeeded is unfinished until the process exits: only
# then does its caller know. These are the runs' ids and locks.
unreported: "dict[str, Lock] | None" = None


def private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def home() -> Path:
    if chosen := os.environ.get("LEVADA_HOME"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_state_path("levada")


def spools() -> Path:
    return Path(os.environ.get("LEVADA_SPOOL") or home() / "spool").absolute()


def spool_of(run: str) -> Path:
    return spools() / f"levada-{run}"


class Lock(locks.Lock):
    """A lock by its name, for all who share a home."""

    def __init__(self, name: str) -> None:
        super().__init__(private(private(home()) / "locks") / name)
