"""The state of a table's feeds: files in `_levada/`, of which the table's last mark names one.

Vacuums and the removal of orphans pass over a folder that begins with an underscore.
"""

import os
from collections.abc import Callable, Iterator
from typing import IO

import msgspec

from levada.contract import Change, Json
from levada_toolkit.lakes.files import Files
from levada_toolkit.lakes.model import Version
from levada_toolkit.nesting import COLUMN_KEYS

FOLDER = "_levada/"
COMMIT = "commit:"  # Starts the key of a commit id. A job has one for each set of parameters.
_COMMITS_KEPT = 200
_INLINE_BYTES = 16 << 10


class Saved(msgspec.Struct, omit_defaults=True):
    """`values` has JSON texts, and `pieces` the names of the files of those that are large."""

    values: dict[str, str] = {}
    pieces: dict[str, str] = {}
    marks: list[int] = []  # Of the last commits, which tells a run in doubt whether it was one.
    is_empty: bool = False


def _head(root: str, mark: int) -> str:
    return f"{root}{FOLDER}state-{mark:016x}.json"


def saved_of(version: Version) -> Saved | None:
    """None if the file that the table names is gone."""
    if version.mark is None:
        return Saved()
    entry = version.store.find(_head(version.root, version.mark))
    return entry and msgspec.json.decode(version.store.read(entry), type=Saved)


class State:
    """What was saved with one version, and the changes that are staged on it."""

    def __init__(self, version: Version, saved: Saved, scratch: Callable[[], IO[bytes]]) -> None:
        self._scratch = scratch
        self._changes: list[tuple[str, Change | str]] = []  # A text is the name of a piece.
        self._staged: dict[str, tuple[int, int]] = {}  # The places of pieces in the scratch file.
        self._made: list[str] = []
        self._place: tuple[Files, str] | None = None
        self.move_to(version, saved)

    def move_to(self, version: Version, saved: Saved) -> None:
        """Each staged change is asked again, and raises if another run has come before it."""
        self._version, self.saved = version, saved
        # A table that somebody has emptied or rolled back is to be loaded anew.
        holds = saved.values and (saved.is_empty or version.has_rows) and not version.is_rolled_back
        self._values, self._pieces = (
            {key: text for key, text in each.items() if holds or key in COLUMN_KEYS}
            for each in (saved.values, saved.pieces)
        )
        self._before = self._lasting()
        changes, self._changes = self._changes, []
        for key, change in changes:
            self.change(key, change)

    def _lasting(self) -> object:
        values = {key: text for key, text in self._values.items() if not key.startswith(COMMIT)}
        return values, dict(self._pieces)

    @property
    def has_changed(self) -> bool:
        """A commit id alone is no reason for a commit."""
        return self._lasting() != self._before

    @property
    def has_commit_id(self) -> bool:
        return any(key.startswith(COMMIT) for key, _ in self._changes)

    def get(self, key: str) -> Json:
        if (name := self._pieces.get(key)) is None:
            return msgspec.json.decode(self._values.get(key, "null"))
        if name in self._staged:
            return msgspec.json.decode(self._piece(name))
        entry = self._version.store.find(self._version.root + FOLDER + name)
        return entry and msgspec.json.decode(self._version.store.read(entry))

    def _piece(self, name: str) -> bytes:
        file, (start, size) = self._scratch(), self._staged[name]
        file.seek(start)
        return file.read(size)

    def put(self, key: str, value: Json) -> None:
        if len(text := msgspec.json.encode(value)) <= _INLINE_BYTES:
            self.change(key, lambda _: msgspec.json.decode(text))
            return
        name, file = f"piece-{os.urandom(12).hex()}.json", self._scratch()
        self._staged[name] = file.seek(0, os.SEEK_END), file.write(text)
        self.change(key, name)

    def change(self, key: str, change: Change | str) -> None:
        value = None if isinstance(change, str) else change(self.get(key))
        self._changes.append((key, change))
        self._values.pop(key, None)
        self._pieces.pop(key, None)
        if isinstance(change, str):
            self._pieces[key] = change
        elif value is not None:
            self._values[key] = msgspec.json.encode(value).decode()

    def save(self, store: Files, root: str, mark: int, is_empty: bool) -> None:
        """Before the commit that names `mark`."""
        self._place = store, root
        commits = [key for key in self._values if key.startswith(COMMIT)]
        values = {k: v for k, v in self._values.items() if k not in commits[:-_COMMITS_KEPT]}
        marks = [*self.saved.marks[-_COMMITS_KEPT:], mark]

        def files() -> Iterator[tuple[str, bytes]]:
            for name in self._pieces.values():
                if name in self._staged and root + FOLDER + name not in self._made:
                    yield root + FOLDER + name, self._piece(name)
            yield (
                _head(root, mark),
                msgspec.json.encode(Saved(values, self._pieces, marks, is_empty)),
            )

        for path, content in files():
            self._made.append(path)
            with store.create(path) as file:
                file.write(content)

    def clear_up(self, mark: int | None) -> None:
        """Removes what the commit of `mark` has made needless; without one, all that was made."""
        if not self._place:
            return
        (store, root), spent = self._place, set(self._made)
        if mark is not None:
            spent |= {root + FOLDER + name for name in self.saved.pieces.values()}
            spent |= {_head(root, old) for old in self.saved.marks[-1:]}
            spent -= {_head(root, mark), *(root + FOLDER + n for n in self._pieces.values())}
        for path in spent:
            store.remove(path, None if mark is not None else root)
