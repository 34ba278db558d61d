"""The state of the files that incremental runs add to one place, kept in `_levada/` beside them.

A file cannot appear in one step with its state. So a copy of it goes there first, and the state
that names the copy is the commit: whoever comes next publishes what a killed run has left.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Self

from levada.contract import Change, Context, Json, Storage
from levada.errors import LevadaError
from levada_toolkit.files.state_folder import StateFolder
from levada_toolkit.globs import STATE_FOLDER
from levada_toolkit.text import Value
from levada_toolkit.values import Location

STATE = "state"
_VARIES = re.compile(r"\0|\{(table|part|uuid)\}")


def pattern_of(
    path: Location,
    mark: Callable[[str], str] = lambda _: "\0",
    varies: Callable[[Value], bool] = lambda value: value.source == "date",
) -> str:
    """With a NUL for each date, or what `mark` makes of each placeholder that `varies`."""
    parts = list(path.parts)
    dated = [i for i, part in enumerate(parts) if isinstance(part, Value) and varies(part)]
    texts = [part if isinstance(part, str) else part.text for part in parts]
    start = dated[0] if dated else len(parts)
    fixed = path[: len(path) - len(re.sub(r"/(\.?/)+", "/", "".join(texts[start:])))]
    rest = (mark(texts[i]) if i in dated else texts[i] for i in range(start, len(parts)))
    return (fixed + "".join(rest)).replace(os.sep, "/")


class Dataset:
    def __init__(self, context: Context, storage: Storage, path: Location) -> None:
        pattern = pattern_of(path)
        varying = _VARIES.search(pattern)
        cut = pattern.rfind("/", 0, varying.start() if varying else None) + 1
        name = re.sub(r"[^\w.=-]+", "+", pattern[cut:]).lstrip(".") or "set"
        self.folder = StateFolder(context, storage, f"{pattern[:cut]}{STATE_FOLDER}/{name}.state/")
        self._context, self._by_table = context, "{table}" in pattern
        self._changes: list[tuple[str, Change]] = []
        self._added: list[str] = []
        self._spent: list[str] = []

    @classmethod
    def of(cls, context: Context, storage: Storage, path: Location) -> Self:
        return context.shared(("dataset", path), lambda: nullcontext(cls(context, storage, path)))

    def _key(self, table: str, key: str) -> str:
        return f"{table}/{key}" if self._by_table else key

    def read(self, table: str, key: str) -> Json:
        if entry := ":" in key and self.folder.get(key):
            return entry
        state = self.folder.get(STATE) or {}
        if state.get("pending") and not self._context.dry_run:
            self._publish_left(state["pending"])
        return state.get("values", {}).get(self._key(table, key))

    def stage(self, table: str, key: str, value: Json) -> None:
        if value is None:
            self._spent.append(key)
        else:
            self._added.append(key)
            self.folder.put(key, value)

    def update(self, table: str, key: str, change: Change) -> None:
        self._changes.append((self._key(table, key), change))

    @property
    def is_changed(self) -> bool:
        return bool(self._changes)

    def changed(self, values: dict[str, Json]) -> dict[str, Json]:
        values = dict(values)
        for key, change in self._changes:
            values[key] = change(values.get(key))
        return values

    def copy_path(self) -> str:
        return f"{self.folder.path}pending-{os.urandom(12).hex()}"

    def commit(self, copies: dict[str, str], fresh: Sequence[str]) -> None:
        """`copies` are by the path of their file. The `fresh` paths must still be free."""

        def change(old: Json) -> Json:
            values, pending = ((old or {}).get(part, {}) for part in ("values", "pending"))
            values = self.changed(values)
            if taken := [path for path in fresh if path in pending or self.folder.find(path)]:
                raise LevadaError(f"another run has just written {taken[0]}. Run this one again.")
            return (old or {}) | {"values": values, "pending": pending | copies}

        self.folder.swap(STATE, change)
        self._changes, self._added = [], []

    def settle(self, copies: dict[str, str]) -> None:
        """Once their files are in place."""

        def change(old: Json) -> Json:
            pending = {
                path: copy for path, copy in old["pending"].items() if copies.get(path) != copy
            }
            return old | {"pending": pending}

        if copies:
            self.folder.swap(STATE, change)
        for copy in copies.values():
            self.folder.remove(copy)
        while self._spent:
            self.folder.put(self._spent.pop(), None)

    def abort(self) -> None:
        while self._added:
            self.folder.put(self._added.pop(), None)

    def _publish_left(self, pending: dict[str, str]) -> None:
        folder = self.folder
        for path, copy in pending.items():
            try:
                if not folder.find(path) and (entry := folder.find(copy)):
                    with folder.storage.open(self._context, entry) as file:
                        folder.create(path, file)
                    self._context.note(f"Published {path}, which an earlier run had committed.")
            except LevadaError:
                if not folder.find(path):  # Else its own run was alive after all.
                    raise
        self.settle(pending)
